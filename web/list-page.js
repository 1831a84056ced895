import { Latest, queryString, request } from "./api.js";
import { byId, element, messageOf, span, typed } from "./dom.js";
import { exact, rounded } from "./format.js";
import { labelChip, statusChip } from "./status.js";
import init from "./viewer.js";

/** @typedef {import("./api.js").Trace} Trace */

const url = new URLSearchParams(location.search);
const filters = { project: url.get("project") ?? undefined, label: url.get("label") ?? undefined };
const loading = new Latest();
let pageCount = 1;
let refresh = 0;

/**
 * @param {string} text
 * @param {boolean} isError
 */
function notify(text, isError) {
  Object.assign(byId("notice"), { textContent: text, hidden: false, className: isError ? "notice bad" : "notice" });
}

/**
 * @param {Trace} trace
 * @returns {HTMLElement}
 */
function row(trace) {
  const { summary, project } = trace;
  const title = summary?.command ?? `${summary?.format ?? "trace"} ${trace.id.slice(0, 8)}`;
  const labels = Object.entries(trace.labels).map(([key, value]) => labelChip(key, value));
  /** @type {(unit: string, value: number | null | undefined, isEstimate?: boolean) => HTMLElement} */
  const figure = (unit, value, isEstimate = summary?.estimated) =>
    element("td", { className: "number", title: exact(unit, value) }, (isEstimate ? "≈ " : "") + rounded(unit, value));
  const uploaded = new Date(trace.uploaded_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return element(
    "tr",
    {},
    element("td", { title }, element("a", { href: `/traces/${trace.id}` }, title)),
    element("td", {}, element("a", { className: "muted", href: `/${queryString({ project })}` }, project)),
    element("td", { className: "labels" }, span("chips", ...labels)),
    element("td", {}, statusChip(trace)),
    figure("nanoseconds", summary?.duration_ns || null, false),
    figure("bytes", summary?.heap?.peak_bytes),
    figure("bytes", summary?.heap?.leaked_bytes),
    figure("count", summary?.heap?.allocations),
    element("td", { className: "number muted", title: trace.uploaded_at }, uploaded),
  );
}

/**
 * @param {RequestInit} options
 * @returns {Promise<{ traces: Trace[], hasMore: boolean }>}
 */
async function fetchPages(options) {
  /** @type {Trace[]} */
  const traces = [];
  /** @type {string | undefined} */
  let after;
  for (let page = 0; page < pageCount && (page === 0 || after); page++) {
    const answer = await (await request("traces", { ...filters, after }, options)).json();
    traces.push(...answer.traces);
    after = answer.next;
  }
  return { traces, hasMore: Boolean(after) };
}

/** @param {{ traces: Trace[], hasMore: boolean }} list */
function show({ traces, hasMore }) {
  byId("rows").replaceChildren(...traces.map(row));
  byId("traces").hidden = traces.length === 0;
  byId("empty").hidden = traces.length > 0;
  byId("more").hidden = !hasMore;
  clearTimeout(refresh);
  if (traces.length === 0 || traces.some(({ status }) => status === "queued" || status === "indexing")) {
    refresh = setTimeout(load, 1000);
  }
}

function load() {
  void loading.run(fetchPages, show, (error) => notify(messageOf(error), true));
}

/** @param {File[]} files */
async function upload(files) {
  const failures = [];
  for (const file of files) {
    notify(`Uploading ${file.name} (${rounded("bytes", file.size)})…`, false);
    try {
      const parameters = { project: filters.project, label: `file=${file.name}` };
      const { id } = await (await request("traces", parameters, { method: "POST", body: file })).json();
      if (files.length === 1) return location.assign(`/traces/${id}`);
    } catch (error) {
      failures.push(`${file.name}: ${messageOf(error)}.`);
    }
    load();
  }
  notify(failures.join(" ") || `Uploaded ${files.length} files.`, failures.length > 0);
}

function acceptFiles() {
  const input = typed("file", HTMLInputElement);
  byId("choose").onclick = () => input.click();
  input.onchange = () => void upload([...(input.files ?? [])]).then(() => (input.value = ""));
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop" && event.dataTransfer?.files.length) void upload([...event.dataTransfer.files]);
    });
  }
}

await init();
byId("first-command").textContent = `memtrace-record --upload --server ${location.origin} -- ./your-program`;
for (const [name, value] of Object.entries(filters)) {
  const href = `/${queryString({ ...filters, [name]: undefined })}`;
  if (value) byId("filters").append(element("a", { className: "chip", href, title: "Remove" }, `${name} ${value} ×`));
}
byId("more").onclick = () => {
  pageCount++;
  load();
};
acceptFiles();
load();
