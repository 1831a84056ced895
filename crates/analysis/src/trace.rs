use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use memtrace_model::api::{Query, given};
use memtrace_model::stacks::Origin;
use memtrace_model::summary::Summary;

use crate::builder::Builder;
use crate::export::Exporter;
use crate::history::{History, HistoryWriter};
use crate::profile::{Module, Profile};
use crate::{Error, Input, Result, SymbolSource, findings, import, index, symbols};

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
        let is_partial =
            [&query.from, &query.to, &query.process, &query.thread].into_iter().any(|it| given(it).is_some());
        if is_partial { Self::History } else { Self::Totals }
    }

    /// The least from which `exporter` can write what `query` selects.
    pub fn for_export(exporter: &Exporter, query: &Query) -> Self {
        if exporter.needs_history { Self::History } else { Self::for_query(query) }
    }
}

/// A trace that is ready for questions.
pub struct Trace {
    pub(crate) profile: Profile,
    history: Option<History>,
}

impl Trace {
    pub fn read(input: Input, mode: ReadMode, files: &mut dyn SymbolSource) -> Result<Self> {
        Self::build(mode, files, |builder, files| import::read(input, builder, files))
    }

    pub(crate) fn build(
        mode: ReadMode,
        files: &mut dyn SymbolSource,
        feed: impl FnOnce(&mut Builder, &mut dyn SymbolSource) -> Result<()>,
    ) -> Result<Self> {
        let index = match mode {
            ReadMode::Totals => None,
            ReadMode::History => Some(index::create(Path::new(""))?),
            ReadMode::Index(path) => Some(index::create(path)?),
        };
        let mut builder = Builder::new(index.map(HistoryWriter::new));
        feed(&mut builder, files)?;
        let (mut profile, mut tables, clues, history) = builder.finish()?;
        symbols::name_locations(&mut tables, files, &mut profile.summary);
        tables.move_into(&mut profile);
        findings::conclude(&mut profile, &clues);

        let index = history.map(HistoryWriter::finish).transpose()?;
        if let (Some(index), ReadMode::Index(_)) = (&index, mode) {
            index::write(index, &profile)?;
        }
        Ok(Self { profile, history: index.map(History::open).transpose()? })
    }

    pub fn open_index(path: &Path) -> Result<Self> {
        let (index, profile) = index::open(path)?;
        Ok(Self { profile, history: Some(History::open(index)?) })
    }

    pub fn summary(&self) -> &Summary {
        &self.profile.summary
    }

    pub(crate) fn title(&self) -> String {
        let summary = self.summary();
        let name = summary.command.clone().unwrap_or_else(|| format!("{} file", summary.format));
        if summary.estimated { format!("{name} (heap figures are estimates)") } else { name }
    }

    /// The modules whose files would give names to the input's stacks.
    pub fn modules_of(input: Input, files: &mut dyn SymbolSource) -> Result<Vec<Module>> {
        let mut builder = Builder::new(None);
        import::read(input, &mut builder, files)?;
        let unnamed = builder.tables.locations.iter().filter(|location| location.frames.is_empty());
        let ids: BTreeSet<_> = unnamed.map(|location| location.module.0 as usize).filter(|&id| id != 0).collect();
        Ok(ids
            .into_iter()
            .map(|id| builder.tables.modules[id].clone())
            .filter(|module| !module.is_symbolized)
            .collect())
    }

    /// The files that the user's own functions come from.
    pub fn source_files(&self) -> BTreeSet<&str> {
        let frames = self.profile.locations.iter().flat_map(|location| &location.frames);
        let own = frames.filter(|frame| frame.file != 0 && self.profile.function_of(frame).origin == Origin::Own);
        own.map(|frame| self.profile.files[frame.file as usize].as_str()).collect()
    }

    pub fn export(&self, exporter: &Exporter, query: &Query, out: &mut dyn Write) -> Result<()> {
        exporter.write(self, query, out)
    }

    /// The same as [`Self::memory_bytes`].
    pub fn weight(&self) -> usize {
        self.memory_bytes()
    }

    /// Roughly the bytes that it holds in memory.
    pub fn memory_bytes(&self) -> usize {
        self.profile.stacks.len() * 8 + self.profile.sites.len() * 88 + self.profile.locations.len() * 300
    }

    pub(crate) fn history(&self) -> Result<&History> {
        self.history.as_ref().ok_or_else(|| Error::Query("this trace was read without its history".into()))
    }
}
