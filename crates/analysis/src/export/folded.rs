//! One line for each stack: function names, outermost first, then the value.

use std::io::Write;

use memtrace_model::api::Query;
use memtrace_model::names::printable;
use memtrace_model::stacks::{Function, StacksBuilder};

use super::exporter::Exporter;
use crate::{Result, Trace};

pub const EXPORTER: Exporter = Exporter {
    label: "Folded stacks",
    opens_in: "flamegraph.pl, inferno",
    extension: "folded",
    media_type: "text/plain; charset=utf-8",
    ..Exporter::new("folded", write)
};

fn write(trace: &Trace, query: &Query, out: &mut dyn Write) -> Result<()> {
    let (_, stacks) = trace.stacks(query)?;

    // Stacks that differ only in lines or modules are one here. A Rust array type has a semicolon in its name.
    let mut merged = StacksBuilder::default();
    let bare = |it: &Function| Function {
        name: printable(&it.name).replace(';', ","),
        module: String::new(),
        origin: it.origin,
    };
    let frames: Vec<_> = stacks.functions.iter().map(|function| merged.frame(&bare(function), None, 0)).collect();
    let mut placed = vec![0; stacks.nodes.len()];
    for (index, node) in stacks.nodes.iter().enumerate().skip(1) {
        placed[index] = merged.child(placed[node.parent as usize], frames[stacks.frame_of(index).function as usize]);
        merged.add(placed[index], node.value);
    }
    let merged = merged.finish();

    let (mut line, mut result) = (String::new(), Ok(()));
    merged.traverse(|node, entering| {
        let name = &merged.function_of(node).name;
        if !entering {
            return line.truncate(line.len() - name.len() - 1);
        }
        line.extend([";", name]);
        if merged.nodes[node].value != 0 && result.is_ok() {
            result = writeln!(out, "{} {}", &line[1..], merged.nodes[node].value);
        }
    });
    Ok(result?)
}
