// The menu of projects.

import { fetchJson } from "../lib/api.js";
import { typedById } from "../lib/dom.js";

/**
 * Fills the menu, and hides it where there is nothing to choose.
 * @param {string | undefined} chosen is listed even if it has no traces
 * @param {string[]} others are further projects to list, such as those that have only services
 */
export async function showProjectMenu(chosen, others = []) {
  const projects = await fetchJson("GET projects", {});
  const names = new Set([...projects.map(({ name }) => name), ...others]);
  if (chosen) names.add(chosen);
  const select = typedById("project", HTMLSelectElement);
  select.replaceChildren(new Option("All projects", ""), ...[...names].map((name) => new Option(name, name)));
  Object.assign(select, { value: chosen ?? "", hidden: names.size < 2 && !chosen });
}
