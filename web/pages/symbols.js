// The page that lists each module's symbols, with the command that uploads better ones.

import { fetchJson, queryString } from "../lib/api.js";
import { byId, element, span, typedById } from "../lib/dom.js";
import { formatCount, quoteForShell } from "../lib/format.js";
import init from "../viewer.js";
import { showNavigationBar } from "../views/navigation-bar.js";
import { showError } from "../views/notice.js";
import { showProjectMenu } from "../views/project-menu.js";
import { SYMBOL_STATUS_LABELS } from "../views/trace-chips.js";

/** @import { ModuleReport } from "../openapi.js" */

const MAX_ROWS = 500;
const STATUSES_WORST_FIRST = ["missing", "exports", "names", "lines"];
/** @type {Record<string, string>} Any other status is bad. */
const STATUS_CLASSES = { lines: "chip good", names: "chip" };

const searchInput = typedById("search", HTMLInputElement);
const projectMenu = typedById("project", HTMLSelectElement);

/**
 * @param {string | undefined} project
 * @param {string} file already quoted
 * @returns {string}
 */
function uploadCommand(project, file) {
  const projectFlag = project ? ` --project=${quoteForShell(project)}` : "";
  return `memtrace symbols upload --server ${location.origin}${projectFlag} ${file}`;
}

/**
 * @param {ModuleReport} module
 * @returns {HTMLElement}
 */
function moduleRow({ project, id, path, traces, symbols }) {
  // Uploading the file at the path helps only if the server has no file yet. Otherwise it takes a debug file.
  const file = symbols === "missing" && path?.startsWith("/") ? quoteForShell(path) : "DEBUG_FILE";
  const name = path?.split("/").at(-1) || span("muted", "in no trace yet");
  const command = symbols === "lines" ? "" : element("code", {}, uploadCommand(project, file));
  return element(
    "tr",
    {},
    element("td", { className: "lead", title: path ?? "" }, name),
    element("td", { className: "muted" }, project),
    element("td", { className: "muted", title: id }, element("code", {}, id.slice(0, 16))),
    element("td", { className: "number" }, String(traces)),
    element("td", {}, span(STATUS_CLASSES[symbols] ?? "chip bad", SYMBOL_STATUS_LABELS[symbols])),
    element("td", { className: "command" }, command),
  );
}

/** @param {ModuleReport[]} modules */
function showMatchingModules(modules) {
  const search = searchInput.value.toLowerCase();
  const matches = modules.filter(({ id, path }) => `${path} ${id}`.toLowerCase().includes(search));
  byId("rows").replaceChildren(...matches.slice(0, MAX_ROWS).map(moduleRow));
  byId("modules").hidden = matches.length === 0;
  byId("empty").hidden = matches.length > 0;
  const withoutLines = matches.filter(({ symbols }) => symbols !== "lines").length;
  const limitNote = matches.length > MAX_ROWS ? `; the first ${MAX_ROWS} are shown` : "";
  byId("count").textContent = `${formatCount(matches.length, "module")}, ${withoutLines} without lines${limitNote}`;
}

/** @returns {string} */
function urlOfControls() {
  return `/symbols${queryString({ project: projectMenu.value, search: searchInput.value })}`;
}

try {
  const url = new URLSearchParams(location.search);
  const project = url.get("project") ?? undefined;
  byId("first-command").textContent = uploadCommand(project, "build/");
  searchInput.value = url.get("search") ?? "";
  projectMenu.onchange = () => location.assign(urlOfControls());
  const [modules] = await Promise.all([
    fetchJson("GET symbols", { project }),
    showNavigationBar(),
    showProjectMenu(project),
    init(),
  ]);
  modules.sort(
    (a, b) => STATUSES_WORST_FIRST.indexOf(a.symbols) - STATUSES_WORST_FIRST.indexOf(b.symbols) || b.traces - a.traces,
  );
  searchInput.oninput = () => {
    history.replaceState(null, "", urlOfControls());
    showMatchingModules(modules);
  };
  showMatchingModules(modules);
} catch (error) {
  showError(error);
}
