// Runs a command, usually tests, whose servers then use PostgreSQL and S3 instead of their data folders.

import { spawn } from "node:child_process";
import { once } from "node:events";

import { startFleet } from "./support/fleet.js";

const endings = [];
try {
  const { database, places } = await startFleet({ after: (end) => endings.push(end) });
  const env = { ...process.env, E2E_FLEET: JSON.stringify(places) };
  const [status] = await once(spawn(process.argv[2], process.argv.slice(3), { env, stdio: "inherit" }), "exit");
  process.exitCode = status ?? 1;
  await database.stop();
} finally {
  await Promise.all(endings.map((end) => end()));
}
