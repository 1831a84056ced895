//! The numbers and strings on one line of a heaptrack file.

use crate::error::Result;
use crate::import::lines::Line;

#[inline]
pub fn parse_hexadecimal(digits: &[u8]) -> Option<u128> {
    if !(1..=32).contains(&digits.len()) {
        return None;
    }
    digits.iter().try_fold(0, |value, &digit| Some(value << 4 | u128::from(char::from(digit).to_digit(16)?)))
}

/// The fields of a line that are yet to be read. They are separated by spaces.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub line: &'a Line<'a>,
    pub rest: &'a [u8],
}

impl<'a> Fields<'a> {
    #[inline]
    fn word(&mut self) -> &'a [u8] {
        let length = self.rest.iter().position(|&byte| byte == b' ').unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(length);
        self.rest = rest.get(1..).unwrap_or(&[]);
        word
    }

    /// memtrace-utils writes its times with 128 bits.
    #[inline]
    pub fn wide_number(&mut self) -> Result<u128> {
        parse_hexadecimal(self.word()).ok_or_else(|| self.line.error("a hexadecimal number was expected"))
    }

    #[inline]
    pub fn number(&mut self) -> Result<u64> {
        self.wide_number()?.try_into().map_err(|_| self.line.error("a number has over 64 bits"))
    }

    /// An index into a table of `length` entries. Definitions precede their use, which also rules out cycles.
    #[inline]
    pub fn index(&mut self, length: usize, what: &str) -> Result<usize> {
        let index = self.number()?;
        if index < length as u64 {
            Ok(index as usize)
        } else {
            Err(self.line.error(format!("{what} {index:x} is not defined yet")))
        }
    }

    /// The entry of `table` that the next field refers to.
    #[inline]
    pub fn entry_of<'t, T>(&mut self, table: &'t [T], what: &str) -> Result<&'t T> {
        Ok(&table[self.index(table.len(), what)?])
    }

    /// The rest of the line. Its stated size is not trusted, since an editor may have changed the encoding.
    pub fn last_string(&mut self, has_size: bool) -> Result<&'a [u8]> {
        if has_size {
            self.number()?;
        }
        Ok(self.rest)
    }

    /// A string that other fields follow. Without a stated size, it cannot hold a space.
    pub fn inner_string(&mut self, has_size: bool) -> Result<&'a [u8]> {
        if !has_size {
            return Ok(self.word());
        }
        let length = usize::try_from(self.number()?).unwrap_or(usize::MAX);
        let string =
            self.rest.split_off(..length).ok_or_else(|| self.line.error("a name is shorter than its stated size"))?;
        self.rest = self.rest.trim_ascii_start();
        Ok(string)
    }
}
