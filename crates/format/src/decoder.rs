use super::addresses::{Class, History};
use super::varint::{take, take_u32};
use super::{Chunk, LocationId, Malformed, ModuleId, Record, StackId, ThreadId, op};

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
    Record(Box<Record>),
}

/// Turns a file's chunks, in order, back into events. Whether an id has been defined is for the caller to check.
#[derive(Default)]
pub struct Decoder {
    last_stack: u32,
}

impl Decoder {
    #[inline(always)]
    pub fn decode<E: From<Malformed>>(
        &mut self,
        chunk: &Chunk,
        mut visit: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let (records, times, threads) = (&mut &chunk.records[..], &mut &chunk.times[..], &mut &chunk.threads[..]);
        let (parents, locations) = (&mut &chunk.parents[..], &mut &chunk.locations[..]);
        let (stacks, sizes, distances) = (&mut &chunk.stacks[..], &mut &chunk.sizes[..], &mut &chunk.distances[..]);
        let (alloc_steps, free_steps) = (&mut &chunk.alloc_steps[..], &mut &chunk.free_steps[..]);
        let mut history = History::new();
        let mut time_us = 0u64;

        for &code in &chunk.ops {
            let event = match code {
                _ if code & !3 == op::ALLOC => {
                    let size = take(sizes)?;
                    let address = history.decode(code, Class::of_size(size), distances, alloc_steps)?;
                    let stack = StackId(take_u32(stacks)?.checked_sub(1).unwrap_or(self.last_stack));
                    Event::Alloc { address, size, stack }
                }
                _ if code & !3 == op::FREE => {
                    Event::Free { address: history.decode(code, Class::FREED, distances, free_steps)? }
                }
                op::TIME => {
                    time_us = time_us.checked_add(take(times)?).ok_or(Malformed)?;
                    Event::Time(time_us)
                }
                op::THREAD => {
                    let thread = ThreadId(take_u32(threads)?);
                    history.switch_to(thread);
                    Event::Thread(thread)
                }
                op::LOCATION => Event::Location { module: ModuleId(take_u32(records)?), address: take(records)? },
                op::STACK => {
                    let parent = StackId(self.last_stack.checked_sub(take_u32(parents)?).ok_or(Malformed)?);
                    self.last_stack = self.last_stack.checked_add(1).ok_or(Malformed)?;
                    Event::Stack { parent, location: LocationId(take_u32(locations)?) }
                }
                op::RECORD => match Record::decode(records)? {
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
