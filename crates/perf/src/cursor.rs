//! Reads numbers and strings of either byte order, and never past the end.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    /// The order of this machine's own ring buffers.
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };
}

/// The bytes that are still to be read. A read that would pass their end returns `None` and takes nothing.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    order: ByteOrder,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], order: ByteOrder) -> Self {
        Self { bytes, order }
    }

    #[inline]
    pub fn remaining(self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn order(self) -> ByteOrder {
        self.order
    }

    /// Another cursor, `offset` bytes further on.
    #[inline]
    pub fn at(self, offset: u64) -> Option<Self> {
        Some(Self::new(self.bytes.get(usize::try_from(offset).ok()?..)?, self.order))
    }

    /// Another cursor, over the last `length` bytes.
    #[inline]
    pub fn last(self, length: u64) -> Option<Self> {
        self.at((self.bytes.len() as u64).checked_sub(length)?)
    }

    /// Splits off the next `length` bytes.
    #[inline]
    pub fn take(&mut self, length: u64) -> Option<Self> {
        let taken = self.bytes.split_off(..usize::try_from(length).ok()?)?;
        Some(Self::new(taken, self.order))
    }

    #[inline]
    pub fn skip(&mut self, length: u64) -> Option<()> {
        self.take(length).map(drop)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.little_endian().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.little_endian().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.little_endian().map(u64::from_le_bytes)
    }

    /// Reads an optional field. One that is absent counts as 0.
    #[inline]
    pub fn u64_if(&mut self, is_present: bool) -> Option<u64> {
        if is_present { self.u64() } else { Some(0) }
    }

    /// All that remains, as 64-bit numbers.
    #[inline]
    pub fn words(mut self) -> impl Iterator<Item = u64> + use<'a> {
        std::iter::from_fn(move || self.u64())
    }

    /// The bytes up to the first NUL, or else to the end.
    pub fn c_string(self) -> &'a [u8] {
        self.bytes.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Reads a string of a perf.data header: a 32-bit length, then that many bytes padded with NUL.
    pub fn string(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(String::from_utf8_lossy(self.take(length.into())?.c_string()).into_owned())
    }

    #[inline]
    fn little_endian<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (&(mut number), rest) = self.bytes.split_first_chunk()?;
        self.bytes = rest;
        if self.order == ByteOrder::Big {
            number.reverse();
        }
        Some(number)
    }
}
