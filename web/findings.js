// The sentences under the timeline. Each is a link to its evidence.

import { queryString } from "./api.js";
import { byId, element, span } from "./dom.js";
import { place } from "./format.js";
import { current, only, update } from "./state.js";
import { findingLabel, shorten } from "./viewer.js";

/**
 * @param {import("./api.js").Finding} finding
 * @returns {HTMLElement}
 */
function link(finding) {
  const { kind, message } = finding;
  const evidence = { ...finding.evidence, suppress: current().suppress };
  const name = shorten(finding.function);
  const at = name ? message.indexOf(name) : -1;
  const text = at < 0 ? [message] : [message.slice(0, at), element("b", {}, name), message.slice(at + name.length)];
  const properties = {
    className: "finding",
    href: location.pathname + queryString(evidence),
    title: message,
    onclick: (/** @type {MouseEvent} */ event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      update(only(evidence));
    },
  };
  return element(
    "a",
    properties,
    span(`kind ${kind}`, findingLabel(kind)),
    span("name", ...text),
    span("muted", place(finding)),
  );
}

/** @type {import("./api.js").Finding[] | undefined} */
let shown;

/** @param {import("./api.js").Summary} summary */
export function showFindings({ findings, growth_note }) {
  const [box, url] = [byId("findings"), new URLSearchParams(location.search)];
  if (findings !== shown) {
    const focused = [...box.children].findIndex((row) => row === document.activeElement);
    const note = growth_note ? [element("div", { className: "finding" }, span("muted", "Growth"), growth_note)] : [];
    const rows = [...note, ...findings.map(link)];
    box.replaceChildren(...rows);
    [box.hidden, shown] = [rows.length === 0, findings];
    rows[focused]?.focus();
  }
  for (const row of box.querySelectorAll("a"))
    row.ariaCurrent = String([...new URL(row.href).searchParams].every(([name, value]) => url.get(name) === value));
}
