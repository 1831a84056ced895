//! The packets, as volume 3 of Intel's Software Developer's Manual lays them out.

use memchr::memmem;

use crate::config::Errata;

/// The packet stream boundary: a pattern that no other packets can form, at which a decoder can start.
pub const PSB: [u8; 16] = *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

pub(crate) mod opcode {
    // First bytes.
    pub const PAD: u8 = 0x00;
    pub const EXTENDED: u8 = 0x02;
    pub const TSC: u8 = 0x19;
    pub const MTC: u8 = 0x59;
    pub const MODE: u8 = 0x99;
    pub const TRIG: u8 = 0xd9;

    // The low five bits of a first byte. The high three are the form of the address.
    pub const TIP: u8 = 0x0d;
    pub const TIP_PGE: u8 = 0x11;
    pub const TIP_PGD: u8 = 0x01;
    pub const FUP: u8 = 0x1d;

    // Second bytes, after `EXTENDED`.
    pub const PSB: u8 = 0x82;
    pub const PSB_END: u8 = 0x23;
    pub const OVF: u8 = 0xf3;
    pub const STOP: u8 = 0x83;
    pub const LONG_TNT: u8 = 0xa3;
    pub const PIP: u8 = 0x43;
    pub const VMCS: u8 = 0xc8;
    pub const CBR: u8 = 0x03;
    pub const TMA: u8 = 0x73;
}

/// The bits of a TMA packet's payload that are always 0.
const TMA_RESERVED_BITS: u64 = 0xfe_00ff_0000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packet {
    Pad,
    /// It starts a header of packets that state where things stand.
    Psb,
    PsbEnd,
    /// The CPU has dropped packets.
    Overflow,
    Stop,
    /// "Taken or not taken", for `count` branches. The oldest is in the highest of those bits.
    Tnt {
        bits: u64,
        count: u8,
    },
    /// "Target IP": where an indirect branch or an interrupt led.
    Tip(CompressedAddress),
    /// "Packet generation enabled": execution has entered the traced code here.
    TipPge(CompressedAddress),
    /// "Packet generation disabled": execution has left the traced code.
    TipPgd(CompressedAddress),
    /// "Flow update": where something happened that the code does not show, such as an interrupt.
    Fup(CompressedAddress),
    /// CS.L, CS.D and the interrupt flag, from bit 0 up.
    ModeExec(u8),
    /// Bit 0 says that a transaction is open, and bit 1 that one has aborted.
    ModeTsx(u8),
    /// "Paging information". Bit 0 says whether this is a guest, and the rest is the [page table](page_table_of).
    Pip(u64),
    Vmcs(u64),
    /// The low 56 bits of the time stamp counter.
    Tsc(u64),
    /// The low bits of the crystal clock at the last TSC packet, and the TSC ticks since it had reached them.
    Tma {
        crystal: u16,
        fast_counter: u16,
    },
    /// Eight bits of the crystal clock.
    Mtc(u8),
    /// The core's cycles since the last such packet.
    Cyc(u64),
    /// "Core to bus ratio": the core's frequency in units of 100 MHz.
    Cbr(u8),
    /// A packet that says nothing about flow or time. If it `has_address`, the next FUP is its own.
    Other {
        name: &'static str,
        payload: u64,
        has_address: bool,
    },
}

/// CR3, from the payload of a PIP packet.
pub fn page_table_of(payload: u64) -> u64 {
    payload >> 1 << 5
}

/// An address without the upper bytes that it shares with the last one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompressedAddress {
    /// The manual's "IPBytes".
    pub form: u8,
    pub payload: u64,
}

impl CompressedAddress {
    const SUPPRESSED: u8 = 0;
    const LOW_16_BITS: u8 = 1;
    const LOW_32_BITS: u8 = 2;
    pub const SIGN_EXTENDED_48_BITS: u8 = 3;
    const LOW_48_BITS: u8 = 4;
    const ALL_BITS: u8 = 6;
    /// The length of the payload for each form. Forms 5 and 7 are reserved.
    const PAYLOAD_BYTES: [usize; 8] = [0, 2, 4, 6, 6, 0, 8, 0];

    /// Also updates `last`. `None` where the address is withheld.
    #[inline(always)]
    pub fn expand(self, last: &mut u64) -> Option<u64> {
        *last = match self.form {
            Self::SUPPRESSED => return None,
            Self::LOW_16_BITS => *last >> 16 << 16 | self.payload,
            Self::LOW_32_BITS => *last >> 32 << 32 | self.payload,
            Self::SIGN_EXTENDED_48_BITS => ((self.payload << 16) as i64 >> 16) as u64,
            Self::LOW_48_BITS => *last >> 48 << 48 | self.payload,
            _ => self.payload,
        };
        Some(*last)
    }

