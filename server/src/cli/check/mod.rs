//! `memtrace check`: pass, fail with the culprit, or "cannot judge".
//!
//! Whatever would make a figure misleading keeps its rule from being judged, and is never a pass: missing data, a
//! misspelt function, or a metric that one side lacks. Each rule is judged by itself, so none hides another's failure.

mod baseline;
mod doubts;
mod findings;
mod judgement;
mod limits;
mod markdown;
mod options;
mod run;
mod shutdown;
#[cfg(test)]
mod tests;
mod text;

use std::process::ExitCode;

use anyhow::{Context, Error, Result};
use memtrace_analysis::ReadMode;
use memtrace_client::say;
use memtrace_model::api::Query;
use memtrace_model::limit::Limit;
use memtrace_model::metric::Metric;
use memtrace_model::names::printable;

use super::output::{print_json, print_lines};
use super::query::{narrows, read_suppressions};
use super::source::TraceSource;
use baseline::open_baseline;
use judgement::{Judgement, RuleResult, Verdict};
use options::Format;
use run::{Run, UnfitTrace};

pub use options::CheckOptions;

pub fn run(options: &CheckOptions) -> Result<ExitCode> {
    let judgement = judge(options);
    match options.format {
        Format::Text => print_lines(&text::lines(&judgement))?,
        Format::Json => print_json(&judgement)?,
        Format::Markdown => print_lines(&markdown::lines(&judgement))?,
    }
    for reason in &judgement.reasons {
        say(&format!("cannot judge: {}", printable(reason)));
    }
    Ok(ExitCode::from(judgement.verdict.exit_status()))
}

fn judge(options: &CheckOptions) -> Judgement {
    let mut judgement = Judgement::default();
    if let Err(error) = judge_rules(options, &mut judgement) {
        judgement.add_reason(format!("{error:#}"));
    }
    judgement
}

/// An error means that no rule can be judged.
fn judge_rules(options: &CheckOptions, judgement: &mut Judgement) -> Result<()> {
    let mut query = options.selection.query_for(options.trace.paths().first())?;
    if let Some(path) = &options.suppressions {
        query.suppress = Some(read_suppressions(path)?);
    }
    let mode = read_mode(options, &query);
    let source = TraceSource::open(options.trace.paths(), mode)?;
    let candidate = Run::new(source, options.trace.paths().first(), "the trace", &query, options.allowances)?;
    judgement.trace = Some(candidate.trace_name());
    judgement.warnings.extend(candidate.warnings());

    let baseline = open_baseline(options, &candidate, &query, mode).map_err(|error| format!("{error:#}"));
    match &baseline {
        Ok(Some(baseline)) => {
            judgement.baseline = Some(baseline.trace_name());
            judgement.warnings.extend(baseline.warnings());
        }
        Ok(None) => {}
        Err(reason) => judgement.add_reason(reason.clone()),
    }

    for limit in &options.max {
        let result = match &baseline {
            Err(reason) if limit.is_relative() => Err(UnfitTrace(reason.clone()).into()),
            Err(_) | Ok(None) => limits::judge(limit, &candidate, None, &query),
            Ok(Some(baseline)) => limits::judge(limit, &candidate, Some(baseline), &query),
        };
        let result = result.unwrap_or_else(|error| unjudged(judgement, &limit.figure, Some(&limit.amount), &error));
        judgement.add_rule(result);
    }

    if options.fail_on.is_empty() {
        return Ok(());
    }
    if narrows(&query) {
        judgement.warnings.push("--fail-on judges the whole trace; the selection applies only to --max".into());
    }
    let whole_query = Query { suppress: query.suppress.clone(), ..Query::default() };
    let whole = candidate.source.summary(&whole_query).context("the trace")?;
    for &kind in &options.fail_on {
        let result = findings::judge(kind, &candidate, &whole);
        let result = result.unwrap_or_else(|error| unjudged(judgement, &findings::name_of(kind), None, &error));
        judgement.add_rule(result);
    }
    Ok(())
}

/// Telling growth from what was freed at exit needs the history.
fn read_mode(options: &CheckOptions, query: &Query) -> ReadMode<'static> {
    let is_on_growth = |limit: &Limit| limit.figure == Metric::GrowthBytes.name();
    if options.max.iter().any(is_on_growth) { ReadMode::History } else { ReadMode::for_query(query) }
}

/// Also adds the reason to the judgement. One that is about a whole trace is given once, and names no rule.
fn unjudged(judgement: &mut Judgement, name: &str, limit: Option<&str>, error: &Error) -> RuleResult {
    let message = format!("{error:#}");
    judgement.add_reason(match limit {
        _ if error.is::<UnfitTrace>() => message.clone(),
        Some(amount) => format!("{name}={amount}: {message}"),
        None => format!("--fail-on {name}: {message}"),
    });
    RuleResult::new(name, limit, Verdict::CannotJudge, message)
}
