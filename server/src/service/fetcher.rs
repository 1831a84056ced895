//! Asks the operator's debuginfod servers for the files that traces lack. The traces do not wait for that.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use memtrace_model::api::SymbolKind;
use tokio::sync::Semaphore;

use super::{Service, blocking, locked};

const RETRY_AFTER: Duration = Duration::from_secs(3600);
const AT_ONCE: usize = 4;
/// An upload can name any number of modules.
const MAX_PER_HOUR: usize = 10_000;

pub struct Fetcher {
    /// By project and build id.
    asked: Mutex<HashMap<(String, String), Instant>>,
    turns: Semaphore,
}

impl Default for Fetcher {
    fn default() -> Self {
        Self { asked: Mutex::default(), turns: Semaphore::new(AT_ONCE) }
    }
}

impl Service {
    pub(super) fn fetch_later(self: &Arc<Self>, project: &str, id: &str) {
        if self.settings.debuginfod.is_empty() || !memtrace_binaries::is_valid_id(id) || hex::decode(id).is_err() {
            return;
        }
        let (key, mut asked) = ((project.to_owned(), id.to_owned()), locked(&self.fetcher.asked));
        asked.retain(|_, when| when.elapsed() < RETRY_AFTER);
        if asked.len() < MAX_PER_HOUR && !asked.contains_key(&key) {
            asked.insert(key.clone(), Instant::now());
            tokio::spawn(Arc::clone(self).fetch(key));
        }
    }

    async fn fetch(self: Arc<Self>, (project, id): (String, String)) {
        let _turn = self.fetcher.turns.acquire().await;
        for kind in [SymbolKind::Debuginfo, SymbolKind::Executable] {
            for server in &self.settings.debuginfod {
                match self.fetch_from(server, &project, &id, kind).await {
                    Ok(true) => break,
                    Ok(false) => {}
                    Err(error) => tracing::warn!(server, module = id, error = format!("{error:#}"), "not fetched"),
                }
            }
        }
    }

    /// Returns whether the project has such a file now.
    async fn fetch_from(&self, server: &str, project: &str, id: &str, kind: SymbolKind) -> Result<bool> {
        let known = self.catalogue.symbol_file(project.into(), id.into(), kind).await?;
        if known.is_some_and(|(_, detail)| {
            kind == SymbolKind::Executable || detail == memtrace_binaries::Detail::Dwarf as u8
        }) {
            return Ok(true);
        }
        let (url, draft) =
            (format!("{}/buildid/{id}/{}", server.trim_end_matches('/'), kind.name()), self.store.draft()?);
        let room = self.store.free_bytes()?.saturating_sub(self.settings.min_free);
        let (time, limit) = (self.settings.debuginfod_time, self.settings.max_upload.min(room));
        let fetch = move || Ok(memtrace_client::fetch(&url, &mut draft.as_file(), time, limit)?.then_some(draft));
        let Some(file) = blocking(fetch).await? else { return Ok(false) };
        self.add_symbols(project.into(), id.into(), kind, file).await?;
        tracing::info!(server, module = id, kind = kind.name(), "fetched");
        Ok(true)
    }
}
