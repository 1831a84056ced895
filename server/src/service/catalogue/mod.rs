//! All SQL on the catalogue, in what SQLite and PostgreSQL both accept.

mod access;
mod copying;
mod functions;
mod jobs;
mod sources;
mod symbols;
mod traces;
mod upkeep;

use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::database::{Access, Address, Db, Pool};

pub use functions::{FUNCTION_METRICS, FunctionTotals, TrendRun};
pub use jobs::{Indexed, Job, MAX_CRASHES};
pub use traces::{Filing, ListFilter};

/// In bytes, of text that is part of a key. PostgreSQL allows 2,700 for all its parts.
pub const MAX_KEY_LENGTH: usize = 1200;

pub struct Catalogue(Pool);

fn now_us() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64)
}

fn time_text(microseconds: i64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_micros(microseconds as u64)).to_string()
}

/// A pattern for `LIKE ... ESCAPE '!'` that finds `text` anywhere.
fn containing(text: &str) -> String {
    format!("%{}%", text.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

impl Catalogue {
    pub async fn open(address: Address) -> Result<Self> {
        Pool::open(address).await.map(Self)
    }

    /// Whether other processes may be serving it too.
    pub fn is_shared(&self) -> bool {
        matches!(self.0.address, Address::Postgres(_))
    }

    async fn write<T: Send + 'static>(&self, work: impl FnOnce(&Db) -> Result<T> + Send + 'static) -> Result<T> {
        self.0.run(Access::Write, work).await
    }

    async fn read<T: Send + 'static>(&self, work: impl FnOnce(&Db) -> Result<T> + Send + 'static) -> Result<T> {
        self.0.run(Access::Read, work).await
    }

    /// One statement that changes something.
    async fn change(&self, sql: &'static str, values: impl serde::Serialize + Send + 'static) -> Result<()> {
        self.write(move |db| db.execute(sql, values).map(drop)).await
    }
}
