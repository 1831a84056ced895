//! Follows the packets through the code. Each packet about flow proves that execution has come to some point, and
//! nothing is reported beyond the last such point.

mod walk;

use crate::packet::{self, Packet};
use crate::{Block, Blocks, Clock, Code, Config, Errata, Mode};
pub(crate) use walk::Returns;
use walk::Walk;

/// Why flow is missing. It goes on at the next packet with an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    /// The CPU could not write its packets fast enough.
    Overflow,
    NoCode(u64),
    /// The packets do not fit the code at this address.
    Mismatch(u64),
    /// Bytes that are no packets. Flow goes on at the next PSB.
    Damage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Enabled,
    /// By the last branch, or by an interrupt before the instruction at this address.
    Disabled(Option<u64>),
    /// Before the instruction at this address, into traced code.
    Interrupted(u64),
    Stopped,
    Gap(Gap),
    TransactionBegan,
    Committed,
    Aborted,
    /// A header says whether a transaction is open.
    InTransaction(bool),
}

pub trait Sink {
    /// All its instructions have run.
    fn block(&mut self, block: &Block);
    fn event(&mut self, event: Event);
}

/// Why [`Decoder::run`] has returned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    /// Flow starts afresh, maybe in another thread.
    Restart,
    /// There is a new [`Decoder::flow_time`], or there has been much flow without one.
    Time,
    End,
}

/// Of a trace without times, about this many bytes are decoded at once.
const BYTES_AT_ONCE: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Off,
    On,
    /// Tracing is on, at an unknown place.
    Lost,
    Overflowed,
    /// A FUP has come, and the packet that says where execution went has not.
    Interrupted(u64),
}

/// What the current address is known from. Some CPUs give one in a header or after an overflow although tracing is off.
#[derive(Clone, Copy, PartialEq)]
enum Basis {
    Header,
    Overflow,
    Branch,
    Other,
}

impl Basis {
    fn is_doubtful(self) -> bool {
        matches!(self, Self::Header | Self::Overflow)
    }
}

/// What the next FUP belongs to.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    Place(Option<Event>),
    Abort,
}

/// The packets between PSB and PSBEND state where things stand, and change nothing.
#[derive(Default)]
struct Header {
    address: Option<u64>,
    mode: Option<Mode>,
}

pub struct Decoder<'a> {
    bytes: &'a [u8],
    position: usize,
    config: &'a Config,
    errata: Errata,
    pub clock: Clock,
    /// CR3, which tells address spaces apart.
    pub page_table: u64,
    state: State,
    /// Of the next instruction, while on.
    address: u64,
    last_address: u64,
    mode: Mode,
    next_mode: Option<Mode>,
    claim: Option<Claim>,
    header: Option<Header>,
    returns: Returns,
    basis: Basis,
    flow_time: u64,
}

fn mode_of(bits: u8) -> Mode {
    [Mode::Bits16, Mode::Bits64, Mode::Bits32, Mode::Bits64][usize::from(bits & 3)]
}

impl<'a> Decoder<'a> {
    /// Starts at the first PSB.
    pub fn new(bytes: &'a [u8], config: &'a Config) -> Self {
        Self {
            bytes,
            position: packet::find_psb(bytes, 0).unwrap_or(bytes.len()),
            config,
            errata: config.errata(),
            clock: Clock::new(config),
            page_table: 0,
            state: State::Off,
            address: 0,
            last_address: 0,
            mode: Mode::Bits64,
            next_mode: None,
            claim: None,
            header: None,
            returns: Returns::default(),
            basis: Basis::Other,
            flow_time: 0,
        }
    }

    pub fn is_on(&self) -> bool {
        self.state == State::On
    }

    /// The blocks so far had run by this time, in TSC ticks.
    pub fn flow_time(&self) -> Option<u64> {
        self.clock.is_absolute.then_some(self.flow_time)
    }

