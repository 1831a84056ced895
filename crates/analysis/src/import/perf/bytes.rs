/// A position in a file of either byte order. Every read is `None` past the end.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub rest: &'a [u8],
    pub is_big_endian: bool,
}

impl<'a> Bytes<'a> {
    /// Other bytes of the same file.
    pub fn over<'b>(self, rest: &'b [u8]) -> Bytes<'b> {
        Bytes { rest, is_big_endian: self.is_big_endian }
    }

    pub fn at(self, offset: u64) -> Option<Self> {
        Some(self.over(self.rest.get(usize::try_from(offset).ok()?..)?))
    }

    pub fn take(&mut self, length: u64) -> Option<Self> {
        let taken = self.rest.split_off(..usize::try_from(length).ok()?)?;
        Some(self.over(taken))
    }

    fn little_endian<const N: usize>(&mut self) -> Option<[u8; N]> {
        let mut bytes = *self.take(N as u64)?.rest.first_chunk()?;
        if self.is_big_endian {
            bytes.reverse();
        }
        Some(bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.little_endian().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.little_endian().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.little_endian().map(u64::from_le_bytes)
    }

    /// 0 if the field is absent.
    pub fn u64_if(&mut self, is_present: bool) -> Option<u64> {
        if is_present { self.u64() } else { Some(0) }
    }

    pub fn words(mut self) -> impl Iterator<Item = u64> + use<'a> {
        std::iter::from_fn(move || self.u64())
    }

    /// Up to the first NUL.
    pub fn c_string(self) -> &'a [u8] {
        self.rest.split(|&byte| byte == 0).next().unwrap_or(&[])
    }

    /// A 32-bit length, then that many bytes padded with NUL.
    pub fn string(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(String::from_utf8_lossy(self.take(length.into())?.c_string()).into_owned())
    }

    /// Reads an offset and a size, and returns that part of `file`.
    pub fn section_of(&mut self, file: Self) -> Option<Self> {
        let (offset, size) = (self.u64()?, self.u64()?);
        file.at(offset)?.take(size)
    }
}
