//! Encodes scripted and random flows through a small program, and decodes them again.

use proptest::prelude::*;

use crate::*;

const BASE: u64 = 0x1000;
const FUNCTION_BYTES: u64 = 16;
const RET: &[u8] = b"\xc3";
const CALL_RAX: &[u8] = b"\xff\xd0";
const JUMP_RAX: &[u8] = b"\xff\xe0";
const SYSCALL: &[u8] = b"\x0f\x05";
const CONDITIONAL_SKIP: &[u8] = b"\x74\x01\x90";

/// Every function is alike, so that a test chooses its flow by where the indirect branches go.
struct Program(Vec<u8>);

impl Program {
    fn new() -> Self {
        let mut function = [CALL_RAX, RET, JUMP_RAX, SYSCALL, RET, CONDITIONAL_SKIP, RET].concat();
        function.resize(FUNCTION_BYTES as usize, 0x90);
        Self(function.repeat(26))
    }

    fn instruction(&self, address: u64) -> Instruction {
        Instruction::decode(&self.0[(address - BASE) as usize..], address, ExecutionMode::Bits64).unwrap()
    }
}

impl CodeReader for Program {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let bytes = self.0.get(address.wrapping_sub(BASE) as usize..).unwrap_or_default();
        bytes.iter().zip(buffer).map(|(byte, place)| *place = *byte).count()
    }

    fn tag(&mut self, address: u64) -> FunctionTag {
        let role = if address.is_multiple_of(FUNCTION_BYTES) { CodeRole::Entry } else { CodeRole::Body };
        FunctionTag { function: (address.wrapping_sub(BASE) / FUNCTION_BYTES) as u32, module: 0, role, is_named: true }
    }
}

#[derive(Default)]
struct Decoded {
    addresses: Vec<u64>,
    gaps: usize,
    stack: CallStack,
}

impl FlowSink for Decoded {
    fn block(&mut self, block: &Block) {
        block.for_each_address(&mut Program::new(), |address| self.addresses.push(address));
        self.stack.block(block);
    }

    fn event(&mut self, event: Event) {
        self.gaps += usize::from(matches!(event, Event::Gap(_)));
        self.stack.event(event);
    }
}

fn decode(bytes: &[u8], stack: CallStack) -> Decoded {
    let config = Config::default();
    let mut blocks = BlockCache::default();
    let mut decoded = Decoded { stack, ..Decoded::default() };
    let mut decoder = Decoder::new(bytes, &config);
    while decoder.run(&mut blocks, &mut Program::new(), &mut decoded) != StopReason::End {}
    decoded.stack.clear();
    decoded
}

fn encode(addresses: &[u64]) -> Vec<u8> {
    let program = Program::new();
    let mut encoder = Encoder::default();
    for (time, &address) in addresses.iter().enumerate() {
        // An address beyond the program, where the decoder has no code, runs a return.
        let instruction = program.instruction(address.min(BASE + 25 * FUNCTION_BYTES + 2));
        encoder.step(&Instruction { address, ..instruction }, addresses.get(time + 1).copied(), time as u64);
    }
    encoder.take_bytes()
}

/// Each step of `flow` is a function's letter and an offset in it: `a0` calls, `a2` and `a7` return, `a3` jumps and
/// `a5` makes a system call. `?` has no code. In the result, a capital is a call, a small letter a function that was
/// entered unseen, `.` a return, `|` a start at the root and `~` any other start.
fn calls(flow: &str) -> String {
    let address = |step: &str| match step.as_bytes() {
        [function, offset] => BASE + u64::from(function - b'a') * FUNCTION_BYTES + u64::from(offset - b'0'),
        _ => 0x9000,
    };
    let bytes = encode(&flow.split(' ').map(address).collect::<Vec<_>>());
    let stack = decode(&bytes, decode(&bytes, CallStack::default()).stack.for_second_pass()).stack;
    let mark = |(_, change): &(u64, StackChange)| match *change {
        StackChange::Restart { has_root: true } => '|',
        StackChange::Restart { has_root: false } => '~',
        StackChange::Enter { function, is_call } => (if is_call { b'A' } else { b'a' } + function as u8) as char,
        StackChange::Leave => '.',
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
    let program = Program::new();
    let mut addresses = vec![BASE];
    let mut returns = Vec::new();
    for &choice in choices {
        let instruction = program.instruction(*addresses.last().unwrap());
        let anywhere =
            BASE + u64::from(choice) % 20 * FUNCTION_BYTES + [0, 0, 2, 3, 5, 8][usize::from(choice / 20 % 6)];
        returns.extend(instruction.pushes_return_address().then_some(instruction.next));
        addresses.push(match instruction.kind {
            InstructionKind::Plain => instruction.next,
            InstructionKind::Conditional => [instruction.next, instruction.target][usize::from(choice % 2)],
            InstructionKind::Return if choice % 8 > 0 => returns.pop().unwrap_or(anywhere),
            _ => anywhere,
        });
    }
    addresses
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_decoder_gives_back_what_was_encoded(choices in prop::collection::vec(any::<u16>(), 0..3000)) {
        let addresses = flow_of(&choices);
        let decoded = decode(&encode(&addresses), CallStack::default());
        prop_assert_eq!((decoded.addresses, decoded.gaps), (addresses, 0));
    }

    #[test]
    fn a_cut_trace_gives_a_prefix_and_a_wrapped_one_a_suffix(
        choices in prop::collection::vec(any::<u16>(), 3000),
        cut in 0..4000usize,
    ) {
        let addresses = flow_of(&choices);
        let bytes = encode(&addresses);
        let (head, tail) = bytes.split_at(cut.min(bytes.len()));
        prop_assert!(addresses.starts_with(&decode(head, CallStack::default()).addresses));
        let suffix = decode(tail, CallStack::default()).addresses;
        prop_assert!(addresses.ends_with(&suffix) && (bytes.len() < 4200 || !suffix.is_empty()));
    }

    #[test]
    fn damage_leaves_calls_balanced(
        choices in prop::collection::vec(any::<u16>(), 200),
        damage in any::<[(usize, u8); 4]>(),
    ) {
        let mut bytes = encode(&flow_of(&choices));
        let length = bytes.len();
        for (position, byte) in damage {
            bytes[position % length] = byte;
        }
        let changes = decode(&bytes, decode(&bytes, CallStack::default()).stack.for_second_pass()).stack.changes;
        let count = |is_meant: fn(&StackChange) -> bool| changes.iter().filter(|(_, change)| is_meant(change)).count();
        let entries = count(|change| matches!(change, StackChange::Enter { .. }));
        prop_assert_eq!(entries, count(|change| *change == StackChange::Leave));
    }
}
