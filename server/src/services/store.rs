//! Adds segments to services, and makes traces of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use memtrace_analysis::service::{InstanceInfo, PushedAs};
use memtrace_analysis::{Input, append_segment};
use memtrace_model::service::{INSTANCE_LABEL, check_labels};
use memtrace_model::units::bytes;

use crate::error::RequestError;
use crate::ids::{hash, random_id};
use crate::runtime::blocking;
use crate::storage::catalogue::{NewSegment, ServiceKey, ServiceTable, TraceMetadata, now_us};
use crate::storage::{BlobKey, FileStore};
use crate::traces::TraceStore;
use crate::uploads::ReceivedFile;

const MAX_SEGMENT_BYTES: u64 = 1_000_000_000;
const MAX_JOINED_SEGMENTS: i64 = 600;

pub struct ServiceStore {
    pub table: ServiceTable,
    pub files: Arc<FileStore>,
    pub traces: Arc<TraceStore>,
}

fn check_format(input: Input) -> Result<()> {
    let cause = match memtrace_analysis::recognise(input) {
        Ok("mtrace" | "pprof") => return Ok(()),
        Ok(format) => format!("it is a {format} file"),
        Err(memtrace_analysis::Error::Input(cause)) => cause,
        Err(other) => return Err(other.into()),
    };
    bail!(RequestError::Unprocessable(format!(
        "a service takes the segments of --continuous and pprof's profiles; {cause}"
    )))
}

impl ServiceStore {
    /// Returns once the segment is durable. `labels` and `interval` are for a profile, since a segment has its own.
    pub async fn add(
        &self,
        service: &ServiceKey,
        upload: ReceivedFile,
        labels: Vec<(String, String)>,
        interval: Duration,
    ) -> Result<()> {
        check_labels(&labels).map_err(RequestError::Invalid)?;
        let file = upload.draft.reopen()?;
        let size_bytes = file.metadata()?.len();
        let too_large = || format!("a segment is at most {}; record shorter ones", bytes(MAX_SEGMENT_BYTES));
        ensure!(size_bytes <= MAX_SEGMENT_BYTES, RequestError::TooLarge(too_large()));
        blocking(move || check_format(Input::from_file(file)?)).await?;

        let labels: BTreeMap<_, _> = labels.into_iter().collect();
        let instance = hash(&labels.iter().flat_map(|(key, value)| [key.as_str(), value]).collect::<Vec<_>>());
        let id = hash(&[&service.id, &instance, &upload.sha256])[..32].into();
        let pushed = PushedAs { received_us: now_us(), labels, instance, interval_us: interval.as_micros() as i64 };
        let blob = random_id();
        let key = BlobKey::of_service(&blob);
        self.files.persist(upload.draft, &key).await?;
        if !self.table.add_segment(service, NewSegment { id, blob, size_bytes, pushed }).await? {
            self.files.remove(&key).await;
        }
        Ok(())
    }

    /// Makes a trace of an instance's segments in a range, or finds the one that was made of them before.
    pub async fn open_as_trace(
        &self,
        service: &ServiceKey,
        instance: &InstanceInfo,
        range: Range<i64>,
        is_pushed: bool,
    ) -> Result<String> {
        // Profiles cannot be joined.
        let limit = if is_pushed { 1 } else { MAX_JOINED_SEGMENTS };
        let keys = self.table.segments(service, &instance.id, range, limit).await?;
        let gone = "the instance has no segment from that time; they expire before the roll-ups do";
        ensure!(!keys.is_empty(), RequestError::NotFound(gone.into()));
        let mut files = Vec::new();
        for key in &keys {
            files.push(self.files.local_file(key).await?);
        }
        let mut draft = self.files.new_draft()?;
        let join = blocking(move || {
            for (index, file) in files.iter().enumerate() {
                append_segment(&std::fs::read(&file.path)?, index + 1 == files.len(), &mut draft)?;
            }
            Ok(draft)
        });
        let upload = ReceivedFile::hash(join.await?).await?;
        let labels = [("service", service.name.as_str()), (INSTANCE_LABEL, &instance.id), ("host", instance.host())];
        let labels = labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self.traces
            .add(upload, TraceMetadata { project: service.project.clone(), labels, ..TraceMetadata::default() })
            .await
    }
}
