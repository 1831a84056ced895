//! Stacks written as text, for tests.

use memtrace_model::stacks::{Stacks, StacksBuilder};

/// Builds stacks from rows such as `("main;f", 5)`.
pub fn stacks(rows: &[(&str, i64)]) -> Stacks {
    let mut builder = StacksBuilder::default();
    for (stack, value) in rows {
        let leaf = stack.split(';').fold(0, |parent, name| builder.marker_under(parent, name));
        builder.add(leaf, *value);
    }
    builder.finish()
}
