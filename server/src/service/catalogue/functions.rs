//! Each function's cost in each trace, for searches and trends.

use anyhow::Result;
use memtrace_model::api::{Query, Trace};
use memtrace_model::names::{leaf_of, shorten};
use rusqlite::types::Value;
use rusqlite::{OptionalExtension, Transaction, params_from_iter};
use serde::{Deserialize, Serialize};

use super::traces::{find, read_trace};
use super::{Catalogue, Job, ListFilter, containing, rows};

/// The columns of `function_totals`.
pub const FUNCTION_METRICS: [&str; 10] = [
    "peak_bytes",
    "leaked_bytes",
    "allocations",
    "allocated_bytes",
    "temporary",
    "cpu_ns",
    "wait_ns",
    "calls",
    "instructions",
    "samples",
];
const MOST_FUNCTIONS: usize = 20_000;
const LONGEST_NAME: usize = 500;

#[derive(Default, Serialize, Deserialize)]
pub struct FunctionTotals {
    rows: Vec<(String, [i64; FUNCTION_METRICS.len()])>,
    pub is_whole: bool,
}

pub struct TrendRun {
    pub trace: Trace,
    /// `None` if it is not known.
    pub function_value: Option<i64>,
}

impl FunctionTotals {
    pub fn of(trace: &memtrace_ingest::Trace) -> Result<Self> {
        let mut by_name = std::collections::BTreeMap::<String, (f64, [i64; FUNCTION_METRICS.len()])>::new();
        let has = |(_, name): &(usize, &str)| trace.summary().metrics.iter().any(|metric| metric.name == *name);
        for (column, metric) in FUNCTION_METRICS.into_iter().enumerate().filter(has) {
            let (_, stacks) = trace.stacks(&Query { metric: Some(metric.into()), ..Query::default() })?;
            let whole = stacks.total().unsigned_abs().max(1) as f64;
            for (name, total) in
                stacks.totals_by(|function| shorten(&function.name).chars().take(LONGEST_NAME).collect())
            {
                let (share, values) = by_name.entry(name).or_default();
                (*share, values[column]) = (share.max(total.unsigned_abs() as f64 / whole), total);
            }
        }
        let mut all: Vec<_> = by_name.into_iter().collect();
        all.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
        let is_whole = all.len() <= MOST_FUNCTIONS;
        Ok(Self {
            rows: all.into_iter().take(MOST_FUNCTIONS).map(|(name, (_, values))| (name, values)).collect(),
            is_whole,
        })
    }
}

pub(super) fn replace(db: &Transaction, job: &Job, totals: FunctionTotals) -> Result<()> {
    db.execute("DELETE FROM function_totals WHERE trace = $1", [&job.id])?;
    let mut known = db.prepare_cached("SELECT id FROM functions WHERE name = $1 AND project = $2")?;
    let mut add = db.prepare_cached(
        "INSERT INTO functions SELECT coalesce(max(id), 0) + 1, $1, $2, $3 FROM functions RETURNING id",
    )?;
    let mut insert =
        db.prepare_cached("INSERT INTO function_totals VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)")?;
    for (name, values) in totals.rows {
        let leaf = leaf_of(&name);
        let id: i64 = match known.query_row((&name, &job.project), |row| row.get(0)).optional()? {
            Some(id) => id,
            None => add.query_row((&job.project, &name, leaf), |row| row.get(0))?,
        };
        insert.execute(params_from_iter(
            [id.into(), Value::from(job.id.clone())].into_iter().chain(values.map(Value::from)),
        ))?;
    }
    Ok(())
}

impl Catalogue {
    /// The shortest names that contain `text`.
    pub async fn function_names(&self, project: Option<String>, text: String, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT name FROM functions WHERE project = coalesce($1, project) AND lower(name) LIKE $2 ESCAPE '!'
                   GROUP BY name ORDER BY length(name), name LIMIT $3";
        self.read(move |db| rows(db, sql, (project, containing(&text), limit as i64), |row| Ok(row.get(0)?))).await
    }

    /// The function with this name, or else all whose name ends in it.
    pub async fn functions_named(&self, project: Option<String>, name: String) -> Result<Vec<String>> {
        let sql =
            "SELECT DISTINCT name FROM functions WHERE (name = $1 OR leaf = $1) AND project = coalesce($2, project)";
        self.read(move |db| {
            let names: Vec<String> = rows(db, sql, (&name, project), |row| Ok(row.get(0)?))?;
            Ok(if names.contains(&name) { vec![name] } else { names })
        })
        .await
    }

    /// Newest first. `function` is a whole name and one of [`FUNCTION_METRICS`].
    pub async fn trend_runs(
        &self,
        filter: ListFilter,
        function: Option<(String, &'static str)>,
    ) -> Result<Vec<TrendRun>> {
        self.read(move |db| {
            let value_in = |id: &str| {
                let Some((name, column)) = &function else { return Ok(None) };
                let sql = format!(
                    "SELECT coalesce(
                         (SELECT {column} FROM function_totals WHERE trace = traces.id
                          AND function = (SELECT id FROM functions WHERE name = $1 AND project = traces.project)),
                         CASE WHEN has_all_functions THEN 0 END)
                     FROM traces WHERE id = $2"
                );
                db.prepare_cached(&sql)?.query_row((name, id), |row| row.get(0))
            };
            let run = |id: &str| {
                read_trace(db, id)?.map(|trace| Ok(TrendRun { trace, function_value: value_in(id)? })).transpose()
            };
            find(db, filter)?.iter().filter_map(|(_, id)| run(id).transpose()).collect()
        })
        .await
    }
}
