//! speedscope's JSON. It has no negative weights, so what shrank is a second profile.

use std::io::Write;

use memtrace_model::api::Query;
use memtrace_model::units::Unit;
use serde_json::json;

use super::exporter::Exporter;
use crate::{Result, Trace};

pub const EXPORTER: Exporter = Exporter {
    label: "speedscope",
    opens_in: "speedscope.app",
    extension: "speedscope.json",
    media_type: "application/json",
    ..Exporter::new("speedscope", write)
};

fn write(trace: &Trace, query: &Query, out: &mut dyn Write) -> Result<()> {
    let (metric, stacks) = trace.stacks(query)?;
    let unit = match metric.unit {
        Unit::Bytes => "bytes",
        Unit::Count => "none",
        Unit::Nanoseconds => "nanoseconds",
    };
    let mut frames: Vec<_> = stacks.functions.iter().map(|function| json!({ "name": function.name })).collect();
    for frame in &stacks.frames {
        stacks.file_of(*frame).into_iter().for_each(|file| frames[frame.function as usize]["file"] = file.into());
    }
    let (schema, name) = (json!("https://www.speedscope.app/file-format-schema.json"), json!(trace.title()));
    write!(
        out,
        r#"{{"$schema":{schema},"exporter":"memtrace","name":{name},"shared":{{"frames":{}}},"profiles":["#,
        json!(frames)
    )?;

    for (sign, separator, suffix) in [(1, "", ""), (-1, ",", " (decrease)")] {
        let nodes = || stacks.nodes.iter().enumerate().filter(|(_, node)| node.value.signum() == sign);
        let weights: Vec<u64> = nodes().map(|(_, node)| node.value.unsigned_abs()).collect();
        if sign < 0 && weights.is_empty() {
            break;
        }
        let (name, total) =
            (json!(format!("{}{suffix}", metric.name)), weights.iter().fold(0, |sum: u64, it| sum.saturating_add(*it)));
        write!(
            out,
            r#"{separator}{{"type":"sampled","name":{name},"unit":"{unit}","startValue":0,"endValue":{total},"#
        )?;
        write!(out, r#""weights":{},"samples":["#, json!(weights))?;
        for (position, (index, _)) in nodes().enumerate() {
            let mut path: Vec<_> = stacks.ancestry(index).map(|node| stacks.frame_of(node).function).collect();
            path.reverse();
            write!(out, "{}{}", if position == 0 { "" } else { "," }, json!(path))?;
        }
        write!(out, "]}}")?;
    }
    Ok(writeln!(out, "]}}")?)
}
