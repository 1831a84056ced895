//! Puts the parts of a server together. No part knows this type: each is given just the others that it needs.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::jobs::{RunningWorkers, ServiceSteps, ServiceWorker, Supervisor, Worker};
use crate::queries::{MemoryBudget, QueryQueue};
use crate::retention::RetentionPolicy;
use crate::services::{ServiceReader, ServiceStore};
use crate::settings::Settings;
use crate::storage::catalogue::Catalogue;
use crate::storage::{FileStore, OldSchema, StorageLocation};
use crate::symbols::{Checker, DebuginfodClient, SymbolStore};
use crate::traces::{IndexStore, TraceStore};
use crate::upkeep::Upkeep;
use crate::uploads::{Receiver, ResumableUploads};

/// More than one, so that a short query can pass long ones. With many, other requests would wait for a core.
const QUERIES_PER_CORE: usize = 2;

pub struct Node {
    pub catalogue: Catalogue,
    pub files: Arc<FileStore>,
    pub receiver: Arc<Receiver>,
    pub uploads: Arc<ResumableUploads>,
    pub indexes: Arc<IndexStore>,
    pub traces: Arc<TraceStore>,
    pub symbols: Arc<SymbolStore>,
    pub retention: Arc<RetentionPolicy>,
    pub services: Arc<ServiceStore>,
    pub service_reader: Arc<ServiceReader>,
    settings: Settings,
    /// Keeps other processes out of the data folder.
    _lock: File,
}

impl Node {
    /// Opens the storage, and takes up what the last server left unfinished. Nothing runs yet.
    pub async fn open(location: &StorageLocation, settings: Settings) -> Result<Arc<Self>> {
        let remedy = if location.is_local() { " (choose another data folder with --data)" } else { "" };
        let node = Self::assemble(location, settings).await;
        Ok(Arc::new(node.with_context(|| format!("cannot use {location}{remedy}"))?))
    }

    async fn assemble(location: &StorageLocation, settings: Settings) -> Result<Self> {
        let lock = location.lock("each needs a --data folder of its own").await?;
        let (catalogue, blobs) = location.open(OldSchema::Migrate).await?;
        let Catalogue { traces, jobs, symbol_files, retention, .. } = catalogue.clone();
        jobs.requeue_unfinished().await?;
        catalogue.service_queue.end_leases().await?;

        let files = Arc::new(FileStore::open(&location.blobs_folder(), blobs, settings.cache_size)?);
        let receiver = Arc::new(Receiver::new(files.clone(), settings.max_upload, settings.min_free));
        let uploads = Arc::new(ResumableUploads::new(files.clone(), receiver.clone()));
        uploads.adopt_partial_files(&location.blobs_folder()).await?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let budget = MemoryBudget::new(settings.query_memory, QUERIES_PER_CORE * cores);
        let queue = Arc::new(QueryQueue::new(files.clone(), budget));
        let indexes = Arc::new(IndexStore::new(traces.clone(), jobs.clone(), files.clone(), queue.clone()));
        let traces = Arc::new(TraceStore::new(
            traces,
            jobs.clone(),
            retention.clone(),
            files.clone(),
            indexes.clone(),
            settings.max_queue,
        )?);
        let checker = Checker { max_memory: settings.index_memory, max_time: settings.index_time };
        let symbols = Arc::new(SymbolStore::new(symbol_files, jobs, files.clone(), checker));
        let retention = Arc::new(RetentionPolicy::new(retention));
        let table = catalogue.services.clone();
        let services = Arc::new(ServiceStore { table: table.clone(), files: files.clone(), traces: traces.clone() });
        let service_reader = Arc::new(ServiceReader::new(table, files.clone(), queue, settings.query_memory));
        Ok(Self {
            catalogue,
            files,
            receiver,
            uploads,
            indexes,
            traces,
            symbols,
            retention,
            services,
            service_reader,
            settings,
            _lock: lock,
        })
    }

    pub fn start_workers(&self) -> RunningWorkers {
        let settings = &self.settings;
        let supervisor = Supervisor {
            files: self.files.clone(),
            symbol_file_table: self.catalogue.symbol_files.clone(),
            symbols: self.symbols.clone(),
            max_memory: settings.index_memory,
            max_time: settings.index_time,
        };
        let debuginfod = Arc::new(DebuginfodClient::new(
            settings.debuginfod.clone(),
            settings.debuginfod_time,
            self.symbols.clone(),
            self.receiver.clone(),
        ));
        let steps = ServiceSteps {
            services: self.catalogue.services.clone(),
            queue: self.catalogue.service_queue.clone(),
            results: self.catalogue.service_results.clone(),
            supervisor: supervisor.clone(),
            debuginfod: debuginfod.clone(),
        };
        let for_services =
            ServiceWorker { steps, retention: self.catalogue.retention.clone(), lease_time: settings.lease_time };
        let worker = Worker {
            queue: self.catalogue.jobs.clone(),
            supervisor,
            indexes: self.indexes.clone(),
            debuginfod,
            lease_time: settings.lease_time,
        };
        worker.start(settings.jobs).with_services(for_services)
    }

    pub fn upkeep(&self) -> Upkeep {
        Upkeep {
            catalogue: self.catalogue.clone(),
            policy: self.retention.clone(),
            traces: self.traces.clone(),
            uploads: self.uploads.clone(),
            files: self.files.clone(),
            min_free: self.settings.min_free,
        }
    }

    pub fn start_upkeep(&self) {
        tokio::spawn(self.upkeep().run_periodically(self.settings.upkeep_interval));
    }
}
