// A Rust program whose allocator is wrapped: its own, or with `--cfg system` the one that calls malloc.
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};

pub struct Bump;

static mut ARENA: [u8; 1 << 24] = [0; 1 << 24];
static USED: AtomicUsize = AtomicUsize::new(0);

unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let offset = USED.fetch_add(layout.size() + layout.align(), Ordering::Relaxed);
        (&raw mut ARENA as usize + offset).next_multiple_of(layout.align()) as *mut u8
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[cfg(not(system))]
#[global_allocator]
static ALLOCATOR: memtrace_alloc::Traced<Bump> = memtrace_alloc::Traced(Bump);

#[cfg(system)]
#[global_allocator]
static ALLOCATOR: memtrace_alloc::Traced<std::alloc::System> = memtrace_alloc::Traced(std::alloc::System);

#[inline(never)]
fn site_block() -> Vec<u8> {
    black_box(Vec::with_capacity(10))
}

#[inline(never)]
fn site_grown(block: &mut Vec<u8>) {
    block.reserve_exact(1000);
    black_box(block);
}

fn worker() {
    (0..500).for_each(|_| drop(site_block()));
    let mut block = site_block();
    site_grown(&mut block);
    std::mem::forget(block);
}

fn main() {
    let threads = [(); 3].map(|()| std::thread::spawn(worker));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}
