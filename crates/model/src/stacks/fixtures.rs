//! Stacks written as text, for tests.

use indexmap::IndexSet;

use super::builder::StacksBuilder;
use super::frame::{Function, Origin};
use super::tree::Stacks;

/// Builds stacks from rows such as `("main:1;f:7", 5)`, in which each frame is a function and an optional line. A
/// function written as `f@other.c` is in that file, and is not the `f` of any other.
pub fn stacks(rows: &[(&str, i64)]) -> Stacks {
    let mut builder = StacksBuilder::default();
    let mut files = IndexSet::from(["app.c"]);
    for (stack, value) in rows {
        let mut node = 0;
        for frame in stack.split(';') {
            let (name, line) = frame.split_once(':').unwrap_or((frame, "0"));
            let (name, file) = name.split_once('@').unwrap_or((name, "app.c"));
            let namesake = files.insert_full(file).0 as u32;
            let function = Function { name: name.into(), module: "app".into(), origin: Origin::Own, namesake };
            let frame = builder.frame(&function, Some(file).filter(|file| !file.is_empty()), line.parse().unwrap());
            node = builder.child(node, frame);
        }
        builder.add(node, *value);
    }
    builder.finish()
}

/// The function table, with each row as `function:line self total`.
pub fn function_table(stacks: &Stacks) -> Vec<String> {
    let rows = stacks.function_rows().into_iter();
    rows.map(|row| format!("{}:{} {} {}", row.function, row.line.unwrap_or(0), row.own, row.total)).collect()
}
