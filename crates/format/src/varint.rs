//! Variable-length integers (unsigned LEB128): 7 bits in each byte, lowest first, and the top bit set if more follow.
//!
//! The `put` functions append to a buffer, and the `take` functions remove from the front of a slice.

use crate::error::Malformed;

pub(crate) const MAX_BYTES: usize = 10;

#[inline]
pub fn put(out: &mut Vec<u8>, value: u64) {
    let start = out.len();
    out.extend_from_slice(&[0; MAX_BYTES]);
    let length = write(&mut out[start..], value);
    out.truncate(start + length);
}

/// Writes to the start of `room`, which has [`MAX_BYTES`] that it may all change, and returns the number's length.
///
/// Most numbers have one or two bytes, with no pattern that a CPU could predict. So here and in [`take`], no branch
/// tells those two cases apart.
#[inline(always)]
pub(crate) fn write(room: &mut [u8], value: u64) -> usize {
    // Adding the higher bits to the number moves them up by one.
    let spread = value.wrapping_add(value & !0x7f) as u32;
    if value < 1 << 14 {
        let is_long = value >= 1 << 7;
        room[..4].copy_from_slice(&(spread | u32::from(is_long) << 7).to_le_bytes());
        1 + usize::from(is_long)
    } else if value < 1 << 21 {
        room[..4].copy_from_slice(&((spread + (spread & !0x7fff)) | 0x8080).to_le_bytes());
        3
    } else {
        let (mut rest, mut length) = (value, 0);
        while rest >= 1 << 7 && length < MAX_BYTES - 1 {
            room[length] = rest as u8 | 0x80;
            (rest, length) = (rest >> 7, length + 1);
        }
        room[length] = rest as u8;
        length + 1
    }
}

#[inline(always)]
pub fn take(input: &mut &[u8]) -> Result<u64, Malformed> {
    match **input {
        [low, high, ..] if low & high < 0x80 => {
            let is_long = low >> 7;
            *input = &input[1 + usize::from(is_long)..];
            Ok(u64::from(low & 0x7f) | u64::from(high * is_long) << 7)
        }
        [low, middle, high @ ..0x80, ..] => {
            *input = &input[3..];
            Ok(u64::from(low & 0x7f) | u64::from(middle & 0x7f) << 7 | u64::from(high) << 14)
        }
        _ => take_long(input),
    }
}

#[inline]
fn take_long(input: &mut &[u8]) -> Result<u64, Malformed> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = take_byte(input)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Malformed)
}

#[inline]
pub fn take_u32(input: &mut &[u8]) -> Result<u32, Malformed> {
    take(input)?.try_into().map_err(|_| Malformed)
}

#[inline]
pub fn take_byte(input: &mut &[u8]) -> Result<u8, Malformed> {
    input.split_off_first().copied().ok_or(Malformed)
}

/// Writes a length, then the bytes.
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = take_u32(input)? as usize;
    input.split_off(..length).ok_or(Malformed)
}

/// Maps small magnitudes of either sign to small numbers.
#[inline]
pub fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

#[inline]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}
