//! An ELF core file, from the kernel or from `gcore`, as a process that stands still.

use std::ops::Range;

use object::elf::{
    ELF_NOTE_CORE, ET_CORE, FileHeader64, NT_ARM_TLS, NT_AUXV, NT_FILE, NT_PRPSINFO, NT_PRSTATUS, PF_W, PT_LOAD,
};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, LittleEndian};
use rangemap::RangeMap;

use crate::arch::{self, PAGE_BYTES};
use crate::error::{Error, Result};
use crate::image::{Image, MAIN_STACK, Region, Thread};
use crate::memory::Memory;

// Entries of the auxiliary vector: the program's entry point, and some bytes on the first thread's stack.
const AT_ENTRY: u64 = 9;
const AT_RANDOM: u64 = 25;
/// In `NT_PRSTATUS`: the thread's id, and its registers.
const STATUS_TID_OFFSET: usize = 32;
const STATUS_REGISTERS_OFFSET: usize = 112;
/// In `NT_PRPSINFO`: the process's id, its name and the start of its command line.
const INFO_PID_OFFSET: usize = 24;
const INFO_NAME: Range<usize> = 40..56;
const INFO_COMMAND: Range<usize> = 56..136;
/// No mapping of a process lies beyond this.
const MAX_ADDRESS: u64 = 1 << 57;

const DAMAGED: Error = Error::BadCore("its headers are damaged; make the core file again");

/// Whether these first bytes are those of a core file of any architecture.
pub fn is_core_file(head: &[u8]) -> bool {
    head.starts_with(&object::elf::ELFMAG) && matches!(head.get(16..18), Some([4, 0] | [0, 4]))
}

