//! The indexes that were asked about last, kept open.

use std::sync::Arc;

use anyhow::{Result, bail};
use memtrace_analysis::Trace;

use super::{Blob, Refusal, Service, blocking};

const MAX_BYTES: u64 = 1 << 30;
/// So that at most 32 are open, since each also takes a descriptor and a file on the disk.
const MIN_WEIGHT: u64 = MAX_BYTES / 32;

impl Service {
    async fn open_index(&self, blob: &Blob) -> Result<Arc<Trace>> {
        let load = async || {
            let file = self.store.local_file(blob).await?;
            let path = file.path.clone();
            blocking(move || Ok(Arc::new(Trace::open_index(&path)?))).await
        };
        let trace = self.indexes.slot_for(blob).get_or_try_init(load).await.cloned();
        self.indexes.trim(MAX_BYTES, 1, |trace| MIN_WEIGHT.max(trace.memory_bytes() as u64));
        trace
    }

    /// The trace's latest index, which goes on serving while new symbols are worked in.
    pub async fn indexed(&self, id: &str) -> Result<Arc<Trace>> {
        let mut failed = None;
        loop {
            let Some(run) = self.catalogue.index_run(id.into()).await? else {
                bail!(Refusal::Conflict(match self.describe(id).await?.error {
                    Some(error) => format!("the trace could not be read: {error}"),
                    None => "the trace is not indexed yet; ask again when its status is ready".into(),
                }));
            };
            // A newer index may have replaced it meanwhile.
            if let Some((_, error)) = failed.filter(|(tried, _)| *tried == run) {
                return Err(error);
            }
            match self.open_index(&Blob::index(id, run)).await {
                Ok(trace) => return Ok(trace),
                Err(error) => failed = Some((run, error)),
            }
        }
    }

    pub(super) async fn remove_index(&self, id: &str, run: i64) {
        let blob = Blob::index(id, run);
        self.indexes.forget(&blob);
        self.store.remove(&blob).await;
    }
}
