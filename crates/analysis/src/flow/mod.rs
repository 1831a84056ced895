//! From Intel PT packets to calls, instructions and time on sites.

mod code;
mod pass;
mod slicer;

use memtrace_model::diagnostic;
use memtrace_model::summary::Flow;
use memtrace_model::units::counted;

use crate::build::Builder;
use crate::error::Result;
use crate::profile::ModuleId;
use crate::store::capture::Capture;
use crate::symbolize::SymbolSource;
use code::Library;
use pass::{Cause, Findings, Goal, Pass};

/// Comes after all other events.
pub fn decode(mut capture: Capture, builder: &mut Builder, files: &mut dyn SymbolSource) -> Result<()> {
    capture.sort();
    let mut library = Library::new(&capture, builder.tables.modules().cloned().collect(), files);
    let (stacks, findings) = Pass::run(&capture, &mut library, builder, Goal::Survey, Vec::new())?;
    diagnose(&findings, builder);
    builder.costs.store_capture(&capture);
    if findings.instructions == 0 {
        builder
            .metadata
            .diagnose(diagnostic::NO_FLOW, "the trace's control flow holds no instruction that could be followed");
        return Ok(());
    }

    let is_in_time = findings.has_time && !capture.is_stepped;
    if is_in_time && findings.undated > findings.instructions / 20 {
        let share = 100 * u128::from(findings.undated) / u128::from(findings.instructions);
        let message =
            format!("timing packets are so rare that {share}% of instructions take no time; record with mtc or cyc");
        builder.metadata.diagnose(diagnostic::COARSE_TIMES, message);
    }
    // Counts of instructions have no place on a timeline that other events have in time.
    let has_place = is_in_time || builder.costs.time_ns() == 0;
    let gaps = findings.gaps.values().sum();
    let span = has_place.then_some((u64::MAX, 0));
    builder.begin_flow(Flow { instructions: 0, calls: 0, time_ns: is_in_time.then_some(0), gaps, span });
    let goal = if findings.has_time { Goal::BookByTime } else { Goal::BookByCount };
    Pass::run(&capture, &mut library, builder, goal, stacks)?;
    builder.end_flow();
    if !has_place {
        builder.metadata.diagnose(
            diagnostic::UNTIMED_FLOW,
            "control flow has no times, so it has no call chart and no ranges; record it with tsc",
        );
    } else if !is_in_time {
        builder.metadata.set_clock("instructions", "i");
    }
    Ok(())
}

fn diagnose(findings: &Findings, builder: &mut Builder) {
    if findings.has_kernel {
        builder.metadata.diagnose(
            diagnostic::KERNEL_FLOW,
            "the kernel's code is not decoded; its time counts for the function that entered it",
        );
    }
    for (cause, &count) in &findings.gaps {
        let reason = match *cause {
            Cause::NoCode(Some(module)) => {
                // A location makes the module one that the trace asks for.
                builder.tables.intern_address(ModuleId(module), 0);
                format!(
                    "the code of {} is not at hand; supply that file",
                    builder.tables.module(ModuleId(module)).name()
                )
            }
            Cause::NoCode(None) => "it ran code that is in no file, as from a JIT compiler".into(),
            Cause::Mismatch => "the packets do not fit the code, which was modified or is another build".into(),
            Cause::Overflow => "the CPU could not write its packets fast enough".into(),
            Cause::Damage => "some bytes are no packets".into(),
            Cause::FullBuffer => "the buffer was full; record with a larger one, or take a snapshot".into(),
            Cause::NoThread => "nothing says which thread a CPU ran; record with context switches".into(),
        };
        let gaps = if count == 0 { "gaps".into() } else { counted(count, "gap") };
        builder.metadata.diagnose(diagnostic::FLOW_GAP, format!("control flow has {gaps} where {reason}"));
    }
}
