// Turns figures into text. `unit` is `bytes`, `count` or `nanoseconds`.

import { formatValue } from "../viewer.js";

/**
 * @param {string} unit
 * @param {number | null | undefined} value
 * @returns {string} a dash for a value that the trace does not have
 */
export function formatRounded(unit, value) {
  return value === null || value === undefined ? "–" : formatValue(unit, value, false);
}

/**
 * @param {string} unit
 * @param {number | null | undefined} value
 * @returns {string}
 */
export function formatExact(unit, value) {
  return value === null || value === undefined ? "Not in this trace" : formatValue(unit, value, true);
}

/**
 * @param {number} part
 * @param {number} whole
 * @returns {string} never 0% for something, nor 100% for less than all
 */
export function formatPercent(part, whole) {
  const share = whole ? (100 * Math.abs(part)) / whole : 0;
  if (share > 0 && share < 0.1) return "<0.1%";
  if (share > 99 && share < 100) return ">99%";
  return `${share.toFixed(share > 0 && share < 10 ? 1 : 0)}%`;
}

/**
 * @param {number} rate
 * @returns {string} with two digits for a rate below 10, so that a slow one is not shown as 0
 */
export function formatRate(rate) {
  return rate < 10 ? rate.toLocaleString("en", { maximumSignificantDigits: 2 }) : formatRounded("count", rate);
}

/**
 * @param {number} count
 * @param {string} noun
 * @returns {string} such as `1 process` or `2 processes`
 */
export function formatCount(count, noun) {
  const ending = noun.endsWith("s") ? "es" : "s";
  return `${formatRounded("count", count)} ${noun}${count === 1 ? "" : ending}`;
}

/**
 * A time for a URL or a label, with enough digits for a pixel of a chart that spans `spanNs`.
 * @param {number} timeNs
 * @param {number} spanNs
 * @returns {string}
 */
export function formatSeconds(timeNs, spanNs) {
  // A second has 9 digits of nanoseconds, and a chart has about 10 to the power of 3.3 pixels.
  const decimals = Math.min(9, Math.max(0, Math.ceil(12.3 - Math.log10(spanNs + 1))));
  const withoutTrailingZeros = (timeNs / 1e9).toFixed(decimals).replace(/\.0*$|(\.\d*?)0+$/, "$1");
  return `${withoutTrailingZeros}s`;
}

/**
 * @param {string} time in RFC 3339
 * @returns {string} in the user's zone
 */
export function formatDate(time) {
  return new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

/**
 * @param {string} time in RFC 3339
 * @returns {string} with the time of day for this year, and else with the year
 */
export function formatShortDate(time) {
  const date = new Date(time);
  if (date.getFullYear() !== new Date().getFullYear()) return date.toLocaleDateString([], { dateStyle: "medium" });
  return date.toLocaleString([], {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
}

/**
 * @param {string} text
 * @returns {string} that a shell reads as this one word
 */
export function quoteForShell(text) {
  return /^[\w./+=-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

/**
 * @param {string} unit
 * @param {number} value
 * @returns {string} with a sign, unless it is zero
 */
export function formatChange(unit, value) {
  return (value > 0 ? "+" : "") + formatRounded(unit, value);
}

/**
 * @param {{ file?: string | null, line?: number | null }} source
 * @returns {string} such as `file.c:12`, or empty
 */
export function formatLocation({ file, line }) {
  return [file?.split("/").at(-1), file && line].filter(Boolean).join(":");
}
