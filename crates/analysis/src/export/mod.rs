//! The export formats. A new one is a file here, and its line in [`EXPORTERS`].

mod chrome;
mod exporter;
mod folded;
mod heaptrack;
mod perf;
mod pprof;
mod speedscope;
mod sqlite;

use crate::error::{Error, Result};

pub use exporter::Exporter;

/// In the order in which menus and messages list them.
pub const EXPORTERS: &[Exporter] = &[
    folded::EXPORTER,
    pprof::EXPORTER,
    speedscope::EXPORTER,
    chrome::EXPORTER,
    heaptrack::EXPORTER,
    sqlite::EXPORTER,
    perf::EXPORTER,
];

/// The exporter for a format's name.
pub fn named(name: &str) -> Result<&'static Exporter> {
    EXPORTERS.iter().find(|exporter| exporter.name == name).ok_or_else(|| {
        let names: Vec<_> = EXPORTERS.iter().map(|exporter| exporter.name).collect();
        Error::Query(format!("there is no export format {name:?}; choose one of {}", names.join(", ")))
    })
}
