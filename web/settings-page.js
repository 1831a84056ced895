import { ask, request, send } from "./api.js";
import { byId, element, span, typed } from "./dom.js";
import { counted, dated, rounded } from "./format.js";
import { complain, notify, showBar } from "./frame.js";
import init from "./viewer.js";

/**
 * @typedef {import("./api.js").Caller} Caller
 * @typedef {{ id: string, name: string, role: string, project: string | null, created_at: string }} Token
 */

/** @type {(id: string) => HTMLInputElement} */
const input = (id) => typed(id, HTMLInputElement);

/** @param {Caller} caller */
async function showTokens(caller) {
  /** @type {Token[]} */
  const tokens = await ask("tokens");
  /** @param {Token} token */
  const revoke = ({ id, name }) => {
    if (!confirm(`Revoke the token “${name}”? Whoever uses it loses access at once.`)) return;
    request(`tokens/${id}`, {}, { method: "DELETE" })
      .then(() => showTokens(caller))
      .catch(complain);
  };
  /** @type {(token: Token) => HTMLElement} */
  const row = (token) => {
    const action =
      token.id === caller.token
        ? span("muted", "in use here")
        : element("button", { onclick: () => revoke(token) }, "Revoke");
    const texts = [token.name, token.role, token.project ?? "all", dated(token.created_at)];
    return element(
      "tr",
      {},
      ...texts.map((text) => element("td", {}, text)),
      element("td", { className: "number" }, action),
    );
  };
  byId("rows").replaceChildren(...tokens.map(row));
  byId("tokens").hidden = tokens.length === 0;

  const isOpen = caller.proof === "open";
  byId("tokens-text").textContent = isOpen
    ? "Everyone on this machine has full access. The first token ends that: it is an admin's, and signs you in."
    : "A reader sees traces. An uploader also adds traces, symbols and notes. An admin also deletes.";
  const role = typed("role", HTMLSelectElement);
  Object.assign(role, { disabled: isOpen, value: isOpen ? "admin" : "upload" });
  input("token-project").disabled = isOpen;
  Object.assign(byId("new-token"), { hidden: false, onsubmit: submitting(() => createToken(caller, role.value)) });
}

/**
 * @param {Caller} caller
 * @param {string} role
 */
async function createToken(caller, role) {
  const { secret } = await send("POST", "tokens", {
    name: input("name").value,
    role,
    project: input("token-project").value || null,
  });
  [byId("secret").textContent, byId("created").hidden] = [secret, false];
  typed("new-token", HTMLFormElement).reset();
  if (caller.proof === "open") await send("POST", "session", { token: secret });
  await showTokens(await showBar());
}

/**
 * @param {() => Promise<void>} work
 * @returns {(event: Event) => void}
 */
function submitting(work) {
  return (event) => {
    event.preventDefault();
    notify("");
    work().catch(complain);
  };
}

/** @param {boolean} mayChange */
async function showRetention(mayChange) {
  /** @type {[{ max_age_days: number | null, max_bytes: number | null }, import("./api.js").Project[]]} */
  const [limits, projects] = await Promise.all([ask("retention"), ask("projects")]);
  const [days, gigabytes] = [input("days"), input("gigabytes")];
  Object.assign(days, { value: limits.max_age_days ?? "", disabled: !mayChange });
  Object.assign(gigabytes, { value: limits.max_bytes === null ? "" : limits.max_bytes / 1e9, disabled: !mayChange });
  /** @type {(field: "traces" | "size_bytes") => number} */
  const sum = (field) => projects.reduce((total, project) => total + project[field], 0);
  byId("usage").textContent =
    `Now: ${counted(sum("traces"), "trace")}, ${rounded("bytes", sum("size_bytes"))} with indexes.`;
  byId("save").hidden = !mayChange;
  byId("retention").onsubmit = submitting(async () => {
    const max_age_days = days.value ? days.valueAsNumber : null;
    const max_bytes = gigabytes.value ? Math.round(gigabytes.valueAsNumber * 1e9) : null;
    if ((max_age_days || max_bytes) && !confirm("Delete the traces beyond these limits, now and from now on?")) return;
    await send("PUT", "retention", { max_age_days, max_bytes });
    notify("The limits are saved.");
  });
}

try {
  const [caller] = await Promise.all([showBar(), init()]);
  const isAdmin = caller.role === "admin" && caller.project === null;
  if (isAdmin) await showTokens(caller);
  else byId("tokens-text").textContent = "Only an admin of all projects can see and change tokens.";
  await showRetention(isAdmin);
} catch (error) {
  complain(error);
}
