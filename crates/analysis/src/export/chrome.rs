//! Chrome's trace events, for Perfetto and chrome://tracing: the timeline as counters, and under it the metric's
//! flame graph, stretched over the same range. Control flow has its real calls there instead.

use std::io::Write;

use memtrace_model::api::{Query, given};
use memtrace_model::call_tree::CallTree;
use memtrace_model::summary::FLOW_METRICS;
use memtrace_model::timeline::Timeline;
use serde_json::{Value, json};

use super::exporter::Exporter;
use crate::query::Selection;
use crate::{Result, Trace};

pub const EXPORTER: Exporter = Exporter {
    label: "Chrome trace",
    opens_in: "Perfetto",
    extension: "trace.json",
    media_type: "application/json",
    needs_history: true,
    ..Exporter::new("chrome", write)
};

const STEPS: usize = 4096;
const COUNTERS_PID: u32 = 1;
const FLAME_PID: u32 = 2;
/// The flame graph's width where the trace has no clock, or a range too short to tell calls apart.
const MIN_WIDTH_NS: u64 = 1_000_000;

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1000.0
}

fn write(trace: &Trace, query: &Query, out: &mut dyn Write) -> Result<()> {
    let (metric, stacks) = trace.stacks(query)?;
    let has_clock = trace.summary().timed && trace.summary().clock.is_none();
    let timeline = if has_clock { trace.timeline(query, STEPS)? } else { Timeline::default() };

    let name = |kind: &str, pid: u32, name: String| json!({ "ph": "M", "name": kind, "pid": pid, "tid": pid, "args": { "name": name } });
    write!(out, r#"{{"traceEvents":[{}"#, name("process_name", COUNTERS_PID, trace.title()))?;
    let mut put = |event: Value| write!(out, ",\n{event}");

    let counters: [(&str, Vec<u64>); 5] = [
        ("heap bytes", timeline.heap.iter().flatten().map(|level| level.max).collect()),
        ("RSS bytes", timeline.rss.iter().flatten().map(|rss| rss.map_or(0, |rss| rss.program())).collect()),
        ("mapped bytes", timeline.mapped.unwrap_or_default()),
        ("allocations", timeline.allocations.unwrap_or_default()),
        ("samples", timeline.samples.unwrap_or_default()),
    ];
    let mut width_ns = MIN_WIDTH_NS;
    for (name, values) in counters {
        width_ns = width_ns.max(values.len() as u64 * timeline.step_ns);
        // A counter holds its value, and starts with the first that is known.
        for (step, value) in
            values.iter().enumerate().filter(|&(step, value)| *value != step.checked_sub(1).map_or(0, |it| values[it]))
        {
            let time = microseconds(timeline.start_ns + step as u64 * timeline.step_ns);
            put(json!({ "ph": "C", "name": name, "pid": COUNTERS_PID, "ts": time, "args": { "value": value } }))?;
        }
    }

    let is_about_flow = given(&query.metric).is_none_or(|name| FLOW_METRICS.contains(&name));
    if is_about_flow && trace.summary().flow.as_ref().is_some_and(|flow| flow.span.is_some()) {
        write_calls(trace, query, &mut put)?;
        return Ok(writeln!(out, "]}}")?);
    }
    put(name("process_name", FLAME_PID, "Flame graph: widths are shares, not times".into()))?;
    put(name("thread_name", FLAME_PID, metric.name.clone()))?;
    // Begin and end events nest by their order, which rounding cannot disturb.
    let mut tree = CallTree::top_down(&stacks);
    let whole = u128::from(tree.call(0).weight.max(1));
    let time =
        |weight: u128| microseconds(timeline.start_ns + (weight.min(whole) * u128::from(width_ns) / whole) as u64);
    let mut todo = vec![(0, 0u128, true)];
    while let Some((index, start, is_entering)) = todo.pop() {
        let call = tree.call(index).clone();
        if index != 0 {
            let name = &stacks.functions[stacks.frames[call.frame as usize].function as usize].name;
            let (phase, at) = if is_entering { ("B", start) } else { ("E", start + u128::from(call.weight)) };
            let mut event = json!({ "ph": phase, "name": name, "pid": FLAME_PID, "tid": FLAME_PID, "ts": time(at) });
            // On the end event, since speedscope would take those of a begin event for part of the name.
            if !is_entering {
                event["args"] = json!({ "total": call.total, "self": call.own });
            }
            put(event)?;
        }
        if is_entering {
            todo.push((index, start, false));
            let (first, mut next) = (todo.len(), start);
            for child in tree.children(&stacks, index).to_vec() {
                todo.push((child, next, true));
                next += u128::from(tree.call(child).weight);
            }
            todo[first..].reverse();
        }
    }
    Ok(writeln!(out, "]}}")?)
}

/// Outer calls come first, which keeps them outside where two start and end together.
fn write_calls(trace: &Trace, query: &Query, put: &mut dyn FnMut(Value) -> std::io::Result<()>) -> Result<()> {
    let selection = Selection::new(trace, query)?;
    let mut chunks: Vec<_> = trace.flow_chunks(&selection)?.filter(|chunk| chunk.lane.depth().is_some()).collect();
    chunks.sort_by_key(|chunk| (chunk.thread.0, chunk.lane.0));
    let unit = if trace.summary().clock.is_some() { "; 1 ns is one instruction" } else { "" };
    for group in chunks.chunk_by(|a, b| a.thread == b.thread) {
        let thread = &trace.profile.threads[group[0].thread.0 as usize];
        let (process, tid) = (&trace.profile.processes[thread.process.0 as usize], thread.tid);
        let pid = process.pid.max(FLAME_PID);
        for (kind, name) in [("process_name", format!("{}{unit}", process.name)), ("thread_name", thread.name.clone())]
        {
            put(json!({ "ph": "M", "name": kind, "pid": pid, "tid": tid, "args": { "name": name } }))?;
        }
        for chunk in group {
            let mut slices = Vec::new();
            trace.history()?.slices(chunk, |slice| slices.push(slice))?;
            for slice in slices.iter().filter(|it| it.start_ns <= selection.to_ns && selection.from_ns <= it.end_ns) {
                let [start, length] =
                    [slice.start_ns.max(selection.from_ns), slice.overlap(&(selection.from_ns..selection.to_ns))]
                        .map(microseconds);
                put(
                    json!({ "ph": "X", "name": trace.function_of(slice.site).1.name, "pid": pid, "tid": tid, "ts": start, "dur": length }),
                )?;
            }
        }
    }
    Ok(())
}
