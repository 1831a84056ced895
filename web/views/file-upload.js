// Uploads the files that the user chooses, or drops anywhere on the page.

import { fetchJson } from "../lib/api.js";
import { byId, messageOf, typedById } from "../lib/dom.js";
import { formatRounded } from "../lib/format.js";
import { showNotice } from "./notice.js";

/**
 * @param {() => string | undefined} chosenProject
 * @param {() => void} afterEachFile is not called after a single file that arrives, since its page opens instead
 */
export function enableFileUpload(chosenProject, afterEachFile) {
  /** @param {File[]} files */
  const upload = async (files) => {
    const failures = [];
    for (const file of files) {
      showNotice(`Uploading ${file.name} (${formatRounded("bytes", file.size)})…`);
      try {
        const parameters = { project: chosenProject(), label: `file=${file.name}` };
        const { id } = await fetchJson("POST traces", parameters, { body: file });
        if (files.length === 1) return location.assign(`/traces/${id}`);
      } catch (error) {
        failures.push(`${file.name}: ${messageOf(error)}.`);
      }
      afterEachFile();
    }
    showNotice(failures.join(" ") || `Uploaded ${files.length} files.`, { isError: failures.length > 0 });
  };

  const input = typedById("file", HTMLInputElement);
  byId("choose").onclick = () => input.click();
  input.onchange = async () => {
    await upload([...(input.files ?? [])]);
    // Otherwise choosing the same file again would be no change.
    input.value = "";
  };
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop" && event.dataTransfer?.files.length) void upload([...event.dataTransfer.files]);
    });
  }
}
