//! Stacks as the server sends them to the viewer. The encoding is bincode, and any release may change it.

use serde::{Deserialize, Serialize};

use super::tree::{FunctionRow, Stacks};
use crate::units::Unit;

/// What the viewer receives for one query.
#[derive(Debug, Serialize, Deserialize)]
pub struct ViewerStacks {
    pub unit: Unit,
    pub stacks: Stacks,
    /// These were computed before `stacks` was pruned, so they are exact.
    pub functions: Vec<FunctionRow>,
    /// How many functions have a cost, including those that `functions` leaves out.
    pub function_count: u64,
    /// Each node's own value in the two traces of a comparison. It is empty for a single trace.
    pub before_after: Vec<BeforeAfter>,
}

/// One cost in the two traces of a comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BeforeAfter {
    pub before: i64,
    pub after: i64,
}

impl BeforeAfter {
    /// Positive if the cost rose.
    pub fn difference(self) -> i64 {
        self.after.saturating_sub(self.before)
    }

    pub fn accumulate(&mut self, other: Self) {
        self.before = self.before.saturating_add(other.before);
        self.after = self.after.saturating_add(other.after);
    }
}
