//! Decides which functions of two traces are the same one.
//!
//! That goes by name, so that code may move. Only where one trace has a name in several files, as with static functions
//! and Python's `<module>`, do the files tell them apart. Paths differ between builds, so they are compared from their
//! ends, and no further than is needed.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::stacks::Stacks;

/// A function of one of the two traces.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// The trace's index.
    pub side: usize,
    pub function: usize,
    /// The part of its file's path that has not been compared yet.
    path: &'a str,
}

/// Calls `visit` with each group of functions that count as one, and with the group's number among those of its name.
/// Within a group, the functions of the first trace come first.
pub fn for_each_group<'a>(traces: [&'a Stacks; 2], mut visit: impl FnMut(&[Member<'a>], u32)) {
    let mut by_name = IndexMap::<&str, Vec<Member>, FxBuildHasher>::default();
    for (side, trace) in traces.into_iter().enumerate() {
        for (function, path) in paths_by_function(trace).into_iter().enumerate() {
            by_name.entry(&trace.functions[function].name).or_default().push(Member { side, function, path });
        }
    }
    let mut unsettled = Vec::new();
    for namesakes in by_name.into_values() {
        let mut count = 0;
        unsettled.push(namesakes);
        while let Some(group) = unsettled.pop() {
            let settled = if has_several_paths(&group) { split(group, &mut unsettled) } else { group };
            if !settled.is_empty() {
                visit(&settled, count);
                count += 1;
            }
        }
    }
}

/// A function without a file has an empty path.
fn paths_by_function(trace: &Stacks) -> Vec<&str> {
    let mut paths = vec![""; trace.functions.len()];
    for &frame in &trace.frames {
        if let Some(path) = trace.file_of(frame) {
            paths[frame.function as usize] = path;
        }
    }
    paths
}

/// Whether one trace alone has them in several files.
fn has_several_paths(group: &[Member]) -> bool {
    group.windows(2).any(|pair| pair[0].side == pair[1].side && pair[0].path != pair[1].path)
}

fn has_both_sides(group: &[Member]) -> bool {
    group.iter().any(|member| member.side != group[0].side)
}

/// Splits a group by the last part of the paths. If each trace has parts that the other lacks, a file or a folder may have
/// been renamed, so those stay together and are returned.
fn split<'a>(group: Vec<Member<'a>>, unsettled: &mut Vec<Vec<Member<'a>>>) -> Vec<Member<'a>> {
    let mut by_part = BTreeMap::<_, Vec<_>>::new();
    for member in group {
        let (path, part) = member.path.rsplit_once('/').unwrap_or(("", member.path));
        by_part.entry(part).or_default().push(Member { path, ..member });
    }
    let (shared, unshared): (Vec<_>, Vec<_>) = by_part.into_values().partition(|group| has_both_sides(group));
    unsettled.extend(shared);
    let mut renamed = unshared.concat();
    if !has_both_sides(&renamed) {
        unsettled.extend(unshared);
        return Vec::new();
    }
    renamed.sort_by_key(|member| member.side);
    renamed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stacks::fixtures::stacks;

    /// The groups of one function that each trace has in these files, as the files' numbers in the order given.
    fn groups(first: &[&str], second: &[&str]) -> Vec<Vec<usize>> {
        let traces = [first, second].map(|paths| {
            let frames: Vec<_> = paths.iter().map(|path| format!("load@{path}")).collect();
            stacks(&[(&frames.join(";"), 1)])
        });
        let mut groups = Vec::new();
        for_each_group([&traces[0], &traces[1]], |members, number| {
            assert_eq!(number as usize, groups.len());
            groups.push(members.iter().map(|member| member.side * first.len() + member.function).collect::<Vec<_>>());
        });
        groups.sort();
        groups
    }

    #[test]
    fn a_function_without_a_namesake_may_move_to_another_file() {
        assert_eq!(groups(&["a.c"], &["b.c"]), [[0, 1]]);
    }

    #[test]
    fn namesakes_are_matched_by_the_ends_of_their_paths() {
        let first = ["/v1/app.py", "/v1/db/app.py", "/v1/db/__init__.py", "/v1/web/__init__.py"];
        let second = ["/srv/v2/web/__init__.py", "/srv/v2/db/__init__.py", "/srv/v2/db/app.py", "/srv/v2/app.py"];
        assert_eq!(groups(&first, &second), [[0, 7], [1, 6], [2, 5], [3, 4]]);
    }

    #[test]
    fn new_namesakes_stay_apart() {
        assert_eq!(groups(&["a.c"], &["a.c", "b.c", "x/b.c"]), [vec![0, 1], vec![2], vec![3]]);
    }

    #[test]
    fn namesakes_that_may_have_been_renamed_count_as_one() {
        assert_eq!(groups(&["a.c", "z.c"], &["a.c", "b.c", "c.c"]), [vec![0, 2], vec![1, 3, 4]]);
        assert_eq!(groups(&[""], &["a.c", "b.c"]), [[0, 1, 2]]);
    }
}