    /// The first call reads no code.
    pub fn run(&mut self, blocks: &mut Blocks, code: &mut impl Code, sink: &mut impl Sink) -> Pause {
        let (mut walk, limit) = (Walk::new(blocks, code, sink), self.position + BYTES_AT_ONCE);
        loop {
            let has_restarted = match packet::parse(&self.bytes[self.position..], self.errata) {
                Ok((packet, length)) => {
                    self.position += length;
                    self.take(packet, &mut walk)
                }
                Err(packet::Error::End) => return Pause::End,
                Err(packet::Error::Unknown) => {
                    self.skip_to(packet::resynchronise(self.bytes, self.position));
                    walk.sink.event(Event::Gap(Gap::Damage));
                    false
                }
            };
            let has_new_time = std::mem::take(&mut walk.has_moved) && self.clock.now() != self.flow_time;
            if has_new_time {
                self.flow_time = self.clock.now();
            }
            if has_restarted {
                return Pause::Restart;
            } else if has_new_time || self.position > limit {
                return Pause::Time;
            }
        }
    }

    fn skip_to(&mut self, psb: Option<usize>) {
        self.position = psb.unwrap_or(self.bytes.len());
        (self.state, self.header, self.claim, self.next_mode) = (State::Off, None, None, None);
        self.returns.clear();
    }

    /// Goes on at `address`. Returns whether that is a fresh start.
    #[inline(always)]
    fn resume<C: Code, S: Sink>(&mut self, address: Option<u64>, walk: &mut Walk<C, S>) -> bool {
        let was_on = self.state == State::On;
        (self.state, self.address) = address.map_or((State::Lost, 0), |address| (State::On, address));
        self.mode = self.next_mode.take().unwrap_or(self.mode);
        (self.claim, self.basis, walk.current) = (None, Basis::Branch, None);
        !was_on && address.is_some()
    }

    /// Returns whether flow starts afresh.
    #[inline(always)]
    fn take<C: Code, S: Sink>(&mut self, packet: Packet, walk: &mut Walk<C, S>) -> bool {
        match (packet, self.state) {
            (Packet::Tnt { bits, count }, State::On) => self.follow_bits(bits, count, walk),
            (Packet::Tip(target), State::On) => {
                self.follow_to_indirect(walk);
                let target = target.expand(&mut self.last_address);
                return self.resume(target, walk);
            }
            (Packet::Pad, _) => {}
            _ => return self.take_rare(packet, walk),
        }
        false
    }

    #[inline(never)]
    fn take_rare<C: Code, S: Sink>(&mut self, packet: Packet, walk: &mut Walk<C, S>) -> bool {
        self.clock.take(packet);
        match packet {
            // While lost, these may be compressed returns.
            Packet::Tnt { .. } => self.returns.clear(),
            Packet::Tip(target) => {
                if let State::Interrupted(from) = self.state {
                    walk.sink.event(Event::Interrupted(from));
                }
                let target = target.expand(&mut self.last_address);
                return self.resume(target, walk);
            }
            Packet::Enable(target) => {
                match self.state {
                    State::On if !self.basis.is_doubtful() => walk.sink.event(Event::Gap(Gap::Mismatch(self.address))),
                    State::Lost | State::Interrupted(_) => walk.sink.event(Event::Disabled(None)),
                    _ => {}
                }
                if let Some(Claim::Place(Some(event))) = self.claim {
                    walk.sink.event(event);
                }
                walk.sink.event(Event::Enabled);
                self.state = State::Off;
                let target = target.expand(&mut self.last_address);
                return self.resume(target, walk);
            }
            Packet::Disable(target) => {
                let target = target.expand(&mut self.last_address);
                self.disable(target, walk);
            }
            Packet::Fup(address) => {
                let address = address.expand(&mut self.last_address);
                match (&mut self.header, address) {
                    (Some(header), _) => header.address = address,
                    (None, Some(address)) => return self.take_place(address, walk),
                    (None, None) => {}
                }
            }
            Packet::Psb => (self.header, self.last_address) = (Some(Header::default()), 0),
            Packet::PsbEnd => return self.header.take().is_some_and(|header| self.end_header(header, walk)),
            Packet::Overflow => {
                self.mode = self.header.take().and_then(|header| header.mode).unwrap_or(self.mode);
                (self.state, self.claim, self.last_address) = (State::Overflowed, None, 0);
                self.returns.clear();
                walk.sink.event(Event::Gap(Gap::Overflow));
            }
            Packet::Stop => walk.sink.event(Event::Stopped),
            Packet::ExecutionMode(bits) => match &mut self.header {
                Some(header) => header.mode = Some(mode_of(bits)),
                None => (self.next_mode, self.claim) = (Some(mode_of(bits)), self.claim.or(Some(Claim::Place(None)))),
            },
            Packet::Transaction(bits) => {
                let event =
                    [Event::Committed, Event::TransactionBegan, Event::Aborted, Event::Aborted][usize::from(bits)];
                match self.state {
                    _ if self.header.is_some() => walk.sink.event(Event::InTransaction(bits & 1 != 0)),
                    State::Off => walk.sink.event(event),
                    _ => {
                        self.claim =
                            Some(if event == Event::Aborted { Claim::Abort } else { Claim::Place(Some(event)) })
                    }
                }
            }
            Packet::Paging(payload) => {
                self.page_table = payload >> 1 << 5;
                if self.header.is_none() && self.state == State::On && self.basis != Basis::Overflow {
                    self.follow_to_paging(walk);
                }
            }
            Packet::Other { has_address: true, .. } => self.claim = Some(Claim::Place(None)),
            _ => {}
        }
        false
    }

