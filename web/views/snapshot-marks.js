// The marks of snapshots on the timeline. Each leads to who held the memory at that moment.

import { byId, element } from "../lib/dom.js";
import { formatCount, formatRounded } from "../lib/format.js";
import { TimelineMarks } from "../lib/timeline-marks.js";
import { updateState } from "../lib/url-state.js";

/** @import { SnapshotInfo } from "../openapi.js" */

/** Marks that are closer than this would cover one another, so the last stands for them all. */
const MIN_DISTANCE_PX = 12;

/**
 * @param {SnapshotInfo} snapshot
 * @returns {HTMLElement}
 */
function mark({ time_ns, pid, blocks, bytes, unreachable_bytes }) {
  const title =
    `Snapshot of process ${pid} at ${formatRounded("nanoseconds", time_ns)}: ${formatRounded("bytes", bytes)} in ` +
    `${formatCount(blocks, "block")}, ${formatRounded("bytes", unreachable_bytes)} unreachable. Click for its holders.`;
  const onclick = () => updateState({ view: "holders", metric: "held_bytes", from: undefined, to: `${time_ns}ns` });
  return element("button", { title, ariaLabel: title, onclick });
}

/**
 * @param {SnapshotInfo[]} snapshots in order of time
 * @returns {TimelineMarks<SnapshotInfo>}
 */
export function snapshotMarks(snapshots) {
  return new TimelineMarks(byId("snapshot-marks"), snapshots, MIN_DISTANCE_PX, mark);
}
