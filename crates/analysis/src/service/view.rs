//! The digests of a service within a range of time and some labels.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use memtrace_model::service::LabelFilter;

use super::block::{Block, ColumnRows};
use super::columns::Column;
use super::dictionary::Dictionary;
use super::digest::{Digest, InstanceInfo, Total};
use super::seams;
use super::spans::{self, Span};
use super::tiers::Coverage;
use crate::error::Result;

/// What a question about a service selects.
#[derive(Clone, Debug)]
pub struct Scope {
    pub project: String,
    pub name: String,
    /// In microseconds since 1970.
    pub range: Range<i64>,
    pub labels: Vec<LabelFilter>,
}

pub struct SourceBlock {
    pub block: Block,
    pub coverage: Coverage,
    /// An index into the view's dictionaries.
    pub dictionary: usize,
}

/// One digest of one block.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub block: usize,
    pub index: usize,
}

pub(super) struct ViewInstance {
    pub info: InstanceInfo,
    /// In order of time.
    pub members: Vec<Member>,
}

pub struct View {
    pub(super) scope: Scope,
    pub(super) blocks: Vec<SourceBlock>,
    /// Empty for a question that needs no stacks.
    pub(super) dictionaries: Vec<Arc<Dictionary>>,
    /// The selected ones, in order of their start.
    pub(super) instances: Vec<ViewInstance>,
    /// The values that each label has among all instances in the range.
    pub(super) labels: BTreeMap<String, Vec<String>>,
}

impl View {
    /// A segment counts whole in the range that has its middle, so that adjacent ranges add up.
    pub fn new(scope: Scope, blocks: Vec<SourceBlock>, dictionaries: Vec<Arc<Dictionary>>) -> Self {
        Self::with_rule(scope, blocks, dictionaries, |range, extent| range.contains(&extent.middle_us()))
    }

    /// For a chart, which also has the segments that merely reach into the range.
    pub fn for_chart(scope: Scope, blocks: Vec<SourceBlock>, dictionaries: Vec<Arc<Dictionary>>) -> Self {
        Self::with_rule(scope, blocks, dictionaries, |range, extent| {
            extent.start_us < range.end && range.start < extent.end_us
        })
    }

    fn with_rule(
        scope: Scope,
        mut blocks: Vec<SourceBlock>,
        dictionaries: Vec<Arc<Dictionary>>,
        is_in: fn(&Range<i64>, Span) -> bool,
    ) -> Self {
        let digest_of = |member: &Member| &blocks[member.block].block.header.digests[member.index];
        let mut members = Vec::new();
        for (block, source) in blocks.iter().enumerate() {
            let all = (0..source.block.header.digests.len()).map(|index| Member { block, index });
            members.extend(all.filter(|member| {
                source.coverage != Coverage::Partial || is_in(&scope.range, digest_of(member).extent())
            }));
        }
        members.sort_by_key(|member| digest_of(member).extent());
        let mut by_id = IndexMap::<&str, ViewInstance>::new();
        for member in members {
            let info = &blocks[member.block].block.header.instances[digest_of(&member).instance as usize];
            let instance =
                by_id.entry(&info.id).or_insert_with(|| ViewInstance { info: info.clone(), members: Vec::new() });
            instance.info.update(info);
            instance.members.push(member);
        }

        let mut instances: Vec<_> = by_id.into_values().collect();
        let mut labels = BTreeMap::<_, Vec<_>>::new();
        instances.retain(|instance| {
            let own = instance.info.all_labels();
            let is_selected = scope.labels.iter().all(|filter| filter.admits(&own));
            own.into_iter().for_each(|(key, value)| labels.entry(key).or_default().push(value));
            is_selected
        });
        for values in labels.values_mut() {
            values.sort_unstable();
            values.dedup();
        }
        instances.sort_by_key(|instance| instance.info.started_us);
        for instance in &mut instances {
            close_seams(&mut blocks, &mut instance.members);
        }
        Self { scope, blocks, dictionaries, instances, labels }
    }

    pub fn is_empty(&self) -> bool {
        self.instances.is_empty()
    }

