//! How the cost of each function differs between two traces.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::overlay::Overlay;
use crate::stacks::Origin;

/// One function's cost in both traces.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Change {
    pub function: String,
    pub before: i64,
    pub after: i64,
    pub origin: Origin,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Change {
    pub fn difference(&self) -> i64 {
        self.after.saturating_sub(self.before)
    }
}

/// The functions whose inclusive cost changed, the largest change first.
pub fn changed_functions(overlay: &Overlay) -> Vec<Change> {
    let stacks = &overlay.stacks;
    let costs_before = stacks.function_costs(|node| overlay.before_after[node].before);
    let costs_after = stacks.function_costs(|node| overlay.before_after[node].after);
    let mut changes = Vec::new();
    // In an overlay, each function has one frame.
    for &frame in &stacks.frames {
        let index = frame.function as usize;
        let before = costs_before[index].total;
        let after = costs_after[index].total;
        if before != after {
            changes.push(Change {
                function: stacks.functions[index].name.clone(),
                before,
                after,
                origin: stacks.functions[index].origin,
                file: stacks.file_of(frame).map(String::from),
                line: frame.known_line(),
            });
        }
    }
    // Of two functions that changed alike, the smaller is nearer to the cause.
    let rank = |change: &Change| (Reverse(change.difference().unsigned_abs()), change.after.unsigned_abs());
    changes.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.function.cmp(&b.function)));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::BeforeAfter;
    use crate::stacks::fixtures::stacks;

    #[test]
    fn shifted_lines_change_nothing() {
        let overlay = Overlay::of(&stacks(&[("main:1;f:5", 7), ("main:2;f:6", 1)]), &stacks(&[("main:3;f:9", 8)]));
        assert_eq!(overlay.before_after.last(), Some(&BeforeAfter { before: 8, after: 8 }));
        assert!(changed_functions(&overlay).is_empty());
    }

    #[test]
    fn the_largest_change_comes_first_and_then_the_smaller_function() {
        let before = stacks(&[("main;load;blob", 60), ("main;touch;blob", 8), ("main;old", 3)]);
        let after = stacks(&[("main;load;blob", 60), ("main;touch;blob", 24), ("main;new", 5)]);
        let changes = changed_functions(&Overlay::of(&before, &after));
        let costs: Vec<_> = changes.iter().map(|change| (&*change.function, change.before, change.after)).collect();
        assert_eq!(costs, [("main", 71, 89), ("touch", 8, 24), ("blob", 68, 84), ("new", 0, 5), ("old", 3, 0)]);
    }
}
