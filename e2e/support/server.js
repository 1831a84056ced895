import assert from "node:assert/strict";

import { Trace, memtrace, output, record, scratch, start, until } from "./programs.js";

export const createToken = (data, ...flags) => output([memtrace, "token", "create", "--data", data, ...flags]).trim();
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
  const running = start(context, command, { env: { ...process.env, ...env } });
  const [url] = await running.said(/http:\S+(?=\n)/);
  const server = {
    url,
    data,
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
