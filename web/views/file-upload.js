// Uploads the files that the user chooses, or drops anywhere on the page.

import { fetchJson } from "../lib/api.js";
import { BASE_PATH } from "../lib/base-path.js";
import { byId, messageOf, typedById } from "../lib/dom.js";
import { formatRounded } from "../lib/format.js";
import { showOutcome } from "../lib/forms.js";

const ELF_ADVICE =
  "Nothing was sent. A core file has all of a program's secrets, and `memtrace upload` sends only its pointers. " +
  "For a binary, use `memtrace symbols upload`";
const UNREADABLE_ADVICE = "It cannot be read. If it is a folder, drop the files in it instead";

/**
 * @param {File} file
 * @returns {Promise<string | undefined>} its first bytes, or undefined if it cannot be read, as a dropped folder cannot
 */
function headOf(file) {
  const head = file.slice(0, 16);
  return head.text().catch(() => undefined);
}

/**
 * @param {File} file
 * @returns {Promise<boolean>}
 */
async function isHeapDump(file) {
  return /^(heap_v2\/|heap profile:)/.test((await headOf(file)) ?? "");
}

/**
 * Heap dumps that come together make one trace. The server takes their order and their times from the headings.
 * @param {File[]} files
 * @returns {Promise<File[]>}
 */
async function withDumpsJoined(files) {
  const areDumps = await Promise.all(files.map(isHeapDump));
  const dumps = files.filter((_, index) => areDumps[index]);
  if (!dumps[0] || dumps.length < 2) return files;
  const parts = dumps.flatMap((dump) => [`\n--- dump ${dump.lastModified} ${dump.name}\n`, dump]);
  const joined = new File(parts, `${dumps[0].name} and ${dumps.length - 1} more`);
  return [joined, ...files.filter((_, index) => !areDumps[index])];
}

/**
 * @param {() => string | undefined} chosenProject
 * @param {() => void} afterEachFile is not called after a single file that arrives, since its page opens instead
 */
export function enableFileUpload(chosenProject, afterEachFile) {
  const output = byId("upload-outcome");
  /** @param {File[]} chosen */
  const upload = async (chosen) => {
    const files = await withDumpsJoined(chosen);
    const failures = [];
    for (const file of files) {
      showOutcome(output, `Uploading ${file.name} (${formatRounded("bytes", file.size)})…`);
      try {
        const head = await headOf(file);
        if (head === undefined) throw new Error(UNREADABLE_ADVICE);
        if (head.startsWith("\x7fELF")) throw new Error(ELF_ADVICE);
        const parameters = { project: chosenProject(), label: [`file=${file.name}`] };
        const { id } = await fetchJson("POST traces", parameters, { body: file });
        if (files.length === 1) return location.assign(`${BASE_PATH}/traces/${id}`);
      } catch (error) {
        failures.push(`${file.name}: ${messageOf(error).replace(/\.?$/, ".")}`);
      }
      afterEachFile();
    }
    showOutcome(output, failures.join(" ") || `Uploaded ${files.length} files.`, { isError: failures.length > 0 });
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
