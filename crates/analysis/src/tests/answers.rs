//! The answers that an index holds for the first requests of a trace's page.

use memtrace_model::api::Query;
use tempfile::NamedTempFile;

use super::files::read_in_mode;
use crate::{Question, ReadMode, Trace};

fn index_of(stacks: usize) -> NamedTempFile {
    let lines = (0..stacks).map(|number| format!("main;outer{};inner{} {number}\n", number / 250, number % 250));
    let index = NamedTempFile::new().unwrap();
    read_in_mode(lines.collect::<String>().as_bytes(), ReadMode::Index(index.path())).unwrap();
    index
}

#[test]
fn only_a_large_trace_has_its_first_answers_stored_and_they_are_the_true_ones() {
    let (large, small) = (index_of(50_000), index_of(100));
    let trace = Trace::open_index(large.path()).unwrap();
    let metric = Some(trace.summary().metrics[0].name.clone());
    let first = Query { metric, fold: Some(false), fold_plumbing: Some(true), ..Query::default() };
    let asked =
        [(Question::Processes, &Query::default()), (Question::Summary, &first), (Question::ViewerStacks, &first)];
    for (question, query) in asked {
        assert!(Question::may_be_stored(query));
        assert!(question.stored_answer(large.path(), query).unwrap() == Some(trace.answer(question, query).unwrap()));
        assert_eq!(question.stored_answer(small.path(), query).unwrap(), None);
    }
    let other = Query { fold: Some(true), ..first };
    assert_eq!(Question::ViewerStacks.stored_answer(large.path(), &other).unwrap(), None);
}
