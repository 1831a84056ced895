//! Each function's cost in each trace, for searches and trends.

use anyhow::Result;
use memtrace_model::api::{Query, Trace};
use memtrace_model::names::{leaf_of, shorten};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::traces::{find, read_trace};
use super::{Catalogue, Db, Job, ListFilter, MAX_KEY_LENGTH, containing};
use crate::service::hash;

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
const MAX_FUNCTIONS: usize = 20_000;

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
    pub fn of(trace: &memtrace_analysis::Trace) -> Result<Self> {
        let mut by_name = std::collections::BTreeMap::<String, (f64, [i64; FUNCTION_METRICS.len()])>::new();
        let has = |(_, name): &(usize, &str)| trace.summary().metrics.iter().any(|metric| metric.name == *name);
        for (column, metric) in FUNCTION_METRICS.into_iter().enumerate().filter(has) {
            let (_, stacks) = trace.stacks(&Query { metric: Some(metric.into()), ..Query::default() })?;
            let whole = stacks.total().unsigned_abs().max(1) as f64;
            for (name, total) in
                stacks.totals_by(|function| shorten(&function.name).chars().take(MAX_KEY_LENGTH / 4).collect())
            {
                let (share, values) = by_name.entry(name).or_default();
                (*share, values[column]) = (share.max(total.unsigned_abs() as f64 / whole), total);
            }
        }
        let mut all: Vec<_> = by_name.into_iter().collect();
        all.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
        let is_whole = all.len() <= MAX_FUNCTIONS;
        Ok(Self {
            rows: all.into_iter().take(MAX_FUNCTIONS).map(|(name, (_, values))| (name, values)).collect(),
            is_whole,
        })
    }
}

pub(super) fn replace(db: &Db, job: &Job, totals: FunctionTotals) -> Result<()> {
    db.execute("DELETE FROM function_totals WHERE trace = $1", [&job.id])?;
    let (mut functions, mut costs) = (Vec::new(), Vec::new());
    for (name, values) in totals.rows {
        // An id that follows from the name spares a look-up for each.
        let id = i64::from_str_radix(&hash(&[&job.project, &name])[..15], 16)?;
        functions.push(vec![id.into(), job.project.as_str().into(), name.as_str().into(), leaf_of(&name).into()]);
        costs.push([id.into(), job.id.as_str().into()].into_iter().chain(values.map(Value::from)).collect());
    }
    db.insert("functions", &functions)?;
    db.insert("function_totals", &costs)
}

impl Catalogue {
    /// The shortest names that contain `text`.
    pub async fn function_names(&self, project: Option<String>, text: String, limit: usize) -> Result<Vec<String>> {
        let sql =
            "SELECT name FROM functions WHERE project = coalesce($1, project) AND lower(name) LIKE lower($2) ESCAPE '!'
                   GROUP BY name ORDER BY length(name), name LIMIT $3";
        self.read(move |db| db.rows(sql, (project, containing(&text), limit as i64))).await
    }

    /// The function with this name, or else all whose name ends in it.
    pub async fn functions_named(&self, project: Option<String>, name: String) -> Result<Vec<String>> {
        let sql =
            "SELECT DISTINCT name FROM functions WHERE (name = $1 OR leaf = $1) AND project = coalesce($2, project)";
        self.read(move |db| {
            let names: Vec<String> = db.rows(sql, (&name, project))?;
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
                db.row(&sql, (name, id)).map(Option::flatten)
            };
            let run = |id: &str| {
                read_trace(db, id)?.map(|trace| Ok(TrendRun { trace, function_value: value_in(id)? })).transpose()
            };
            find(db, filter)?.iter().filter_map(|(_, id)| run(id).transpose()).collect()
        })
        .await
    }
}
