// Traces from real CPUs. MEMTRACE_LLDB_TRACES names a copy of LLVM's lldb/test/API/commands/trace, and
// MEMTRACE_QUIPPER_TRACE the file perf.data.intel_pt-4.14 of Google's perf_data_converter.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { exportPackets, padded, writeDump } from "./support/packets.js";
import { Trace, inspect, output, outsidePath, scratch } from "./support/programs.js";

const [lldb, quipper] = [outsidePath("LLDB_TRACES"), outsidePath("QUIPPER_TRACE")];

function lldbTrace(name, description) {
  const folder = join(lldb.path, name);
  const { cpuInfo, processes } = JSON.parse(readFileSync(join(folder, description)));
  const [{ threads, modules }] = processes;
  const mappings = modules.map((it) => ({
    path: join(folder, it.file),
    address: it.loadAddress,
    length: 0x1000,
    offset: 0,
  }));
  return new Trace(writeDump(padded(readFileSync(join(folder, threads[0].iptTrace))), mappings, cpuInfo));
}

test("a Broadwell's traces give the counts that perf gives", lldb.options, () => {
  const [single, multiple] = [
    lldbTrace("intelpt-trace", "trace.json"),
    lldbTrace("intelpt-trace-multi-file", "multi-file-no-ld.json"),
  ];
  assert.deepEqual([single.report().flow.instructions, single.report().complete], [21, true]);
  const { instructions, calls, gaps } = multiple.report().flow;
  assert.deepEqual([instructions, calls, gaps, multiple.report().complete], [63, 4, 2, false]);
});

test("a perf.data with Intel PT has the packets that perf and ptdump count", quipper.options, () => {
  const trace = new Trace(quipper.path);
  assert.match(trace.diagnostic("no_flow"), /no instruction/);
  const counts = {};
  for (const stream of exportPackets(trace).streams) {
    const file = scratch("packets");
    writeFileSync(file, stream);
    for (const [, name] of output([inspect, "packets", file]).matchAll(/^\w+\t([a-z.]*[a-z])/gm))
      counts[name] = (counts[name] ?? 0) + 1;
  }
  const wanted = {
    tnt: 69516,
    tip: 12039,
    mtc: 2802,
    pip: 441,
    fup: 149,
    tsc: 24,
    tma: 24,
    cbr: 24,
    psb: 10,
    psbend: 10,
  };
  assert.deepEqual(counts, { ...counts, ...wanted, "tip.pge": 10, "tip.pgd": 10 });
  assert.equal(counts.error, undefined);
});

/** LLDB's trace of three threads on two CPUs, with its context switches, as perf would have written it. */
function perCpuData(folder) {
  const {
    cpus,
    processes,
    tscPerfZeroConversion: time,
  } = JSON.parse(readFileSync(join(folder, "trace_with_string_numbers.json")));
  const words = (...numbers) => Buffer.from(BigUint64Array.from(numbers, BigInt).buffer);
  const pair = (low, high) => (BigInt(high) << 32n) | BigInt(low);
  const record = (kind, misc, ...parts) =>
    Buffer.concat([words(pair(kind, misc + (Buffer.concat(parts).length + 8) * 65536)), ...parts]);
  const [{ pid, threads }] = processes;
  const [ids, untimed] = [pair(pid, pid), words(pair(pid, pid), 0, 0)];
  const records = [
    record(
      70,
      0,
      words(
        1,
        8,
        time.timeShift,
        time.timeMult,
        time.timeZero,
        1,
        0x400,
        0x800,
        3,
        0,
        1,
        0x200,
        0x3c000,
        0,
        0,
        2,
        0,
        0,
      ),
    ),
    ...threads.map(({ tid }) => record(3, 0, words(pair(pid, tid), 0x6d), untimed)),
    record(
      1,
      2,
      words(ids, 0x400000, 0x10000, 0),
      Buffer.concat([Buffer.from(join(folder, "modules/m.out"))], 1024),
      untimed,
    ),
  ];
  for (const [index, { id, iptTrace, contextSwitchTrace }] of cpus.entries()) {
    const [packets, switches] = [iptTrace, contextSwitchTrace].map((name) => readFileSync(join(folder, name)));
    records.push(
      record(71, 0, words(8192, 0, 0x8fb5211bfd44d6n, pair(index, 2 ** 32 - 1), id)),
      Buffer.concat([packets], 8192),
    );
    for (let at = 0; at < switches.length; at += switches.readUInt16LE(at + 6))
      if (switches.readUInt32LE(at) === 15)
        records.push(record(15, switches.readUInt16LE(at + 4), switches.subarray(at + 8, at + 32), words(id)));
  }
  const [data, path] = [Buffer.concat(records), scratch("perf.data")];
  const attribute = Buffer.concat([words(pair(8, 112), 0x2401, 1, 0x87, 0, 0x4040060)], 128);
  writeFileSync(
    path,
    Buffer.concat([
      Buffer.from("PERFILE2"),
      words(104, 128, 104, 128, 232, data.length, 0, 0, 0, 0, 0, 0),
      attribute,
      data,
    ]),
  );
  return path;
}

test("the streams of two CPUs go to their threads, as they do in perf", lldb.options, () => {
  const trace = new Trace(perCpuData(join(lldb.path, "intelpt-multi-core-trace")));
  const exported = new Trace(exportPackets(trace).data);
  const tids = output(["perf", "script", "-i", exported.path, "--itrace=i1i", "-F", "tid"]).match(/\d+/g);
  for (const tid of ["3497496", "3497497"]) {
    const [ours, again] = [trace, exported].map((it) => it.report("--thread", tid).flow.instructions);
    // perf goes on from the last packet to the next branch, although nothing says that the program got there.
    assert.deepEqual([again, tids.filter((it) => it === tid).length], [ours, ours + 3]);
  }
});
