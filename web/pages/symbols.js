// The page that lists each module's symbols, with the command that uploads better ones.

import { fetchJson } from "../lib/api.js";
import { uploadCommand } from "../lib/commands.js";
import { byId, element, span, typedById } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { currentFilters, updateFilters, urlWith, watchFilters } from "../lib/list-filters.js";
import init, { NameSearch } from "../viewer.js";
import { showNavigationBar } from "../views/navigation-bar.js";
import { showError } from "../views/notice.js";
import { showProjectMenu } from "../views/project-menu.js";
import { moduleAdvice } from "../views/symbol-advice.js";
import { SYMBOL_STATUS_LABELS } from "../views/trace-chips.js";

/** @import { Caller, ModuleReport } from "../openapi.js" */

const MAX_ROWS = 500;
const STATUSES_WORST_FIRST = ["missing", "exports", "names", "lines"];
/** @type {Record<string, string>} Any other status is bad. */
const STATUS_CLASSES = { lines: "chip good", names: "chip" };

const searchInput = typedById("search", HTMLInputElement);
const projectMenu = typedById("project", HTMLSelectElement);

/**
 * @param {ModuleReport} module
 * @param {Caller} caller
 * @returns {HTMLElement}
 */
function moduleRow(module, caller) {
  const { project, id, path, traces, symbols } = module;
  const name = path?.split("/").at(-1) || span("muted", "in no trace yet");
  const command = symbols === "lines" ? "" : moduleAdvice(module, { caller, project });
  return element(
    "tr",
    {},
    element("td", { className: "lead", title: path ?? "" }, name),
    element("td", { className: "muted", title: project }, project),
    element("td", { className: "muted", title: id }, element("code", {}, id.slice(0, 16))),
    element("td", { className: "number" }, String(traces)),
    element("td", {}, span(STATUS_CLASSES[symbols] ?? "chip bad", SYMBOL_STATUS_LABELS[symbols])),
    element("td", { className: "command" }, command),
  );
}

/**
 * @param {ModuleReport[]} modules
 * @param {Caller} caller
 */
function showMatchingModules(modules, caller) {
  const { search: text = "" } = currentFilters();
  // The URL has the trimmed text, and the user may be about to type the next word.
  if (searchInput.value.trim() !== text) searchInput.value = text;
  const search = new NameSearch(text);
  const matches = modules.filter(({ id, path }) => search.keeps(`${path ?? ""} ${id}`));
  search.free();
  byId("rows").replaceChildren(...matches.slice(0, MAX_ROWS).map((module) => moduleRow(module, caller)));
  byId("modules").hidden = matches.length === 0;
  byId("empty").hidden = matches.length > 0;
  const withoutLines = matches.filter(({ symbols }) => symbols !== "lines").length;
  const limitNote = matches.length > MAX_ROWS ? `; the first ${MAX_ROWS} are shown` : "";
  byId("count").textContent = `${formatCount(matches.length, "module")}, ${withoutLines} without lines${limitNote}`;
}

try {
  const { project } = currentFilters();
  projectMenu.onchange = () => location.assign(urlWith({ project: projectMenu.value }));
  const [modules, caller] = await Promise.all([
    fetchJson("GET symbols", { project }),
    showNavigationBar(),
    showProjectMenu(project),
    init(),
  ]);
  byId("first-command").textContent = uploadCommand("memtrace symbols upload", { caller, project }, "build/");
  modules.sort(
    (a, b) => STATUSES_WORST_FIRST.indexOf(a.symbols) - STATUSES_WORST_FIRST.indexOf(b.symbols) || b.traces - a.traces,
  );
  searchInput.oninput = () => updateFilters({ search: searchInput.value.trim() }, "search");
  watchFilters(() => showMatchingModules(modules, caller));
} catch (error) {
  showError(error);
}
