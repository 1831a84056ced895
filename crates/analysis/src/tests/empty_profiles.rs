//! Files of other tools that are whole, and have zeros because nothing was measured.

use memtrace_model::diagnostic::NOTHING_MEASURED;

use super::files::read;

fn is_unmeasured(file: &str) -> bool {
    let trace = read(file.as_bytes()).unwrap();
    let is_diagnosed = trace.summary().message_of(NOTHING_MEASURED).is_some();
    assert_eq!(trace.summary().complete, !is_diagnosed, "{:?}", trace.summary().diagnostics);
    is_diagnosed
}

#[test]
fn a_heap_that_valgrind_never_saw_is_incomplete() {
    let massif = |bytes: u64| {
        format!(
            "desc: (none)\ncmd: app\ntime_unit: i\nsnapshot=0\ntime=0\nmem_heap_B={bytes}\nheap_tree=empty\n\
             snapshot=1\ntime=9\nmem_heap_B=0\nheap_tree=empty\n"
        )
    };
    assert_eq!([0, 8].map(|bytes| is_unmeasured(&massif(bytes))), [true, false]);

    let dhat = |mode: &str| {
        format!(
            r#"{{"dhatFileVersion":2,"mode":"{mode}","bklt":true,"bkacc":false,"cmd":"app","tu":"instrs","te":9,
            "pps":[],"ftbl":["[root]"]}}"#
        )
    };
    assert_eq!(["heap", "rust-heap"].map(|mode| is_unmeasured(&dhat(mode))), [true, false]);
}

#[test]
fn a_run_in_which_callgrind_never_collected_is_incomplete() {
    let header = "version: 1\ncreator: callgrind-3.19.0\ncmd: app\npositions: line\nevents: Ir\n";
    assert!(is_unmeasured(&format!("{header}summary: 0\ntotals: 0\n")));
    assert!(!is_unmeasured(&format!("{header}summary: 5\nfn=main\n1 5\ntotals: 5\n")));
}

#[test]
fn a_dump_without_samples_says_that_sampling_may_have_been_off() {
    let has_note = |stacks: &str| {
        let dump = format!("heap_v2/524288\n{stacks}MAPPED_LIBRARIES:\n5000-6000 r-xp 00000000 fe:00 7 /bin/app\n");
        let trace = read(dump.as_bytes()).unwrap();
        assert!(trace.summary().complete);
        trace.summary().diagnostics.iter().any(|diagnostic| diagnostic.message.contains("prof_active:false"))
    };
    assert!(has_note("  t*: 0: 0 [0: 0]\n"));
    assert!(!has_note("  t*: 1: 8 [0: 0]\n@ 0x5021\n  t*: 1: 8 [0: 0]\n"));
}
