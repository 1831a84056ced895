use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Error, Result};
use futures_util::TryStreamExt;
use rustls_platform_verifier::ConfigVerifierExt;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, NoTls, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Dialect, Engine, Visit};
use crate::service::Refusal;

const MAX_STATEMENTS: usize = 200;
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Connection {
    client: Client,
    statements: RefCell<HashMap<String, Statement>>,
}

/// The message leaves the URL out, since it may hold a password.
pub fn parse_url(url: &str) -> Result<Config> {
    let wrong = "write --database like postgres://USER:PASSWORD@HOST/NAME";
    anyhow::ensure!(url.starts_with("postgres://") || url.starts_with("postgresql://"), wrong);
    let mut config: Config = url.parse().map_err(|error| Error::new(error).context(wrong))?;
    config.application_name("memtrace").connect_timeout(PATIENCE).tcp_user_timeout(PATIENCE).keepalives_idle(PATIENCE);
    Ok(config)
}

/// Tells a failure that may pass, as of the connection, from one that the statement has earned.
fn sorted(error: tokio_postgres::Error) -> Error {
    let is_io = std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
    let has_passing_code = error.code().is_some_and(|code| ["08", "25", "40", "53", "57"].contains(&&code.code()[..2]));
    match (error.is_closed() || is_io || has_passing_code, Error::new(error)) {
        (true, error) => Refusal::Unavailable(format!("the database is out of reach ({error:#})")).into(),
        (false, error) => error,
    }
}

fn wait<T>(work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    Handle::current().block_on(work).map_err(sorted)
}

impl Connection {
    pub fn open(config: &Config) -> Result<Self> {
        let client = if config.get_ssl_mode() == SslMode::Require {
            let tls = MakeRustlsConnect::new(rustls::ClientConfig::with_platform_verifier()?);
            wait(config.connect(tls)).map(|(client, traffic)| (client, tokio::spawn(traffic)))?.0
        } else {
            wait(config.connect(NoTls)).map(|(client, traffic)| (client, tokio::spawn(traffic)))?.0
        };
        Ok(Self { client, statements: RefCell::default() })
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        let mut statements = self.statements.borrow_mut();
        if let Some(known) = statements.get(sql) {
            return Ok(known.clone());
        } else if statements.len() == MAX_STATEMENTS {
            statements.clear();
        }
        Ok(statements.entry(sql.into()).insert_entry(wait(self.client.prepare(sql))?).get().clone())
    }
}

fn parameter<'a>((value, kind): (&'a Value, &Type)) -> Box<dyn ToSql + Sync + 'a> {
    match *kind {
        Type::BOOL => Box::new(value.as_bool()),
        Type::INT8 => Box::new(value.as_i64()),
        _ => Box::new(value.as_str()),
    }
}

fn value_at(row: &Row, index: usize) -> Result<Value> {
    Ok(match *row.columns()[index].type_() {
        Type::BOOL => row.try_get::<_, Option<bool>>(index)?.into(),
        Type::INT8 => row.try_get::<_, Option<i64>>(index)?.into(),
        _ => row.try_get::<_, Option<String>>(index)?.into(),
    })
}

impl Engine for Connection {
    fn dialect(&self) -> &'static Dialect {
        // A process that freezes in its turn must not keep the others out for good. The number spells "memtrace".
        &Dialect {
            name: "PostgreSQL",
            begin: [
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
                "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'; SELECT pg_advisory_xact_lock(7882827069684540261)",
                "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'",
            ],
            skip_locked: "FOR UPDATE SKIP LOCKED",
            now_us: "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)",
        }
    }

    fn batch(&self, sql: &str) -> Result<()> {
        wait(self.client.batch_execute(sql))
    }

    fn run(&self, sql: &str, values: &[Value], visit: Visit) -> Result<u64> {
        let statement = self.prepare(sql)?;
        let values: Vec<_> = values.iter().zip(statement.params()).map(parameter).collect();
        let mut rows = pin!(wait(self.client.query_raw(&statement, values))?);
        while let Some(row) = wait(rows.try_next())? {
            visit((0..row.len()).map(|index| value_at(&row, index)).collect::<Result<_>>()?)?;
        }
        Ok(rows.rows_affected().unwrap_or(0))
    }

    fn is_usable(&self) -> bool {
        !self.client.is_closed()
    }
}
