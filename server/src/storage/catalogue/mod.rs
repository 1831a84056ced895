//! The catalogue: all that a server knows of its traces, services, jobs, symbol files and tokens.
//!
//! All of the server's SQL is in this folder, written in what both SQLite and PostgreSQL accept. Each file has a type
//! for one subject, so that a part of the server can be given the tables that it needs and no others.

mod copying;
mod filter;
mod functions;
mod jobs;
mod retention;
mod service_blobs;
mod service_jobs;
mod service_results;
mod services;
mod sources;
mod symbols;
#[cfg(test)]
pub mod tests;
mod tokens;
mod traces;
mod values;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;

use super::blob_key::BlobKey;
use super::database::{Address, Database, OldSchema};
use crate::ids::random_id;

pub use filter::{Cursor, FunctionFilter, TraceFilter};
pub use functions::{FunctionCosts, FunctionTable, FunctionTotals, TrendRun};
pub use jobs::{IndexResult, Job, JobQueue, MAX_CRASHES};
pub use retention::RetentionTable;
pub use service_blobs::ServiceBlobTable;
pub use service_jobs::{ServiceJob, ServiceQueue, WaitingSegment};
pub use service_results::{BatchResult, SegmentOutcome, ServiceResults};
pub use services::{DictionaryPart, NewSegment, ServiceKey, ServiceTable};
pub use sources::SourceTable;
pub use symbols::{StoredSymbolFile, SymbolFileTable};
pub use tokens::{TOKEN_PREFIX, TokenTable};
pub use traces::{TraceMetadata, TraceTable};
pub use values::{FULL_PROGRESS, MAX_KEY_LENGTH, now_us};

/// All the tables. Its own methods are about the catalogue as a whole: its identity, its blobs, and copying it.
#[derive(Clone)]
pub struct Catalogue {
    pub traces: TraceTable,
    pub jobs: JobQueue,
    pub functions: FunctionTable,
    pub symbol_files: SymbolFileTable,
    pub sources: SourceTable,
    pub tokens: TokenTable,
    pub retention: RetentionTable,
    pub services: ServiceTable,
    pub service_queue: ServiceQueue,
    pub service_results: ServiceResults,
    pub service_blobs: ServiceBlobTable,
    database: Database,
}

impl Catalogue {
    pub(super) async fn open(address: Address, old_schema: OldSchema) -> Result<Self> {
        let database = Database::open(address, old_schema).await?;
        Ok(Self {
            traces: TraceTable::new(database.clone()),
            jobs: JobQueue::new(database.clone()),
            functions: FunctionTable::new(database.clone()),
            symbol_files: SymbolFileTable::new(database.clone()),
            sources: SourceTable::new(database.clone()),
            tokens: TokenTable::new(database.clone()),
            retention: RetentionTable::new(database.clone()),
            services: ServiceTable::new(database.clone()),
            service_queue: ServiceQueue::new(database.clone()),
            service_results: ServiceResults::new(database.clone()),
            service_blobs: ServiceBlobTable::new(database.clone()),
            database,
        })
    }

    /// Whether other servers and workers may be using it too.
    pub fn is_shared(&self) -> bool {
        self.database.is_shared()
    }

    /// The random id that ties the catalogue to its store. It is made when it is first asked for.
    pub(super) async fn identity(&self) -> Result<String> {
        let read_or_create = self.database.write(|db| {
            let id = db.row("SELECT word FROM identity", ())?.unwrap_or_else(random_id);
            db.insert("identity", &[vec![id.as_str().into()]])?;
            Ok(id)
        });
        read_or_create.await
    }

    /// Every blob that the catalogue needs.
    pub(super) async fn blob_keys(&self) -> Result<HashSet<BlobKey>> {
        let mut keys = self.trace_blob_keys().await?;
        keys.extend(self.service_blobs.in_use().await?);
        Ok(keys)
    }

    /// The keys of all uploads, indexes and symbol files.
    pub async fn trace_blob_keys(&self) -> Result<HashSet<BlobKey>> {
        let read = self.database.read(|db| {
            let mut keys = HashSet::new();
            for (id, index_run) in db.rows::<(String, Option<i64>)>("SELECT id, index_run FROM traces", ())? {
                keys.insert(BlobKey::trace(&id));
                keys.extend(index_run.map(|run| BlobKey::index(&id, run)));
            }
            for name in db.rows::<String>("SELECT blob FROM symbol_files", ())? {
                keys.insert(BlobKey::symbol_file(&name));
            }
            Ok(keys)
        });
        read.await
    }

    /// Removes the trace, the symbol file or the segment whose blob this is.
    pub(super) async fn forget_blob(&self, key: &BlobKey) -> Result<()> {
        if key.is_of_service() {
            return self.service_blobs.forget_segment(key).await;
        }
        self.database.execute("DELETE FROM traces WHERE id = $1", [key.name()]).await?;
        self.database.execute("DELETE FROM symbol_files WHERE blob = $1", [key.name()]).await?;
        Ok(())
    }

    /// Queues every trace for a new index, and signs everyone out.
    pub(super) async fn forget_indexes_and_sessions(&self) -> Result<()> {
        self.database
            .execute("UPDATE traces SET status = 'queued', index_run = NULL, index_version = NULL", ())
            .await?;
        self.database.execute("DELETE FROM sessions", ()).await?;
        Ok(())
    }

    pub(super) async fn is_empty(&self) -> Result<bool> {
        self.database.read(copying::is_empty).await
    }

    /// Copies the state of one moment into a new file, and migrates that.
    pub(super) async fn snapshot(&self, file: PathBuf) -> Result<Self> {
        let address = Address::Sqlite(file);
        copying::copy(self.database.address(), &address).await?;
        Self::open(address, OldSchema::Migrate).await
    }

    /// Copies the state of one moment into an empty catalogue with the same schema.
    pub(super) async fn copy_into(&self, target: &Self) -> Result<()> {
        copying::copy(self.database.address(), target.database.address()).await
    }
}
