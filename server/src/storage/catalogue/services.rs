//! Services, their instances and their kills, and the segments that arrive for them.

use std::ops::Range;

use anyhow::Result;
use memtrace_analysis::service::tiers::{BlockInfo, DAY_US, Horizons};
use memtrace_analysis::service::{PushedAs, SegmentReceipt};
use memtrace_model::service::Kill;
use serde::Deserialize;

use super::values::now_us;
use crate::ids::hash;
use crate::storage::blob_key::BlobKey;
use crate::storage::database::{Connection, Database};

const MAX_LISTED_KILLS: i64 = 20;
const MAX_LISTED_INSTANCES: i64 = 10_000;

#[derive(Clone, Debug, Deserialize)]
pub struct ServiceKey {
    pub id: String,
    pub project: String,
    pub name: String,
}

impl ServiceKey {
    pub fn new(project: String, name: String) -> Self {
        Self { id: hash(&[&project, &name])[..16].into(), project, name }
    }
}

pub struct NewSegment {
    pub id: String,
    pub blob: String,
    pub size_bytes: u64,
    pub pushed: PushedAs,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DictionaryPart {
    pub blob: String,
    pub dictionary: i64,
    pub stacks: u64,
    pub size_bytes: u64,
}

/// What a service has stored for some range, as it was at one moment.
pub struct ServiceLayout {
    pub horizons: Horizons,
    pub blocks: Vec<BlockInfo>,
    /// All of them, in their order.
    pub parts: Vec<DictionaryPart>,
}

/// What the list of services needs of one.
pub struct ServiceState {
    pub last_heard_us: Option<i64>,
    pub instances: Vec<SegmentReceipt>,
    pub kills: Vec<Kill>,
    pub kills_in_last_day: u64,
    pub waiting_segments: u64,
    pub segment_bytes: u64,
    pub roll_up_bytes: u64,
    pub error: Option<String>,
}

pub(super) fn read_layout(db: &Connection, service: &str, range: Range<i64>) -> Result<ServiceLayout> {
    let horizons = db.row::<Option<String>>("SELECT horizons FROM services WHERE id = $1", [service])?.flatten();
    let sql = "SELECT blob, tier, period_us, dictionary, is_rolled, digests, size_bytes FROM service_blocks
               WHERE service = $1 AND period_us > $2 AND period_us < $3 ORDER BY period_us, blob";
    // A day's roll-up also stands for the hours of its day that are outside the range.
    let blocks = db.rows(sql, (service, range.start.saturating_sub(DAY_US), range.end.saturating_add(DAY_US)))?;
    let sql = "SELECT blob, dictionary, stacks, size_bytes FROM dictionary_parts WHERE service = $1 ORDER BY run";
    let horizons = horizons.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default();
    Ok(ServiceLayout { horizons, blocks, parts: db.rows(sql, [service])? })
}

fn parse_all<T: serde::de::DeserializeOwned>(rows: Vec<String>) -> Result<Vec<T>> {
    Ok(rows.iter().map(|json| serde_json::from_str(json)).collect::<Result<_, _>>()?)
}

fn read_instances(db: &Connection, service: &str, range: Range<i64>) -> Result<Vec<SegmentReceipt>> {
    let sql = "SELECT latest FROM service_instances WHERE service = $1 AND end_us >= $2 AND start_us <= $3
               ORDER BY end_us DESC, id LIMIT $4";
    parse_all(db.rows(sql, (service, range.start, range.end, MAX_LISTED_INSTANCES))?)
}

fn read_state(db: &Connection, service: &str) -> Result<ServiceState> {
    let number = |sql: &str| anyhow::Ok(db.row::<Option<i64>>(sql, [service])?.flatten());
    let size_in = |table: &str| {
        let sum = number(&format!("SELECT CAST(sum(size_bytes) AS BIGINT) FROM {table} WHERE service = $1"))?;
        anyhow::Ok(sum.unwrap_or(0) as u64)
    };
    let last_heard_us = number("SELECT max(end_us) FROM service_instances WHERE service = $1")?;
    let sql = "SELECT kill FROM service_kills WHERE service = $1 AND time_us > $2 ORDER BY time_us DESC LIMIT $3";
    let kills = parse_all(db.rows(sql, (service, now_us() - 7 * DAY_US, MAX_LISTED_KILLS))?)?;
    let sql = "SELECT count(*) FROM service_kills WHERE service = $1 AND time_us > $2";
    let kills_in_last_day = db.row(sql, (service, now_us() - DAY_US))?.unwrap_or(0);
    let waiting = number("SELECT count(*) FROM service_segments WHERE service = $1 AND status = 'waiting'")?;
    let sql =
        "SELECT detail FROM service_segments WHERE service = $1 AND status = 'failed' ORDER BY end_us DESC LIMIT 1";
    Ok(ServiceState {
        last_heard_us,
        instances: read_instances(db, service, last_heard_us.unwrap_or(0).min(now_us()) - DAY_US..i64::MAX)?,
        kills,
        kills_in_last_day,
        waiting_segments: waiting.unwrap_or(0) as u64,
        segment_bytes: size_in("service_segments")?,
        roll_up_bytes: size_in("service_blocks")? + size_in("dictionary_parts")?,
        error: db.row(sql, [service])?,
    })
}

#[derive(Clone)]
pub struct ServiceTable {
    database: Database,
}

impl ServiceTable {
    pub(super) fn new(database: Database) -> Self {
        Self { database }
    }

