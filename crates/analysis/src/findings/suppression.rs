//! Tells which blocks that were never freed are not worth reporting.

use memtrace_model::stacks::Origin;
use memtrace_model::suppressions::Suppressions;

use crate::profile::Profile;

/// What the runtimes set up on first use and keep: stream buffers, thread and loader records, locales, handlers.
const RUNTIME_STATE: &str = "
    leak:^_IO_file_doallocate
    leak:^_IO_wfile_doallocate
    leak:^__GI__IO_file_doallocate
    leak:^_dl_
    leak:dlopen
    leak:pthread_create
    leak:pthread_setspecific
    leak:setlocale
    leak:^_nl_
    leak:textdomain
    leak:gconv
    leak:^__tz
    leak:tzset
    leak:^__nss_
    leak:^getpw
    leak:^getgr
    leak:setenv
    leak:atexit
    leak:^__tls_get_addr
    leak:^std::ios_base::sync_with_stdio
    leak:^std::locale::
    leak:^std::io::stdio::std
    leak:^std::rt::init
    leak:^std::sys::*stack_overflow
    leak:^std::thread::current::
    leak:^std::sync::mpmc::context::
    leak:^std::backtrace_rs::";
/// The functions that run a thread's closure. Without debug information, a closure that is inlined has no other frame.
const CLOSURE_CALLERS: &str = "
    leak:^std::thread::_State_impl<
    leak:std::*::__thread_proxy
    leak:^std::*::__rust_begin_short_backtrace";

#[derive(Clone, Copy, PartialEq)]
pub enum SuppressionReason {
    /// The runtime keeps the block on purpose.
    KeptByRuntime,
    /// One of the user's patterns matches a function, a file or a module in its stack.
    UserPattern,
}

/// What the frames of a stack have shown so far, from the root inwards.
#[derive(Clone, Copy, Default)]
struct StackVerdict {
    matches_user_pattern: bool,
    has_left_runtime: bool,
    is_kept_by_runtime: bool,
}

/// By site: why its leaks are suppressed, if they are.
pub fn suppression_reasons(profile: &Profile, suppressions: &Suppressions) -> Vec<Option<SuppressionReason>> {
    let code = &profile.code;
    let built_in = Suppressions::parse(RUNTIME_STATE).expect("they are well-formed");
    let sets_up_state: Vec<_> = (code.functions.iter())
        .map(|function| function.origin == Origin::Runtime && built_in.matches(&function.name))
        .collect();
    let closure_callers = Suppressions::parse(CLOSURE_CALLERS).expect("they are well-formed");
    let is_runtime_only: Vec<_> = (code.functions.iter())
        .map(|function| function.origin == Origin::Runtime && !closure_callers.matches(&function.name))
        .collect();
    let matches_function: Vec<_> = (code.functions.iter())
        .map(|function| suppressions.matches(&function.name) || suppressions.matches(&function.module))
        .collect();
    let matches_file: Vec<_> = code.files.iter().map(|file| suppressions.matches(file)).collect();

    let verdicts = profile.fold_stacks(|outer: StackVerdict, frame| {
        let function = frame.function as usize;
        let is_runtime = is_runtime_only[function];
        StackVerdict {
            matches_user_pattern: outer.matches_user_pattern
                || matches_function[function]
                || matches_file[frame.file as usize],
            has_left_runtime: outer.has_left_runtime || !is_runtime,
            // A frame outside the runtime clears this, since a constructor under dlopen is the user's own concern.
            is_kept_by_runtime: is_runtime
                && (outer.is_kept_by_runtime || !outer.has_left_runtime || sets_up_state[function]),
        }
    });
    let reason = |verdict: StackVerdict| {
        if verdict.matches_user_pattern {
            Some(SuppressionReason::UserPattern)
        } else {
            verdict.is_kept_by_runtime.then_some(SuppressionReason::KeptByRuntime)
        }
    };
    verdicts.into_iter().map(reason).collect()
}
