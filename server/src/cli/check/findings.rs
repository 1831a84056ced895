//! Judges one `--fail-on`. It passes only if the kind of finding was looked for, and there is none.

use anyhow::{Result, bail};
use clap::ValueEnum;
use memtrace_model::api::Query;
use memtrace_model::diagnostic::Data;
use memtrace_model::finding::{Finding, FindingKind, GrowthVerdict};
use memtrace_model::service::ServiceEventKind;
use memtrace_model::summary::{Ending, Exit, ProcessInfo, Summary, is_request_to_stop};
use memtrace_model::units::counted;

use super::judgement::{RuleResult, Verdict};
use super::run::Run;

/// As the command line and JSON write it.
pub fn name_of(kind: FindingKind) -> String {
    kind.to_possible_value().expect("no kind is skipped").get_name().into()
}

/// `whole` is the summary of the whole trace, with the user's suppressions.
pub fn judge(kind: FindingKind, run: &Run, whole: &Summary) -> Result<RuleResult> {
    let findings: Vec<Finding> = whole.findings.iter().filter(|finding| finding.counts_as(kind)).cloned().collect();
    let mut result = RuleResult::new(&name_of(kind), None, Verdict::Fail, counted(findings.len() as u64, "finding"));
    // That the program died is what this rule asks about, and so is no reason to leave it unjudged. It also fails if
    // the finding about the death is one of growth, or there is none.
    let death = if kind == FindingKind::Killed { describe_death(run, whole)? } else { None };
    if death.is_none() {
        run.ensure_fit(data_of(kind, whole))?;
    }
    if !findings.is_empty() && findings.iter().all(Finding::is_untold_leak) {
        bail!(
            "leaks cannot be told in a process that does not clean up and has no snapshot; {}",
            whole.exit_snapshot_advice()
        );
    }
    let growth_note = whole.growth_note.clone().filter(|_| kind == FindingKind::Growth);

    if let Some(first) = findings.first() {
        let mut evidence = first.evidence.clone();
        evidence.extend(run.suppress.clone().map(|patterns| ("suppress".to_owned(), patterns)));
        result.see = Some(run.link_or_command(&serde_urlencoded::to_string(evidence)?));
        result.findings = findings;
        result.warnings.extend(growth_note);
    } else if let Some(death) = death {
        result.message = death;
        result.see = Some(run.link_or_command(""));
    } else if kind == FindingKind::Growth && whole.growth == Some(GrowthVerdict::Growing) {
        // Growth that is spread over many functions has no finding.
        result.message = growth_note.unwrap_or_else(|| "memory grows".into());
        result.see = Some(run.link_or_command(""));
    } else {
        ensure_looked_for(kind, whole)?;
        result.verdict = Verdict::Pass;
        result.message = growth_note.unwrap_or_else(|| "no finding".into());
    }
    Ok(result)
}

/// Says that the program died of a signal, or that another of its processes did without having been asked to end.
fn describe_death(run: &Run, summary: &Summary) -> Result<Option<String>> {
    if let Some(service) = &summary.service {
        let kill = service.events.iter().rfind(|event| event.kind == ServiceEventKind::Kill);
        return Ok(kill.map(|kill| kill.message.clone()));
    }
    if let Some(Exit::Signal(signal)) = summary.exit {
        return Ok(Some(format!("the program died of signal {signal}")));
    }
    let describe = |process: &ProcessInfo| {
        let Ending::Killed { signal } = process.ending? else { return None };
        let cause = signal.map_or("a signal".into(), |signal| format!("signal {signal}"));
        (!is_request_to_stop(signal)).then(|| format!("{} ({}) died of {cause}", process.name, process.pid))
    };
    Ok(run.source.processes(&Query::default())?.iter().find_map(describe))
}

fn ensure_looked_for(kind: FindingKind, whole: &Summary) -> Result<()> {
    let Some(unjudged) = &whole.unjudged else {
        bail!("the server does not say which findings it looked for; upgrade it, or check the file");
    };
    match unjudged.iter().find(|unjudged| unjudged.kind == kind) {
        Some(unjudged) => bail!("{}", unjudged.reason),
        None => Ok(()),
    }
}

/// What the kind of finding is drawn from.
fn data_of(kind: FindingKind, summary: &Summary) -> Data {
    match kind {
        FindingKind::Waste
        | FindingKind::Growth
        | FindingKind::Leak
        | FindingKind::RssGap
        | FindingKind::Peak
        | FindingKind::Churn => Data::Heap,
        FindingKind::Killed => Data::Lifetime,
        FindingKind::Stall => Data::Waits,
        FindingKind::Hot if summary.flow.is_some() && summary.events.is_empty() => Data::Flow,
        FindingKind::Hot => Data::Samples,
    }
}
