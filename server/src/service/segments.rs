//! Partial uploads in a remote store, so that each request may reach another replica. A request's bytes are one blob.

use anyhow::Result;
use tempfile::NamedTempFile;

use super::blobs::{SEGMENTS, is_missing};
use super::intake::Body;
use super::{Blob, Refusal, Service, hash};

impl Service {
    /// Offsets, ends and blobs, in order, up to the first gap.
    async fn segments(&self, project: &str, sha256: &str) -> Result<Vec<(u64, u64, Blob)>> {
        let placed = |(blob, _): (Blob, _)| {
            let (offset, length) = blob.name().split_once('-')?;
            let offset: u64 = offset.parse().ok()?;
            Some((offset, offset.checked_add(length.parse().ok()?)?, blob))
        };
        let all = self.store.blobs.list(&format!("{SEGMENTS}/{}", hash(&[project, sha256]))).await?;
        let (mut all, mut reach): (Vec<_>, _) = (all.into_iter().filter_map(placed).collect(), 0);
        all.sort_by_key(|&(offset, ..)| offset);
        all.retain(|&(offset, end, _)| (offset <= reach).then(|| reach = reach.max(end)).is_some());
        Ok(all)
    }

    pub(super) async fn length_of_segments(&self, project: &str, sha256: &str) -> Result<u64> {
        Ok(self.segments(project, sha256).await?.into_iter().map(|(_, end, _)| end).max().unwrap_or(0))
    }

    /// What has come before a cut is kept too. Returns the end.
    pub(super) async fn receive_segment(
        &self,
        project: &str,
        sha256: &str,
        offset: u64,
        body: impl Body,
    ) -> Result<u64> {
        let (draft, result) = self.spool(body).await?;
        let length = draft.as_file().metadata()?.len();
        if result.as_ref().err().is_none_or(|error| matches!(error.downcast_ref(), Some(Refusal::Invalid(_)))) {
            self.check_room(offset + length, 0)?;
            self.store.keep(draft, &Blob::segment(&hash(&[project, sha256]), offset, length)).await?;
        }
        result.map(|length| offset + length)
    }

    /// Moves them into `file`. False if there are none, or another request has taken them.
    pub(super) async fn join_segments(&self, project: &str, sha256: &str, file: &NamedTempFile) -> Result<bool> {
        let segments = self.segments(project, sha256).await?;
        for (offset, _, blob) in &segments {
            match self.store.download(blob, file, *offset).await {
                Err(error) if is_missing(&error) => return Ok(false),
                other => other?,
            };
        }
        for (.., blob) in &segments {
            self.store.remove(blob).await;
        }
        Ok(!segments.is_empty())
    }
}