    /// Each selected instance's labels.
    pub fn instance_labels(&self) -> impl Iterator<Item = BTreeMap<String, String>> {
        self.instances.iter().map(|instance| instance.info.all_labels())
    }

    pub(super) fn members(&self) -> impl Iterator<Item = Member> {
        self.instances.iter().flat_map(|instance| &instance.members).copied()
    }

    pub(super) fn digest(&self, member: Member) -> &Digest {
        &self.blocks[member.block].block.header.digests[member.index]
    }

    pub(super) fn digests(&self) -> impl Iterator<Item = &Digest> {
        self.members().map(|member| self.digest(member))
    }

    /// `None` if the digest has not measured the column.
    pub(super) fn total(&self, member: Member, column: &str) -> Option<&Total> {
        self.blocks[member.block].block.total(self.digest(member), column)
    }

    /// What the digest's areas must be multiplied by to cover its spans, which for a pushed level are not the stored ones.
    pub(super) fn area_scale(&self, member: Member) -> f64 {
        let digest = self.digest(member);
        let is_pushed_level = self.blocks[member.block].block.is_pushed_level(digest);
        if is_pushed_level { spans::seconds_of(&digest.spans) / digest.seconds() } else { 1.0 }
    }

    /// By block.
    pub(super) fn rows(&self, column: &str) -> Result<Vec<ColumnRows>> {
        self.blocks.iter().map(|source| source.block.rows(column)).collect()
    }

    /// Those that any selected digest has.
    pub(super) fn columns(&self) -> Vec<&Column> {
        let mut columns = BTreeMap::new();
        for member in self.members() {
            for total in &self.digest(member).totals {
                let column = &self.blocks[member.block].block.header.columns[total.column as usize];
                columns.insert(&column.name, column);
            }
        }
        columns.into_values().collect()
    }

    /// When any selected instance had the column measured.
    pub(super) fn times_with(&self, column: &str) -> Vec<Span> {
        let measured = self.members().filter(|&member| self.total(member, column).is_some());
        spans::union(measured.flat_map(|member| self.digest(member).spans.iter().copied()))
    }

    pub(super) fn sample_bytes(&self) -> u64 {
        self.digests().map(|digest| digest.sample_bytes).max().unwrap_or(0)
    }

    pub(super) fn length_ns(&self) -> u64 {
        (self.scope.range.end - self.scope.range.start) as u64 * 1000
    }

    /// A time as it counts from the start of the range, and kept within that.
    pub(super) fn offset_ns(&self, time_us: i64) -> u64 {
        (time_us.clamp(self.scope.range.start, self.scope.range.end) - self.scope.range.start) as u64 * 1000
    }
}

/// `members` are those of one instance, in order of time, and stay so.
fn close_seams(blocks: &mut [SourceBlock], members: &mut Vec<Member>) {
    fn digest_of(blocks: &[SourceBlock], member: Member) -> &Digest {
        &blocks[member.block].block.header.digests[member.index]
    }
    let mut levels_by_kind = BTreeMap::<String, Vec<Member>>::new();
    let mut previous_end_us = 0;
    for &member in members.iter() {
        let block = &mut blocks[member.block].block;
        let is_pushed_level = block.is_pushed_level(&block.header.digests[member.index]);
        let digest = &mut block.header.digests[member.index];
        if is_pushed_level {
            levels_by_kind.entry(digest.kind.clone()).or_default().push(member);
        } else if digest.segments > 0 {
            seams::trim_jitter(digest, previous_end_us);
            previous_end_us = digest.extent().end_us;
        }
    }
    for of_kind in levels_by_kind.into_values() {
        let new_spans = seams::of_pushed_levels(of_kind.iter().map(|&member| digest_of(blocks, member)));
        for (member, spans) in of_kind.into_iter().zip(new_spans) {
            blocks[member.block].block.header.digests[member.index].spans = spans;
        }
    }
    members.retain(|&member| !digest_of(blocks, member).spans.is_empty());
    members.sort_by_key(|&member| digest_of(blocks, member).extent());
}