    fn disable<C: Code, S: Sink>(&mut self, target: Option<u64>, walk: &mut Walk<C, S>) {
        let interrupted = match self.state {
            State::Off | State::Overflowed => return self.state = State::Off,
            State::Interrupted(at) => {
                (!(self.errata.interrupts_vm_entry && self.follow_vm_entry(at, walk))).then_some(at)
            }
            State::Lost => None,
            State::On => {
                self.follow_to_exit(target, walk);
                None
            }
        };
        (self.state, self.claim) = (State::Off, None);
        walk.sink.event(Event::Disabled(interrupted));
    }

    /// A FUP outside a header.
    fn take_place<C: Code, S: Sink>(&mut self, address: u64, walk: &mut Walk<C, S>) -> bool {
        let (claim, state) = (self.claim.take(), self.state);
        // BDM64: the branch just before an abort may be logged wrongly.
        let is_suspect = claim == Some(Claim::Abort) && self.basis == Basis::Branch;
        if state == State::On && (!is_suspect || self.leads_to(address, walk)) {
            self.follow_to(address, walk);
        }
        match (claim, state) {
            (_, State::Off) => false,
            (Some(Claim::Place(event)), _) => {
                event.into_iter().for_each(|event| walk.sink.event(event));
                self.resume(Some(address), walk)
            }
            (None, State::Overflowed) => {
                self.resume(Some(address), walk);
                self.basis = Basis::Overflow;
                true
            }
            (claim, _) => {
                claim.into_iter().for_each(|_| walk.sink.event(Event::Aborted));
                self.state = State::Interrupted(address);
                false
            }
        }
    }

    fn end_header<C: Code, S: Sink>(&mut self, header: Header, walk: &mut Walk<C, S>) -> bool {
        let is_followed = self.state == State::On && !self.basis.is_doubtful();
        match header.address {
            Some(address) if self.state == State::On && header.mode.is_some_and(|mode| mode != self.mode) => {
                walk.sink.event(Event::Gap(Gap::Mismatch(address)));
                self.skip_to(packet::find_psb(self.bytes, self.position));
                return false;
            }
            Some(address) if self.state == State::On => self.follow_to(address, walk),
            None if is_followed => walk.sink.event(Event::Gap(Gap::Mismatch(self.address))),
            _ => {}
        }
        self.mode = header.mode.unwrap_or(self.mode);
        let has_restarted = self.resume(header.address, walk);
        if header.address.is_none() {
            self.state = State::Off;
        }
        self.basis = Basis::Header;
        has_restarted
    }

    /// The target of an indirect branch amid a TNT's bits. The CPU may hold that TIP back until the TNT is full.
    fn deferred_target(&mut self) -> Option<u64> {
        loop {
            let (packet, length) = packet::parse(&self.bytes[self.position..], self.errata).ok()?;
            match packet {
                Packet::Tip(target) => {
                    self.position += length;
                    self.mode = self.next_mode.take().unwrap_or(self.mode);
                    return target.expand(&mut self.last_address);
                }
                Packet::ExecutionMode(bits) => self.next_mode = Some(mode_of(bits)),
                Packet::Pad | Packet::Paging(_) | Packet::Vmcs(_) | Packet::Other { has_address: false, .. } => {}
                Packet::Tsc(_) | Packet::Tma { .. } | Packet::Mtc(_) | Packet::Cyc(_) | Packet::Cbr(_) => {
                    self.clock.take(packet)
                }
                _ => return None,
            }
            self.position += length;
        }
    }
}
