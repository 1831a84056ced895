//! Copies a catalogue into an empty one, of either engine.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::ids::hash;
use crate::runtime::blocking;
use crate::storage::database::{Access, Address, Connection, create_schema, schema_version};

const BATCH_ROWS: usize = 500;

/// The tables that hold a server's data, read off a fresh schema. They are in the order of their creation, so those
/// that others refer to come first.
fn table_names(version: usize) -> Result<Vec<String>> {
    let schema = Connection::open(&Address::in_memory())?;
    create_schema(&schema, version)?;
    let sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('migrations', 'identity')
               ORDER BY rowid";
    schema.rows(sql, ())
}

pub fn is_empty(db: &Connection) -> Result<bool> {
    for table in table_names(schema_version(db)?)? {
        if db.row::<u64>(&format!("SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT 1) AS one"), ())? != Some(0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Visits a table's rows, and returns a checksum that does not depend on their order.
fn scan(db: &Connection, table: &str, mut visit: impl FnMut(Vec<Value>) -> Result<()>) -> Result<u128> {
    let mut checksum = 0u128;
    db.for_each_row(&format!("SELECT * FROM {table}"), (), |row| {
        let row_hash = hash(&[&serde_json::to_string(&row)?]);
        checksum = checksum.wrapping_add(u128::from_str_radix(&row_hash[..32], 16)?);
        visit(row)
    })?;
    Ok(checksum)
}

fn copy_table(from: &Connection, to: &Connection, table: &str) -> Result<()> {
    let mut batch = Vec::new();
    let checksum = scan(from, table, |row| {
        batch.push(row);
        if batch.len() == BATCH_ROWS {
            to.insert(table, &batch)?;
            batch.clear();
        }
        Ok(())
    })?;
    to.insert(table, &batch)?;
    ensure!(scan(to, table, |_| Ok(()))? == checksum, "the copy of the table {table} differs from its source");
    Ok(())
}

/// A new database gets the source's schema, even an earlier release's. Every table is read back and compared before any
/// of it is committed.
pub async fn copy(from: &Address, to: &Address) -> Result<()> {
    let from = from.clone();
    let to = to.clone();
    // One thread needs a transaction on each side at once, so it opens connections of its own.
    blocking(move || {
        let from = Connection::open(&from)?;
        let to = Connection::open(&to)?;
        from.transaction(Access::Read, |from| {
            let version = schema_version(from)?;
            create_schema(&to, version)?;
            to.transaction(Access::Write, |to| {
                table_names(version)?.iter().try_for_each(|table| copy_table(from, to, table))
            })
        })
    })
    .await
}
