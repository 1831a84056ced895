use memtrace_format::Malformed;
use memtrace_format::varint::{put, take};
use memtrace_model::timeline::RssParts;

use super::Moment;
use crate::ledger::{Change, Entry, Series, add};

/// The figures of the timeline at one moment, summed over sites.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauges {
    pub live: i64,
    pub mapped: i64,
    pub rss: [i64; 7],
    pub allocations: i64,
    pub samples: i64,
}

impl Gauges {
    pub fn program_rss(&self) -> i64 {
        program_rss(self.rss)
    }

    /// A census is older than the other figures. What has changed since, and is not live heap, is in the remainder.
    pub fn rss_parts(&self) -> RssParts {
        let [anonymous, files, recorder, unsplit, allocator, mappings, other] =
            self.rss.map(|bytes| bytes.max(0) as u64);
        let mut rest = anonymous + unsplit;
        let mut take = |wanted: u64| {
            let taken = wanted.min(rest);
            rest -= taken;
            taken
        };
        let (other, mappings, heap) = (take(other), take(mappings), take(self.live.max(0) as u64));
        let allocator = take(allocator.saturating_sub(heap));
        RssParts { heap, allocator, mappings, files, remainder: other + rest, recorder }
    }
}

fn program_rss([anonymous, file, _, unsplit, ..]: [i64; 7]) -> i64 {
    anonymous.wrapping_add(file).wrapping_add(unsplit)
}

/// What happened over a run of entries: a block of the history, or a step of a timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub start: Moment,
    pub last_time_ns: u64,
    pub end: Gauges,
    pub lowest_live: i64,
    pub highest_live: i64,
    /// The first moment of `highest_live`: how many entries precede it, and its time.
    pub peak_position: u64,
    pub peak_time_ns: u64,
    pub highest_mapped: i64,
    pub highest_rss: [i64; 7],
    /// Entries that leave a block leaked for good.
    pub losses: u64,
}

impl Span {
    pub fn starting(start: Moment, gauges: Gauges) -> Self {
        Self {
            start,
            last_time_ns: start.time_ns,
            end: gauges,
            lowest_live: gauges.live,
            highest_live: gauges.live,
            peak_position: start.position,
            peak_time_ns: start.time_ns,
            highest_mapped: gauges.mapped,
            highest_rss: gauges.rss,
            losses: 0,
        }
    }

    #[inline(always)]
    pub fn include(&mut self, before: Moment, entry: &Entry) {
        self.last_time_ns = before.time_ns;
        add(&mut self.end.live, entry.live_change());
        self.lowest_live = self.lowest_live.min(self.end.live);
        if self.end.live > self.highest_live {
            (self.highest_live, self.peak_position, self.peak_time_ns) =
                (self.end.live, before.position + 1, before.time_ns);
        }
        match entry.change {
            Change::Alloc => add(&mut self.end.allocations, 1),
            Change::Count => add(&mut self.end.allocations, entry.amount),
            Change::Release | Change::Abandon => self.losses += 1,
            Change::Add(Series::MAPPED) => {
                add(&mut self.end.mapped, entry.amount);
                self.highest_mapped = self.highest_mapped.max(self.end.mapped);
            }
            Change::Add(series) => match self.end.rss.get_mut(series.0 as usize) {
                Some(part) => {
                    add(part, entry.amount);
                    self.raise_rss(self.end.rss);
                }
                None => self.end.samples += 1,
            },
            Change::Free | Change::FreeTemporary | Change::Adjust => {}
        }
    }

    /// Extends this span by the one that follows it.
    pub fn append(&mut self, next: &Self) {
        (self.last_time_ns, self.end) = (next.last_time_ns, next.end);
        self.lowest_live = self.lowest_live.min(next.lowest_live);
        if next.highest_live > self.highest_live {
            (self.highest_live, self.peak_position, self.peak_time_ns) =
                (next.highest_live, next.peak_position, next.peak_time_ns);
        }
        self.highest_mapped = self.highest_mapped.max(next.highest_mapped);
        self.raise_rss(next.highest_rss);
        self.losses += next.losses;
    }

    fn raise_rss(&mut self, rss: [i64; 7]) {
        if (program_rss(rss), rss[2]) > (program_rss(self.highest_rss), self.highest_rss[2]) {
            self.highest_rss = rss;
        }
    }

    fn fields(&mut self) -> ([&mut u64; 7], impl Iterator<Item = &mut i64>) {
        let Self { start, end, .. } = self;
        let unsigned = [
            &mut start.position,
            &mut start.time_ns,
            &mut start.tick,
            &mut self.last_time_ns,
            &mut self.peak_position,
            &mut self.peak_time_ns,
            &mut self.losses,
        ];
        let gauges = [&mut end.live, &mut end.mapped, &mut end.allocations, &mut end.samples];
        let extremes = [&mut self.lowest_live, &mut self.highest_live, &mut self.highest_mapped];
        (unsigned, gauges.into_iter().chain(extremes).chain(&mut end.rss).chain(&mut self.highest_rss))
    }

    pub(super) fn encode(mut self) -> Vec<u8> {
        let (mut bytes, (unsigned, signed)) = (Vec::new(), self.fields());
        unsigned
            .into_iter()
            .map(|field| *field)
            .chain(signed.map(|field| *field as u64))
            .for_each(|it| put(&mut bytes, it));
        bytes
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Result<Self, Malformed> {
        let mut span = Self::default();
        let (unsigned, mut signed) = span.fields();
        unsigned.into_iter().try_for_each(|field| take(&mut bytes).map(|value| *field = value))?;
        signed.try_for_each(|field| take(&mut bytes).map(|value| *field = value as i64))?;
        drop(signed);
        Ok(span)
    }
}
