//! Folded stacks: `main;parse;read 42`.

use memtrace_model::diagnostic;
use memtrace_model::metric::Metric;
use memtrace_model::stacks;
use memtrace_model::units::Unit;
use rustc_hash::FxHashMap;

use super::importer::Importer;
use super::input::{HEAD_BYTES, Source};
use super::lines::{self, Skipped};
use crate::build::Builder;
use crate::error::Result;
use crate::profile::{StackId, TRUNCATED};
use crate::symbolize::SymbolSource;

pub const IMPORTER: Importer = Importer { name: "folded", recognises, read };

/// The stack, its value, and whether that had to be rounded. Lines that end in a bare CR would pass for one stack.
fn parse(line: &[u8]) -> Option<(&[u8], i128, bool)> {
    let at = line.iter().rposition(u8::is_ascii_whitespace).filter(|_| !is_comment(line) && !line.contains(&b'\r'))?;
    let (stack, value) = (line[..at].trim_ascii(), std::str::from_utf8(&line[at + 1..]).ok()?);
    let fractional =
        || value.parse::<f64>().ok().filter(|it| it.abs() < 1e19).map(|it| (it.round() as i128, it.fract() != 0.0));
    let (value, is_rounded) = value.parse::<i64>().ok().map(|value| (value.into(), false)).or_else(fractional)?;
    (!stack.is_empty()).then_some((stack, value, is_rounded))
}

fn is_comment(line: &[u8]) -> bool {
    line.starts_with(b"#") || line.starts_with(b"//")
}

/// Prose may end a line in a number too, so most lines must.
fn recognises(head: &[u8]) -> bool {
    let is_text = !head.iter().any(|&byte| byte < b'\t');
    let is_one_long_stack = head.len() == HEAD_BYTES && !head.contains(&b'\n') && head.contains(&b';');
    let (stacks, others): (Vec<_>, Vec<_>) =
        lines::of_head(head).filter(|line| !is_comment(line)).partition(|line| parse(line).is_some());
    is_text && (is_one_long_stack || (!stacks.is_empty() && stacks.len() >= others.len()))
}

fn read(source: &mut Source, builder: &mut Builder, _: &mut dyn SymbolSource) -> Result<()> {
    let (thread, event) =
        (builder.add_sole_thread(), builder.declare_event(Metric::Samples.name(), Metric::Samples.name(), Unit::Count));
    let mut locations = FxHashMap::from_iter([(stacks::TRUNCATED.as_bytes().to_vec(), TRUNCATED)]);
    let mut skipped = Skipped::default();
    lines::for_each(source, |line| {
        let Some((frames, value, is_rounded)) = parse(line.text) else {
            if !is_comment(line.text) && line.is_whole {
                skipped.add(line);
            } else if !is_comment(line.text) {
                builder
                    .metadata
                    .diagnose(diagnostic::TRUNCATED, format!("the file ends in the middle of line {}", line.number));
            }
            return Ok(false);
        };
        if is_rounded {
            builder.metadata.diagnose(diagnostic::ROUNDED, "values with a fraction are rounded to whole numbers");
        }
        let mut stack = StackId(0);
        for name in frames.split(|&byte| byte == b';').filter(|name| !name.is_empty()) {
            let location = locations.get(name).copied().unwrap_or_else(|| {
                let text = String::from_utf8_lossy(name);
                let location = builder.tables.intern_label(&text);
                *locations.entry(name.into()).or_insert(location)
            });
            stack = builder.tables.intern_stack(stack, location);
        }
        let site = builder.site(thread, stack);
        builder.add_sample(event, site, value);
        builder.check_limits().map(|()| true)
    })?;
    skipped
        .message("without a stack and a number")
        .into_iter()
        .for_each(|it| builder.metadata.diagnose(diagnostic::SKIPPED_LINES, it));
    Ok(())
}
