// Takes a stepped trace apart, for the decoders that want raw packets and a list of sections.

import { readFileSync, writeFileSync } from "node:fs";

import { memtrace, output, record, scratch } from "./programs.js";

export function step(command, flags = [], options = {}) {
  const log = scratch("steps");
  const trace = record(command, { ...options, flags: ["--flow", "step", ...flags], env: { MEMTRACE_STEP_LOG: log } });
  const steps = readFileSync(log, "utf8").split("\n").filter(Boolean);
  return Object.assign(trace, { steps, addresses: steps.map((line) => line.split(" ")[1]) });
}

/** The exported perf.data, the packets of its first stream, and its mappings. */
export function exportPackets(trace) {
  const [data, packets] = [scratch("perf.data"), scratch("packets")];
  output([memtrace, "export", trace.path, "--format", "perf", "-o", data]);
  const [bytes, streams, mappings] = [readFileSync(data), [], []];
  const word = (at) => bytes.readBigUInt64LE(at);
  for (let at = Number(word(40)); at < bytes.length;) {
    const [kind, end] = [bytes.readUInt32LE(at), at + bytes.readUInt16LE(at + 6)];
    const path = kind === 10 && bytes.toString("utf8", at + 72, bytes.indexOf(0, at + 72));
    if (path) mappings.push({ path, address: word(at + 16), length: word(at + 24), offset: word(at + 32) });
    if (kind === 71) streams.push(bytes.subarray(end, end + Number(word(at + 8))));
    at = end + (kind === 71 ? streams.at(-1).length : 0);
  }
  writeFileSync(packets, streams[0]);
  const sections = mappings.map(({ path, offset, length, address }) =>
    [path, offset, length, address].map((it) => it.toString(16)).join(":"),
  );
  return { data, packets, streams, mappings, sections };
}

/** Writes the four files of the processortrace crate around a buffer, and returns the path of the first. */
export function writeDump(buffer, mappings, { model = 14, frequency = 10 } = {}) {
  const base = scratch("dump");
  const hex = (number) => number.toString(16);
  const line = ({ path, address, length, offset }) =>
    `${hex(address)}-${hex(address + length)} r-xp ${hex(offset)} 08:01 7    ${path}\n`;
  writeFileSync(`${base}.ptdump`, buffer);
  writeFileSync(`${base}.ptmap`, mappings.map(line).join(""));
  writeFileSync(`${base}.ptsettings`, "TraceControllerSettings { user: true, kernel: true, addr0_cfg: Off }\n");
  const facts = ["family 6", `model ${model}`, "stepping 3", "mtc_freq 0", `nom_freq ${frequency}`, "tsc_ratio 2 284"];
  writeFileSync(`${base}.ptinfo`, facts.map((fact) => `meta ${fact}\n`).join(""));
  return `${base}.ptdump`;
}

export const padded = (bytes) => Buffer.concat([bytes], 2 << 20);

/** The addresses that perf decodes from a perf.data file. */
export const addressesByPerf = (data) =>
  output(["perf", "script", "-i", data, "--itrace=i1i", "-F", "ip"]).match(/\S+/g);