    /// `None` means all projects, or all names.
    pub async fn find(&self, project: Option<&str>, name: Option<&str>) -> Result<Vec<ServiceKey>> {
        let sql = "SELECT id, project, name FROM services
                   WHERE project = coalesce($1, project) AND name = coalesce($2, name) ORDER BY name, project";
        self.database.rows(sql, (project, name)).await
    }

    /// Returns false if the service has it already. A service begins with its first segment.
    pub async fn add_segment(&self, service: &ServiceKey, segment: NewSegment) -> Result<bool> {
        let ServiceKey { id: service, project, name } = service.clone();
        let add = self.database.write_shared(move |db| {
            let sql = "INSERT INTO services (id, project, name) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            db.execute(sql, (&service, project, name))?;
            let NewSegment { id, blob, size_bytes, pushed } = segment;
            let sql = "INSERT INTO service_segments VALUES ($1, $2, $3, $4, 'waiting', $5, '', NULL, $6, $6)
                       ON CONFLICT DO NOTHING";
            db.execute(sql, (id, service, blob, size_bytes, serde_json::to_string(&pushed)?, pushed.received_us))
        });
        Ok(add.await? > 0)
    }

    pub async fn state(&self, service: &ServiceKey) -> Result<ServiceState> {
        let service = service.id.clone();
        self.database.read(move |db| read_state(db, &service)).await
    }

    /// The receipt of the latest segment of each instance that ran in the range, the latest first.
    pub async fn instances(&self, service: &ServiceKey, range: Range<i64>) -> Result<Vec<SegmentReceipt>> {
        let service = service.id.clone();
        self.database.read(move |db| read_instances(db, &service, range)).await
    }

    /// The start of the earliest segment, of the instances that have run since a time.
    pub async fn first_heard_us(&self, service: &ServiceKey, since_us: i64) -> Result<Option<i64>> {
        let sql = "SELECT min(start_us) FROM service_instances WHERE service = $1 AND end_us > $2";
        Ok(self.database.row(sql, (&service.id, since_us)).await?.flatten())
    }

    pub async fn layout(&self, service: &ServiceKey, range: Range<i64>) -> Result<ServiceLayout> {
        let service = service.id.clone();
        self.database.read(move |db| read_layout(db, &service, range)).await
    }

    /// The last `limit` segments of an instance that reach into the range, in their order.
    pub async fn segments(
        &self,
        service: &ServiceKey,
        instance: &str,
        range: Range<i64>,
        limit: i64,
    ) -> Result<Vec<BlobKey>> {
        let sql = "SELECT blob FROM service_segments
                   WHERE service = $1 AND instance = $2 AND end_us >= $3 AND start_us <= $4 ORDER BY end_us DESC LIMIT $5";
        let names: Vec<String> =
            self.database.rows(sql, (&service.id, instance, range.start, range.end, limit)).await?;
        Ok(names.iter().rev().map(|name| BlobKey::of_service(name)).collect())
    }

    /// Its blobs are removed with the other retired ones.
    pub async fn delete(&self, service: &ServiceKey) -> Result<()> {
        let service = service.id.clone();
        let delete = self.database.write(move |db| {
            // A retirement time of 0 has the next upkeep remove these blobs, without the usual hour's wait.
            for table in ["service_segments", "service_blocks", "dictionary_parts"] {
                db.execute(
                    &format!("INSERT INTO retired_blobs SELECT blob, 0 FROM {table} WHERE service = $1"),
                    [&service],
                )?;
            }
            db.execute("DELETE FROM services WHERE id = $1", [service]).map(drop)
        });
        delete.await
    }
}
