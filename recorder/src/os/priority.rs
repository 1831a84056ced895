//! Raises the calling thread's priority for a while.

use rustix::process::{getpriority_process, setpriority_process};

/// It gives a thread nine times the usual weight.
const RAISED_NICE: i32 = -10;

/// The priority lasts as long as this does. Threads and processes that are started meanwhile get the usual one.
pub struct RaisedPriority(());

impl RaisedPriority {
    /// `None` without permission, and where the user has chosen a priority or a policy.
    pub fn take() -> Option<Self> {
        // On Linux, all of these calls are about the calling thread alone.
        // SAFETY: it takes no pointer.
        let is_usual =
            unsafe { libc::sched_getscheduler(0) } == libc::SCHED_OTHER && getpriority_process(None) == Ok(0);
        (is_usual && setpriority_process(None, RAISED_NICE).is_ok()).then(|| {
            set_policy(libc::SCHED_OTHER | libc::SCHED_RESET_ON_FORK);
            Self(())
        })
    }
}

impl Drop for RaisedPriority {
    fn drop(&mut self) {
        let _ = setpriority_process(None, 0);
        set_policy(libc::SCHED_OTHER);
    }
}

fn set_policy(policy: libc::c_int) {
    // SAFETY: the parameters outlive the call.
    unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority: 0 }) };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nice() -> i32 {
        getpriority_process(None).unwrap()
    }

    #[test]
    fn only_the_calling_thread_is_raised_and_only_for_a_while() {
        let before = nice();
        let Some(raised) = RaisedPriority::take() else {
            // Unlike `eprintln!`, this is shown for a test that passes.
            return crate::console::say("test skipped: this user may not raise a priority, or has chosen one");
        };
        assert_eq!((nice(), std::thread::spawn(nice).join().unwrap()), (RAISED_NICE, 0));
        drop(raised);
        assert_eq!(nice(), before);
    }

    #[test]
    fn a_priority_that_the_user_has_chosen_is_kept() {
        let lowered = std::thread::spawn(|| {
            setpriority_process(None, 19).unwrap();
            (RaisedPriority::take().is_some(), nice())
        });
        assert_eq!(lowered.join().unwrap(), (false, 19));
    }
}
