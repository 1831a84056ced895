//! A vector of fixed capacity, in memory that is not the heap's.

use core::ops::{Deref, DerefMut};

/// It keeps pointers and not lengths, since the loops of a walk then need no arithmetic to reach an item.
pub struct FixedVec<T> {
    start: *mut T,
    end: *mut T,
    limit: *mut T,
}

impl<T: Copy> FixedVec<T> {
    /// # Safety
    /// `items` is aligned and has room for `capacity` items, which nothing else uses while the vector lives.
    #[inline(always)]
    pub unsafe fn new(items: *mut T, capacity: usize) -> Self {
        Self { start: items, end: items, limit: items.wrapping_add(capacity) }
    }

    #[inline(always)]
    pub fn capacity(&self) -> usize {
        // SAFETY: both lie in the vector's memory, in this order.
        unsafe { self.limit.offset_from_unsigned(self.start) }
    }

    /// The place after the last item.
    #[inline(always)]
    pub fn end(&self) -> *const T {
        self.end
    }

    /// An empty vector in the same memory, which a loop can keep in registers. [`Self::take_back`] must follow.
    ///
    /// # Safety
    /// `capacity` is at most the vector's own, which is not used meanwhile.
    #[inline(always)]
    pub unsafe fn lend(&mut self, capacity: usize) -> Self {
        // SAFETY: passed on to the caller.
        unsafe { Self::new(self.start, capacity) }
    }

    /// # Safety
    /// `lent` is from this vector's last [`Self::lend`].
    #[inline(always)]
    pub unsafe fn take_back(&mut self, lent: Self) {
        self.end = lent.end;
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.end = self.start;
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.end == self.start
    }

    #[inline(always)]
    pub fn pop_while(&mut self, should_pop: impl Fn(&T) -> bool) {
        // SAFETY: there is a last item.
        while !self.is_empty() && should_pop(unsafe { &*self.end.sub(1) }) {
            self.end = self.end.wrapping_sub(1);
        }
    }

    /// Adds the item if there is room, and returns whether it did.
    #[inline(always)]
    pub fn try_push(&mut self, item: T) -> bool {
        let has_room = self.end != self.limit;
        if has_room {
            // SAFETY: the end is below the limit.
            unsafe { self.end.write(item) };
            self.end = self.end.wrapping_add(1);
        }
        has_room
    }

    /// Replaces all but the first `kept` items with one for each of `source`, last first.
    ///
    /// # Safety
    /// There are that many items, and there is room for the new ones after them.
    #[inline(always)]
    pub unsafe fn splice_reversed<S>(&mut self, kept: usize, source: &FixedVec<S>, mut to_item: impl FnMut(&S) -> T) {
        debug_assert!(kept <= self.len() && kept + source.len() <= self.capacity());
        let (mut from, mut to) = (source.end, self.start.wrapping_add(kept));
        while from != source.start {
            from = from.wrapping_sub(1);
            // SAFETY: `from` is an item of the source, and the caller vouches for the room.
            unsafe { to.write(to_item(&*from)) };
            to = to.wrapping_add(1);
        }
        self.end = to;
    }
}

impl<T> Deref for FixedVec<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the items up to the end have been written.
        unsafe { core::slice::from_raw_parts(self.start, self.end.offset_from_unsigned(self.start)) }
    }
}

impl<T> DerefMut for FixedVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the items up to the end have been written, and the memory is this vector's alone.
        unsafe { core::slice::from_raw_parts_mut(self.start, self.len()) }
    }
}
