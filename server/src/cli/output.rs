//! Text and JSON on standard output.

use std::io::{Write, stdout};

use anyhow::Result;
use memtrace_model::names::{printable, shorten};

const FUNCTION_WIDTH: usize = 56;

/// A trace can hold any text, so what a terminal would act on is made harmless.
pub fn print_lines(lines: &[String]) -> Result<()> {
    let mut out = stdout().lock();
    for line in lines {
        writeln!(out, "{}", printable(line.trim_end()))?;
    }
    Ok(())
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// At most `width` characters, of which the last is an ellipsis if some are left out.
pub fn truncate(text: &str, width: usize) -> String {
    if text.chars().count() <= width { text.into() } else { text.chars().take(width - 1).chain(['…']).collect() }
}

/// A function's short name, as wide as its column in a table.
pub fn function_cell(name: &str) -> String {
    format!("{:<FUNCTION_WIDTH$}", truncate(&shorten(name), FUNCTION_WIDTH))
}
