//! Files that are made to do harm get a refusal that says where and why.

use super::files::read;
use super::fixtures::stream_record;
use super::perf_fixtures::{self, Order};

const ORDER: Order = Order { is_big_endian: false };

#[track_caller]
fn assert_refused(bytes: &[u8], parts: &[&str]) {
    let message = read(bytes).map(drop).expect_err("it was taken for a trace").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn undefined_names_and_cycles() {
    assert_refused(b"v 10400 3\ni 10 0\nt 1 1\n", &["line 3", "parent stack 1 is not defined"]);
    assert_refused(b"v 10400 3\n+ 0\n", &["line 2", "allocation 0 is not defined"]);
    assert_refused(b"v 10400 3\nc 1x\n", &["line 2", "hexadecimal"]);
    assert_refused(b"v 10600 4\n", &["line 1", "update memtrace"]);
    let own_parent = [stream_record(0, &[&[100, 0]]), stream_record(4, &[&ORDER.words(&[0x10, 1])])].concat();
    assert_refused(&own_parent, &["byte 8", "not defined"]);
    let massif = "desc: x\ncmd: x\nsnapshot=0\nmem_heap_B=5\nheap_tree=peak\nn1: 5 all\n n0: 6 0x1: f\n";
    assert_refused(massif.as_bytes(), &["line 7", "more bytes than its parent"]);
}

#[test]
fn lengths_of_three_gigabytes() {
    let huge = 3 << 30;
    let mut perf = perf_fixtures::file(false);
    perf[32..40].copy_from_slice(&ORDER.words(&[huge]));
    assert_refused(&perf, &["inside perf's header"]);
    let sample = ORDER.record(9, 0, &[ORDER.words(&[11, 0, 0, 99, huge])]);
    assert_refused(&[perf_fixtures::pipe(None), sample].concat(), &["at byte", "too short"]);
    assert_refused(
        &[stream_record(0, &[&[100, 0]]), stream_record(1, &[&ORDER.words(&[huge])])].concat(),
        &["byte 8", "too short"],
    );
    assert_refused(b"\x89MTRACE\n\x01\0\0\0\0\0\0\xc0\0\0\0\0", &["byte 12", "length is impossible"]);
    assert_refused(b"v 10400 3\nm c0000000 x\n", &["line 2", "shorter than its stated size"]);
}

/// Its frames expand to 4 GiB.
fn bomb(start: &[u8], filler: u8) -> Vec<u8> {
    [zstd::encode_all(start, 1).unwrap(), zstd::encode_all(&vec![filler; 1 << 24][..], 1).unwrap().repeat(256)].concat()
}

#[test]
fn compression_bombs() {
    assert_refused(&bomb(b"", 0), &["none of the formats"]);
    assert_refused(&bomb(b"a;b 1\n", b'\n'), &["line 1000002", "hold no record"]);
    assert_refused(&bomb(b"v 10400 3\ns 1 ", b'x'), &["line 2", "over 64 MiB"]);
    assert_refused(&bomb(&perf_fixtures::pipe(None), 0), &["expands to over"]);
    let zeros = ORDER.record(81, 0, &[bomb(b"", 0)[..60_000].into()]);
    assert_refused(&[perf_fixtures::pipe(None), zeros].concat(), &["at byte", "less than that of its header"]);
}

#[test]
fn other_files() {
    for other in
        [&b"Dear reader,\nthis is no trace.\nSee page 12\n"[..], b"\x7fELF\x02\x01\x01\0\0", b"{\"a\": 1}\n", b"\n\n"]
    {
        assert_refused(other, &["none of the formats"]);
    }
    assert_refused(b"\xff\xfea\0 \x001\0", &["UTF-16", "iconv"]);
    assert_refused(b"\x1f\x8b\x08", &["cut off at byte 3"]);
}

#[test]
fn losses_that_perf_reports_twice_count_once() {
    let lost = [ORDER.record(2, 0, &[ORDER.words(&[11, 249])]), ORDER.record(13, 0, &[ORDER.words(&[249])])].concat();
    let trace =
        read(&[perf_fixtures::pipe(None), lost, b"[ perf record: Woken up 1 times ]\n".into()].concat()).unwrap();
    let summary = trace.summary();
    assert!(
        !summary.complete
            && summary.diagnostics.iter().any(|diagnostic| diagnostic.message.contains("lost 249 records"))
    );
    assert_eq!(summary.events[0].samples, 4);
}
