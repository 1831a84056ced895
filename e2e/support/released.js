// What must stay true of the files in e2e/released.

import { parseFolded } from "./programs.js";

export const TOKEN = "for the fixture alone";
const FUNCTIONS = ["main", "keep", "churn", "fib"];

/** The part of a summary that needs no symbols. */
export function figuresOf({
  format,
  complete,
  duration_ns,
  exit,
  estimated,
  heap,
  events,
  processes,
  threads,
  peak_rss_bytes,
}) {
  return { format, complete, duration_ns, exit, estimated, heap, events, processes, threads, peak_rss_bytes };
}

/** All that users have put into a server, and the figures that follow from it. */
export async function contentsOf(server) {
  const traces = [];
  for (const listed of await server.ids()) {
    const { id, project, labels, note, pinned, uploaded_at, size_bytes, summary } = await server.settled(listed);
    const costs = {};
    for (const { name } of summary.metrics) {
      const { under } = parseFolded(
        await (await server.fetch(`traces/${id}/export?format=folded&metric=${name}`)).text(),
      );
      costs[name] = FUNCTIONS.map(under).join();
    }
    const sources = await server.json(`traces/${id}/sources`);
    traces.push({
      id,
      project,
      labels,
      note,
      pinned,
      uploaded_at,
      size_bytes,
      figures: figuresOf(summary),
      costs,
      sources,
    });
  }
  return { traces, tokens: await server.json("tokens"), retention: await server.json("retention") };
}
