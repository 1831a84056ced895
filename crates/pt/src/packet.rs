//! The packets, as volume 3 of Intel's Software Developer's Manual lays them out.

use memchr::memmem;

use crate::Errata;

pub const PSB: [u8; 16] = *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

/// An address without the upper bytes that it shares with the last one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    pub form: u8,
    pub payload: u64,
}

impl Address {
    /// Updates `last`. `None` where the address is withheld.
    #[inline(always)]
    pub fn expand(self, last: &mut u64) -> Option<u64> {
        *last = match self.form {
            0 => return None,
            1 => *last >> 16 << 16 | self.payload,
            2 => *last >> 32 << 32 | self.payload,
            3 => ((self.payload << 16) as i64 >> 16) as u64,
            4 => *last >> 48 << 48 | self.payload,
            _ => self.payload,
        };
        Some(*last)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packet {
    Pad,
    Psb,
    PsbEnd,
    Overflow,
    Stop,
    /// Whether branches were taken, the oldest in the highest of `count` bits.
    Tnt {
        bits: u64,
        count: u8,
    },
    Tip(Address),
    Enable(Address),
    Disable(Address),
    Fup(Address),
    /// CS.L, CS.D and the interrupt flag, from bit 0 up.
    ExecutionMode(u8),
    /// In a transaction, and aborted.
    Transaction(u8),
    /// CR3 from bit 5 up in bits 1 and up, and in bit 0 whether this is a guest.
    Paging(u64),
    Vmcs(u64),
    Tsc(u64),
    Tma {
        crystal: u16,
        fast: u16,
    },
    Mtc(u8),
    Cyc(u64),
    Cbr(u8),
    /// One that says nothing about flow or time. If it `has_address`, the next FUP is its own.
    Other {
        name: &'static str,
        payload: u64,
        has_address: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Error {
    /// Also in the middle of a packet.
    End,
    Unknown,
}

#[inline(always)]
fn number(bytes: &[u8], at: usize, length: usize) -> Result<u64, Error> {
    if let Some(word) = bytes.get(at..).and_then(|rest| rest.first_chunk()) {
        return Ok(u64::from_le_bytes(*word) & u64::MAX.checked_shr(64 - 8 * length as u32).unwrap_or(0));
    }
    Ok(bytes.get(at..at + length).ok_or(Error::End)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The highest set bit only marks the start.
#[inline(always)]
fn tnt(marked: u64) -> Result<Packet, Error> {
    let count = marked.checked_ilog2().ok_or(Error::Unknown)?;
    Ok(Packet::Tnt { bits: marked ^ 1 << count, count: count as u8 })
}

/// The first packet and its length.
#[inline(always)]
pub fn parse(bytes: &[u8], errata: Errata) -> Result<(Packet, usize), Error> {
    let first = *bytes.first().ok_or(Error::End)?;
    let with_address = |packet: fn(Address) -> Packet| {
        let form = first >> 5;
        let length = [0, 2, 4, 6, 6, 0, 8, 0][usize::from(form)];
        if form == 5 || form == 7 {
            return Err(Error::Unknown);
        }
        Ok((packet(Address { form, payload: number(bytes, 1, length)? }), 1 + length))
    };
    match first {
        _ if first & 1 == 0 && first > 2 => Ok((tnt(u64::from(first >> 1))?, 1)),
        _ if first & 0x1f == 0x0d => with_address(Packet::Tip),
        0 => Ok((Packet::Pad, 1)),
        2 => parse_extended(bytes, errata),
        _ if first & 3 == 3 => parse_cycles(bytes, errata),
        _ if first & 0x1f == 0x11 => with_address(Packet::Enable),
        _ if first & 0x1f == 0x01 => with_address(Packet::Disable),
        _ if first & 0x1f == 0x1d => with_address(Packet::Fup),
        0x19 => Ok((Packet::Tsc(number(bytes, 1, 7)?), 8)),
        0x59 => Ok((Packet::Mtc(number(bytes, 1, 1)? as u8), 2)),
        0x99 => match number(bytes, 1, 1)? as u8 {
            mode @ 0..0x20 => Ok((Packet::ExecutionMode(mode & 7), 2)),
            mode @ 0x20..0x40 => Ok((Packet::Transaction(mode & 3), 2)),
            _ => Err(Error::Unknown),
        },
        0xd9 => {
            let flags = number(bytes, 1, 1)?;
            let length = if flags & 0x40 == 0 { 2 } else { 4 };
            Ok((
                Packet::Other { name: "trig", payload: number(bytes, 1, length)?, has_address: flags & 0x80 != 0 },
                1 + length,
            ))
        }
        _ => Err(Error::Unknown),
    }
}

fn parse_cycles(bytes: &[u8], errata: Errata) -> Result<(Packet, usize), Error> {
    let (mut cycles, mut goes_on, mut length) = (u64::from(bytes[0] >> 3), bytes[0] & 4 != 0, 1);
    if goes_on && errata.loses_cycles && bytes[1..].starts_with(b"\x02\xf3") {
        return Ok((Packet::Overflow, 3));
    }
    while goes_on {
        let byte = number(bytes, length, 1)?;
        cycles |= (byte >> 1).checked_shl(7 * length as u32 - 2).ok_or(Error::Unknown)?;
        (goes_on, length) = (byte & 1 != 0, length + 1);
    }
    Ok((Packet::Cyc(cycles), length))
}

fn parse_extended(bytes: &[u8], errata: Errata) -> Result<(Packet, usize), Error> {
    let second = number(bytes, 1, 1)? as u8;
    let other = |name, header: usize, length: usize, has_address| {
        Ok((Packet::Other { name, payload: number(bytes, header, length)?, has_address }, header + length))
    };
    match second {
        0x82 if bytes.starts_with(&PSB) => Ok((Packet::Psb, PSB.len())),
        0x82 if PSB.starts_with(bytes) => Err(Error::End),
        0x23 => Ok((Packet::PsbEnd, 2)),
        0xf3 => Ok((Packet::Overflow, 2)),
        0x83 => Ok((Packet::Stop, 2)),
        0xa3 => Ok((tnt(number(bytes, 2, 6)?)?, 8)),
        0x43 => Ok((Packet::Paging(number(bytes, 2, 6)?), 8)),
        0xc8 => Ok((Packet::Vmcs(number(bytes, 2, 5)? << 12), 7)),
        0x03 => Ok((Packet::Cbr(number(bytes, 2, 2)? as u8), 4)),
        0x73 => match number(bytes, 2, 5)? {
            fields if fields & 0xfe_00ff_0000 == 0 => {
                Ok((Packet::Tma { crystal: fields as u16, fast: (fields >> 24) as u16 }, 7))
            }
            _ if errata.corrupts_tma => other("invalid", 2, 6, false),
            _ => Err(Error::Unknown),
        },
        0xc3 if number(bytes, 2, 1)? == 0x88 => other("mnt", 3, 8, false),
        0x62 | 0xe2 => other("exstop", 2, 0, second & 0x80 != 0),
        0xc2 => other("mwait", 2, 8, false),
        0x22 => other("pwre", 2, 2, false),
        0xa2 => other("pwrx", 2, 5, false),
        0x12 | 0x32 | 0x92 | 0xb2 => other("ptw", 2, if second & 0x20 == 0 { 4 } else { 8 }, second & 0x80 != 0),
        0x13 => other("cfe", 2, 2, false),
        0x53 => other("evd", 3, 8, false),
        0x33 | 0xb3 => other("bep", 2, 0, second & 0x80 != 0),
        0x63 => {
            // The items of a PEBS record would read as TNT packets.
            let (kind, mut length) = (number(bytes, 2, 1)?, 3);
            while number(bytes, length, 1)? & 7 == 4 {
                length += if kind & 0x80 == 0 { 9 } else { 5 };
            }
            Ok((Packet::Other { name: "bbp", payload: kind, has_address: false }, length))
        }
        _ => Err(Error::Unknown),
    }
}

/// The offset of the first PSB from `start` on. The packet before it may end in the same pattern.
pub fn find_psb(bytes: &[u8], start: usize) -> Option<usize> {
    let first = start + memmem::find(bytes.get(start..)?, &PSB)?;
    Some(first + bytes[first + PSB.len()..].chunks(2).take_while(|pair| *pair == &PSB[..2]).count() * 2)
}

/// Where to go on after an unknown packet at `offset`. The packet before it may have swallowed the start of a PSB.
pub fn resynchronise(bytes: &[u8], offset: usize) -> Option<usize> {
    find_psb(bytes, offset.saturating_sub(PSB.len() - 1))
}
