//! The PostgreSQL engine. Its client is asynchronous, so each call blocks on the runtime.

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use futures_util::TryStreamExt;
use rustls_platform_verifier::ConfigVerifierExt;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, NoTls, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::engine::{Access, Dialect, Engine, RowVisitor};
use crate::error::ServiceError;

const MAX_CACHED_STATEMENTS: usize = 200;
const TIMEOUT: Duration = Duration::from_secs(20);

const DIALECT: Dialect = Dialect {
    name: "PostgreSQL",
    // Writers queue at an advisory lock, whose number spells "memtrace". The timeout ends the transaction of a process
    // that has frozen, which would otherwise keep the others out for good.
    begin: |access| match access {
        Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        Access::Write => {
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'; \
             SELECT pg_advisory_xact_lock(7882827069684540261)"
        }
        Access::Lease => "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'",
    },
    skip_locked: "FOR UPDATE SKIP LOCKED",
    now_us: "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)",
};

pub struct Connection {
    client: Client,
    statements: RefCell<HashMap<String, Statement>>,
}

/// An error's message leaves the URL out, since that may hold a password.
pub fn parse_url(url: &str) -> Result<Config> {
    let usage = "write --database like postgres://USER:PASSWORD@HOST/NAME";
    ensure!(url.starts_with("postgres://") || url.starts_with("postgresql://"), usage);
    let mut config: Config = url.parse().context(usage)?;
    config.application_name("memtrace").connect_timeout(TIMEOUT).tcp_user_timeout(TIMEOUT).keepalives_idle(TIMEOUT);
    Ok(config)
}

pub fn connect(config: &Config) -> Result<Connection> {
    let client = if config.get_ssl_mode() == SslMode::Require {
        let tls = MakeRustlsConnect::new(rustls::ClientConfig::with_platform_verifier()?);
        let (client, driver) = wait(config.connect(tls))?;
        tokio::spawn(driver);
        client
    } else {
        let (client, driver) = wait(config.connect(NoTls))?;
        tokio::spawn(driver);
        client
    };
    Ok(Connection { client, statements: RefCell::default() })
}

/// The classes of SQLSTATE that are no fault of the statement: the connection, the transaction's state, a rollback, a
/// lack of resources, and an operator's intervention.
fn is_transient(state: &SqlState) -> bool {
    matches!(state.code().get(..2), Some("08" | "25" | "40" | "53" | "57"))
}

/// Marks a failure that may pass as [`ServiceError::Unavailable`].
fn classify_error(error: tokio_postgres::Error) -> Error {
    let is_io = std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
    let may_pass = error.is_closed() || is_io || error.code().is_some_and(is_transient);
    let error = Error::new(error);
    if may_pass { ServiceError::Unavailable(format!("the database is out of reach ({error:#})")).into() } else { error }
}

fn wait<T>(request: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    Handle::current().block_on(request).map_err(classify_error)
}

fn to_sql<'a>(value: &'a Value, sql_type: &Type) -> Box<dyn ToSql + Sync + 'a> {
    match *sql_type {
        Type::BOOL => Box::new(value.as_bool()),
        Type::INT8 => Box::new(value.as_i64()),
        _ => Box::new(value.as_str()),
    }
}

fn from_sql(row: &Row, column: usize) -> Result<Value> {
    Ok(match *row.columns()[column].type_() {
        Type::BOOL => row.try_get::<_, Option<bool>>(column)?.into(),
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.into(),
        _ => row.try_get::<_, Option<String>>(column)?.into(),
    })
}

impl Connection {
    fn prepare_cached(&self, sql: &str) -> Result<Statement> {
        let mut statements = self.statements.borrow_mut();
        if let Some(statement) = statements.get(sql) {
            return Ok(statement.clone());
        }
        if statements.len() == MAX_CACHED_STATEMENTS {
            statements.clear();
        }
        let statement = wait(self.client.prepare(sql))?;
        statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }
}

impl Engine for Connection {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn run_batch(&self, sql: &str) -> Result<()> {
        wait(self.client.batch_execute(sql))
    }

    fn run(&self, sql: &str, parameters: &[Value], visit: RowVisitor) -> Result<u64> {
        let statement = self.prepare_cached(sql)?;
        let typed = parameters.iter().zip(statement.params()).map(|(value, sql_type)| to_sql(value, sql_type));
        let mut rows = pin!(wait(self.client.query_raw(&statement, typed.collect::<Vec<_>>()))?);
        while let Some(row) = wait(rows.try_next())? {
            visit((0..row.len()).map(|column| from_sql(&row, column)).collect::<Result<_>>()?)?;
        }
        Ok(rows.rows_affected().unwrap_or(0))
    }

    fn is_reusable(&self) -> bool {
        !self.client.is_closed()
    }
}
