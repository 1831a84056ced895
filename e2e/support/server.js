import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";

import { storageIn } from "./fleet.js";
import { Trace, memtrace, output, record, scratch, start, until } from "./programs.js";

const fleet = process.env.E2E_FLEET && JSON.parse(process.env.E2E_FLEET);
export const needsFolder = { skip: Boolean(fleet) && "it is about the data folder, and runs without E2E_FLEET" };

/** Where the server with this data folder keeps things. See on-fleet.js. */
export function storageOf(data) {
  if (fleet) return storageIn(fleet, data);
  return {
    env: {},
    sql: (text) => output(["sqlite3", "-cmd", ".timeout 10000", join(data, "catalogue.sqlite"), text]).trim(),
    blobs: (kind) => readdirSync(join(data, "blobs", kind)),
  };
}

/** Runs `memtrace` on the storage of a server. */
export const administer = (data, ...words) =>
  output([memtrace, ...words, "--data", data], { env: storageOf(data).env });
export const createToken = (data, ...flags) => administer(data, "token", "create", ...flags).trim();
export const bearer = (token) => (token ? { authorization: `Bearer ${token}` } : {});
export const post = (body) => ({ method: "POST", body });
export const withJson = (method, value) => ({
  method,
  headers: { "content-type": "application/json" },
  body: JSON.stringify(value),
});

/** `memtrace serve` on a free loopback port. The helpers send `token`. */
export async function serve(context, options = {}) {
  const { data = scratch("data"), flags = [], program = memtrace, prefix = [], token, env } = options;
  const command = [...prefix, program, "serve", "--data", data, "--listen", options.listen ?? "127.0.0.1:0", ...flags];
  const storage = options.storage ?? storageOf(data);
  const running = start(context, command, {
    env: { ...process.env, MEMTRACE_LEASE_TIME: "3s", ...storage.env, ...env },
  });
  const [url] = await running.said(/http:\S+(?=\n)/);
  const server = {
    url,
    data,
    storage,
    running,
    pid: running.child.pid,
    kill: running.kill,
    fetch: (route, options) =>
      fetch(`${url}/api/v1/${route}`, { ...options, headers: { ...bearer(token), ...options?.headers } }),
    raw: async (id) => Buffer.from(await (await server.fetch(`traces/${id}/raw`)).arrayBuffer()),
    ids: async (query = {}) => (await server.json(`traces?${new URLSearchParams(query)}`)).traces.map(({ id }) => id),

    async json(route, options, status = 200) {
      const reply = await server.fetch(route, options);
      const body = await reply.json();
      assert.equal(reply.status, status, JSON.stringify(body));
      return body;
    },

    upload: async (body, query = "") => (await server.json(`traces${query}`, { method: "POST", body }, 202)).id,

    settled: (id) =>
      until(`trace ${id}`, async () => {
        const trace = await server.json(`traces/${id}`);
        return ["ready", "failed"].includes(trace.status) && trace;
      }),

    /** Records with --upload; `remote` is the trace behind the printed link. */
    record(command, flags = [], options = {}) {
      const local = record(command, { flags: ["--upload", "--server", url, ...flags], ...options });
      const [link, id] = local.stderr.match(new RegExp(`${url}/traces/(\\w+)`));
      return Object.assign(local, { link, id, remote: new Trace(link) });
    },
  };
  return server;
}
