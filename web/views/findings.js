// The sentences under the timeline. Each is a link to its evidence.

import { queryString } from "../lib/api.js";
import { byId, element, span } from "../lib/dom.js";
import { formatLocation } from "../lib/format.js";
import { currentState, resetState } from "../lib/url-state.js";
import { findingLabel, shorten } from "../viewer.js";

/** @import { Finding, Summary } from "../openapi.js" */

/**
 * @param {Finding} finding
 * @returns {(string | HTMLElement)[]} its message, with its function in bold
 */
function messageParts({ message, function: fullName }) {
  const name = shorten(fullName);
  const start = name ? message.indexOf(name) : -1;
  if (start < 0) return [message];
  return [message.slice(0, start), element("b", {}, name), message.slice(start + name.length)];
}

/**
 * @param {Finding} finding
 * @returns {HTMLElement}
 */
function findingLink(finding) {
  const evidence = { ...finding.evidence, suppress: currentState().suppress };
  const link = element(
    "a",
    { className: "finding", href: location.pathname + queryString(evidence), title: finding.message },
    span(`kind ${finding.kind}`, findingLabel(finding.kind)),
    span("name", ...messageParts(finding)),
    span("muted", formatLocation(finding)),
  );
  link.onclick = (event) => {
    // With one of these keys, the browser opens the link elsewhere.
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    resetState(evidence);
  };
  return link;
}

export class FindingsList {
  #box = byId("findings");
  /** @type {Finding[] | undefined} */
  #findings;

  /**
   * Also marks each finding whose evidence the page is showing.
   * @param {Summary} summary
   */
  show(summary) {
    if (summary.findings !== this.#findings) this.#rebuild(summary);
    const shown = new URLSearchParams(location.search);
    for (const link of this.#box.querySelectorAll("a")) {
      const evidence = [...new URL(link.href).searchParams];
      link.ariaCurrent = String(evidence.every(([name, value]) => shown.get(name) === value));
    }
  }

  /** @param {Summary} summary */
  #rebuild({ findings, growth_note }) {
    const focusedIndex = [...this.#box.children].findIndex((row) => row === document.activeElement);
    const rows = findings.map(findingLink);
    if (growth_note) rows.unshift(element("div", { className: "finding" }, span("muted", "Growth"), growth_note));
    this.#box.replaceChildren(...rows);
    this.#box.hidden = rows.length === 0;
    this.#findings = findings;
    rows[focusedIndex]?.focus();
  }
}
