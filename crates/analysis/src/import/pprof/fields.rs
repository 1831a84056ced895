//! Splits a `Profile` message into its fields without decoding them, so that it need not fit in memory or be whole.

use prost::Message;
use prost::encoding::decode_varint;

use crate::error::{Error, Result};
use crate::pprof_messages::field;

/// The limit for one sample or location. Decoded, it can be many times as large.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_VARINT_BYTES: usize = 10;
const WIRE_TYPE_VARINT: u64 = 0;
const WIRE_TYPE_BYTES: u64 = 2;

pub struct Field<'a> {
    pub offset: usize,
    pub number: u32,
    /// The content of a message or a string.
    pub bytes: &'a [u8],
    /// The content of a number.
    pub value: u64,
}

impl Field<'_> {
    pub fn decode<M: Message + Default>(&self) -> Result<M> {
        let error = |cause: String| Error::Input(format!("the field at byte {} is damaged: {cause}", self.offset));
        if self.bytes.len() > MAX_MESSAGE_BYTES {
            return Err(error("it is over 16 MiB long".into()));
        }
        M::decode(self.bytes).map_err(|cause| error(cause.to_string()))
    }
}

pub enum FieldError {
    /// The input ends within the field.
    Truncated,
    /// No field of a profile can start like this.
    Invalid { offset: usize },
}

/// It ends after the first error.
pub fn fields(profile: &[u8]) -> impl Iterator<Item = Result<Field<'_>, FieldError>> {
    let mut rest = profile;
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let result = take_field(profile.len() - rest.len(), &mut rest);
        if result.is_err() {
            rest = &[];
        }
        Some(result)
    })
}

fn take_field<'a>(offset: usize, rest: &mut &'a [u8]) -> Result<Field<'a>, FieldError> {
    let mut take_varint = || {
        let is_near_end = rest.len() < MAX_VARINT_BYTES;
        decode_varint(rest)
            .map_err(|_| if is_near_end { FieldError::Truncated } else { FieldError::Invalid { offset } })
    };
    let key = take_varint()?;
    let number = u32::try_from(key >> 3).unwrap_or(0);
    let needs_bytes = number <= field::STRING || number == field::PERIOD_TYPE;
    let has_bytes = key & 7 == WIRE_TYPE_BYTES;
    let is_valid = number != 0 && (has_bytes || (key & 7 == WIRE_TYPE_VARINT && !needs_bytes));
    if !is_valid {
        return Err(FieldError::Invalid { offset });
    }
    let value = take_varint()?;
    let length = if has_bytes { usize::try_from(value).unwrap_or(usize::MAX) } else { 0 };
    let bytes = rest.split_off(..length).ok_or(FieldError::Truncated)?;
    Ok(Field { offset, number, bytes, value })
}
