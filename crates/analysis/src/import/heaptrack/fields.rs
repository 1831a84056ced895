//! The numbers and strings on one line.

use crate::error::Result;
use crate::import::lines::Line;

#[inline]
pub fn hexadecimal(digits: &[u8]) -> Option<u128> {
    (1..=32).contains(&digits.len()).then_some(())?;
    digits.iter().try_fold(0, |value, &digit| Some(value << 4 | u128::from(char::from(digit).to_digit(16)?)))
}

/// What follows a line's type.
pub struct Fields<'a> {
    pub line: &'a Line<'a>,
    pub rest: &'a [u8],
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn word(&mut self) -> &'a [u8] {
        let (word, rest) =
            self.rest.split_at(self.rest.iter().position(|&byte| byte == b' ').unwrap_or(self.rest.len()));
        self.rest = rest.get(1..).unwrap_or(&[]);
        word
    }

    #[inline]
    pub fn wide_number(&mut self) -> Result<u128> {
        hexadecimal(self.word()).ok_or_else(|| self.line.error("a hexadecimal number was expected"))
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

    /// The rest of the line. Its stated size is not trusted, since an editor may have changed the encoding.
    pub fn last_string(&mut self, is_sized: bool) -> Result<&'a [u8]> {
        is_sized.then(|| self.number()).transpose()?;
        Ok(self.rest)
    }

    pub fn inner_string(&mut self, is_sized: bool) -> Result<&'a [u8]> {
        if !is_sized {
            return Ok(self.word());
        }
        let length = usize::try_from(self.number()?).unwrap_or(usize::MAX);
        let string =
            self.rest.split_off(..length).ok_or_else(|| self.line.error("a name is shorter than its stated size"))?;
        self.rest = self.rest.trim_ascii_start();
        Ok(string)
    }
}
