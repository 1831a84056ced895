//! Reads one packet after another, and keeps what their contents are relative to: the last address and the time.

use super::execution::{Execution, mode_of};
use crate::clock::Clock;
use crate::config::{Config, Errata};
use crate::packet::{self, CompressedAddress, Packet};

pub struct PacketReader<'a> {
    bytes: &'a [u8],
    position: usize,
    pub errata: Errata,
    /// The manual's "Last IP", against which addresses are compressed.
    last_address: u64,
    /// The caller updates it, and so can spare the frequent packets that have no time.
    pub clock: Clock,
}

impl<'a> PacketReader<'a> {
    /// Starts at the first PSB.
    pub fn new(bytes: &'a [u8], config: &Config) -> Self {
        let position = packet::find_psb(bytes, 0).unwrap_or(bytes.len());
        Self { bytes, position, errata: config.errata(), last_address: 0, clock: Clock::new(config) }
    }

    #[inline(always)]
    pub fn position(&self) -> usize {
        self.position
    }

    /// The next packet and its length, for [`Self::advance`].
    ///
    /// One method for both would have to wrap the packet in a new result, and that copy makes decoding a third slower.
    #[inline(always)]
    pub fn peek(&self) -> Result<(Packet, usize), packet::Error> {
        packet::parse(&self.bytes[self.position..], self.errata)
    }

    #[inline(always)]
    pub fn advance(&mut self, length: usize) {
        self.position += length;
    }

    /// Every address must pass through here once and in order, since the next is relative to it.
    #[inline(always)]
    pub fn expand(&mut self, address: CompressedAddress) -> Option<u64> {
        address.expand(&mut self.last_address)
    }

    pub fn reset_last_address(&mut self) {
        self.last_address = 0;
    }

    pub fn skip_to_psb(&mut self) {
        self.position = packet::find_psb(self.bytes, self.position).unwrap_or(self.bytes.len());
    }

    /// Skips to a PSB after [`Self::peek`] has met an unknown packet.
    pub fn resynchronise(&mut self) {
        self.position = packet::resynchronise(self.bytes, self.position).unwrap_or(self.bytes.len());
    }

    /// The target of an indirect branch amid a TNT's bits. The CPU may hold that TIP back until the TNT is full, so it
    /// is the next packet that says anything about flow.
    pub fn read_deferred_target(&mut self, execution: &mut Execution) -> Option<u64> {
        loop {
            let (packet, length) = self.peek().ok()?;
            match packet {
                Packet::Tip(target) => {
                    self.advance(length);
                    execution.apply_pending_mode();
                    return self.expand(target);
                }
                Packet::ModeExec(bits) => execution.pending_mode = Some(mode_of(bits)),
                Packet::Pad | Packet::Pip(_) | Packet::Vmcs(_) | Packet::Other { has_address: false, .. } => {}
                Packet::Tsc(_) | Packet::Tma { .. } | Packet::Mtc(_) | Packet::Cyc(_) | Packet::Cbr(_) => {
                    self.clock.update(packet);
                }
                _ => return None,
            }
            self.advance(length);
        }
    }
}
