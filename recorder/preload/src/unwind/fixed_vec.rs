//! A vector of fixed capacity, in memory that is not the heap's.

use core::ops::{Deref, DerefMut};

pub struct FixedVec<T> {
    items: *mut T,
    length: usize,
    capacity: usize,
}

impl<T: Copy> FixedVec<T> {
    /// # Safety
    /// `items` is aligned and has room for `capacity` items, which nothing else uses while the vector lives.
    pub unsafe fn new(items: *mut T, capacity: usize) -> Self {
        Self { items, length: 0, capacity }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline(always)]
    fn spare_capacity(&self) -> usize {
        self.capacity - self.length
    }

    /// The place after the last item.
    #[inline(always)]
    pub fn end(&self) -> *const T {
        self.items.wrapping_add(self.length)
    }

    /// An empty vector in the same memory, which a loop can keep in registers. [`Self::take_back`] must follow.
    ///
    /// # Safety
    /// `capacity` is at most the vector's own, which is not used meanwhile.
    #[inline(always)]
    pub unsafe fn lend(&mut self, capacity: usize) -> Self {
        Self { items: self.items, length: 0, capacity }
    }

    /// # Safety
    /// `lent` is from this vector's last [`Self::lend`].
    #[inline(always)]
    pub unsafe fn take_back(&mut self, lent: Self) {
        self.length = lent.length;
    }

    #[inline(always)]
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.length = 0;
    }

    #[inline(always)]
    pub fn pop_while(&mut self, should_pop: impl Fn(&T) -> bool) {
        while self.last().is_some_and(&should_pop) {
            self.length -= 1;
        }
    }

    /// Adds the item if there is room, and returns whether it did.
    #[inline(always)]
    pub fn try_push(&mut self, item: T) -> bool {
        let has_room = self.length < self.capacity;
        if has_room {
            // SAFETY: the length is below the capacity.
            unsafe { self.items.add(self.length).write(item) };
            self.length += 1;
        }
        has_room
    }

    /// Appends an item for each of `source`, last first. `to_item` also gets its place in that order.
    ///
    /// # Panics
    /// If they do not fit.
    #[inline(always)]
    pub fn extend_reversed<S>(&mut self, source: &[S], mut to_item: impl FnMut(usize, &S) -> T) {
        if source.is_empty() {
            return;
        }
        assert!(source.len() <= self.spare_capacity());
        let end = self.items.wrapping_add(self.length);
        self.length += source.len();
        for index in 0..source.len() {
            // SAFETY: there is room for all of `source`.
            unsafe { end.add(index).write(to_item(index, &source[source.len() - 1 - index])) };
        }
    }
}

impl<T> Deref for FixedVec<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `length` items have been written.
        unsafe { core::slice::from_raw_parts(self.items, self.length) }
    }
}

impl<T> DerefMut for FixedVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: `length` items have been written, and the memory is this vector's alone.
        unsafe { core::slice::from_raw_parts_mut(self.items, self.length) }
    }
}
