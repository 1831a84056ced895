//! Copies a catalogue into an empty one, of either engine.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Access, Address, Catalogue, Db};
use crate::service::{Blob, blocking, hash};

const BATCH_ROWS: usize = 500;

/// Those that others refer to come first, as they were created.
fn tables() -> Result<Vec<String>> {
    let model = Db::connect(&Address::Sqlite(":memory:".into()))?;
    model.migrate()?;
    model.rows(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('migrations', 'identity') ORDER BY rowid",
        (),
    )
}

/// Visits the rows, and returns a checksum that does not depend on their order.
fn scan(db: &Db, table: &str, mut visit: impl FnMut(Vec<Value>) -> Result<()>) -> Result<u128> {
    let mut sum = 0u128;
    db.each_row(&format!("SELECT * FROM {table}"), (), |row| {
        sum = sum.wrapping_add(u128::from_str_radix(&hash(&[&serde_json::to_string(&row)?])[..32], 16)?);
        visit(row)
    })?;
    Ok(sum)
}

fn copy_table(from: &Db, to: &Db, table: &str) -> Result<()> {
    let mut batch = Vec::new();
    let sum = scan(from, table, |row| {
        batch.push(row);
        if batch.len() < BATCH_ROWS { Ok(()) } else { to.insert(table, &std::mem::take(&mut batch)) }
    })?;
    to.insert(table, &batch)?;
    ensure!(scan(to, table, |_| Ok(()))? == sum, "the copy of the table {table} differs from its source");
    Ok(())
}

impl Catalogue {
    pub async fn is_empty(&self) -> Result<bool> {
        self.read(|db| {
            let count = |table: &String| {
                db.row::<u64>(&format!("SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT 1) AS one"), ())
            };
            tables()?.iter().try_fold(true, |is_empty, table| Ok(is_empty && count(table)? == Some(0)))
        })
        .await
    }

    /// As of one moment. Every table is read back and compared before any of it is committed.
    pub async fn copy_into(&self, target: &Self) -> Result<()> {
        let addresses = [self.0.address.clone(), target.0.address.clone()];
        blocking(move || {
            let (from, to) = (Db::connect(&addresses[0])?, Db::connect(&addresses[1])?);
            from.transaction(Access::Read, |from| {
                to.transaction(Access::Write, |to| tables()?.iter().try_for_each(|table| copy_table(from, to, table)))
            })
        })
        .await
    }

    /// Makes every trace await its index, and signs everyone out.
    pub async fn forget_derived(&self) -> Result<()> {
        self.change("UPDATE traces SET status = 'queued', index_run = NULL, index_version = NULL", ()).await?;
        self.change("DELETE FROM sessions", ()).await
    }

    pub async fn forget_blob(&self, blob: &Blob) -> Result<()> {
        self.change("DELETE FROM traces WHERE id = $1", [blob.name().to_owned()]).await?;
        self.change("DELETE FROM symbol_files WHERE blob = $1", [blob.name().to_owned()]).await
    }
}
