//! Tells which blocks that were never freed are not worth reporting.

use memtrace_model::stacks::Origin;
use memtrace_model::suppressions::Suppressions;
use rustc_hash::FxHashSet;

use crate::profile::{LostLink, Profile};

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

/// Extends the `reasons` to the sites whose lost blocks all hang from blocks that the user has suppressed. As in
/// LeakSanitizer, such a block is taken to be in use, and so is what it points to.
pub fn with_held_blocks(profile: &Profile, reasons: &[Option<SuppressionReason>]) -> Vec<Option<SuppressionReason>> {
    let links: Vec<_> = profile.snapshots.list.iter().map(|snapshot| &snapshot.lost_links[..]).collect();
    extend_along(&links, reasons)
}

/// `links` are by snapshot.
fn extend_along(links: &[&[LostLink]], reasons: &[Option<SuppressionReason>]) -> Vec<Option<SuppressionReason>> {
    let mut still_lost = FxHashSet::default();
    for links in links {
        let mut seen = FxHashSet::default();
        let mut sources = vec![None];
        while let Some(source) = sources.pop() {
            let first = links.partition_point(|link| link.from < source);
            for link in links[first..].iter().take_while(|link| link.from == source) {
                if reasons[link.to as usize] != Some(SuppressionReason::UserPattern) && seen.insert(link.to) {
                    sources.push(Some(link.to));
                }
            }
        }
        still_lost.extend(seen);
    }
    let mut extended = reasons.to_vec();
    for link in links.iter().copied().flatten().filter(|link| !still_lost.contains(&link.to)) {
        extended[link.to as usize] = Some(SuppressionReason::UserPattern);
    }
    extended
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_covered_only_if_all_ways_to_its_lost_blocks_are() {
        let links =
            |pairs: &[(Option<u32>, u32)]| Vec::from_iter(pairs.iter().map(|&(from, to)| LostLink { from, to }));
        // Site 0 is suppressed. It leads to the list of 1, which leads to 2. Site 3 also hangs from 4, and 5 is later lost alone.
        let first = links(&[
            (None, 0),
            (None, 4),
            (Some(0), 1),
            (Some(0), 3),
            (Some(0), 5),
            (Some(1), 1),
            (Some(1), 2),
            (Some(4), 3),
        ]);
        let mut reasons = [None; 7];
        reasons[0] = Some(SuppressionReason::UserPattern);
        let extended = extend_along(&[&first, &links(&[(None, 5)])], &reasons);
        assert_eq!(Vec::from_iter((0..7).filter(|&site| extended[site].is_some())), [0, 1, 2]);
    }
}
