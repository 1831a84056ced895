// A trace's note and pin, and deleting it.

import { request, send } from "./api.js";
import { byId, messageOf, typed } from "./dom.js";

/**
 * @param {string} route
 * @param {import("./api.js").Trace} trace
 * @param {import("./api.js").Caller} caller
 */
export function offerKeeping(route, trace, { role }) {
  const [note, pin] = [typed("note", HTMLTextAreaElement), typed("pin", HTMLInputElement)];
  /** @param {import("./api.js").Trace} state */
  const show = (state) => {
    Object.assign(note, { value: state.note, disabled: role === "read" });
    Object.assign(pin, { checked: state.pinned, disabled: role === "read" || (state.pinned && role !== "admin") });
    Object.assign(byId("note-line"), { textContent: state.note, title: state.note, hidden: !state.note });
    byId("keeping-button").textContent = state.pinned ? "Note · pinned" : "Note";
  };
  /** @param {unknown} error */
  const complain = (error) => (byId("keeping-error").textContent = messageOf(error));

  byId("keeping-save").onclick = () => {
    const change = {
      note: note.value,
      pinned: pin.disabled || (!pin.checked && role !== "admin") ? null : pin.checked,
    };
    send("PATCH", route, change)
      .then(show)
      .then(() => byId("keeping").hidePopover(), complain);
  };
  byId("delete").onclick = () => {
    if (!confirm("Delete this trace for everyone? That cannot be undone.")) return;
    request(route, {}, { method: "DELETE" }).then(() => location.assign("/"), complain);
  };
  byId("reindex").onclick = () =>
    request(`${route}/reindex`, {}, { method: "POST" }).then(() => location.reload(), complain);
  [byId("keeping-button").hidden, byId("delete").hidden] = [role === "read", role !== "admin"];
  byId("reindex").hidden = trace.status !== "failed";
  show(trace);
}
