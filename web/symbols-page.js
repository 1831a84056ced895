import { ask, queryString } from "./api.js";
import { byId, element, span, typed } from "./dom.js";
import { counted, shellWord } from "./format.js";
import { complain, offerProjects, showBar } from "./frame.js";
import { SYMBOLS } from "./status.js";
import init from "./viewer.js";

/** @typedef {{ project: string, id: string, path: string | null, traces: number, symbols: string }} ModuleReport */

const MAX_ROWS = 500;
const WORST_FIRST = ["missing", "exports", "names", "lines"];
const url = new URLSearchParams(location.search);
const project = url.get("project") ?? undefined;
const search = typed("search", HTMLInputElement);

/** @type {(inProject: string | undefined) => string} */
const command = (inProject) =>
  `memtrace symbols upload --server ${location.origin}${inProject ? ` --project=${shellWord(inProject)}` : ""}`;

/**
 * @param {ModuleReport} module
 * @returns {HTMLElement}
 */
function row({ project, id, path, traces, symbols }) {
  // The file at the path is what the server has already, unless it has none.
  const file = symbols === "missing" && path?.startsWith("/") ? shellWord(path) : "DEBUG_FILE";
  const fix = symbols === "lines" ? "" : element("code", {}, `${command(project)} ${file}`);
  const mood = { lines: "chip good", names: "chip" }[symbols] ?? "chip bad";
  return element(
    "tr",
    {},
    element(
      "td",
      { className: "lead", title: path ?? "" },
      path?.split("/").at(-1) || span("muted", "in no trace yet"),
    ),
    element("td", { className: "muted" }, project),
    element("td", { className: "muted", title: id }, element("code", {}, id.slice(0, 16))),
    element("td", { className: "number" }, String(traces)),
    element("td", {}, span(mood, SYMBOLS[symbols] ?? symbols)),
    element("td", { className: "command" }, fix),
  );
}

/** @param {ModuleReport[]} all */
function show(all) {
  const found = all.filter(({ id, path }) => `${path} ${id}`.toLowerCase().includes(search.value.toLowerCase()));
  byId("rows").replaceChildren(...found.slice(0, MAX_ROWS).map(row));
  [byId("modules").hidden, byId("empty").hidden] = [found.length === 0, found.length > 0];
  const lacking = found.filter(({ symbols }) => symbols !== "lines").length;
  const cut = found.length > MAX_ROWS ? `; the first ${MAX_ROWS} are shown` : "";
  byId("count").textContent = `${counted(found.length, "module")}, ${lacking} without lines${cut}`;
}

try {
  byId("first-command").textContent = `${command(project)} build/`;
  search.value = url.get("search") ?? "";
  const select = typed("project", HTMLSelectElement);
  const place = () => `/symbols${queryString({ project: select.value, search: search.value })}`;
  select.onchange = () => location.assign(place());
  /** @type {[ModuleReport[], ...unknown[]]} */
  const [all] = await Promise.all([ask("symbols", { project }), showBar(), offerProjects(project), init()]);
  all.sort((a, b) => WORST_FIRST.indexOf(a.symbols) - WORST_FIRST.indexOf(b.symbols) || b.traces - a.traces);
  search.oninput = () => {
    history.replaceState(null, "", place());
    show(all);
  };
  show(all);
} catch (error) {
  complain(error);
}
