//! Which blobs of services are in use, and which have been retired.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::values::now_us;
use crate::storage::blob_key::BlobKey;
use crate::storage::database::{Database, schema_version};

/// The number of migrations from which a catalogue has services.
const FIRST_SCHEMA: usize = 7;
const MAX_REMOVED_AT_ONCE: i64 = 1000;

#[derive(Clone)]
pub struct ServiceBlobTable {
    database: Database,
}

impl ServiceBlobTable {
    pub(super) fn new(database: Database) -> Self {
        Self { database }
    }

    pub async fn in_use(&self) -> Result<HashSet<BlobKey>> {
        self.keys_in("SELECT blob FROM service_segments UNION ALL SELECT blob FROM service_blocks UNION ALL SELECT blob FROM dictionary_parts").await
    }

    pub async fn retired(&self) -> Result<HashSet<BlobKey>> {
        self.keys_in("SELECT blob FROM retired_blobs").await
    }

    /// Gives no keys for a schema from before services, which a backup may be reading.
    async fn keys_in(&self, sql: &'static str) -> Result<HashSet<BlobKey>> {
        let read = self.database.read(move |db| match schema_version(db)? {
            FIRST_SCHEMA.. => db.rows::<String>(sql, ()),
            _ => Ok(Vec::new()),
        });
        Ok(read.await?.iter().map(|name| BlobKey::of_service(name)).collect())
    }

    /// Forgets some of the blobs that were retired this long ago, and returns them.
    pub async fn take_retired(&self, age: Duration) -> Result<Vec<BlobKey>> {
        let sql = "DELETE FROM retired_blobs
                   WHERE blob IN (SELECT blob FROM retired_blobs WHERE retired_us < $1 LIMIT $2) RETURNING blob";
        let parameters = (now_us() - age.as_micros() as i64, MAX_REMOVED_AT_ONCE);
        let names: Vec<String> = self.database.write_shared(move |db| db.rows(sql, parameters)).await?;
        Ok(names.iter().map(|name| BlobKey::of_service(name)).collect())
    }

    /// For a copy of the catalogue, whose source has lost this blob since. Only a segment can be done without.
    pub(super) async fn forget_segment(&self, key: &BlobKey) -> Result<()> {
        let sql = "DELETE FROM service_segments WHERE blob = $1 AND status <> 'waiting'";
        ensure!(
            self.database.execute(sql, [key.name()]).await? > 0,
            "a service has changed too much during the copy; try again, or stop the workers meanwhile"
        );
        Ok(())
    }
}
