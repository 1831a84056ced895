//! One exporter for each format.

mod chrome;
mod folded;
mod heaptrack;
mod perf;
mod pprof;
mod speedscope;
mod sqlite;

use std::io::Write;

use memtrace_model::api::Query;
use memtrace_model::summary::Summary;

use crate::{Error, Keep, Result, Trace};

pub struct Exporter {
    pub name: &'static str,
    pub extension: &'static str,
    pub media_type: &'static str,
    needs_history: bool,
    /// What the format cannot express of a selection with this summary.
    pub caveat: fn(&Summary) -> Option<&'static str>,
    /// Fails on a bad query before it writes anything.
    write: fn(&Trace, &Query, &mut dyn Write) -> Result<()>,
}

pub const EXPORTERS: &[Exporter] = &[
    folded::EXPORTER,
    pprof::EXPORTER,
    speedscope::EXPORTER,
    chrome::EXPORTER,
    heaptrack::EXPORTER,
    sqlite::EXPORTER,
    perf::EXPORTER,
];

impl Exporter {
    /// What most exporters have in common.
    const PLAIN: Self = Self { media_type: "application/json", ..folded::EXPORTER };

    pub fn named(name: &str) -> Result<&'static Self> {
        EXPORTERS.iter().find(|exporter| exporter.name == name).ok_or_else(|| {
            let names: Vec<_> = EXPORTERS.iter().map(|exporter| exporter.name).collect();
            Error::Query(format!("there is no export format {name:?}; choose one of {}", names.join(", ")))
        })
    }

    /// How the trace must be read for this export.
    pub fn keep(&self, query: &Query) -> Keep<'static> {
        if self.needs_history { Keep::History } else { Keep::for_query(query) }
    }

    pub fn write(&self, trace: &Trace, query: &Query, out: &mut dyn Write) -> Result<()> {
        (self.write)(trace, query, out)?;
        Ok(out.flush()?)
    }
}
