// `check` as a CI job uses it: the documented steps, rules on findings, suppressions and the formats of its output.
// Limits against a baseline are in comparison.test.js.

import assert from "node:assert/strict";
import { chmodSync, copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { test } from "node:test";

import { openPage, shows } from "./support/browser.js";
import { build, memtrace, output, programs, record, recorder, root, run, scratch } from "./support/programs.js";
import { serve } from "./support/server.js";

const healthyProgram = build("benchmark.c");
const growingProgram = build("benchmark.c", "-DGROWS");
const limitsProgram = build("limits.c", "-w");
const healthy = record([healthyProgram]).path;
const growing = record([growingProgram]).path;
const leaky = record([build("shapes.c"), "leaks"]).path;
const check = (...words) => run([memtrace, "check", ...words]);

/** The JSON, whose verdict must agree with the exit status. */
function judge(...words) {
  const done = check(...words, "--format=json");
  const judgement = JSON.parse(done.stdout);
  assert.equal(judgement.verdict, ["pass", "fail", "cannot_judge"][done.status], done.stderr);
  return judgement;
}

const verdicts = (...words) => judge(...words).rules.map((rule) => rule.verdict);

function fileWith(content) {
  const path = scratch("file");
  writeFileSync(path, content);
  return path;
}

/** Runs the CI step of a page of the docs, in a checkout whose benchmark is `program`. */
function runStep(page, program, env) {
  const [, script] = readFileSync(join(root, "docs", page), "utf8").match(/^- run: \|\n(.*?)^```/ms);
  const folder = scratch("build");
  mkdirSync(folder);
  copyFileSync(program, join(folder, "benchmark"));
  const PATH = `${programs}:${process.env.PATH}`;
  return run(["sh", "-ec", script], { cwd: dirname(folder), env: { PATH, ...env } });
}

test("the guide's step passes a healthy program with large globals, and fails a growing one", async (context) => {
  const server = await serve(context);
  output([memtrace, "upload", healthy, "--server", server.url, "--label=branch=main"]);
  const env = { MEMTRACE_SERVER: server.url, BRANCH: "topic", COMMIT: "abc" };
  const passed = runStep("guides.md", healthyProgram, env);
  assert.equal(passed.status, 0, passed.stdout + passed.stderr);
  const failed = runStep("guides.md", growingProgram, env);
  assert.equal(failed.status, 1, failed.stdout + failed.stderr);
  assert.match(failed.stdout, /pass {2}peak_bytes.*FAIL {2}growth.*remember.*← serve ← main/s);

  const [, link] = failed.stdout.match(/See: (\S+)/);
  const page = await openPage(context, link);
  await shows(page.locator("#function-name"), "remember");
  await page.locator("#findings button", { hasText: "Stack" }).first().click();
  await shows(page.locator("#findings :popover-open"), /remember.*benchmark\.c:\d+serve.*main/);

  const [trace] = link.split("?");
  assert.match(check(trace, "--max=growth_bytes=31MB").stdout, /^! this passes only because/m);
  const { duration_ns } = JSON.parse(output([memtrace, "report", trace, "--json"]));
  await page.goto(`${trace}?from=${duration_ns - 400e6}ns&to=${duration_ns - 100e6}ns`);
  await shows(page.locator("#range"), /300 ms/);
  const range = await page.locator("#range").textContent();
  await page.goto(`${trace}?from=-400ms&to=-100ms`);
  await shows(page.locator("#range"), range);
});

test("the step without a server writes Markdown for either verdict", () => {
  const env = { GITHUB_STEP_SUMMARY: scratch("summary.md") };
  const statuses = [healthyProgram, growingProgram].map((program) => runStep("ci.md", program, env).status);
  assert.deepEqual(statuses, [0, 1]);
  assert.match(readFileSync(env.GITHUB_STEP_SUMMARY, "utf8"), /check: passed.*check: failed.*remember/s);
});

test("no rule passes on what was not measured", () => {
  const killed = scratch("killed.mtrace");
  run([recorder, "-o", killed, "--", "sh", "-c", "kill -9 $$"]);
  const part = record([build("workloads/churn.c"), 2_000_000], { flags: ["--max-size=1kB"] }).path;
  const cut = fileWith(readFileSync(growing).subarray(0, -3));
  for (const [reason, ...words] of [
    [/too short/, record(["true"]).path, "--fail-on=growth"],
    [/did not exit/, killed, "--fail-on=leak", "--allow-failed"],
    [/only a part of the run/, part, "--fail-on=leak"],
    [/data is missing/, cut, "--fail-on=leak", "--allow-incomplete"],
    [/--waits/, healthy, "--fail-on=stall"],
    [/--cpu/, healthy, "--fail-on=hot"],
    [/leaves nothing/, healthy, "--max=peak_bytes=1MB", "--to", "-1h"],
    [/cannot read/, scratch("missing"), "--fail-on=growth"],
  ]) {
    const { verdict, reasons } = judge(...words);
    assert.equal(verdict, "cannot_judge", String(words));
    assert.match(reasons.join(), reason);
  }
  assert.deepEqual(verdicts(growing, "--fail-on=stall", "--fail-on=growth"), ["cannot_judge", "fail"]);
  assert.deepEqual(verdicts(killed, "--fail-on=leak", "--fail-on=killed"), ["cannot_judge", "fail"]);
  const measured = ["growth", "killed", "rss_gap", "peak", "churn"].map((kind) => `--fail-on=${kind}`);
  assert.equal(judge(healthy, ...measured).verdict, "pass");
});

test("a child's death fails --fail-on killed, unless it was asked to end", () => {
  for (const [signal, verdict] of Object.entries({ KILL: "fail", TERM: "pass" })) {
    const { path } = record(["sh", "-c", `sh -c 'sleep 0.1; kill -${signal} $$'; true`]);
    // An older kernel forgets the status of a process once its parent has taken it.
    const isKnown = JSON.parse(output([memtrace, "processes", path, "--json"])).every((process) => process.ending);
    assert.deepEqual(verdicts(path, "--fail-on=killed"), [isKnown ? verdict : "cannot_judge"]);
  }
});

test("missing data stops only the limits that it bears on", () => {
  const limits = ["--max=peak_bytes=1GB", "--max=peak_rss_bytes=1GB", "--max=duration_ns=1h"];
  const hidden = ["-l:libjemalloc_pic.a", "-lm", "-lstdc++", "-Wl,--exclude-libs,ALL", "-s"];
  const unseenAllocator = record([build("benchmark.c", ...hidden)]).path;
  assert.deepEqual(verdicts(unseenAllocator, ...limits), ["cannot_judge", "pass", "pass"]);
  assert.equal(judge(unseenAllocator, "--max=peak_rss_bytes=1kB").verdict, "fail");
  const privileged = build("awkward/plain.c", "-static");
  chmodSync(privileged, 0o4755);
  const unseenChild = record(["sh", "-c", `${privileged}; true`]).path;
  assert.deepEqual(verdicts(unseenChild, ...limits), ["cannot_judge", "cannot_judge", "pass"]);

  const cut = fileWith(readFileSync(healthy).subarray(0, -3));
  assert.deepEqual(verdicts(cut, ...limits), ["cannot_judge", "cannot_judge", "cannot_judge"]);
  const allowed = check(cut, limits[0], "--allow-incomplete");
  assert.equal(allowed.status, 0);
  assert.match(allowed.stdout, /^! .* is incomplete: .*\npass {2}peak_bytes: 30\.0 MB, from incomplete data/);
});

test("suppressions apply to leak findings and to leaked_bytes, on both sides", () => {
  const known = ["--suppressions", fileWith("# loaded once\r\nleak:^load_tables$\r\n")];
  const rules = ["--max=leaked_bytes=1MB", "--max=peak_bytes=1MB", "--fail-on=leak"];
  const withoutSnapshot = record([healthyProgram], { flags: ["--snapshot=none"] }).path;
  assert.deepEqual(verdicts(withoutSnapshot, ...rules), ["fail", "fail", "fail"]);
  assert.deepEqual(verdicts(withoutSnapshot, ...rules, ...known), ["pass", "fail", "pass"]);
  // The snapshot shows that a global holds the tables, so they are not freed but no leak.
  assert.deepEqual(verdicts(healthy, ...rules), ["fail", "fail", "pass"]);

  // The baseline's suppressed leaks must not make room for new ones.
  const relative = [leaky, "--baseline", healthy, "--max=leaked_bytes=+1kB"];
  assert.deepEqual([...verdicts(...relative), ...verdicts(...relative, ...known)], ["pass", "fail"]);
  const utf16 = fileWith(Buffer.from("\ufeffleak:load_tables\n", "utf16le"));
  assert.match(check(healthy, rules[0], "--suppressions", utf16).stderr, /save it as UTF-8/);
});

test("a limit on growth that holds only through the frees at exit is warned of", () => {
  const warnings = (...words) => judge(...words).rules[0].warnings.join();
  const limit = "--max=growth_bytes=31MB";
  const [, remedy] = warnings(growing, limit).match(/only because the program freed memory at exit.* (--to=\S+)/);
  assert.equal(judge(growing, limit, remedy).verdict, "fail");
  assert.match(warnings(growing, "--baseline", healthy, "--max=growth_bytes=+500kB"), /only because/);
  assert.equal(warnings(growing, "--max=growth_bytes=1GB"), "");
  assert.equal(warnings(healthy, limit), "");

  const script = record(["sh", "-c", `${growingProgram}; sleep 0.5`]).path;
  const step = [script, limit, "--process", basename(growingProgram)];
  const [, cut] = warnings(...step).match(/only because.* (--to=\S+)/);
  assert.equal(judge(...step, cut).verdict, "fail");
});

test("a duration is that of the selection", () => {
  const { path } = record(["sh", "-c", "sleep 0.1; true"]);
  const limit = [path, "--max=duration_ns=1h"];
  const duration = (...flags) => judge(...limit, ...flags).rules[0].figures.value;
  const sleep = JSON.parse(output([memtrace, "processes", path, "--json"])).find(({ name }) => name === "sleep");
  assert.equal(duration("--process=sleep"), sleep.end_ns - sleep.start_ns);
  assert.equal(duration("--from=10ms", "--to=-20ms"), duration() - 30e6);
  for (const flag of ["--thread=sleep", "--to=50ms", "--from=-50ms"]) {
    assert.deepEqual(verdicts(...limit, flag), ["cannot_judge"], flag);
  }
});

test("a snapshot from the middle of a run decides no limit that later leaks could turn", () => {
  const command = [limitsProgram, 1, 700, 0, 1e6];
  const [early, atExit] = [["--snapshot=every=400ms"], []].map((flags) => record(command, { flags }).path);
  const limit = "--max=unreachable_bytes=100kB";
  assert.match(
    judge(early, limit).reasons.join(),
    /between the last snapshot and the exit; record with --snapshot exit/,
  );
  assert.match(judge(early, limit, "--allow-incomplete").rules[0].warnings.join(), /lacks what 1 process leaked/);
  assert.deepEqual(verdicts(early, limit, "--to=-1ms"), ["pass"]);
  assert.deepEqual(verdicts(early, "--max=held_bytes=1GB"), ["pass"]);
  assert.deepEqual(verdicts(atExit, "--baseline", early, "--max=unreachable_bytes=+100kB"), ["cannot_judge"]);
});

test("mappings at their peak are not held against those at the end", () => {
  const atPeak = record([limitsProgram, 100, 1000, 0, 0], { flags: ["--snapshot=none"] }).path;
  const atEnd = record(["sh", "-c", `${limitsProgram} 100 0 0 0; sleep 0.3`]).path;
  const against = (trace, baseline) => verdicts(trace, "--baseline", baseline, "--max=mapped_bytes=+10%");
  assert.deepEqual([...against(atPeak, atEnd), ...against(atEnd, atPeak)], ["cannot_judge", "cannot_judge"]);
  assert.deepEqual(against(atPeak, atPeak), ["pass"]);
});

test("a suppression that the baseline has no symbols for makes no room for new leaks", () => {
  const [withoutLines, withLines] = [build("limits.c", "-w", "-g0"), limitsProgram];
  const baseline = record([withoutLines, 1, 0, 5e6, 1000]).path;
  const [same, worse] = [1000, 3e6].map((bytes) => record([withLines, 1, 0, 5e6, bytes]).path);
  const rules = ["--baseline", baseline, "--max=leaked_bytes=+10%", "--max=unreachable_bytes=+10kB"];
  const [byFile, byName] = ["third_party/", "lose_known"].map((text) => `--suppressions=${fileWith(`leak:${text}`)}`);
  assert.deepEqual(verdicts(worse, ...rules, byFile), ["cannot_judge", "cannot_judge"]);
  assert.deepEqual(verdicts(worse, ...rules, byName), ["fail", "fail"]);
  assert.deepEqual(verdicts(same, ...rules, byName), ["pass", "pass"]);
});

test("a function in focus does not pass silently by losing its name", () => {
  // Each build replaces the one before, whose trace is left with the names that it holds itself.
  const program = scratch("limits");
  const [named, renamed, stripped] = [[], ["-Dlose_new=lose_more"], ["-s"]].map((flags) => {
    copyFileSync(build("limits.c", "-w", "-g0", ...flags), program);
    return record([program, 1, 0, 0, 1e5]).path;
  });
  const rule = ["--focus=lose_new", "--max=allocations=+10%"];
  assert.match(judge(stripped, "--baseline", named, ...rule).reasons.join(), /no stack of .* full symbols/);
  assert.deepEqual(verdicts(named, "--baseline", stripped, ...rule), ["cannot_judge"]);
  const [{ verdict, warnings }] = judge(renamed, "--baseline", named, ...rule).rules;
  assert.equal(verdict, "pass");
  assert.match(warnings.join(), /renamed or inlined/);
});

test("names stay text in rendered Markdown", () => {
  const names = ["operator|(a\\|b)", "a`b``c", "<img src=x>", "@team", "#123", "[x](http://a.test)", "**a**_b_", "\\|"];
  const asHtml = (name) => name.replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  for (const name of names) {
    // A name in square brackets is not shortened.
    const trace = fileWith(`main;[${name}];work 90\nmain;[${name}] 100\n`);
    const { stdout } = check(trace, "--max=samples=1", `--max=${name.replaceAll("=", "")}=1`, "--format=markdown");
    const extensions = ["table", "autolink", "strikethrough"].flatMap((extension) => ["-e", extension]);
    const html = output(["cmark-gfm", "--unsafe", ...extensions], { input: stdout });
    assert.ok(html.includes(`<code>${asHtml(name.replaceAll("=", ""))}</code></td>`), html);
    assert.doesNotMatch(html.replace(/<code>.*?<\/code>/g, ""), /<a |<img|<em|@|#|\||`/, html);
  }
});

test("report lists the callers of a function in focus, also of one that is folded", () => {
  const report = (name) => output([memtrace, "report", growing, "--metric=allocations", "--focus", name]);
  assert.match(report("remember"), /Callers of remember\n +200 100\.0% {2}serve /);
  const folded = output([memtrace, "report", leaky, "--focus=blob", "--hide=blob"]);
  assert.match(folded, /Callers of blob\n +14\.0 kB +87\.5% {2}lose_buffer .*\n +2\.00 kB +12\.5% {2}lose_name/);
});
