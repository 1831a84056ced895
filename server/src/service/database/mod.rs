//! One way to run SQL on SQLite and on PostgreSQL. Parameters are `$1`, `$2`; values and rows are tuples.

mod postgres;
mod sqlite;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{blocking, locked};

pub use postgres::parse_url;

/// File names and contents, in order. A line can end in `-- SQLite only` or `-- PostgreSQL only`.
static MIGRATIONS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/migrations.rs"));
const MAX_READERS: usize = 16;
const ROWS_AT_ONCE: usize = 100;

#[derive(Clone)]
pub enum Address {
    Sqlite(PathBuf),
    Postgres(Box<tokio_postgres::Config>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// One moment's state.
    Read,
    /// One at a time, over all processes, so that no query needs to think of another.
    Write,
    /// Writes to one row, without waiting for its turn where the engine allows that.
    Lease,
}

type Visit<'a> = &'a mut dyn FnMut(Vec<Value>) -> Result<()>;

/// What the dialects say differently.
pub struct Dialect {
    name: &'static str,
    /// By [`Access`].
    begin: [&'static str; 3],
    /// The end of a `SELECT` that picks a job.
    pub skip_locked: &'static str,
    /// The database's own time, which all machines agree on.
    pub now_us: &'static str,
}

trait Engine: Send {
    fn dialect(&self) -> &'static Dialect;
    fn batch(&self, sql: &str) -> Result<()>;
    /// Returns the number of rows that were changed.
    fn run(&self, sql: &str, values: &[Value], visit: Visit) -> Result<u64>;
    fn is_usable(&self) -> bool;
}

/// A connection. Its methods block.
pub struct Db(Box<dyn Engine>);

fn parameters(values: impl Serialize) -> Result<Vec<Value>> {
    let mut values: Vec<Value> =
        serde_json::from_value::<Option<_>>(serde_json::to_value(values)?)?.unwrap_or_default();
    // PostgreSQL's text cannot hold it.
    for value in values.iter_mut().filter(|value| value.as_str().is_some_and(|text| text.contains('\0'))) {
        *value = value.as_str().unwrap_or_default().replace('\0', "\u{fffd}").into();
    }
    Ok(values)
}

impl Db {
    pub fn connect(address: &Address) -> Result<Self> {
        Ok(Self(match address {
            Address::Sqlite(path) => Box::new(sqlite::connect(path)?),
            Address::Postgres(config) => Box::new(postgres::Connection::open(config)?),
        }))
    }

    pub fn dialect(&self) -> &'static Dialect {
        self.0.dialect()
    }

    pub fn transaction<T>(&self, access: Access, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let begun = self.0.batch(self.dialect().begin[access as usize]);
        let result = begun.and_then(|()| work(self)).and_then(|result| self.0.batch("COMMIT").map(|()| result));
        result.inspect_err(|_| _ = self.0.batch("ROLLBACK"))
    }

    /// Returns the number of rows that were changed.
    pub fn execute(&self, sql: &str, values: impl Serialize) -> Result<u64> {
        self.0.run(sql, &parameters(values)?, &mut |_| Ok(()))
    }

    pub fn each_row(
        &self,
        sql: &str,
        values: impl Serialize,
        mut visit: impl FnMut(Vec<Value>) -> Result<()>,
    ) -> Result<()> {
        self.0.run(sql, &parameters(values)?, &mut visit).map(drop)
    }

    /// A row of one column is that value, and no tuple.
    pub fn rows<T: DeserializeOwned>(&self, sql: &str, values: impl Serialize) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each_row(sql, values, |mut row| {
            all.push(serde_json::from_value(if row.len() == 1 { row.remove(0) } else { row.into() })?);
            Ok(())
        })?;
        Ok(all)
    }

    pub fn row<T: DeserializeOwned>(&self, sql: &str, values: impl Serialize) -> Result<Option<T>> {
        Ok(self.rows(sql, values)?.pop())
    }

    /// Whole rows, many to a statement. One that is there already stays.
    pub fn insert(&self, table: &str, rows: &[Vec<Value>]) -> Result<()> {
        for rows in rows.chunks(ROWS_AT_ONCE) {
            let mut numbers = 1..;
            let mut places = |row: &Vec<Value>| {
                numbers.by_ref().take(row.len()).map(|it| format!("${it}")).collect::<Vec<_>>().join(", ")
            };
            let places = rows.iter().map(&mut places).collect::<Vec<_>>().join("), (");
            self.execute(&format!("INSERT INTO {table} VALUES ({places}) ON CONFLICT DO NOTHING"), rows.concat())?;
        }
        Ok(())
    }

    pub fn migrate(&self) -> Result<()> {
        self.transaction(Access::Write, |db| {
            db.0.batch("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")?;
            let applied = db.rows::<String>("SELECT name FROM migrations", ())?.len();
            ensure!(applied <= MIGRATIONS.len(), "a newer memtrace has written it; update memtrace");
            let is_meant = |line: &&str| {
                line.split_once("; -- ")
                    .and_then(|(_, note)| note.strip_suffix(" only"))
                    .is_none_or(|name| name == db.dialect().name)
            };
            for (name, sql) in &MIGRATIONS[applied..] {
                let sql = std::str::from_utf8(sql)?.lines().filter(is_meant).collect::<Vec<_>>().join("\n");
                db.0.batch(&sql).with_context(|| format!("migration {name} failed"))?;
                db.execute("INSERT INTO migrations VALUES ($1)", [name])?;
            }
            Ok(())
        })
    }
}

/// Readers go on while one writes, so that a list never waits for the disk to sync.
pub struct Pool {
    pub address: Address,
    idle: Arc<Mutex<Vec<Db>>>,
    reading: Arc<Semaphore>,
    writing: Arc<Semaphore>,
}

impl Pool {
    pub async fn open(address: Address) -> Result<Self> {
        let own = address.clone();
        let first = blocking(move || Db::connect(&own).and_then(|db| db.migrate().map(|()| db))).await?;
        let [reading, writing] = [MAX_READERS, 1].map(|turns| Arc::new(Semaphore::new(turns)));
        Ok(Self { address, idle: Arc::new(Mutex::new(vec![first])), reading, writing })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let waits = access == Access::Write || (access == Access::Lease && matches!(self.address, Address::Sqlite(_)));
        let turn = Arc::clone(if waits { &self.writing } else { &self.reading }).acquire_owned().await?;
        let (address, idle) = (self.address.clone(), Arc::clone(&self.idle));
        blocking(move || {
            let (_turn, idle) = (turn, || locked(&idle));
            let known = std::iter::from_fn(|| idle().pop()).find(|db| db.0.is_usable());
            let db = known.map_or_else(|| Db::connect(&address), Ok)?;
            let result = db.transaction(access, work);
            idle().push(db);
            result
        })
        .await
    }
}
