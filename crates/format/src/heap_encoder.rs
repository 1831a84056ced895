//! Encodes the frequent events: allocations, frees and changes of thread.

use crate::addresses::{AddressCursor, AddressHistory, CodedAddress, SizeClass};
use crate::chunk::{Chunk, op};
use crate::ids::{StackId, ThreadId};
use crate::staging::{self, Buffer, Staged};

#[derive(Clone, Copy)]
pub enum HeapEvent {
    Alloc { address: u64, size: u64, stack: StackId },
    Free { address: u64 },
}

/// The large parts of a chunk that is being written.
pub struct OpenChunk {
    pub chunk: Chunk,
    buffers: Staged<Buffer>,
    history: AddressHistory,
}

impl OpenChunk {
    pub fn new(empty: Chunk) -> Box<Self> {
        Box::new(Self { chunk: empty, buffers: Staged::default(), history: AddressHistory::default() })
    }
}

/// The small parts, which nearly every event changes.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub staged: Staged<usize>,
    addresses: AddressCursor,
    pub thread: ThreadId,
    /// The stack that was defined since the last allocation, plus 1, or else 0. It is usually that of the next one.
    pub unused_stack: u64,
}

/// It works on a copy of the encoder's cursor, which a loop over many events can keep in registers.
pub struct HeapEncoder<'a> {
    open: &'a mut OpenChunk,
    cursor: Cursor,
    original: &'a mut Cursor,
}

impl<'a> HeapEncoder<'a> {
    #[inline(always)]
    pub(crate) fn new(open: &'a mut OpenChunk, original: &'a mut Cursor) -> Self {
        Self { open, cursor: *original, original }
    }

    /// Names the thread of the allocations, frees and mappings that follow.
    #[inline(always)]
    pub fn switch_to(&mut self, thread: ThreadId) {
        if thread != self.cursor.thread {
            self.cursor.thread = thread;
            self.open.history.switch_to(&mut self.cursor.addresses, thread);
            self.open.buffers.threads.put_number(&mut self.cursor.staged.threads, thread.0.into());
            self.end_op(op::THREAD);
        }
    }

    #[inline(always)]
    pub fn put(&mut self, event: HeapEvent) {
        self.stage(event);
        self.flush_if_full();
    }

    /// The same for many events of one thread.
    #[inline(always)]
    pub fn put_all<T>(&mut self, items: &[T], event_of: impl Fn(&T) -> HeapEvent) {
        let mut rest = items;
        while !rest.is_empty() {
            let room = staging::MAX_OPS - self.cursor.staged.ops;
            let (now, later) = rest.split_at(room.min(rest.len()));
            stage_all(self.open, &mut self.cursor, now, &event_of);
            self.flush_if_full();
            rest = later;
        }
    }

    /// The buffers must have room for an op.
    #[inline(always)]
    fn stage(&mut self, event: HeapEvent) {
        match event {
            HeapEvent::Alloc { address, size, stack } => {
                let (buffers, Cursor { staged, unused_stack, .. }) = (&mut self.open.buffers, &mut self.cursor);
                let number = u64::from(stack.0) + 1;
                buffers.sizes.put_number(&mut staged.sizes, size);
                let is_unused = std::mem::take(unused_stack) == number;
                buffers.stacks.put_number(&mut staged.stacks, if is_unused { 0 } else { number });
                self.end_with_address(op::ALLOC, address, SizeClass::of(size));
            }
            HeapEvent::Free { address } => self.end_with_address(op::FREE, address, SizeClass::FREED),
        }
    }

    /// Writes the address of an allocation or a free, and then its op.
    #[inline(always)]
    fn end_with_address(&mut self, code: u8, address: u64, class: SizeClass) {
        let OpenChunk { buffers, history, .. } = &mut *self.open;
        let Cursor { staged, addresses, .. } = &mut self.cursor;
        let coding = history.encode(
            addresses,
            address,
            class,
            #[inline(always)]
            |coded| match coded {
                CodedAddress::Distance(distance) => buffers.distances.put_byte(&mut staged.distances, distance),
                CodedAddress::Step(step) if code == op::ALLOC => {
                    buffers.alloc_steps.put_number(&mut staged.alloc_steps, step)
                }
                CodedAddress::Step(step) => buffers.free_steps.put_number(&mut staged.free_steps, step),
            },
        );
        buffers.ops.put_byte(&mut staged.ops, code | coding);
    }

    /// Writes an op, whose values are in their columns.
    #[inline(always)]
    pub(crate) fn end_op(&mut self, code: u8) {
        self.open.buffers.ops.put_byte(&mut self.cursor.staged.ops, code);
        self.flush_if_full();
    }

    #[inline(always)]
    fn flush_if_full(&mut self) {
        if self.cursor.staged.ops == staging::MAX_OPS {
            self.flush();
        }
    }

    /// Makes the chunk whole.
    #[inline(always)]
    pub(crate) fn flush(&mut self) {
        staging::flush(&self.open.buffers, std::mem::take(&mut self.cursor.staged), &mut self.open.chunk);
    }
}

/// The buffers have room for all items. The loop thus makes no call, and its state stays in registers.
#[inline(never)]
fn stage_all<T>(open: &mut OpenChunk, cursor: &mut Cursor, items: &[T], event_of: impl Fn(&T) -> HeapEvent) {
    let mut encoder = HeapEncoder::new(open, cursor);
    // New stacks come with single events, so their short form is not worth a register here.
    encoder.cursor.unused_stack = 0;
    items.iter().for_each(|item| encoder.stage(event_of(item)));
}

impl Drop for HeapEncoder<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.original = self.cursor;
    }
}
