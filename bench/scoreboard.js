// @ts-check
// Scores the findings on real services, healthy and with a planted cause. Exits with 1 below the target.
//
//   node bench/scoreboard.js [--keep DIR | --from DIR] [--messages] [NAME...]
//
// A NAME selects the cases whose names contain it. --keep leaves the traces in a folder, and --from scores such a
// folder without recording. --messages also prints each case's findings.

import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";

import { Trace, scratch } from "../e2e/support/programs.js";
import { cases as memcached } from "./scoreboard/memcached.js";
import { cases as nginx } from "./scoreboard/nginx.js";
import { cases as postgres } from "./scoreboard/postgres.js";
import { recordCase } from "./scoreboard/recording.js";
import { cases as redis } from "./scoreboard/redis.js";
import { lateRise, scoreOf } from "./scoreboard/score.js";
import { printHead, printRow } from "./table.js";

/** @import { Case } from "./scoreboard/case.js" */
/** @import { Score, Summary } from "./scoreboard/score.js" */

/** The share of planted causes that must be the first finding. */
const TARGET = 19 / 20;

/** @param {string} message @returns {never} */
function refuse(message) {
  console.error(`scoreboard: ${message}`);
  process.exit(2);
}

const { values: options, positionals: names } = parseArgs({
  options: { keep: { type: "string" }, from: { type: "string" }, messages: { type: "boolean" } },
  allowPositionals: true,
});
if (options.keep && options.from) refuse("--keep records and --from does not; give only one of them");
const folder = resolve(options.from ?? options.keep ?? scratch("traces"));

function selectCases() {
  const cases = [...redis, ...postgres, ...nginx, ...memcached];
  const unknown = names.find((part) => !cases.some(({ name }) => name.includes(part)));
  if (unknown) refuse(`no case has "${unknown}" in its name; there are ${cases.map(({ name }) => name).join(", ")}`);
  return cases.filter(({ name }) => names.length === 0 || names.some((part) => name.includes(part)));
}

/**
 * Records a case unless its trace is given, and prints its row.
 * @param {Case} scenario
 */
async function runCase(scenario) {
  const tracePath = join(folder, `${scenario.name}.mtrace`);
  const observationsPath = join(folder, `${scenario.name}.json`);
  if (!options.from) {
    mkdirSync(folder, { recursive: true });
    writeFileSync(observationsPath, JSON.stringify(await recordCase(scenario, tracePath)));
  } else if (!existsSync(observationsPath)) {
    refuse(`${folder} lacks the case ${scenario.name}; record it with --keep`);
  }
  const observations = JSON.parse(readFileSync(observationsPath, "utf8"));
  /** @type {Summary} */
  const summary = new Trace(tracePath).report();
  const score = scoreOf(scenario, observations, summary);
  const [first] = summary.findings;
  printRow(
    scenario.name,
    scenario.cause ? "planted" : "healthy",
    `${(lateRise(observations) / 1e6).toFixed(1)} MB`,
    score.result,
    first ? `${first.kind} ${first.function}` : "none",
    score.leakCount,
    score.isUndecided ? "yes" : "no",
  );
  if (options.messages) for (const { kind, message } of summary.findings) console.log(`    ${kind}: ${message}`);
  return score;
}

const selected = selectCases();
printHead(0, "Case", "Truth", "Own figure's late rise", "Result", "First finding", "Leak findings", "Cannot be told");
/** @type {Score[]} */
const healthy = [];
/** @type {Score[]} */
const planted = [];
for (const scenario of selected) (scenario.cause ? planted : healthy).push(await runCase(scenario));

const falseAlarms = healthy.filter(({ result }) => result === "false alarm").length;
const undecided = healthy.filter(({ isUndecided }) => isUndecided).length;
const withLeaks = healthy.filter(({ leakCount }) => leakCount > 0).length;
const found = planted.filter(({ result }) => result === "right").length;
const invalid = [...healthy, ...planted].filter(({ result }) => result === "invalid").length;
console.log(`
Healthy: ${healthy.length}. False alarms: ${falseAlarms}. Cannot be told: ${undecided}. With leak findings: ${withLeaks}.
Planted: ${planted.length}. True cause first: ${found}.
Invalid: ${invalid}.`);
if (falseAlarms > 0 || invalid > 0 || found < TARGET * planted.length) process.exitCode = 1;
