// Uploads from the browser.

import { request } from "./api.js";
import { byId, messageOf, typed } from "./dom.js";
import { rounded } from "./format.js";
import { notify } from "./frame.js";

/**
 * @param {() => string | undefined} project
 * @param {() => void} onUpload
 */
export function acceptFiles(project, onUpload) {
  /** @param {File[]} files */
  const upload = async (files) => {
    const failures = [];
    for (const file of files) {
      notify(`Uploading ${file.name} (${rounded("bytes", file.size)})…`);
      try {
        const parameters = { project: project(), label: `file=${file.name}` };
        const { id } = await (await request("traces", parameters, { method: "POST", body: file })).json();
        if (files.length === 1) return location.assign(`/traces/${id}`);
      } catch (error) {
        failures.push(`${file.name}: ${messageOf(error)}.`);
      }
      onUpload();
    }
    notify(failures.join(" ") || `Uploaded ${files.length} files.`, failures.length > 0);
  };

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
