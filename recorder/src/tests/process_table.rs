//! Which entries of the process table count as heap views.

use std::rc::Rc;

use super::script::{FakeProc, MemorySink};
use crate::processes::{Origin, ProcessTable};
use crate::trace::TraceWriter;

fn heap_pids(table: &mut ProcessTable) -> Vec<u32> {
    let mut visited = Vec::new();
    table.for_each_heap(|_, heap| visited.push(heap.inner_pid));
    assert_eq!(visited, table.heaps().map(|(_, heap)| heap.inner_pid).collect::<Vec<_>>());
    visited
}

#[test]
fn only_live_heap_views_are_visited_after_a_burst_of_processes() {
    let mut writer = TraceWriter::begin(Box::new(MemorySink::default()), Vec::new(), 0);
    let mut table = ProcessTable::new(Rc::new(FakeProc::default()));
    for pid in 1..=100 {
        // The entries of the even ones outlive their heap views.
        if pid % 2 == 0 {
            table.kernel_view(pid);
        }
        let handle = table.add_socket_process(pid);
        table.announce(handle, Origin::NewProgram, b"app".into(), &mut writer);
    }
    assert_eq!(heap_pids(&mut table).len(), 100);

    table.for_each_heap(|_, heap| heap.liveness.is_gone = heap.inner_pid != 50);
    table.end_finished_heaps(&mut writer);
    assert_eq!(heap_pids(&mut table), [50]);
    assert!(table.has_kernel_view(2));

    // Both take slots that heap views have left.
    table.kernel_view(200);
    table.add_socket_process(300);
    assert_eq!(heap_pids(&mut table), [50, 300]);
}
