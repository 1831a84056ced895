import { Latest, ask, askBytes, queryString } from "./api.js";
import { showChips } from "./chips.js";
import { byId, copyOnClick, element, messageOf, span, typed } from "./dom.js";
import { FlameView } from "./flame-view.js";
import { percent, place, rounded, signed } from "./format.js";
import { changeLines } from "./items.js";
import { rowsOnScreen } from "./rows.js";
import { showSides } from "./sides.js";
import { current, foldOf, queryOf, update, watch } from "./state.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import init, { Explorer, shorten } from "./viewer.js";

/**
 * @typedef {{ function: string, before: number, after: number, origin: string, file: string | null,
 *   line: number | null }} Change
 * @typedef {{ metric: import("./api.js").Metric, before: number, after: number, functions: Change[],
 *   culprits: Change[], warnings: string[] }} Diff
 * @typedef {import("./api.js").Summary} Summary
 */

const [metric, fold, search] = [
  typed("metric", HTMLSelectElement),
  typed("fold", HTMLInputElement),
  typed("search", HTMLInputElement),
];
const flame = new FlameView();
/** @type {Diff | undefined} */
let diff;
/** @type {import("./items.js").Answer | undefined} */
let answer;
/** @type {Change[]} */
let listed = [];

/**
 * @param {{ before: number, after: number }} change
 * @param {string} unit
 * @returns {HTMLElement}
 */
function difference({ before, after }, unit) {
  return span(`number ${after > before ? "worse" : after < before ? "better" : ""}`, signed(unit, after - before));
}

/**
 * @param {Change} change
 * @param {string} unit
 * @returns {HTMLElement}
 */
function row(change, unit) {
  const name = span("name", span(`key ${change.origin}`, shorten(change.function)), " ", span("muted", place(change)));
  const cells = [
    name,
    ...[change.before, change.after].map((it) => span("number", rounded(unit, it))),
    difference(change, unit),
  ];
  for (const cell of cells) cell.role = "cell";
  const line = element(
    "div",
    { className: "row", role: "row", ariaSelected: String(change.function === current().function) },
    ...cells,
  );
  line.onclick = () => update({ function: change.function });
  line.onpointermove = (event) =>
    showTooltip(event, change.function, change.file ?? "", changeLines(unit, change.before, change.after));
  line.onpointerleave = hideTooltip;
  return line;
}

function showRows() {
  const [first, length] = rowsOnScreen(byId("table-body"), byId("table-rows"), listed.length);
  byId("table-rows").replaceChildren(
    ...listed.slice(first, first + length).map((it) => row(it, diff?.metric.unit ?? "")),
  );
}

function showViews() {
  const state = current();
  const text = state.search?.toLowerCase() ?? "";
  answer?.explorer.search(text);
  flame.show(answer, state);
  listed = diff?.functions.filter((change) => change.function.toLowerCase().includes(text)) ?? [];
  showRows();
}

/** @param {Diff} outcome */
function showVerdict(outcome) {
  const { before, after, culprits, warnings, functions } = outcome;
  const { unit } = outcome.metric;
  const share = before > 0 && after !== before ? ` (${percent(after - before, before)})` : "";
  byId("verdict").replaceChildren(
    `${rounded(unit, before)} → ${rounded(unit, after)} `,
    difference(outcome, unit),
    share,
  );
  const sentence = (/** @type {Change} */ change) =>
    element(
      "div",
      {},
      difference(change, unit),
      " comes from ",
      element("b", {}, shorten(change.function)),
      " ",
      span("muted", place(change)),
    );
  byId("culprits").replaceChildren(...(functions.length ? culprits.map(sentence) : ["No function changed."]));
  byId("culprits").hidden = functions.length > 0 && after <= before;
  byId("diagnostics").replaceChildren(...warnings.map((text) => element("div", {}, `Caution: ${text}.`)));
  byId("diagnostics").hidden = warnings.length === 0;
}

/** @param {[Diff, Uint8Array] | string} outcome or why there is none */
function present(outcome) {
  flame.show(undefined, {});
  answer?.explorer.free();
  [diff, answer, byId("answer").ariaBusy, byId("culprits").hidden] = [undefined, undefined, "false", true];
  byId("verdict").replaceChildren();
  if (typeof outcome !== "string") {
    const explorer = new Explorer(outcome[1]);
    [diff, answer] = [outcome[0], { explorer, overview: JSON.parse(explorer.overview()) }];
    showVerdict(diff);
  }
  Object.assign(byId("view-message"), { hidden: Boolean(diff), textContent: diff ? "" : outcome });
  showViews();
}

/**
 * @param {Summary} before
 * @param {Summary} after
 */
function compare(before, after) {
  const shared = after.metrics.filter(
    ({ name }) => name !== "pinned_bytes" && before.metrics.some((it) => it.name === name),
  );
  metric.replaceChildren(...shared.map(({ name, label }) => new Option(label, name)));
  metric.onchange = () => update({ metric: metric.value });
  fold.onchange = () => update({ fold: String(fold.checked) });
  search.oninput = () => update({ search: search.value }, { isTyping: Boolean(current().search) });
  byId("table-body").onscroll = showRows;
  new ResizeObserver(showRows).observe(byId("table-body"));
  const loading = new Latest();
  let asked = "";
  watch((state) => {
    const name = state.metric ?? shared[0]?.name;
    const query = {
      ...queryOf(state),
      metric: name,
      fold: foldOf(state, after, name),
      baseline: state.before,
    };
    [metric.value, fold.checked, search.value] = [name ?? "", query.fold !== "false", state.search ?? ""];
    byId("swap").setAttribute(
      "href",
      queryString({ ...state, before: state.after, after: state.before, zoom: undefined }),
    );
    showChips(state, ["from", "to"]);
    showViews();
    if (JSON.stringify(query) === asked) return;
    [asked, byId("answer").ariaBusy] = [JSON.stringify(query), "true"];
    const route = `traces/${encodeURIComponent(state.after ?? "")}`;
    void loading.run(
      (options) => Promise.all([ask(`${route}/diff`, query, options), askBytes(`${route}/overlay`, query, options)]),
      present,
      (error) => present(messageOf(error)),
    );
  });
}

try {
  copyOnClick(byId("copy"), () => location.href);
  const ids = [current().before, current().after];
  if (!ids.every(Boolean)) throw new Error("Tick two traces in the list, or press Compare on a trace's page.");
  const [before, after] = await Promise.all([
    ...ids.map((id) => ask(`traces/${encodeURIComponent(id ?? "")}`)),
    init(),
  ]);
  const unready = [before, after].find(({ summary }) => !summary);
  if (unready) throw new Error(unready.error ?? "One of them is not indexed yet. Load this page again in a moment.");
  [byId("waiting").hidden, byId("page").hidden] = [true, false];
  compare(before.summary, after.summary);
  await showSides({ before, after });
} catch (error) {
  [byId("waiting-title").textContent, byId("waiting-text").textContent] = [
    "These traces cannot be compared",
    messageOf(error),
  ];
  [byId("waiting").hidden, byId("page").hidden] = [false, true];
}
