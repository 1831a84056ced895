use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};
use serde_json::Value;

use super::{Dialect, Engine, Visit};

pub fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    // `memtrace token` and `memtrace backup` use it beside the server.
    connection.busy_timeout(Duration::from_secs(30))?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
    Ok(connection)
}

fn parameter(value: &Value) -> ValueRef<'_> {
    let number = value.as_i64().or(value.as_bool().map(i64::from));
    value.as_str().map(ValueRef::from).or(number.map(ValueRef::Integer)).unwrap_or(ValueRef::Null)
}

impl Engine for Connection {
    fn dialect(&self) -> &'static Dialect {
        &Dialect {
            name: "SQLite",
            begin: ["BEGIN", "BEGIN IMMEDIATE", "BEGIN IMMEDIATE"],
            skip_locked: "",
            now_us: "CAST(unixepoch('subsec') * 1000000 AS BIGINT)",
        }
    }

    fn batch(&self, sql: &str) -> Result<()> {
        Ok(self.execute_batch(sql)?)
    }

    fn run(&self, sql: &str, values: &[Value], visit: Visit) -> Result<u64> {
        // To SQLite `$2` is a name, numbered where it first appears.
        let mut statement = self.prepare_cached(&sql.replace('$', "?"))?;
        let are_flags: Vec<_> = statement.columns().map(|column| column.decl_type() == Some("BOOLEAN")).collect();
        let mut rows = statement.query(params_from_iter(values.iter().map(parameter)))?;
        while let Some(row) = rows.next()? {
            let value = |(index, &is_flag): (usize, &bool)| {
                anyhow::Ok(match row.get_ref(index)? {
                    ValueRef::Null => Value::Null,
                    ValueRef::Integer(number) if is_flag => (number != 0).into(),
                    ValueRef::Integer(number) => number.into(),
                    other => other.as_str()?.into(),
                })
            };
            visit(are_flags.iter().enumerate().map(value).collect::<Result<_>>()?)?;
        }
        Ok(self.changes())
    }

    fn is_usable(&self) -> bool {
        self.is_autocommit()
    }
}
