// A catalogue with an earlier schema keeps all that it holds.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { output, root, scratch } from "./support/programs.js";
import { TOKEN } from "./support/released.js";
import { administer, createToken, needsFolder, serve, storageOf } from "./support/server.js";

const released = scratch("released");
mkdirSync(released);
output(["tar", "-xf", join(root, "e2e/released/0.1.0/data.tar.gz"), "-C", released]);

/** The rows of a table in the catalogue of 0.1.0, whose last migration is the fourth. */
const releasedRows = (table) =>
  JSON.parse(output(["sqlite3", "-json", join(released, "catalogue.sqlite"), `SELECT * FROM ${table}`]));

/** The same rows as SQL, which either engine reads. */
function insertionsFor(table) {
  const dump = output([
    "sqlite3",
    join(released, "catalogue.sqlite"),
    `.mode insert ${table}`,
    `SELECT * FROM ${table}`,
  ]);
  assert.match(dump, /^INSERT/);
  return dump;
}

/** Each trace becomes a commit, and none is indexed again, so that trends show the migrated rows and no new ones. */
const FREEZE = `INSERT INTO labels SELECT trace, 'commit', value FROM labels WHERE key = 'kind';
                UPDATE traces SET index_version = NULL;`;

async function assertFunctionsKept(server) {
  const trend = async (name, metric) => {
    const { commits } = await server.json(`trend?function=${name}&metric=${metric}`);
    return Object.fromEntries(commits.map(({ commit, value }) => [commit, value]));
  };
  for (const [name, metric, expected] of [
    ["keep", "peak_bytes", { heap: 150_000, sampled: 150_100, flow: null }],
    ["keep", "leaked_bytes", { heap: 150_700, sampled: 150_100, flow: null }],
    ["churn", "peak_bytes", { heap: 0, sampled: 0, flow: null }],
    ["churn", "allocations", { heap: 1000, sampled: 964, flow: null }],
    ["churn", "allocated_bytes", { heap: 2_550_000, sampled: 2_605_378, flow: null }],
    ["churn", "temporary", { heap: 1000, sampled: null, flow: null }],
    ["churn", "cpu_ns", { heap: null, sampled: 11_033_099, flow: null }],
    ["main", "wait_ns", { heap: null, sampled: 38_025_000, flow: null }],
    ["fib", "calls", { heap: null, sampled: null, flow: 67 }],
    ["fib", "instructions", { heap: null, sampled: null, flow: 935 }],
    ["fib", "allocations", { heap: 0, sampled: 0, flow: null }],
  ])
    assert.deepEqual(await trend(name, metric), expected, `${name} ${metric}`);

  const { traces } = await server.json("traces?function=churn&metric=cpu_ns");
  assert.deepEqual(
    traces.map(({ labels }) => labels.kind),
    ["sampled"],
  );
  assert.equal(
    server.storage.sql("SELECT count(*) FROM function_costs"),
    String(releasedRows("function_totals").length),
  );
}

test("the function trends of 0.1.0 survive its migration", needsFolder, async (context) => {
  const data = scratch("data");
  output(["cp", "-r", released, data]);
  storageOf(data).sql(FREEZE);
  await assertFunctionsKept(await serve(context, { data, token: TOKEN }));
});

test("token, backup and restore leave 0.1.0's catalogue for its own server", needsFolder, async (context) => {
  const [data, backup, restored] = ["data", "backup", "restored"].map(scratch);
  output(["cp", "-r", released, data]);
  const token = createToken(data, "--role=read");
  administer(data, "backup", backup);
  administer(restored, "restore", data);

  const count = (folder, table) => Number(storageOf(folder).sql(`SELECT count(*) FROM ${table}`));
  const functions = releasedRows("function_totals").length;
  assert.deepEqual([count(data, "migrations"), count(data, "function_totals")], [4, functions]);
  for (const copy of [backup, restored]) {
    assert.equal(count(copy, "function_costs"), functions);
    assert.equal((await (await serve(context, { data: copy, token })).ids()).length, 3);
  }
});

test("a catalogue at the fourth migration keeps its function totals", async (context) => {
  const data = scratch("data");
  const storage = storageOf(data);
  const otherEngine = storage.env.MEMTRACE_DATABASE ? "SQLite" : "PostgreSQL";
  mkdirSync(join(data, "blobs"), { recursive: true });
  storage.sql("CREATE TABLE migrations (name TEXT PRIMARY KEY)");
  for (const name of readdirSync(join(root, "migrations")).sort().slice(0, 4)) {
    const lines = readFileSync(join(root, "migrations", name), "utf8").split("\n");
    const schema = lines.filter((line) => !line.endsWith(`${otherEngine} only`)).join("\n");
    storage.sql(`INSERT INTO migrations VALUES ('${name}');\n${schema}`);
  }
  for (const { id, uploaded_us, summary } of releasedRows("traces"))
    storage.sql(
      `INSERT INTO traces (id, project, uploaded_us, size_bytes, status, has_all_functions, summary)
       VALUES ('${id}', 'shop', ${uploaded_us}, 1, 'ready', TRUE, '${summary.replaceAll("'", "''")}')`,
    );
  storage.sql(["labels", "functions", "function_totals"].map(insertionsFor).join("") + FREEZE);

  // Trends need no blobs, so an empty folder that belongs to this catalogue will do for the store.
  storage.sql("INSERT INTO identity VALUES ('word')");
  writeFileSync(join(data, "blobs/identity"), "word");
  await assertFunctionsKept(await serve(context, { data, storage, env: { MEMTRACE_STORE: undefined } }));
});
