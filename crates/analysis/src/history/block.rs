//! The bytes of one block: columns of changes, sites, amounts, ages and time steps.

use memtrace_format::Malformed;
use memtrace_format::varint::{put, put_bytes, take, take_bytes, take_u32, unzigzag, zigzag};

use super::Moment;
use crate::Result;
use crate::ledger::{Change, Entry, Series};
use crate::profile::SiteId;

const TIME: u8 = 0;
const ALLOC: u8 = 1;
const FREE: u8 = 2;
const FREE_TEMPORARY: u8 = 3;
/// The temporary free of the entry just before, which says the rest. Often half of all frees are.
const UNDO: u8 = 4;
const RELEASE: u8 = 5;
const ABANDON: u8 = 6;
const ADJUST: u8 = 7;
const ADD: u8 = 8;
const COUNT: u8 = 9;

#[derive(Default)]
pub struct BlockEncoder {
    changes: Vec<u8>,
    sites: Vec<u8>,
    amounts: Vec<u8>,
    ages: Vec<u8>,
    others: Vec<u8>,
    previous: (SiteId, i64),
}

impl BlockEncoder {
    pub fn advance(&mut self, nanoseconds: u64, ticks: u64) {
        self.changes.push(TIME);
        put(&mut self.others, nanoseconds);
        put(&mut self.others, ticks);
    }

    #[inline(always)]
    pub fn push(&mut self, entry: &Entry) {
        let is_repeat = std::mem::replace(&mut self.previous, (entry.site, entry.amount)) == (entry.site, entry.amount);
        let code = match entry.change {
            Change::Alloc => ALLOC,
            Change::Free => FREE,
            Change::FreeTemporary if is_repeat && entry.age == 0 => return self.changes.push(UNDO),
            Change::FreeTemporary => FREE_TEMPORARY,
            Change::Release => RELEASE,
            Change::Abandon => ABANDON,
            Change::Adjust => ADJUST,
            Change::Count => COUNT,
            Change::Add(series) => {
                put(&mut self.others, series.0.into());
                ADD
            }
        };
        self.changes.push(code);
        put(&mut self.sites, entry.site.0.into());
        put(&mut self.amounts, if code >= ADJUST { zigzag(entry.amount) } else { entry.amount as u64 });
        if (FREE..=ABANDON).contains(&code) {
            put(&mut self.ages, entry.age);
        }
    }

    /// Returns the block's bytes and starts a new one.
    pub fn take(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for column in [&mut self.changes, &mut self.sites, &mut self.amounts, &mut self.ages, &mut self.others] {
            put_bytes(&mut bytes, column);
            column.clear();
        }
        self.previous = Default::default();
        bytes
    }
}

/// Visits each entry with the moment just before it.
#[inline(always)]
pub fn decode(mut bytes: &[u8], mut now: Moment, mut visit: impl FnMut(Moment, Entry)) -> Result<()> {
    let mut column = || take_bytes(&mut bytes);
    let (changes, sites, amounts) = (column()?, &mut column()?, &mut column()?);
    let (ages, others) = (&mut column()?, &mut column()?);
    let (mut site, mut amount) = Default::default();
    for &code in changes {
        let change = match code {
            TIME => {
                now.time_ns += take(others)?;
                now.tick += take(others)?;
                continue;
            }
            ALLOC => Change::Alloc,
            FREE => Change::Free,
            FREE_TEMPORARY | UNDO => Change::FreeTemporary,
            RELEASE => Change::Release,
            ABANDON => Change::Abandon,
            ADJUST => Change::Adjust,
            COUNT => Change::Count,
            ADD => Change::Add(Series(take_u32(others)?)),
            _ => return Err(Malformed.into()),
        };
        let mut age = 0;
        if code != UNDO {
            site = SiteId(take_u32(sites)?);
            amount = take(amounts).map(|raw| if code >= ADJUST { unzigzag(raw) } else { raw as i64 })?;
            if (FREE..=ABANDON).contains(&code) {
                age = take(ages)?;
            }
        }
        visit(now, Entry { change, site, amount, age });
        now.position += 1;
    }
    Ok(())
}