pub struct CoreFile<'a> {
    pub image: Image,
    pub pid: u32,
    pub tids: Vec<u32>,
    pub name: Vec<u8>,
    /// The first 80 bytes of the command line.
    pub command: Vec<u8>,
    /// The addresses that the file has content for, in order.
    contents: Vec<(u64, &'a [u8])>,
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

fn id_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn text_in(bytes: &[u8], range: Range<usize>) -> Option<Vec<u8>> {
    Some(bytes.get(range)?.split(|&byte| byte == 0).next()?.trim_ascii_end().to_vec())
}

impl<'a> CoreFile<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let architecture_of = |header: &FileHeader64<Endianness>| {
            let endian = Endianness::Little;
            let known = arch::ALL.into_iter().find(|known| known.elf_machine == header.e_machine(endian));
            known.filter(|_| header.is_little_endian() && header.e_type(endian) == ET_CORE)
        };
        let architecture = FileHeader64::parse(file).ok().and_then(architecture_of);
        let architecture = architecture.ok_or(Error::BadCore("only cores of x86-64 and aarch64 can be read"))?;
        let header = FileHeader64::<LittleEndian>::parse(file).map_err(|_| DAMAGED)?;
        let segments = header.program_headers(LittleEndian, file).map_err(|_| DAMAGED)?;
        let cut = || Error::BadCore("it is cut off; check `ulimit -c` and the room on the disk");

        let mut core = Self {
            image: Image { foreign_architecture: Some(architecture), ..Image::default() },
            pid: 0,
            tids: Vec::new(),
            name: Vec::new(),
            command: Vec::new(),
            contents: vec![],
        };
        let mut files = RangeMap::new();
        let mut stack_address = 0;
        for segment in segments {
            for note in segment.notes(LittleEndian, file).map_err(|_| cut())?.into_iter().flatten() {
                let note = note.map_err(|_| DAMAGED)?;
                let (kind, content) = (note.n_type(LittleEndian), note.desc());
                let taken = match kind {
                    _ if kind == architecture.vector_note => {
                        core.image.threads.last_mut().map(|last| last.registers.extend(words(content)))
                    }
                    NT_ARM_TLS => {
                        let thread = core.image.threads.last_mut();
                        thread.zip(words(content).next()).map(|(last, pointer)| last.thread_pointer = pointer)
                    }
                    _ if note.name() != ELF_NOTE_CORE => Some(()),
                    NT_PRSTATUS => core.add_thread(content),
                    NT_PRPSINFO => core.set_process(content),
                    NT_FILE => read_files(content).map(|read| files = read),
                    NT_AUXV => {
                        let entries: Vec<_> = words(content).collect();
                        let value_of = |key| entries.chunks_exact(2).find(|pair| pair[0] == key).map(|pair| pair[1]);
                        core.image.entry_point = value_of(AT_ENTRY).unwrap_or(0);
                        stack_address = value_of(AT_RANDOM).unwrap_or(0);
                        Some(())
                    }
                    _ => Some(()),
                };
                taken.ok_or(DAMAGED)?;
            }
        }
        if core.image.threads.is_empty() {
            return Err(DAMAGED);
        }

        // By address: whether it is writable, and its start. `gcore` has no segment for most of what is in files.
        let mut regions: RangeMap<u64, _> =
            files.iter().map(|(range, _)| (range.clone(), (false, range.start))).collect();
        for segment in segments.iter().filter(|segment| segment.p_type(LittleEndian) == PT_LOAD) {
            let (start, size) = (segment.p_vaddr(LittleEndian), segment.p_memsz(LittleEndian));
            let content = segment.data(LittleEndian, file).map_err(|()| cut())?;
            if size == 0 || start.saturating_add(size) > MAX_ADDRESS {
                continue;
            }
            let overlaps = core.contents.last().is_some_and(|(at, bytes)| at + bytes.len() as u64 > start);
            if (start | size) % PAGE_BYTES != 0 || content.len() as u64 > size || overlaps {
                return Err(DAMAGED);
            }
            regions.insert(start..start + size, (segment.p_flags(LittleEndian).contains(PF_W), start));
            core.contents.extend(Some((start, content)).filter(|_| !content.is_empty()));
        }
        for (range, (is_writable, _)) in regions {
            let (path, file_offset) = match files.get_key_value(&range.start) {
                Some((whole, (path, offset))) => (path.to_vec(), offset.wrapping_add(range.start - whole.start)),
                None if range.contains(&stack_address) => (MAIN_STACK.to_vec(), 0),
                None => (Vec::new(), 0),
            };
            let has_data = !core.touched(range.clone())?.is_empty();
            // `gcore` marks every segment as readable, so any that is not writable may be a guard.
            core.image.regions.push(Region {
                range,
                path,
                file_offset,
                is_accessible: is_writable,
                is_writable,
                has_data,
            });
        }
        Ok(core)
    }

    fn add_thread(&mut self, status: &[u8]) -> Option<()> {
        let architecture = self.image.architecture();
        let registers: Vec<_> =
            words(status.get(STATUS_REGISTERS_OFFSET..)?).take(architecture.register_count).collect();
        let tid = id_at(status, STATUS_TID_OFFSET)?;
        self.image.threads.push(Thread {
            name: tid.to_string().into(),
            stack_pointer: *registers.get(architecture.stack_pointer_index)?,
            thread_pointer: architecture.thread_pointer_index.map_or(Some(0), |index| registers.get(index).copied())?,
            registers,
            frames: Vec::new(),
        });
        self.tids.push(tid);
        Some(())
    }

    fn set_process(&mut self, info: &[u8]) -> Option<()> {
        self.pid = id_at(info, INFO_PID_OFFSET)?;
        self.name = text_in(info, INFO_NAME)?;
        self.command = text_in(info, INFO_COMMAND)?;
        Some(())
    }

    /// The contents that end after the address.
    fn contents_from(&self, address: u64) -> &[(u64, &'a [u8])] {
        &self.contents[self.contents.partition_point(|(start, bytes)| start + bytes.len() as u64 <= address)..]
    }
}

/// The note has a count and a page size, then each mapping's range and offset in pages, and then their paths.
fn read_files(note: &[u8]) -> Option<RangeMap<u64, (&[u8], u64)>> {
    let mut head = words(note);
    let (count, page_size) = (usize::try_from(head.next()?).ok()?, head.next()?);
    let (entries, paths) = note.get(16..)?.split_at_checked(count.checked_mul(24)?)?;
    let mut files = RangeMap::new();
    for (entry, path) in entries.chunks(24).zip(paths.split(|&byte| byte == 0)) {
        let mut numbers = words(entry);
        let range = Some(numbers.next()?..numbers.next()?).filter(|range| !range.is_empty())?;
        let is_valid = (range.start | range.end) % PAGE_BYTES == 0 && range.end <= MAX_ADDRESS;
        files.insert(is_valid.then_some(range)?, (path, numbers.next()?.wrapping_mul(page_size)));
    }
    Some(files)
}

impl Memory for CoreFile<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some(&(start, bytes)) = self.contents_from(address).first().filter(|(start, _)| *start <= address) else {
            return 0;
        };
        let bytes = &bytes[(address - start) as usize..];
        let length = bytes.len().min(buffer.len());
        buffer[..length].copy_from_slice(&bytes[..length]);
        length
    }

    fn touched(&self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        let contents = self.contents_from(range.start).iter().take_while(|(start, _)| *start < range.end);
        let overlaps =
            contents.map(|&(start, bytes)| range.start.max(start)..range.end.min(start + bytes.len() as u64));
        Ok(overlaps.collect())
    }
}
