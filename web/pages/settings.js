// The page for tokens and retention. Only an admin of all projects may change them.

import { fetchJson, request, sendJson } from "../lib/api.js";
import { byId, copyOnClick, element, span, typedById } from "../lib/dom.js";
import { formatCount, formatDate, formatRounded } from "../lib/format.js";
import { enableForm, perform } from "../lib/forms.js";
import init from "../viewer.js";
import { showNavigationBar } from "../views/navigation-bar.js";
import { showError } from "../views/notice.js";

/** @import { Caller, Token } from "../openapi.js" */

const BYTES_PER_GB = 1e9;

const tokenForm = typedById("new-token", HTMLFormElement);
const roleMenu = typedById("role", HTMLSelectElement);
const projectInput = typedById("token-project", HTMLInputElement);
const daysInput = typedById("days", HTMLInputElement);
const gigabytesInput = typedById("gigabytes", HTMLInputElement);

/**
 * @param {Token} token
 * @param {Caller} caller
 */
async function revokeToken({ id, name }, caller) {
  if (!confirm(`Revoke the token “${name}”? Whoever uses it loses access at once.`)) return;
  await request("DELETE tokens/{id}", { id });
  await showTokens(caller);
}

/**
 * @param {Caller} caller
 * @returns {Promise<Caller>} who the user is afterwards
 */
async function createToken(caller) {
  const nameInput = typedById("name", HTMLInputElement);
  const role = /** @type {Token["role"]} */ (roleMenu.value);
  const created = await sendJson(
    "POST tokens",
    {},
    { name: nameInput.value, role, project: projectInput.value || null },
  );
  const secret = created.secret ?? "";
  byId("created-name").textContent = created.name;
  byId("secret").textContent = secret;
  byId("created").hidden = false;
  tokenForm.reset();
  // The first token ends open access, which would lock this page out.
  if (caller.proof === "open") await sendJson("POST session", {}, { token: secret });
  return showNavigationBar();
}

/**
 * @param {Token} token
 * @param {Caller} caller
 * @returns {HTMLElement}
 */
function tokenRow(token, caller) {
  const texts = [token.name, token.role, token.project ?? "all", formatDate(token.created_at)];
  const button = element("button", {}, "Revoke");
  button.onclick = () => perform(button, byId("tokens-outcome"), () => revokeToken(token, caller));
  const action = token.id === caller.token ? span("muted", "in use here") : button;
  const cells = texts.map((text) => element("td", { title: text }, text));
  return element("tr", {}, ...cells, element("td", { className: "number" }, action));
}

/** @param {Caller} caller */
async function showTokens(caller) {
  const tokens = await fetchJson("GET tokens", {});
  byId("rows").replaceChildren(...tokens.map((token) => tokenRow(token, caller)));
  byId("tokens").hidden = tokens.length === 0;
}

/** @param {Caller} caller */
function showTokenForm(caller) {
  const isOpen = caller.proof === "open";
  byId("tokens-text").textContent = isOpen
    ? "Everyone on this machine has full access. The first token ends that: it is an admin's, and signs you in."
    : "A reader sees traces. An uploader also adds traces, symbols and notes. An admin also deletes.";
  if (isOpen) roleMenu.value = "admin";
  roleMenu.disabled = projectInput.disabled = isOpen;
  tokenForm.hidden = false;
  enableForm(tokenForm, async () => {
    const callerAfterwards = await createToken(caller);
    showTokenForm(callerAfterwards);
    await showTokens(callerAfterwards);
    byId("created").scrollIntoView({ block: "nearest" });
  });
}

/** @returns {Promise<string>} the outcome */
async function saveRetention() {
  const max_age_days = daysInput.value ? daysInput.valueAsNumber : null;
  const max_bytes = gigabytesInput.value ? Math.round(gigabytesInput.valueAsNumber * BYTES_PER_GB) : null;
  const limits = { max_age_days: max_age_days?.toString(), max_bytes: max_bytes?.toString() };
  const { traces, size_bytes, pinned_bytes } = await fetchJson("GET retention/preview", limits);
  const loss = `${formatCount(traces, "trace")} (${formatRounded("bytes", size_bytes)})`;
  if (traces && !confirm(`These limits delete ${loss} now, and more as they come to pass them. Save?`)) {
    return "Nothing was saved.";
  }
  await sendJson("PUT retention", {}, { max_age_days, max_bytes });
  const outcome = `The limits are saved. ${traces ? `${loss} will go now` : "No trace goes now"}.`;
  if (!max_bytes || pinned_bytes < max_bytes) return outcome;
  return `${outcome} Pinned traces take ${formatRounded("bytes", pinned_bytes)}, so new uploads will be refused.`;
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
  const form = typedById("retention", HTMLFormElement);
  enableForm(form, saveRetention);
  // The form appears only now, so that the loaded limits cannot overwrite what the user has typed.
  form.hidden = false;
}

/** @param {boolean} mayChange */
async function showServiceRetention(mayChange) {
  const limits = await fetchJson("GET retention/services", {});
  const tiers = /** @type {const} */ (["segment_hours", "hourly_days", "daily_days"]);
  for (const tier of tiers) Object.assign(byId(tier), { value: limits[tier], disabled: !mayChange });
  byId("save-tiers").hidden = !mayChange;
  const form = typedById("service-retention", HTMLFormElement);
  enableForm(form, async () => {
    const wanted = { ...limits };
    for (const tier of tiers) wanted[tier] = typedById(tier, HTMLInputElement).valueAsNumber;
    const isShorter = tiers.some((tier) => wanted[tier] < limits[tier]);
    if (isShorter && !confirm("A shorter limit deletes what is beyond it now. Save?")) return "Nothing was saved.";
    Object.assign(limits, await sendJson("PUT retention/services", {}, wanted));
    return "The limits are saved.";
  });
  form.hidden = false;
}

try {
  copyOnClick(byId("copy-secret"), () => byId("secret").textContent ?? "");
  const [caller] = await Promise.all([showNavigationBar(), init()]);
  const isAdmin = caller.role === "admin" && caller.project === null;
  if (isAdmin) {
    await showTokens(caller);
    showTokenForm(caller);
  } else {
    byId("tokens-text").textContent = "Only an admin of all projects can see and change tokens.";
  }
  await Promise.all([showRetention(isAdmin), showServiceRetention(isAdmin)]);
} catch (error) {
  showError(error);
}
