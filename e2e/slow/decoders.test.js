// Three decoders on the same packets. It is slow because it steps through a whole real program.

import assert from "node:assert/strict";
import { test } from "node:test";

import { addressesByPerf, exportPackets, step } from "../support/packets.js";
import { Trace, build, inspect, needsAbility, output, source } from "../support/programs.js";

const options = needsAbility("stepping");
const sort = ["/usr/bin/sort", source("flow.c")];

test("our decoder, libipt and perf give back the stepped addresses of a real program", options, () => {
  const trace = step(sort);
  assert.equal(trace.stdout, output(sort));
  const { data, packets, sections } = exportPackets(trace);
  const ours = output([inspect, "flow", packets, ...sections.flatMap((section) => ["--code", section])]);
  const found = {
    ours: ours.match(/^[\da-f]+$/gm),
    libipt: output([build("libipt.c", "-lipt"), "addresses", packets, ...sections]).match(/\S+/g),
    perf: addressesByPerf(data),
  };
  assert.ok(trace.addresses.length > 100_000);
  for (const [name, addresses] of Object.entries(found)) assert.ok(addresses.join() === trace.addresses.join(), name);
  for (const { flow, complete, clock } of [trace.report(), new Trace(data).report()])
    assert.deepEqual(
      [flow.instructions, clock.length, clock.name, complete],
      [trace.steps.length, trace.steps.length, "instructions", true],
    );
});
