//! A service whose steps fail. The worker's store lacks a blob that each step needs, so no child is ever started.

use memtrace_analysis::service::PushedAs;
use memtrace_analysis::service::tiers::{BlockInfo, Tier};
use object_store::memory::InMemory;

use super::*;
use crate::jobs::Supervisor;
use crate::storage::catalogue::{DictionaryPart, NewSegment, ServiceKey};
use crate::storage::{BlobStore, FileStore};
use crate::symbols::DebuginfodClient;
use crate::test_app::TestApp;

struct FailingService {
    worker: ServiceWorker,
    key: ServiceKey,
    _app: TestApp,
}

impl FailingService {
    /// It has one waiting segment, whose blob is named `segment` and is not stored.
    async fn new() -> Self {
        let app = TestApp::new().await;
        let (node, catalogue) = (&app.node, app.node.catalogue.clone());
        let files = FileStore::open(&app.folder.path().join("worker"), BlobStore::remote(InMemory::new()), 0);
        let supervisor = Supervisor {
            files: Arc::new(files.unwrap()),
            symbol_file_table: catalogue.symbol_files,
            symbols: node.symbols.clone(),
            max_memory: 0,
            max_time: Duration::ZERO,
        };
        let debuginfod = DebuginfodClient::new(Vec::new(), Duration::ZERO, node.symbols.clone(), node.receiver.clone());
        let steps = ServiceSteps {
            services: catalogue.services,
            queue: catalogue.service_queue,
            results: catalogue.service_results,
            supervisor,
            debuginfod: Arc::new(debuginfod),
        };
        let key = ServiceKey::new("default".into(), "shop".into());
        let segment =
            NewSegment { id: "id".into(), blob: "segment".into(), size_bytes: 1, pushed: PushedAs::default() };
        steps.services.add_segment(&key, segment).await.unwrap();
        let worker = ServiceWorker { steps, retention: catalogue.retention, lease_time: Duration::from_secs(3600) };
        Self { worker, key, _app: app }
    }

    async fn claim(&self) -> ServiceJob {
        let queue = &self.worker.steps.queue;
        queue.end_leases().await.unwrap();
        queue.claim(self.worker.lease_time).await.unwrap().expect("the service has work")
    }

    async fn enter(&self, blocks: Vec<BlockInfo>, part: Option<DictionaryPart>) {
        let result = BatchResult { outcomes: Vec::new(), blocks, part, is_part_whole: false };
        assert!(self.worker.steps.results.add_batch(&self.claim().await, result).await.unwrap());
    }

    /// Enters a dictionary whose blob is not stored, and stores that of the segment.
    async fn lose_only_the_dictionary(&self) {
        let part = DictionaryPart { blob: "part".into(), dictionary: 1, stacks: 1, size_bytes: 1 };
        self.enter(Vec::new(), Some(part)).await;
        let files = &self.worker.steps.supervisor.files;
        files.persist(files.new_draft().unwrap(), &BlobKey::of_service("segment")).await.unwrap();
    }

    /// Returns the number of waiting segments and the service's error.
    async fn fail_repeatedly(&self) -> (u64, Option<String>) {
        for _ in 0..MAX_CRASHES {
            assert!(self.worker.digest_next(&self.claim().await).await.is_err());
        }
        let state = self.worker.steps.services.state(&self.key).await.unwrap();
        (state.waiting_segments, state.error)
    }
}

#[tokio::test]
async fn a_segment_whose_blob_is_lost_is_given_up() {
    assert_eq!(FailingService::new().await.fail_repeatedly().await, (0, Some(LOST_SEGMENT.into())));
}

#[tokio::test]
async fn a_segment_outlasts_a_fault_of_the_dictionary() {
    let service = FailingService::new().await;
    service.lose_only_the_dictionary().await;
    assert_eq!(service.fail_repeatedly().await, (1, None));
}

#[tokio::test]
async fn retention_applies_although_the_digest_and_a_merge_fail() {
    let service = FailingService::new().await;
    let block = |name: &str, tier| BlockInfo { name: name.into(), ..BlockInfo::planned(tier, 0, 1) };
    service.enter(vec![block("unrolled", Tier::Segments), block("expired", Tier::Days)], None).await;
    let job = ServiceJob { is_due: true, ..service.claim().await };
    assert!(service.worker.work(&job).await.is_err());
    let layout = service.worker.steps.services.layout(&service.key, 0..i64::MAX).await.unwrap();
    assert_eq!(layout.blocks, [block("unrolled", Tier::Segments)]);
}

#[tokio::test]
async fn after_a_crash_new_symbols_are_tried_without_segments() {
    let job = ServiceJob { batch_limit: 50, ..FailingService::new().await.claim().await };
    let limit = |crashes, new_symbol_files| segment_limit(&ServiceJob { crashes, new_symbol_files, ..job.clone() });
    assert_eq!([limit(0, Some(1)), limit(1, Some(1)), limit(1, None)], [50, 0, 1]);
}
