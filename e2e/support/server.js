import assert from "node:assert/strict";

import { Trace, memtrace, record, scratch, start, until } from "./programs.js";

/** `memtrace serve` on a free loopback port. */
export async function serve(context, { data = scratch("data"), flags = [], program = memtrace } = {}) {
  const running = start(context, [program, "serve", "--data", data, "--listen", "127.0.0.1:0", ...flags]);
  const [url] = await running.said(/http:\S+(?=\n)/);
  const server = {
    url,
    data,
    pid: running.child.pid,
    kill: running.kill,
    fetch: (route, options) => fetch(`${url}/api/v1/${route}`, options),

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
