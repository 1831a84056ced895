// @ts-check
// Compares what memtrace says of a case with what is true of it.

import { median } from "../timing.js";

/** @import { Case, Observations } from "./case.js" */

/**
 * The parts of `memtrace report --json` that are scored.
 * @typedef {{kind: string, function: string, message: string, process?: {pid: number}}} Finding
 * @typedef {{findings: Finding[], growth: "growing" | "steady" | "unknown" | null}} Summary
 */

/** @typedef {ReturnType<typeof scoreOf>} Score */

/** None of these is true of a healthy case. */
const ALARMS = ["growth", "killed", "rss_gap"];

/** A planted cause must add this much in the second half of the run, and a healthy case less than half of it. */
const MIN_PLANTED_RISE = 800_000;

/**
 * How much the service's own figure rose from the middle of the run to its end. Medians leave out brief spikes.
 * @param {Observations} observations
 * @returns {number}
 */
export function lateRise({ usedBytes }) {
  const fifth = Math.floor(usedBytes.length / 5);
  return median(usedBytes.slice(-fifth)) - median(usedBytes.slice(2 * fifth, 3 * fifth));
}

/**
 * @param {Finding | undefined} finding
 * @param {NonNullable<Case["cause"]>} cause
 * @param {number | undefined} culprit
 */
function judgeFirstFinding(finding, cause, culprit) {
  if (finding?.kind !== "growth" && finding?.kind !== "killed") return "missed";
  const name = finding.function;
  const isCause = cause.some((wanted) => (typeof wanted === "string" ? wanted === name : wanted.test(name)));
  if (!isCause) return "wrong function";
  if (culprit !== undefined && finding.process?.pid !== culprit) return "wrong process";
  return "right";
}

/**
 * A case is invalid if the service did not behave as the case says, whatever memtrace makes of it.
 * @param {Case} scenario
 * @param {Observations} observations
 * @param {Summary} summary
 */
function judge({ cause }, observations, { findings }) {
  const rise = lateRise(observations);
  const isValid = cause ? rise >= MIN_PLANTED_RISE : rise < MIN_PLANTED_RISE / 2;
  if (!isValid) return "invalid";
  if (cause) return judgeFirstFinding(findings[0], cause, observations.culprit);
  return findings.some(({ kind }) => ALARMS.includes(kind)) ? "false alarm" : "right";
}

/**
 * @param {Case} scenario
 * @param {Observations} observations
 * @param {Summary} summary
 */
export function scoreOf(scenario, observations, summary) {
  return {
    result: judge(scenario, observations, summary),
    // A service that frees nothing at its exit has leaks in memtrace's sense, so they are counted and not judged.
    leakCount: summary.findings.filter(({ kind }) => kind === "leak").length,
    isUndecided: summary.growth === "unknown",
  };
}
