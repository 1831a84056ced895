use proptest::prelude::*;

use crate::*;

const BASE: u64 = 0x1000;
/// Each function of the test program has 16 bytes.
const SIZE: u64 = 16;
const RET: &[u8] = b"\xc3";
const CALL_RAX: &[u8] = b"\xff\xd0";
const JUMP_RAX: &[u8] = b"\xff\xe0";
const SYSCALL: &[u8] = b"\x0f\x05";
const JUMP_ON_IF: &[u8] = b"\x74\x01\x90";

/// Every function is alike, so that a test chooses its flow by where the indirect branches go.
struct Program(Vec<u8>);

impl Program {
    fn new() -> Self {
        let mut function = [CALL_RAX, RET, JUMP_RAX, SYSCALL, RET, JUMP_ON_IF, RET].concat();
        function.resize(SIZE as usize, 0x90);
        Self(function.repeat(26))
    }

    fn instruction(&self, address: u64) -> Instruction {
        Instruction::decode(&self.0[(address - BASE) as usize..], address, Mode::Bits64).unwrap()
    }
}

impl Code for Program {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let bytes = self.0.get(address.wrapping_sub(BASE) as usize..).unwrap_or_default();
        bytes.iter().zip(buffer).map(|(byte, place)| *place = *byte).count()
    }

    fn tag(&mut self, address: u64) -> Tag {
        let role = if address.is_multiple_of(SIZE) { Role::Entry } else { Role::Body };
        Tag { function: (address.wrapping_sub(BASE) / SIZE) as u32, module: 0, role, is_named: true }
    }
}

#[derive(Default)]
struct Seen {
    addresses: Vec<u64>,
    gaps: usize,
    stack: CallStack,
}

impl Sink for Seen {
    fn block(&mut self, block: &Block) {
        block.for_each_address(&mut Program::new(), |address| self.addresses.push(address));
        self.stack.block(block);
    }

    fn event(&mut self, event: Event) {
        self.gaps += usize::from(matches!(event, Event::Gap(_)));
        self.stack.event(event);
    }
}

fn decode(bytes: &[u8], stack: CallStack) -> Seen {
    let (config, mut blocks, mut seen) = (Config::default(), Blocks::default(), Seen { stack, ..Seen::default() });
    let mut decoder = Decoder::new(bytes, &config);
    while decoder.run(&mut blocks, &mut Program::new(), &mut seen) != Pause::End {}
    seen.stack.clear();
    seen
}

fn encode(addresses: &[u64]) -> Vec<u8> {
    let (program, mut encoder) = (Program::new(), Encoder::default());
    for (time, &address) in addresses.iter().enumerate() {
        let instruction = program.instruction(address.min(BASE + 25 * SIZE + 2));
        encoder.run(&Instruction { address, ..instruction }, addresses.get(time + 1).copied(), time as u64);
    }
    encoder.take()
}

/// `a0` calls, `a2` and `a7` return, `a3` jumps and `a5` makes a system call. `?` has no code. In the result, a
/// capital is a call, `.` a return, `|` a start at the root and `~` any other start.
fn calls(flow: &str) -> String {
    let address = |step: &str| match step.as_bytes() {
        [function, offset] => BASE + u64::from(function - b'a') * SIZE + u64::from(offset - b'0'),
        _ => 0x9000,
    };
    let bytes = encode(&flow.split(' ').map(address).collect::<Vec<_>>());
    let stack = decode(&bytes, decode(&bytes, CallStack::default()).stack.again()).stack;
    let mark = |(_, change): &(u64, Change)| match *change {
        Change::Restart { has_root } => {
            if has_root {
                '|'
            } else {
                '~'
            }
        }
        Change::Enter { function, is_call } => (if is_call { b'A' } else { b'a' } + function as u8) as char,
        Change::Leave => '.',
    };
    stack.changes.iter().map(mark).collect()
}

#[test]
fn calls_follow_returns_and_jumps() {
    assert_eq!(calls("a0 b0 c2 b2 a2"), "|ABC...");
    // A tail call takes its caller's place.
    assert_eq!(calls("a0 b3 c0 d2 c2 a2"), "|AB.CD...");
    // longjmp, in a loop.
    assert_eq!(calls("a0 b0 c3 a3 a0 b0 c3 a2"), "|ABC..BC...");
}

#[test]
fn returns_show_the_callers_of_a_trace_that_starts_midway() {
    assert_eq!(calls("c2 b2 b2 a3 a0 d2 a2"), "~abbc...D..");
}

#[test]
fn a_signal_handler_runs_inside_what_it_interrupts() {
    assert_eq!(calls("a0 b5 h0 c2 h2 r5 b7 a2"), "|ABHC....");
    // With SA_RESTART.
    assert_eq!(calls("a0 b5 h0 c2 h2 r5 b5 b7 a2"), "|ABHC....");
}

#[test]
fn stacks_are_not_joined_across_a_gap_or_a_switch() {
    assert_eq!(calls("a0 b0 ? c3 c2"), "|AB..~c.");
    assert_eq!(calls("a0 y2 p3 p0 y2 q3 q2"), "|AY..~pY..~q.");
}

/// Any flow that the program can take.
fn flow_of(choices: &[u16]) -> Vec<u64> {
    let (program, mut addresses, mut returns) = (Program::new(), vec![BASE], Vec::new());
    for &choice in choices {
        let it = program.instruction(*addresses.last().unwrap());
        let anywhere = BASE + u64::from(choice) % 20 * SIZE + [0, 0, 2, 3, 5, 8][usize::from(choice / 20 % 6)];
        returns.extend(it.pushes().then_some(it.next));
        addresses.push(match it.kind {
            Kind::Plain => it.next,
            Kind::Conditional => [it.next, it.target][usize::from(choice % 2)],
            Kind::Return if choice % 8 > 0 => returns.pop().unwrap_or(anywhere),
            _ => anywhere,
        });
    }
    addresses
}

proptest! {
    #[test]
    fn the_decoder_gives_back_what_was_encoded(choices in prop::collection::vec(any::<u16>(), 0..3000)) {
        let addresses = flow_of(&choices);
        let seen = decode(&encode(&addresses), CallStack::default());
        prop_assert_eq!((seen.addresses, seen.gaps), (addresses, 0));
    }

    #[test]
    fn a_cut_trace_gives_a_prefix_and_a_wrapped_one_a_suffix(choices in prop::collection::vec(any::<u16>(), 3000), cut in 0..4000usize) {
        let addresses = flow_of(&choices);
        let bytes = encode(&addresses);
        let (head, tail) = bytes.split_at(cut.min(bytes.len()));
        prop_assert!(addresses.starts_with(&decode(head, CallStack::default()).addresses));
        let suffix = decode(tail, CallStack::default()).addresses;
        prop_assert!(addresses.ends_with(&suffix) && (bytes.len() < 4200 || !suffix.is_empty()));
    }

    #[test]
    fn damage_leaves_calls_balanced(choices in prop::collection::vec(any::<u16>(), 200), damage in any::<[(usize, u8); 4]>()) {
        let mut bytes = encode(&flow_of(&choices));
        let length = bytes.len();
        damage.into_iter().for_each(|(at, byte)| bytes[at % length] = byte);
        let changes = decode(&bytes, decode(&bytes, CallStack::default()).stack.again()).stack.changes;
        let count = |is_meant: fn(&Change) -> bool| changes.iter().filter(|(_, change)| is_meant(change)).count();
        prop_assert_eq!(count(|it| matches!(it, Change::Enter { .. })), count(|it| *it == Change::Leave));
    }
}
