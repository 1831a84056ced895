//! Folded stacks, whose lines look like `main;parse;read 42`.

use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::stacks;
use rustc_hash::FxHashMap;

use super::importer::Importer;
use super::input::{HEAD_BYTES, Source};
use super::lines::{self, SkippedLines};
use crate::build::Builder;
use crate::error::Result;
use crate::profile::{StackId, TRUNCATED};
use crate::symbolize::SymbolSource;

pub const IMPORTER: Importer = Importer { name: "folded", recognises, read };

struct StackLine<'a> {
    /// The names, separated by semicolons.
    frames: &'a [u8],
    value: i128,
    is_rounded: bool,
}

/// `None` for a comment too.
fn parse(line: &[u8]) -> Option<StackLine<'_>> {
    // A whole file of lines that end in a bare CR would pass for one stack.
    if is_comment(line) || line.contains(&b'\r') {
        return None;
    }
    let separator = line.iter().rposition(u8::is_ascii_whitespace)?;
    let frames = Some(line[..separator].trim_ascii()).filter(|frames| !frames.is_empty())?;
    let number = str::from_utf8(&line[separator + 1..]).ok()?;
    if let Ok(value) = number.parse::<i64>() {
        return Some(StackLine { frames, value: value.into(), is_rounded: false });
    }
    let value = number.parse::<f64>().ok().filter(|value| value.abs() < 1e19)?;
    Some(StackLine { frames, value: value.round() as i128, is_rounded: value.fract() != 0.0 })
}

fn is_comment(line: &[u8]) -> bool {
    line.starts_with(b"#") || line.starts_with(b"//")
}

/// Prose may end a line in a number too, so at least half of the lines must.
fn recognises(head: &[u8]) -> bool {
    let is_text = !head.iter().any(|&byte| byte < b'\t');
    let is_one_long_stack = head.len() == HEAD_BYTES && !head.contains(&b'\n') && head.contains(&b';');
    let (stacks, others): (Vec<_>, Vec<_>) =
        lines::of_head(head).filter(|line| !is_comment(line)).partition(|line| parse(line).is_some());
    is_text && (is_one_long_stack || (!stacks.is_empty() && stacks.len() >= others.len()))
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    let thread = builder.add_sole_thread();
    let metric = Metric::Samples.spec();
    let event = builder.declare_event(metric.name, metric.name, metric.unit);
    // This spares a name that was seen before the check for UTF-8, and two look-ups.
    let mut locations = FxHashMap::from_iter([(stacks::TRUNCATED.as_bytes().to_vec(), TRUNCATED)]);
    let mut skipped = SkippedLines::default();
    lines::for_each(source, |line| {
        let Some(StackLine { frames, value, is_rounded }) = parse(line.text) else {
            match (is_comment(line.text), line.is_whole) {
                (true, _) => {}
                (false, true) => skipped.add(line),
                (false, false) => line.diagnose_cut(&mut builder.metadata),
            }
            return Ok(false);
        };
        if is_rounded {
            builder.metadata.diagnose(diagnostic::ROUNDED, "values with a fraction are rounded to whole numbers");
        }
        let mut stack = StackId(0);
        for name in frames.split(|&byte| byte == b';').filter(|name| !name.is_empty()) {
            let location = locations.get(name).copied().unwrap_or_else(|| {
                let location = builder.tables.intern_label(&String::from_utf8_lossy(name));
                locations.insert(name.into(), location);
                location
            });
            stack = builder.tables.intern_stack(stack, location);
        }
        let site = builder.site(thread, stack);
        builder.add_sample(event, site, value);
        builder.check_limits()?;
        Ok(true)
    })?;
    skipped.diagnose(diagnostic::SKIPPED_LINES, "without a stack and a number", &mut builder.metadata);
    Ok(())
}
