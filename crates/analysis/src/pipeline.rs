//! The stages that turn an input into a trace, in order: import, symbolize, find holders, judge and store.

use std::collections::BTreeSet;
use std::path::Path;

use memtrace_model::api::{Query, given};

use crate::answers;
use crate::build::{Builder, BuiltProfile};
use crate::error::Result;
use crate::export::Exporter;
use crate::findings;
use crate::holders;
use crate::import::{self, Input};
use crate::profile::{Module, ModuleId};
use crate::store::history::{History, HistoryWriter};
use crate::store::{TraceData, index};
use crate::symbolize::{self, SymbolSource, WithArchive};

/// How much of a trace to keep while reading it.
#[derive(Clone, Copy)]
pub enum ReadMode<'a> {
    /// Enough for questions about the whole trace.
    Totals,
    /// Also the history, in a temporary file.
    History,
    /// Everything, as an index in this new or empty file.
    Index(&'a Path),
}

impl ReadMode<'_> {
    /// The least that can answer `query`.
    pub fn for_query(query: &Query) -> Self {
        let filters = [&query.from, &query.to, &query.process, &query.thread];
        if filters.into_iter().any(|filter| given(filter).is_some()) { Self::History } else { Self::Totals }
    }

    /// The least from which `exporter` can write what `query` selects.
    pub fn for_export(exporter: &Exporter, query: &Query) -> Self {
        if exporter.needs_history { Self::History } else { Self::for_query(query) }
    }
}

/// Runs all stages on a file.
pub fn read(input: Input, mode: ReadMode, files: &mut dyn SymbolSource) -> Result<TraceData> {
    let mut builder = start(mode)?;
    let archive = import::read(input, &mut builder, files)?;
    finish(builder, mode, &mut WithArchive { source: files, archive: archive.as_ref() })
}

/// A builder that keeps as much as `mode` asks for.
pub fn start(mode: ReadMode) -> Result<Builder> {
    let database = match mode {
        ReadMode::Totals => None,
        ReadMode::History => Some(index::create_temporary()?),
        ReadMode::Index(path) => Some(index::create(path)?),
    };
    Ok(Builder::new(database.map(HistoryWriter::new)))
}

/// Runs the stages that follow the last event. `mode` is the one that [`start`] was given.
pub fn finish(builder: Builder, mode: ReadMode, files: &mut dyn SymbolSource) -> Result<TraceData> {
    let BuiltProfile { mut profile, mut tables, finding_inputs, snapshots, history, .. } = builder.finish()?;
    symbolize::name_locations(&mut tables, files, &mut profile.summary);
    profile.code = tables.finish();
    findings::add_to(&mut profile, &finding_inputs, |profile| holders::add_to(profile, snapshots, files))?;

    let Some(history) = history else { return Ok(TraceData::new(profile, None)) };
    let database = history.finish()?;
    if let ReadMode::Index(_) = mode {
        index::write(&database, &profile)?;
    }
    let trace = TraceData::new(profile, Some(History::open(database)?));
    if let ReadMode::Index(path) = mode {
        index::add_answers(path, answers::prepare(&trace))?;
    }
    Ok(trace)
}

/// Runs only the import, to learn which modules' files would give names to the input's stacks and roots.
pub fn modules_to_symbolize(input: Input, files: &mut dyn SymbolSource) -> Result<Vec<Module>> {
    let mut builder = Builder::new(None);
    import::read(input, &mut builder, files)?;
    let unnamed = builder.tables.locations.iter().filter(|location| location.frames.is_empty());
    let with_roots =
        builder.snapshots.finished.iter().flat_map(|snapshot| &snapshot.areas).map(|found| found.area.module.0);
    let ids: BTreeSet<_> = unnamed.map(|location| location.module.0).chain(with_roots).filter(|&id| id != 0).collect();
    let modules = ids.into_iter().map(|id| builder.tables.module(ModuleId(id)));
    Ok(modules.filter(|module| !module.is_symbolized).cloned().collect())
}