    /// The reverse of [`Self::expand`]. Only the payload's low [bytes](Self::payload_bytes) count.
    pub(crate) fn compress(address: Option<u64>, last: &mut u64) -> Self {
        let Some(address) = address else { return Self { form: Self::SUPPRESSED, payload: 0 } };
        let form = match address ^ std::mem::replace(last, address) {
            0..0x1_0000 => Self::LOW_16_BITS,
            0x1_0000..0x1_0000_0000 => Self::LOW_32_BITS,
            _ if address < 1 << 47 => Self::SIGN_EXTENDED_48_BITS,
            _ => Self::ALL_BITS,
        };
        Self { form, payload: address }
    }

    pub(crate) fn payload_bytes(self) -> usize {
        Self::PAYLOAD_BYTES[usize::from(self.form)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Error {
    /// The bytes have ended, perhaps in the middle of a packet.
    End,
    Unknown,
}

/// The first packet and its length. The most frequent kinds are tested first.
#[inline(always)]
pub fn parse(bytes: &[u8], errata: Errata) -> Result<(Packet, usize), Error> {
    let first = *bytes.first().ok_or(Error::End)?;
    let with_address = |packet: fn(CompressedAddress) -> Packet| {
        let form = first >> 5;
        let length = CompressedAddress::PAYLOAD_BYTES[usize::from(form)];
        if form == 5 || form == 7 {
            return Err(Error::Unknown);
        }
        Ok((packet(CompressedAddress { form, payload: read_number(bytes, 1, length)? }), 1 + length))
    };
    match first {
        _ if first & 1 == 0 && first > opcode::EXTENDED => Ok((tnt(u64::from(first >> 1))?, 1)),
        _ if first & 0x1f == opcode::TIP => with_address(Packet::Tip),
        opcode::PAD => Ok((Packet::Pad, 1)),
        opcode::EXTENDED => parse_extended(bytes, errata),
        _ if first & 0b11 == 0b11 => parse_cyc(bytes, errata),
        _ if first & 0x1f == opcode::TIP_PGE => with_address(Packet::TipPge),
        _ if first & 0x1f == opcode::TIP_PGD => with_address(Packet::TipPgd),
        _ if first & 0x1f == opcode::FUP => with_address(Packet::Fup),
        opcode::TSC => Ok((Packet::Tsc(read_number(bytes, 1, 7)?), 8)),
        opcode::MTC => Ok((Packet::Mtc(read_number(bytes, 1, 1)? as u8), 2)),
        opcode::MODE => match read_number(bytes, 1, 1)? as u8 {
            mode @ 0..0x20 => Ok((Packet::ModeExec(mode & 0b111), 2)),
            mode @ 0x20..0x40 => Ok((Packet::ModeTsx(mode & 0b11), 2)),
            _ => Err(Error::Unknown),
        },
        opcode::TRIG => {
            let flags = read_number(bytes, 1, 1)?;
            let length = if flags & 0x40 == 0 { 2 } else { 4 };
            let payload = read_number(bytes, 1, length)?;
            Ok((Packet::Other { name: "trig", payload, has_address: flags & 0x80 != 0 }, 1 + length))
        }
        _ => Err(Error::Unknown),
    }
}

/// A little-endian number of at most 8 bytes. Except at the very end, it takes one load and a mask.
#[inline(always)]
fn read_number(bytes: &[u8], start: usize, length: usize) -> Result<u64, Error> {
    if let Some(word) = bytes.get(start..).and_then(|rest| rest.first_chunk()) {
        return Ok(u64::from_le_bytes(*word) & u64::MAX.checked_shr(64 - 8 * length as u32).unwrap_or(0));
    }
    let digits = bytes.get(start..start + length).ok_or(Error::End)?;
    Ok(digits.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The highest set bit of the payload only marks where the branches start.
#[inline(always)]
fn tnt(payload: u64) -> Result<Packet, Error> {
    let count = payload.checked_ilog2().ok_or(Error::Unknown)?;
    Ok(Packet::Tnt { bits: payload ^ 1 << count, count: count as u8 })
}

/// The first byte has 5 bits of the count, and each further one 7. Each has a bit that says whether another follows.
fn parse_cyc(bytes: &[u8], errata: Errata) -> Result<(Packet, usize), Error> {
    let mut cycles = u64::from(bytes[0] >> 3);
    let mut has_more = bytes[0] & 0b100 != 0;
    let mut length = 1;
    if has_more && errata.loses_cycles && bytes[1..].starts_with(&[opcode::EXTENDED, opcode::OVF]) {
        return Ok((Packet::Overflow, 3));
    }
    while has_more {
        let byte = read_number(bytes, length, 1)?;
        cycles |= (byte >> 1).checked_shl(7 * length as u32 - 2).ok_or(Error::Unknown)?;
        has_more = byte & 1 != 0;
        length += 1;
    }
    Ok((Packet::Cyc(cycles), length))
}

fn parse_extended(bytes: &[u8], errata: Errata) -> Result<(Packet, usize), Error> {
    let second = read_number(bytes, 1, 1)? as u8;
    let has_ip_bit = second & 0x80 != 0;
    let other = |name, header_bytes: usize, payload_bytes: usize, has_address| {
        let payload = read_number(bytes, header_bytes, payload_bytes)?;
        Ok((Packet::Other { name, payload, has_address }, header_bytes + payload_bytes))
    };
    match second {
        opcode::PSB if bytes.starts_with(&PSB) => Ok((Packet::Psb, PSB.len())),
        opcode::PSB if PSB.starts_with(bytes) => Err(Error::End),
        opcode::PSB_END => Ok((Packet::PsbEnd, 2)),
        opcode::OVF => Ok((Packet::Overflow, 2)),
        opcode::STOP => Ok((Packet::Stop, 2)),
        opcode::LONG_TNT => Ok((tnt(read_number(bytes, 2, 6)?)?, 8)),
        opcode::PIP => Ok((Packet::Pip(read_number(bytes, 2, 6)?), 8)),
        opcode::VMCS => Ok((Packet::Vmcs(read_number(bytes, 2, 5)? << 12), 7)),
        opcode::CBR => Ok((Packet::Cbr(read_number(bytes, 2, 2)? as u8), 4)),
        opcode::TMA => match read_number(bytes, 2, 5)? {
            fields if fields & TMA_RESERVED_BITS == 0 => {
                Ok((Packet::Tma { crystal: fields as u16, fast_counter: (fields >> 24) as u16 }, 7))
            }
            _ if errata.corrupts_tma => other("invalid", 2, 6, false),
            _ => Err(Error::Unknown),
        },
        0xc3 if read_number(bytes, 2, 1)? == 0x88 => other("mnt", 3, 8, false),
        0x62 | 0xe2 => other("exstop", 2, 0, has_ip_bit),
        0xc2 => other("mwait", 2, 8, false),
        0x22 => other("pwre", 2, 2, false),
        0xa2 => other("pwrx", 2, 5, false),
        0x12 | 0x92 => other("ptw", 2, 4, has_ip_bit),
        0x32 | 0xb2 => other("ptw", 2, 8, has_ip_bit),
        0x13 => other("cfe", 2, 2, false),
        0x53 => other("evd", 3, 8, false),
        0x33 | 0xb3 => other("bep", 2, 0, has_ip_bit),
        0x63 => parse_bbp(bytes),
        _ => Err(Error::Unknown),
    }
}

/// A BBP packet begins a PEBS record. Its items are taken with it, since on their own they would read as TNT packets.
fn parse_bbp(bytes: &[u8]) -> Result<(Packet, usize), Error> {
    let block_type = read_number(bytes, 2, 1)?;
    let item_bytes = if block_type & 0x80 == 0 { 9 } else { 5 };
    let mut length = 3;
    while read_number(bytes, length, 1)? & 0b111 == 0b100 {
        length += item_bytes;
    }
    Ok((Packet::Other { name: "bbp", payload: block_type, has_address: false }, length))
}

/// The offset of the first PSB from `start` on. The packet before it may end in the same pattern, so a longer run of
/// the pattern has the PSB at its end.
pub fn find_psb(bytes: &[u8], start: usize) -> Option<usize> {
    let first = start + memmem::find(bytes.get(start..)?, &PSB)?;
    let extra_pairs = bytes[first + PSB.len()..].chunks(2).take_while(|pair| *pair == &PSB[..2]).count();
    Some(first + 2 * extra_pairs)
}

/// Where to go on after an unknown packet at `offset`. The packet before it may have swallowed the start of a PSB.
pub fn resynchronise(bytes: &[u8], offset: usize) -> Option<usize> {
    find_psb(bytes, offset.saturating_sub(PSB.len() - 1))
}
