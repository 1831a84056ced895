//! The addresses that attaching needs in the process's own C library.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use memchr::memmem;
use object::{Object, ObjectSymbol, ReadCache, ReadRef};

use crate::code::{Atlas, Space};
use crate::procfs;

pub struct CLibrary {
    /// Its index in the atlas.
    pub code: usize,
    pub dlopen: u64,
    pub syscall: Range<u64>,
    pub signal_return: u64,
    /// From the thread pointer.
    pub errno_offset: u64,
}

pub fn export<'a>(elf: &object::File<'a, impl ReadRef<'a>>, name: &str) -> Option<Range<u64>> {
    let symbol = elf.dynamic_symbols().find(|it| it.is_definition() && it.name_bytes() == Ok(name.as_bytes()))?;
    Some(symbol.address()..symbol.address() + symbol.size())
}

/// `__errno_location` starts by loading the offset from the library's GOT: `mov rax, [rip + distance]`.
fn errno_offset(pid: u32, function: u64) -> Option<u64> {
    let code = procfs::memory(pid, function, 24);
    let at = memmem::find(&code, b"\x48\x8b\x05")? + 3;
    let entry = (function + at as u64 + 4).wrapping_add_signed(i32::from_le_bytes(*code[at..].first_chunk()?).into());
    procfs::memory(pid, entry, 8).try_into().ok().map(u64::from_le_bytes)
}

impl CLibrary {
    pub fn find(pid: u32, atlas: &Atlas, space: &Space) -> Result<Self> {
        let is_glibc =
            |code: usize| ["libc.so.6", "libc-2."].iter().any(|name| atlas.codes[code].name().starts_with(name));
        let Some((range, region)) = space.iter().rfind(|(_, region)| is_glibc(region.code)) else {
            bail!("it is a static program or does not use glibc, so it cannot load the recorder's library");
        };
        if let Ok(program) = std::fs::File::open(format!("/proc/{pid}/exe")).map(ReadCache::new)
            && object::File::parse(&program).is_ok_and(|elf| export(&elf, "malloc").is_some())
        {
            bail!("its program has a malloc of its own linked in, whose calls cannot be seen");
        }
        let code = &atlas.codes[region.code];
        let unreadable = || format!("its {} has been replaced, and only root can still read it; use sudo", code.name());
        let (file, tables) = code.open(pid).zip(code.tables(pid)).with_context(unreadable)?;
        let data = ReadCache::new(file);
        let elf = object::File::parse(&data)?;
        export(&elf, "_dl_find_object").context("its glibc is older than 2.35")?;

        let find = || {
            let bias =
                range.start.wrapping_sub(tables.layout.image_address_of(range.start.wrapping_add(region.shift))?);
            let function = |name| export(&elf, name).map(|it| it.start.wrapping_add(bias)..it.end.wrapping_add(bias));
            Some(Self {
                code: region.code,
                dlopen: function("dlopen")?.start,
                syscall: function("syscall")?,
                signal_return: tables.signal_return?.wrapping_add(bias),
                errno_offset: errno_offset(pid, function("__errno_location")?.start)?,
            })
        };
        find().context("its glibc is built in a way that memtrace does not know")
    }
}
