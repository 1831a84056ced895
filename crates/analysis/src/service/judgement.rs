//! The findings about a view, which are judged on its instances' lives.

use std::collections::BTreeSet;

use memtrace_model::diagnostic;
use memtrace_model::finding::{FindingKind, FindingProcess, GrowthVerdict, Unjudged};
use memtrace_model::names::file_name;
use memtrace_model::service::INSTANCE_LABEL;
use memtrace_model::summary::{Summary, SymbolStatus};

use super::lives;
use super::summary::{diagnose, summary};
use super::view::View;
use crate::error::Result;
use crate::findings::{self, FindingInputs};

/// Adds the findings and the modules of `view` to a summary, which may be that of a part of its range.
pub fn judge(view: &View, target: &mut Summary) -> Result<()> {
    let whole = summary(view);
    let reason = "a service is judged for growth and kills; open an instance's segments for the rest";
    let others = FindingKind::ALL.into_iter().filter(|kind| ![FindingKind::Growth, FindingKind::Killed].contains(kind));
    let mut unjudged: Vec<_> = others.map(|kind| Unjudged { kind, reason: reason.into() }).collect();
    if whole.heap.is_some() {
        let lives::Lives { mut profile, levels, .. } = lives::read(view, &whole)?;
        profile.contents.sample_bytes = view.sample_bytes();
        let inputs = FindingInputs { levels, ..FindingInputs::default() };
        findings::judge_means(&mut profile, &inputs);
        let Summary { growth, growth_note, findings, modules, .. } = profile.summary;
        (target.growth, target.growth_note, target.findings, target.modules) = (growth, growth_note, findings, modules);
    }
    for finding in &mut target.findings {
        finding.evidence.remove("process");
        if let Some(FindingProcess { pid, .. }) = &mut finding.process {
            let info = &view.instances[*pid as usize - 1].info;
            finding.evidence.insert("label".into(), format!("{INSTANCE_LABEL}={}", info.id));
            *pid = info.pid;
        }
    }
    if !matches!(target.growth, Some(GrowthVerdict::Growing | GrowthVerdict::Steady)) {
        let reason = target.growth_note.clone().unwrap_or_else(|| "no heap was recorded in this range".into());
        unjudged.push(Unjudged { kind: FindingKind::Growth, reason });
    }
    if view.instances.is_empty() {
        let reason = "no instance with these labels ran in this range; check their spelling".into();
        unjudged.push(Unjudged { kind: FindingKind::Killed, reason });
    }
    target.unjudged = Some(unjudged);
    let unnamed =
        target.modules.iter().filter(|module| module.symbols == SymbolStatus::Missing && module.path.contains('/'));
    let names: BTreeSet<_> = unnamed.map(|module| file_name(&module.path)).collect();
    if !names.is_empty() {
        let message = format!(
            "the server has no file for {}; send it with `memtrace symbols upload`",
            Vec::from_iter(names).join(", ")
        );
        diagnose(target, diagnostic::MISSING_SYMBOLS.code, message);
    }
    Ok(())
}
