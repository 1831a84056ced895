//! Processes that report their blocks by datagram.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use memtrace_shm::Message;

use super::script::{Script, World};

const PID: u64 = 10;
const ENTRY: u64 = 0x4000;

/// Sends one datagram and has it read, since the kernel queues only a few.
fn send_bytes(script: &mut Script, words: &[u64], text: &str) {
    let address = SocketAddr::from_abstract_name(script.world.pool.session_info().socket_name()).unwrap();
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).chain(text.bytes()).collect();
    UnixDatagram::unbound().unwrap().send_to_addr(&bytes, &address).unwrap();
    script.round();
}

fn hello(script: &mut Script, path: &str) {
    let token = script.world.pool.session_info().token;
    send_bytes(script, &[token, Message::HELLO, PID, PID, ENTRY, 0], path);
}

fn report(script: &mut Script, message: u64, address: u64, size: u64, return_addresses: &[u64]) {
    let token = script.world.pool.session_info().token;
    send_bytes(script, &[&[token, message, PID, PID, address, size], return_addresses].concat(), "");
}

#[test]
fn reported_blocks_are_marked_and_their_stacks_say_whether_they_are_whole() {
    let mut script = Script::new();
    script.world.proc.process(10).threads = vec![(10, "main")];
    hello(&mut script, "/no/app");
    report(&mut script, Message::ALLOC, 0xa, 8, &[0x21, 0x11, 0]);
    report(&mut script, Message::ALLOC, 0xb, 8, &[0x21, ENTRY + 0x21]);
    report(&mut script, Message::ALLOC, 0xc, 8, &[0x21]);
    report(&mut script, Message::FREE, 0xa, 0, &[]);
    report(&mut script, Message::FREE, 0, 0, &[]);

    let expected = [
        "process p1 pid=10 parent=p0 /no/app",
        "thread p1/10 main",
        "alloc p1/10 0x800000000000000a 0x10 0x20",
        "alloc p1/10 0x800000000000000b 0x4020 0x20",
        "alloc p1/10 0x800000000000000c ... 0x20",
        "free p1/10 0x800000000000000a",
        "end p1",
    ];
    assert_eq!(script.finish().lines("process thread alloc free end"), expected);
}

#[test]
fn a_resize_frees_the_old_block_unless_it_fails() {
    let mut script = Script::new();
    hello(&mut script, "/no/app");
    for new_address in [0, 0xb] {
        report(&mut script, Message::RESIZE_BEGIN, 0xa, 0, &[]);
        report(&mut script, Message::RESIZE_END, new_address, 8, &[0]);
    }

    assert_eq!(
        script.finish().lines("alloc free"),
        ["free p1/10 0x800000000000000a", "alloc p1/10 0x800000000000000b"]
    );
}

#[test]
fn a_repeated_hello_is_ignored_and_a_different_one_is_an_exec() {
    let mut script = Script::new();
    for path in ["/no/app", "/no/app", "/no/next"] {
        hello(&mut script, path);
    }

    let expected =
        ["process p1 pid=10 parent=p0 /no/app", "end p1 Replaced", "process p2 pid=10 parent=p0 /no/next", "end p2"];
    assert_eq!(script.finish().lines("process end"), expected);
}

#[test]
fn the_same_hello_is_an_exec_only_with_a_new_nonce() {
    let mut script = Script::new();
    for nonce in [Some([1, 1]), Some([1, 1]), None, Some([2, 2])] {
        script.world.proc.process(10).program_nonce = nonce;
        hello(&mut script, "/no/app");
        report(&mut script, Message::ALLOC, 0xa, 8, &[0]);
    }

    assert_eq!(script.finish().lines("end"), ["end p1 Replaced", "end p2"]);
}

#[test]
fn what_a_process_sent_before_it_ended_is_still_read() {
    let mut script = Script::new();
    hello(&mut script, "/no/app");
    script.world.proc.process(10).is_gone = true;
    report(&mut script, Message::FREE, 0xa, 0, &[]);

    assert_eq!(script.finish().lines("free end"), ["free p1/10 0x800000000000000a", "end p1"]);
}

#[test]
fn datagrams_without_the_token_a_hello_or_a_whole_header_are_dropped() {
    let mut script = Script::new();
    let token = script.world.pool.session_info().token;
    report(&mut script, Message::FREE, 0x1, 0, &[]);
    hello(&mut script, "/no/app");
    send_bytes(&mut script, &[!token, Message::FREE, PID, PID, 0x2, 0], "");
    send_bytes(&mut script, &[token, Message::FREE, PID, PID, 0x3], "short");
    send_bytes(&mut script, &[], "");
    report(&mut script, 99, 0x4, 0, &[]);
    report(&mut script, Message::FREE, 0x5, 0, &[]);

    assert_eq!(script.finish().lines("free"), ["free p1/10 0x8000000000000005"]);
}

#[test]
fn a_sampled_heap_has_only_the_frees_of_its_samples() {
    // At this rate, the chance that a small block is picked or a huge one is not is far below one in a billion.
    let (small, huge) = (1, 1 << 60);
    let mut script = Script::in_world(World::new(1 << 50));
    hello(&mut script, "/no/app");
    report(&mut script, Message::ALLOC, 0xa, small, &[0]);
    report(&mut script, Message::FREE, 0xa, 0, &[]);
    report(&mut script, Message::ALLOC, 0xb, huge, &[0]);
    report(&mut script, Message::RESIZE_BEGIN, 0xb, 0, &[]);
    report(&mut script, Message::RESIZE_END, 0xc, small, &[0]);
    report(&mut script, Message::FREE, 0xc, 0, &[]);

    assert_eq!(
        script.finish().lines("alloc free"),
        ["alloc p1/10 0x800000000000000b", "free p1/10 0x800000000000000b"]
    );
}
