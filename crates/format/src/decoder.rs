//! Turns the columns of a chunk back into events.

use crate::addresses::{AddressCursor, AddressHistory, CODING_MASK, SizeClass};
use crate::chunk::{Chunk, op};
use crate::error::Malformed;
use crate::ids::{LocationId, ModuleId, StackId, ThreadId};
use crate::record::Record;
use crate::record_coding;
use crate::varint::{take, take_u32};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Microseconds since the start, for the events that follow.
    Time(u64),
    /// The thread of the events that follow.
    Thread(ThreadId),
    /// Defines the next location: an address inside an instruction, as the module's ELF file numbers it.
    Location {
        module: ModuleId,
        address: u64,
    },
    /// Defines the next stack.
    Stack {
        parent: StackId,
        location: LocationId,
    },
    Alloc {
        address: u64,
        size: u64,
        stack: StackId,
    },
    Free {
        address: u64,
    },
    /// It is boxed to keep the frequent events small.
    Record(Box<Record>),
}

/// Turns a file's chunks, in order, back into events. Whether an id has been defined is for the caller to check.
#[derive(Default)]
pub struct Decoder {
    /// The id of the stack that was defined last, in any chunk.
    last_stack: u32,
}

impl Decoder {
    /// Visits each event of `chunk`, and stops at the first error.
    #[inline(always)]
    pub fn decode<E: From<Malformed>>(
        &mut self,
        chunk: &Chunk,
        mut visit: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let records = &mut &chunk.records[..];
        let times = &mut &chunk.times[..];
        let threads = &mut &chunk.threads[..];
        let parents = &mut &chunk.parents[..];
        let locations = &mut &chunk.locations[..];
        let stacks = &mut &chunk.stacks[..];
        let sizes = &mut &chunk.sizes[..];
        let distances = &mut &chunk.distances[..];
        let alloc_steps = &mut &chunk.alloc_steps[..];
        let free_steps = &mut &chunk.free_steps[..];
        let mut history = Box::<AddressHistory>::default();
        let cursor = &mut AddressCursor::default();
        let mut time_us = 0u64;

        for &code in &chunk.ops {
            let event = match code {
                _ if code & !CODING_MASK == op::ALLOC => {
                    let size = take(sizes)?;
                    let address = history.decode(cursor, code, SizeClass::of(size), distances, alloc_steps)?;
                    let stack = StackId(take_u32(stacks)?.checked_sub(1).unwrap_or(self.last_stack));
                    // With calls of their own, the frequent events are built in place.
                    visit(Event::Alloc { address, size, stack })?;
                    continue;
                }
                _ if code & !CODING_MASK == op::FREE => {
                    visit(Event::Free {
                        address: history.decode(cursor, code, SizeClass::FREED, distances, free_steps)?,
                    })?;
                    continue;
                }
                op::TIME => {
                    time_us = time_us.checked_add(take(times)?).ok_or(Malformed)?;
                    Event::Time(time_us)
                }
                op::THREAD => {
                    let thread = ThreadId(take_u32(threads)?);
                    history.switch_to(cursor, thread);
                    Event::Thread(thread)
                }
                op::LOCATION => Event::Location { module: ModuleId(take_u32(records)?), address: take(records)? },
                op::STACK => {
                    let parent = StackId(self.last_stack.checked_sub(take_u32(parents)?).ok_or(Malformed)?);
                    self.last_stack = self.last_stack.checked_add(1).ok_or(Malformed)?;
                    Event::Stack { parent, location: LocationId(take_u32(locations)?) }
                }
                op::RECORD => match record_coding::decode(records)? {
                    Some(record) => Event::Record(Box::new(record)),
                    None => continue,
                },
                _ => return Err(Malformed.into()),
            };
            visit(event)?;
        }
        Ok(())
    }
}
