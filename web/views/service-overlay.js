// What a service adds to the timeline: marks for deploys, kills and gaps, and the ways to its instances.

import { Clock } from "../lib/clock.js";
import { byId, element } from "../lib/dom.js";
import { perform } from "../lib/forms.js";
import { withLabel } from "../lib/service-scope.js";
import { openLastMinutes } from "../lib/services.js";
import { TimelineMarks } from "../lib/timeline-marks.js";
import { currentState, updateState } from "../lib/url-state.js";
import { formatMoment } from "../lib/wall-clock.js";
import { goToScope } from "./scope-bar.js";

/** @import { Range } from "../lib/clock.js" */
/** @import { ScopeParameters } from "../lib/service-scope.js" */
/** @import { LoadedService } from "../lib/services.js" */
/** @import { ServiceEvent } from "../openapi.js" */
/** @import { Axis } from "../viewer.js" */
/** @import { InstanceMenu } from "./instance-menu.js" */

/** Marks of one kind that are closer than this would cover one another, so the last stands for them all. */
const MIN_DISTANCE_PX = 36;

export class ServiceOverlay {
  #service;
  #given;
  #clock;
  #instances;
  #marks;

  /**
   * @param {LoadedService} service
   * @param {ScopeParameters} given
   * @param {InstanceMenu} instances
   */
  constructor(service, given, instances) {
    this.#service = service;
    this.#given = given;
    this.#clock = new Clock(service.summary);
    this.#instances = instances;
    this.#marks = new TimelineMarks(byId("event-marks"), service.range.events, MIN_DISTANCE_PX, this.#mark.bind(this));
  }

  /** @param {number} timeNs */
  onClick(timeNs) {
    this.#instances.openAt(timeNs);
  }

  /** @param {string} name a function, or `KEY=VALUE` if the chart is split by a label */
  onBandClick(name) {
    if (currentState().by) goToScope(withLabel({ ...this.#given, service: this.#service.range.name }, name));
    else updateState({ function: name });
  }

  /**
   * @param {Axis} axis
   * @param {Range} view
   */
  place(axis, view) {
    this.#marks.place(axis, view);
  }

  /**
   * @param {ServiceEvent} event
   * @param {number} count
   * @returns {HTMLElement}
   */
  #mark({ kind, time_ns, instance, message }, count) {
    const timeMs = this.#clock.wallTime(time_ns);
    const sentences = [`${formatMoment(timeMs, 0)}, ${message}.`];
    if (kind === "kill") sentences.push("Click for its last minutes.");
    if (count > 1) sentences.push(`It is the last of ${count} here; scroll to zoom in on the others.`);
    const title = sentences.join(" ");
    const button = element(
      "button",
      { className: kind, title, ariaLabel: title },
      count > 1 ? `${count} ${kind}s` : kind,
    );
    const showKill = () => openLastMinutes(this.#service.scope, instance, timeMs);
    button.onclick = () => (kind === "kill" ? perform(button, byId("marks-outcome"), showKill) : this.onClick(time_ns));
    return button;
  }
}
