//! `--doctor`: tries each kind of recording, and says what would permit those that fail.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use memtrace_model::units::bytes;

use crate::attach::permission;
use crate::cli::Options;
use crate::library::{self, Library};
use crate::perf::{KERNEL_REMEDY, Session, self_test};
use crate::procfs;
use crate::segment::Segment;
use crate::tracee::Tracee;

type Verdict = Result<String>;

fn heap(options: &Options) -> Verdict {
    let version = library::running_glibc();
    library::check_glibc(&version)?;
    Library::install()?;
    Segment::create(options)?;
    Ok(format!("glibc {version}"))
}

fn ptrace() -> Result<()> {
    // A seccomp filter refuses the call as such. Otherwise the kernel looks for the thread, and finds none.
    let refusal = Tracee::seize(i32::MAX as u32).err().filter(|error| error.raw_os_error() != Some(libc::ESRCH));
    refusal.map_or(Ok(()), |error| Err(permission::explain(std::process::id(), &error)))?;
    // At 1, Yama still permits a process to trace its children.
    let is_strict = procfs::setting("kernel/yama/ptrace_scope") > Some(1);
    permission::yama_obstacle().filter(|_| is_strict).map_or(Ok(()), |obstacle| Err(anyhow!(obstacle)))
}

fn attach() -> Verdict {
    ptrace()?;
    permission::yama_obstacle().map_or(Ok(()), |obstacle| Err(anyhow!(obstacle)))?;
    Ok(if permission::may_trace_anything() { "any process" } else { "your own processes; those of others need sudo" }
        .into())
}

pub fn print(options: &Options) -> Result<ExitCode> {
    // First, while all locked memory is still free.
    let intel_pt = self_test::run();
    let session = Session::new(Some(1), true, None);
    let perf = |verdict: &dyn Fn(&Session) -> Verdict| {
        session.as_ref().map_err(|error| anyhow!("{error:#}")).and_then(verdict)
    };
    let kernel = |what: &str| {
        perf(&|it| if it.plan.capabilities.sees_kernel { Ok(what.into()) } else { Err(anyhow!(KERNEL_REMEDY)) })
    };
    let buffers = |session: &Session| match session
        .limitations()
        .into_iter()
        .find(|(kind, _)| *kind == memtrace_model::diagnostic::SMALL_BUFFERS)
    {
        Some((_, message)) => Err(anyhow!(message)),
        None => Ok(format!("{} for each CPU", bytes(session.buffer_bytes() as u64))),
    };
    let verdicts = [
        ("heap", heap(options)),
        ("CPU samples", perf(&|it| Ok(format!("by {}", it.plan.capabilities.event_name())))),
        ("kernel frames", kernel("and CPU time in the kernel")),
        ("wait durations", perf(&|_| Ok("from context switches".into()))),
        ("wait stacks", kernel("at each context switch")),
        ("full buffers", perf(&buffers)),
        ("attach", attach()),
        ("stepping", ptrace().map(|()| "with ptrace".into())),
        ("Intel PT", intel_pt),
    ];
    for (name, verdict) in verdicts {
        let (mark, text) = verdict.map_or_else(|error| ("NO", format!("{error:#}")), |text| ("yes", text));
        writeln!(std::io::stdout(), "{name:<15} {mark:<4} {text}")?;
    }
    Ok(ExitCode::SUCCESS)
}
