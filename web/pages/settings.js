// The page for tokens and retention. Only an admin of all projects may change them.

import { fetchJson, request, sendJson } from "../lib/api.js";
import { byId, element, span, typedById } from "../lib/dom.js";
import { formatCount, formatDate, formatRounded } from "../lib/format.js";
import init from "../viewer.js";
import { showNavigationBar } from "../views/navigation-bar.js";
import { showError, showNotice } from "../views/notice.js";

/** @import { Caller, Token } from "../openapi.js" */

const BYTES_PER_GB = 1e9;

const tokenForm = typedById("new-token", HTMLFormElement);
const roleMenu = typedById("role", HTMLSelectElement);
const projectInput = typedById("token-project", HTMLInputElement);
const daysInput = typedById("days", HTMLInputElement);
const gigabytesInput = typedById("gigabytes", HTMLInputElement);

/**
 * @param {() => Promise<void>} submit
 * @returns {(event: Event) => void} a form's handler, which shows the error if `submit` fails
 */
function submitHandler(submit) {
  return (event) => {
    event.preventDefault();
    showNotice("");
    submit().catch(showError);
  };
}

/**
 * @param {Token} token
 * @param {Caller} caller
 */
async function revokeToken({ id, name }, caller) {
  if (!confirm(`Revoke the token “${name}”? Whoever uses it loses access at once.`)) return;
  await request("DELETE tokens/{id}", { id });
  await showTokens(caller);
}

/** @param {Caller} caller */
async function createToken(caller) {
  const name = typedById("name", HTMLInputElement).value;
  const role = /** @type {Token["role"]} */ (roleMenu.value);
  const created = await sendJson("POST tokens", {}, { name, role, project: projectInput.value || null });
  const secret = created.secret ?? "";
  byId("secret").textContent = secret;
  byId("created").hidden = false;
  tokenForm.reset();
  // The first token ends open access, which would lock this page out.
  if (caller.proof === "open") await sendJson("POST session", {}, { token: secret });
  await showTokens(await showNavigationBar());
}

/**
 * @param {Token} token
 * @param {Caller} caller
 * @returns {HTMLElement}
 */
function tokenRow(token, caller) {
  const texts = [token.name, token.role, token.project ?? "all", formatDate(token.created_at)];
  const action =
    token.id === caller.token
      ? span("muted", "in use here")
      : element("button", { onclick: () => revokeToken(token, caller).catch(showError) }, "Revoke");
  const cells = [...texts.map((text) => element("td", {}, text)), element("td", { className: "number" }, action)];
  return element("tr", {}, ...cells);
}

/** @param {Caller} caller */
async function showTokens(caller) {
  const tokens = await fetchJson("GET tokens", {});
  byId("rows").replaceChildren(...tokens.map((token) => tokenRow(token, caller)));
  byId("tokens").hidden = tokens.length === 0;

  const isOpen = caller.proof === "open";
  byId("tokens-text").textContent = isOpen
    ? "Everyone on this machine has full access. The first token ends that: it is an admin's, and signs you in."
    : "A reader sees traces. An uploader also adds traces, symbols and notes. An admin also deletes.";
  Object.assign(roleMenu, { disabled: isOpen, value: isOpen ? "admin" : "upload" });
  projectInput.disabled = isOpen;
  Object.assign(tokenForm, { hidden: false, onsubmit: submitHandler(() => createToken(caller)) });
}

async function saveRetention() {
  const max_age_days = daysInput.value ? daysInput.valueAsNumber : null;
  const max_bytes = gigabytesInput.value ? Math.round(gigabytesInput.valueAsNumber * BYTES_PER_GB) : null;
  if ((max_age_days || max_bytes) && !confirm("Delete the traces beyond these limits, now and from now on?")) return;
  await sendJson("PUT retention", {}, { max_age_days, max_bytes });
  showNotice("The limits are saved.");
}

/** @param {boolean} mayChange */
async function showRetention(mayChange) {
  const [limits, projects] = await Promise.all([fetchJson("GET retention", {}), fetchJson("GET projects", {})]);
  const gigabytes = limits.max_bytes ? limits.max_bytes / BYTES_PER_GB : "";
  Object.assign(daysInput, { value: limits.max_age_days ?? "", disabled: !mayChange });
  Object.assign(gigabytesInput, { value: gigabytes, disabled: !mayChange });
  const traces = projects.reduce((sum, project) => sum + project.traces, 0);
  const bytes = projects.reduce((sum, project) => sum + project.size_bytes, 0);
  byId("usage").textContent = `Now: ${formatCount(traces, "trace")}, ${formatRounded("bytes", bytes)} with indexes.`;
  byId("save").hidden = !mayChange;
  byId("retention").onsubmit = submitHandler(saveRetention);
}

try {
  const [caller] = await Promise.all([showNavigationBar(), init()]);
  const isAdmin = caller.role === "admin" && caller.project === null;
  if (isAdmin) await showTokens(caller);
  else byId("tokens-text").textContent = "Only an admin of all projects can see and change tokens.";
  await showRetention(isAdmin);
} catch (error) {
  showError(error);
}
