//! Keeps the draining thread off the core of a busy thread of the program.
//!
//! In a virtual machine, the scheduler takes an idle core for one that the host has taken away, and does not wake threads
//! there. A drain that has once landed beside the program then stops it for every round, and empties its caches.

use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The bounds of the rounds in a row that a writer must stand still before the drain moves.
const MIN_STALL_THRESHOLD: u32 = 2;
const MAX_STALL_THRESHOLD: u32 = 1024;

pub struct Placement {
    stalled_rounds: u32,
    /// It grows while moving does not help, as when all cores are busy.
    stall_threshold: u32,
}

impl Default for Placement {
    fn default() -> Self {
        Self { stalled_rounds: 0, stall_threshold: MIN_STALL_THRESHOLD }
    }
}

impl Placement {
    /// `has_stalled_writer` says that a busy thread has written nothing during the round.
    pub fn after_round(&mut self, has_stalled_writer: bool) {
        if self.should_move(has_stalled_writer) {
            // Without permission or a second core, the thread stays where it is.
            let _ = leave_core();
        }
    }

    fn should_move(&mut self, has_stalled_writer: bool) -> bool {
        if !has_stalled_writer {
            (self.stalled_rounds, self.stall_threshold) = (0, MIN_STALL_THRESHOLD.max(self.stall_threshold - 1));
            return false;
        }
        self.stalled_rounds += 1;
        let is_due = self.stalled_rounds >= self.stall_threshold;
        if is_due {
            (self.stalled_rounds, self.stall_threshold) = (0, MAX_STALL_THRESHOLD.min(2 * self.stall_threshold));
        }
        is_due
    }
}

/// Moves the calling thread to another core, and leaves it free to run on all that it could before.
fn leave_core() -> rustix::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut others = allowed;
    others.unset(sched_getcpu());
    sched_setaffinity(None, &others)?;
    sched_setaffinity(None, &allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_moves(placement: &mut Placement, rounds: impl Iterator<Item = bool>) -> usize {
        rounds.filter(|&has_stalled_writer| placement.should_move(has_stalled_writer)).count()
    }

    #[test]
    fn it_moves_soon_but_seldom_where_that_does_not_help() {
        let mut placement = Placement::default();
        assert_eq!(count_moves(&mut placement, [true, false].into_iter().cycle().take(100)), 0);
        assert_eq!(count_moves(&mut placement, [true; 2].into_iter()), 1);
        assert!(count_moves(&mut placement, [true; 10_000].into_iter()) < 20);
        assert_eq!(count_moves(&mut placement, [false; 2000].into_iter().chain([true; 2])), 1);
    }

    #[test]
    fn moving_leaves_the_allowed_cores_as_they_were() {
        let allowed = sched_getaffinity(None).unwrap();
        assert_eq!(leave_core().is_ok(), allowed.count() > 1);
        assert_eq!(sched_getaffinity(None).unwrap(), allowed);
    }
}
