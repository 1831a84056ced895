//! All SQL on the catalogue. It keeps to what PostgreSQL accepts too.
//!
//! SQLite numbers `$1` and `$2` in the order in which they first appear, so they must appear in order.

mod access;
mod functions;
mod jobs;
mod sources;
mod symbols;
mod traces;
mod upkeep;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, Params, Row, Transaction, TransactionBehavior};
use tokio::sync::Semaphore;

use super::blocking;

pub use functions::{FUNCTION_METRICS, FunctionTotals, TrendRun};
pub use jobs::{Indexed, Job};
pub use traces::{Filing, ListFilter};

pub const FILE: &str = "catalogue.sqlite";
/// File names and contents, in order.
static MIGRATIONS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/migrations.rs"));
const MOST_READERS: usize = 16;

/// One connection writes. Others read meanwhile, so that a list never waits for the disk to sync.
pub struct Catalogue {
    path: PathBuf,
    writer: Arc<tokio::sync::Mutex<Connection>>,
    readers: Arc<Mutex<Vec<Connection>>>,
    reading: Semaphore,
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    // `memtrace token` and `memtrace backup` use it beside the server.
    connection.busy_timeout(Duration::from_secs(30))?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
    Ok(connection)
}

fn migrate(connection: &mut Connection) -> Result<()> {
    let db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    db.execute_batch("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")?;
    let applied: u32 = db.query_row("SELECT count(*) FROM migrations", [], |row| row.get(0))?;
    ensure!(applied as usize <= MIGRATIONS.len(), "a newer memtrace has written it; update memtrace");
    for (name, sql) in &MIGRATIONS[applied as usize..] {
        db.execute_batch(std::str::from_utf8(sql)?).with_context(|| format!("migration {name} failed"))?;
        db.execute("INSERT INTO migrations VALUES ($1)", [name])?;
    }
    Ok(db.commit()?)
}

fn now_us() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64)
}

fn time_text(microseconds: i64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_micros(microseconds as u64)).to_string()
}

fn rows<T>(db: &Transaction, sql: &str, values: impl Params, read: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_and_then(values, read)?.collect()
}

/// A pattern for `LIKE ... ESCAPE '!'` that finds `text` anywhere.
fn containing(text: &str) -> String {
    format!("%{}%", text.to_ascii_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

impl Catalogue {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let mut writer = connect(&path)?;
        migrate(&mut writer)?;
        Ok(Self {
            path,
            writer: Arc::new(writer.into()),
            readers: Arc::default(),
            reading: Semaphore::new(MOST_READERS),
        })
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut connection = Arc::clone(&self.writer).lock_owned().await;
        blocking(move || {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
        .await
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (_turn, path, readers) = (self.reading.acquire().await?, self.path.clone(), Arc::clone(&self.readers));
        blocking(move || {
            let idle = || readers.lock().unwrap_or_else(PoisonError::into_inner);
            let known = idle().pop();
            let mut connection = known.map_or_else(|| connect(&path), Ok)?;
            let result = work(&connection.transaction()?);
            idle().push(connection);
            result
        })
        .await
    }
}
