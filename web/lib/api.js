// Calls the REST API. An endpoint is written as in the API's description, such as "GET traces/{id}", and that decides
// the types of its parameters, its body and its response. `npm run api-types` generates those.

/** @import { Endpoints } from "../openapi.js" */

/** @typedef {Record<string, string | undefined>} Parameters those that are empty or undefined are left out */

/**
 * @param {Parameters} parameters
 * @returns {string} with its question mark, or empty
 */
export function queryString(parameters) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (value) query.set(name, value);
  }
  return query.size ? `?${query}` : "";
}

/**
 * @template {keyof Endpoints} E
 * @param {E} endpoint
 * @param {Endpoints[E]["parameters"]} parameters `id` goes into the path, and the others into the query
 * @returns {string}
 */
export function apiUrl(endpoint, parameters) {
  const { id = "", ...query } = /** @type {Parameters} */ (parameters);
  const [, route = ""] = endpoint.split(" ");
  return `/api/v1/${route.replace("{id}", encodeURIComponent(id))}${queryString(query)}`;
}

/**
 * Throws the server's own message if it refuses, and sends a user who has not signed in to do so.
 * @template {keyof Endpoints} E
 * @param {E} endpoint
 * @param {Endpoints[E]["parameters"]} parameters
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
export async function request(endpoint, parameters, options) {
  const [method] = endpoint.split(" ");
  const response = await fetch(apiUrl(endpoint, parameters), { ...options, method }).catch((cause) => {
    throw new Error("The server does not answer. Check that it is running, then reload.", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401 && location.pathname !== "/signin") {
    location.assign(`/signin#${location.pathname}${location.search}`);
  }
  const failure = await response.json().catch(() => ({}));
  throw new Error(failure.error ?? `The server answered ${response.status}.`);
}

/**
 * @template {keyof Endpoints} E
 * @param {E} endpoint
 * @param {Endpoints[E]["parameters"]} parameters
 * @param {RequestInit} [options]
 * @returns {Promise<Endpoints[E]["response"]>}
 */
export async function fetchJson(endpoint, parameters, options) {
  return (await request(endpoint, parameters, options)).json();
}

/**
 * Fetches JSON without parsing it, for the charts that do so in WebAssembly.
 * @template {keyof Endpoints} E
 * @param {E} endpoint
 * @param {Endpoints[E]["parameters"]} parameters
 * @param {RequestInit} [options]
 * @returns {Promise<string>}
 */
export async function fetchText(endpoint, parameters, options) {
  return (await request(endpoint, parameters, options)).text();
}

/**
 * @template {keyof Endpoints} E
 * @param {E} endpoint
 * @param {Endpoints[E]["parameters"]} parameters
 * @param {RequestInit} [options]
 * @returns {Promise<Uint8Array>}
 */
export async function fetchBytes(endpoint, parameters, options) {
  const response = await request(endpoint, parameters, options);
  return new Uint8Array(await response.arrayBuffer());
}

/**
 * @template {keyof Endpoints} E
 * @param {E} endpoint
 * @param {Endpoints[E]["parameters"]} parameters
 * @param {Endpoints[E]["body"]} body
 * @returns {Promise<Endpoints[E]["response"]>}
 */
export function sendJson(endpoint, parameters, body) {
  const headers = { "Content-Type": "application/json" };
  return fetchJson(endpoint, parameters, { headers, body: JSON.stringify(body) });
}
