//! The PostgreSQL engine. Its client is asynchronous, so each call blocks on the runtime.

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::pin;

use anyhow::{Error, Result};
use futures_util::TryStreamExt;
use rustls::CertificateError;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::engine::{Access, Dialect, Engine, RowVisitor};
use super::postgres_url::PostgresUrl;
use crate::error::RequestError;

const MAX_CACHED_STATEMENTS: usize = 200;

const DIALECT: Dialect = Dialect {
    name: "PostgreSQL",
    // The advisory lock's number spells "memtrace". Release 0.1.0 takes it alone for every write. The timeout ends the
    // transaction of a process that has frozen, which would otherwise keep the others out for good.
    begin: |access| match access {
        Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        Access::Write => {
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'; \
             SELECT pg_advisory_xact_lock(7882827069684540261)"
        }
        Access::SharedWrite => {
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'; \
             SELECT pg_advisory_xact_lock_shared(7882827069684540261)"
        }
        Access::Lease => "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'",
    },
    skip_locked: "FOR UPDATE SKIP LOCKED",
    for_update: "FOR UPDATE",
    now_us: "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)",
};

pub struct Connection {
    client: Client,
    /// By the statement's text. A statement itself is not kept, since a pooler such as pgbouncer may give each
    /// transaction another session, where its name would mean nothing, or another process's statement.
    parameter_types: RefCell<HashMap<String, Vec<Type>>>,
}

/// A database, and how to connect to it.
#[derive(Clone)]
pub struct Endpoint {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Endpoint {
    pub fn from_url(url: &str) -> Result<Self> {
        let PostgresUrl { config, tls } = PostgresUrl::parse(url)?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls.client_config()?) })
    }

    pub fn connect(&self) -> Result<Connection> {
        let (client, driver) = wait(async {
            match self.config.connect(self.tls.clone()).await {
                // Like libpq, `prefer` also does without TLS where the server offers it but it does not work.
                Err(error) if self.config.get_ssl_mode() == SslMode::Prefer && may_be_due_to_tls(&error) => {
                    let mut plain = self.config.clone();
                    let outcome = plain.ssl_mode(SslMode::Disable).connect(self.tls.clone()).await;
                    // Where plain connections are not allowed at all, the first failure is the one to mend.
                    outcome.map_err(|plain_error| if is_not_allowed(&plain_error) { error } else { plain_error })
                }
                outcome => outcome,
            }
        })?;
        tokio::spawn(driver);
        Ok(Connection { client, parameter_types: RefCell::default() })
    }
}

fn tls_error(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    std::error::Error::source(error)?.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref()
}

fn is_io_error(error: &tokio_postgres::Error) -> bool {
    std::error::Error::source(error).is_some_and(|cause| cause.is::<std::io::Error>())
}

/// Whether `pg_hba.conf` does not let this user in over this kind of connection.
fn is_not_allowed(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

/// A server that cannot be reached, or that refuses the password or the database's name, would do so without TLS too.
fn may_be_due_to_tls(error: &tokio_postgres::Error) -> bool {
    is_not_allowed(error) || tls_error(error).is_some() || (error.code().is_none() && !is_io_error(error))
}

/// The classes of SQLSTATE that are no fault of the statement: the connection, the transaction's state, a rollback, a
/// lack of resources, and an operator's intervention.
fn is_transient(state: &SqlState) -> bool {
    matches!(state.code().get(..2), Some("08" | "25" | "40" | "53" | "57"))
}

/// Marks a failure that may pass as [`RequestError::Unavailable`].
fn classify_error(error: tokio_postgres::Error) -> Error {
    let may_pass = error.is_closed() || is_io_error(&error) || error.code().is_some_and(is_transient);
    let remedy = match tls_error(&error) {
        Some(rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        )) => "; use the host name that its certificate has, or sslmode=verify-ca with sslrootcert",
        Some(rustls::Error::InvalidCertificate(_)) => {
            "; if it has an authority of its own, name that certificate in the URL as sslrootcert=FILE"
        }
        _ => "",
    };
    let error = Error::new(error);
    if !may_pass {
        return error;
    }
    RequestError::Unavailable(format!("the database is out of reach ({error:#}){remedy}")).into()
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
    fn parameter_types(&self, sql: &str) -> Result<Vec<Type>> {
        let mut cache = self.parameter_types.borrow_mut();
        if let Some(types) = cache.get(sql) {
            return Ok(types.clone());
        }
        if cache.len() == MAX_CACHED_STATEMENTS {
            cache.clear();
        }
        // Dropping the statement closes it, within the transaction that prepared it.
        let types = wait(self.client.prepare(sql))?.params().to_vec();
        cache.insert(sql.into(), types.clone());
        Ok(types)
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
        let types = self.parameter_types(sql)?;
        let typed = parameters.iter().zip(types).map(|(value, sql_type)| (to_sql(value, &sql_type), sql_type));
        let mut rows = pin!(wait(self.client.query_typed_raw(sql, typed))?);
        while let Some(row) = wait(rows.try_next())? {
            visit((0..row.len()).map(|column| from_sql(&row, column)).collect::<Result<_>>()?)?;
        }
        Ok(rows.rows_affected().unwrap_or(0))
    }

    fn is_reusable(&self) -> bool {
        !self.client.is_closed()
    }
}
