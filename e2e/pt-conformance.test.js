// libipt's packet and instruction tests. MEMTRACE_LIBIPT_CASES names a folder with its .ptt files and what pttc makes
// of them.

import assert from "node:assert/strict";
import { existsSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { inspect, outsidePath, output } from "./support/programs.js";

const { path: folder, options } = outsidePath("LIBIPT_CASES");
/** These need the flow that TRIG, event tracing or APX implies. Their packets are tested all the same. */
const NEEDS_NEW_FEATURES = /^mode-trig-trig$|^ptet($|-evd|-int-iret-cpl_0|-mode_exec-if|-uint|-vmexit-vmentry$)|jmpabs/;
/** Offset or bytes, packet, and the name and value of a column that follows from it. */
const LISTED_PACKET = /^(?:([\da-f]{4,}) +)?(\S.*?)(?: +(tsc|fcr|ip|em|cr3|vmcs|type) +([^\s,]{2,}))?$/;
const lines = (text) => text.split("\n").filter(Boolean);
const bare = (digits) => digits.replace(/^[?0]+(?=.)/, "");

/** The same settings as flags of ours, once for each CPU that the case is about. */
function settings(source, tool) {
  const given = [...source.matchAll(new RegExp(`opt:${tool} (.*)`, "g"))].map(([, words]) => words).join(" ");
  const value = (name) => Number(given.match(new RegExp(`--${name} (\\S+)`))?.[1] ?? 0);
  const flags = ["--mtc-period", value("mtc-freq"), "--nominal-ratio", value("nom-freq")];
  flags.push("--tsc-ratio", value("cpuid-0x15.ebx"), value("cpuid-0x15.eax"));
  if (value("filter:addr0_cfg")) flags.push("--filter", value("filter:addr0_a"), value("filter:addr0_b"));
  if (!given.includes("keep-tcal-on-ovf")) flags.push("--recalibrate");
  if (given.includes("--no-sync")) flags.push("--from-start");
  const cpus = [...source.matchAll(/^; +cpu (\d+)\/(\d+)/gm)].map(([, family, model]) => ["--cpu", family, model]);
  return { given, runs: (cpus.length ? cpus : [[]]).map((cpu) => [...flags, ...cpu]) };
}

/** Of packets that mean nothing for flow or time, the name is compared, and the payload if it is one number. */
function comparable(text) {
  const [name, ...fields] = text.split(/[\s,:]+/).filter(Boolean);
  if (name === "ptw") return [name, ...fields.filter((field) => field.length > 1)].join(" ");
  if (name === "exstop") return [name, ...fields.filter((field) => field === "ip")].join(" ");
  if (/^(mwait|pwre|pwrx|cfe|evd|trig|<?invalid>?)$/.test(name)) return name.replace(/[<>]/g, "");
  return [name, ...fields.map(bare).filter((field) => field !== "?")].join(" ");
}

function checkPackets(base, source) {
  const { given, runs } = settings(source, "ptdump");
  const isRemark = (line) => line.startsWith("[") && !line.includes("error decoding packet");
  const wanted = lines(readFileSync(`${base}-ptdump.exp`, "utf8")).filter((line) => !isRemark(line));
  for (const flags of runs) {
    const found = lines(output([inspect, "packets", `${base}.pt`, ...flags])).map((line) => line.split("\t"));
    const shown = found.filter(([, text]) => !(given.includes("--no-cyc") && text.startsWith("cyc")));
    assert.equal(shown.length, wanted.length);
    let [time, rate] = [0, 0];
    for (const [index, [offset, text, foundTime, foundRate]] of shown.entries()) {
      const line = wanted[index].replace(/^\[(\w+): error.*/, (_, at) => `${at.padStart(16, "0")} error`);
      const [, place, packet, column, value] = line.trim().match(LISTED_PACKET);
      const [own, whole] = text.split(" = ");
      assert.equal(comparable(own), comparable(packet), line);
      if (place && !given.includes("--raw")) assert.equal(offset, bare(place), line);
      if (column === "ip") assert.equal(whole, bare(value), line);
      if (column === "tsc") {
        time = (/^[+-]/.test(value) ? time : 0) + parseInt(value, 16);
        assert.equal(parseInt(foundTime, 16), time, line);
      }
      if (column === "fcr") assert.equal(Number(foundRate), (rate += Number(value) || 0), line);
    }
  }
}

const MARKS = [
  ["enabled", /enabled[\],]|resumed|\[Enabled/],
  ["disabled", /(?<!interrupts )disabled|Disabled/],
  ["interrupt", /interrupt[\],]|Interrupted/],
  ["overflow", /[oO]verflow/],
  ["stopped", /[sS]topped/],
  ["error", /(?<!config )error|Gap/],
  ["begin", /begin transaction|TransactionBegan/],
  ["commit", /[cC]ommitted/],
  ["abort", /[aA]borted/],
];

/** Addresses, with `?` in a transaction, and the events that bear on flow. One gap may be several errors. */
function steps(listing) {
  const all = listing.map(
    (line) =>
      line.match(/^(\? )?[\da-f]+$/)?.[0].replace(/\b0+(?=.)/, "") ?? MARKS.find(([, it]) => it.test(line))?.[0],
  );
  return all.filter(Boolean).filter((step, index, kept) => step !== "error" || kept[index - 1] !== step);
}

function checkFlow(base, source) {
  const { given, runs } = settings(source, "ptxed");
  const expected = readFileSync(`${base}-ptxed.exp`, "utf8");
  const origin = Number(source.match(/^org +(\w+)/im)[1]).toString(16);
  const extra = [...given.matchAll(/--raw \S+?:0x(\w+):0x(\w+)/g)].map(
    ([, offset, address]) => `${offset}:ffffff:${address}`,
  );
  const code = [`0:ffffff:${origin}`, ...extra].flatMap((place) => ["--code", `${base}.bin:${place}`]);
  for (const flags of runs) {
    let isSpeculative = false;
    const listing = lines(output([inspect, "flow", `${base}.pt`, ...code, ...flags])).map((line) => {
      if (/Transaction|Committed|Aborted/.test(line)) isSpeculative = /Began|true/.test(line);
      return isSpeculative && !line.startsWith("[") ? `? ${line}` : line;
    });
    const count = expected.match(/insn:\s+(\d+)/)?.[1];
    if (count) assert.equal(listing.filter((line) => !line.startsWith("[")).length, Number(count));
    if (!given.includes("--quiet")) assert.deepEqual(steps(listing), steps(lines(expected)));
  }
}

test("libipt's conformance cases", options, async (context) => {
  const names = readdirSync(folder).flatMap((file) => file.match(/(.*)\.ptt$/)?.[1] ?? []);
  assert.ok(names.length > 0, `no .ptt files in ${folder}`);
  for (const name of names) {
    const [base, source] = [join(folder, name), readFileSync(join(folder, `${name}.ptt`), "utf8")];
    await context.test(`${name}: packets`, () => checkPackets(base, source));
    const skip = NEEDS_NEW_FEATURES.test(name) && "needs a feature that the decoder does not have";
    if (existsSync(`${base}-ptxed.exp`)) await context.test(`${name}: flow`, { skip }, () => checkFlow(base, source));
  }
});
