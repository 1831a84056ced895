// What the pages about the server as a whole share: the bar, the notice and the choice of a project.

import { ask, request } from "./api.js";
import { byId, element, messageOf, span, typed } from "./dom.js";

const PAGES = { "/": "Traces", "/symbols": "Symbols", "/settings": "Settings" };

/**
 * @param {string} text is empty to hide the notice
 * @param {boolean} isError
 */
export function notify(text, isError = false) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text, className: isError ? "notice bad" : "notice" });
}

/** @param {unknown} error */
export function complain(error) {
  notify(messageOf(error), true);
}

/** @returns {Promise<import("./api.js").Caller>} */
export async function showBar() {
  const links = Object.entries(PAGES).map(([href, name]) =>
    element("a", { href, ariaCurrent: href === location.pathname ? "page" : null }, name),
  );
  const bar = byId("bar");
  bar.replaceChildren(...bar.querySelectorAll(".brand"), element("nav", {}, ...links), span("spacer"));
  /** @type {import("./api.js").Caller} */
  const caller = await ask("session");
  const rights = [caller.name, caller.role, ...(caller.project ? [caller.project] : [])].join(" · ");
  if (caller.proof !== "open") bar.append(span("muted", rights));
  const signOut = () => request("session", {}, { method: "DELETE" }).then(() => location.assign("/signin"), complain);
  if (caller.proof === "cookie") bar.append(element("button", { onclick: signOut }, "Sign out"));
  return caller;
}

/**
 * Fills the choice of projects, and hides it where there is nothing to choose.
 * @param {string | undefined} chosen
 */
export async function offerProjects(chosen) {
  /** @type {import("./api.js").Project[]} */
  const projects = await ask("projects");
  const names = [...new Set([...projects.map(({ name }) => name), ...(chosen ? [chosen] : [])])];
  const select = typed("project", HTMLSelectElement);
  select.replaceChildren(new Option("All projects", ""), ...names.map((name) => new Option(name, name)));
  Object.assign(select, { value: chosen ?? "", hidden: names.length < 2 && !chosen });
}
