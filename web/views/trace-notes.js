// The popover with a trace's note and pin, and the buttons that delete it or index it again.

import { request, sendJson } from "../lib/api.js";
import { byId, messageOf, typedById } from "../lib/dom.js";

/** @import { Caller, Trace } from "../openapi.js" */

/** @param {unknown} error */
function showNotesError(error) {
  byId("notes-error").textContent = messageOf(error);
}

/**
 * An uploader may write the note and pin the trace. Only an admin may unpin or delete it.
 * @param {Trace} trace
 * @param {Caller} caller
 */
export function enableTraceNotes(trace, { role }) {
  const { id } = trace;
  const isReader = role === "read";
  const isAdmin = role === "admin";
  const noteInput = typedById("note", HTMLTextAreaElement);
  const pinInput = typedById("pin", HTMLInputElement);

  /** @param {Trace} saved */
  const showSaved = ({ note = "", pinned = false }) => {
    Object.assign(noteInput, { value: note, disabled: isReader });
    Object.assign(pinInput, { checked: pinned, disabled: isReader || (pinned && !isAdmin) });
    Object.assign(byId("note-line"), { textContent: note, title: note, hidden: !note });
    byId("notes-button").textContent = pinned ? "Note · pinned" : "Note";
  };
  const save = async () => {
    const maySetPin = !pinInput.disabled && (pinInput.checked || isAdmin);
    const change = { note: noteInput.value, pinned: maySetPin ? pinInput.checked : null };
    showSaved(await sendJson("PATCH traces/{id}", { id }, change));
    byId("notes").hidePopover();
  };

  byId("notes-save").onclick = () => save().catch(showNotesError);
  byId("delete").onclick = () => {
    if (!confirm("Delete this trace for everyone? That cannot be undone.")) return;
    request("DELETE traces/{id}", { id }).then(() => location.assign("/"), showNotesError);
  };
  byId("reindex").onclick = () =>
    request("POST traces/{id}/reindex", { id }).then(() => location.reload(), showNotesError);
  byId("notes-button").hidden = isReader;
  byId("delete").hidden = !isAdmin;
  byId("reindex").hidden = trace.status !== "failed";
  showSaved(trace);
}
