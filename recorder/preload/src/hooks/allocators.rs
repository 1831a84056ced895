//! The entry points that only some processes have: those of jemalloc, mimalloc and tcmalloc, and C++'s operators.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::heap::Effect::{self, Alloc, AllocInto, AllocText, Free, Resize, ResizeInPlace, ResizeOrFree, Unseen};
use super::heap::Size::{At, Product};
use super::{Next, heap, stub};
use crate::loader::{self, Library, Name};
use crate::startup;
use crate::unwind::CallSite;

const NEW: &str = "_Znwm";
const ALIGNED_NEW: &str = "_ZnwmSt11align_val_t";

#[rustfmt::skip]
const GROUPS: &[(Effect, &[&str])] = &[
    (Alloc(At(0)), &[
        NEW, ALIGNED_NEW, "_Znam", "_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t", "_ZnamSt11align_val_t",
        "_ZnwmSt11align_val_tRKSt9nothrow_t", "_ZnamSt11align_val_tRKSt9nothrow_t", "__libc_valloc", "__libc_pvalloc",
        "mallocx", "mi_malloc", "mi_malloc_small", "mi_zalloc", "mi_zalloc_small", "mi_malloc_aligned",
        "mi_malloc_aligned_at", "mi_zalloc_aligned", "mi_zalloc_aligned_at", "mi_valloc", "mi_pvalloc", "mi_new",
        "mi_new_aligned", "mi_new_nothrow", "mi_new_aligned_nothrow", "tc_malloc", "tc_malloc_skip_new_handler",
        "tc_valloc", "tc_pvalloc", "tc_new", "tc_new_nothrow", "tc_new_aligned", "tc_new_aligned_nothrow",
        "tc_newarray", "tc_newarray_nothrow", "tc_newarray_aligned", "tc_newarray_aligned_nothrow",
    ]),
    (Alloc(At(1)), &[
        "mi_memalign", "mi_aligned_alloc", "mi_heap_malloc", "mi_heap_malloc_small", "mi_heap_zalloc",
        "mi_heap_malloc_aligned", "mi_heap_malloc_aligned_at", "mi_heap_zalloc_aligned", "mi_heap_zalloc_aligned_at",
        "mi_heap_alloc_new", "tc_memalign",
    ]),
    (Alloc(Product(0)), &["mi_calloc", "mi_mallocn", "mi_calloc_aligned", "mi_calloc_aligned_at", "mi_new_n", "tc_calloc"]),
    (Alloc(Product(1)), &[
        "mi_heap_calloc", "mi_heap_mallocn", "mi_heap_calloc_aligned", "mi_heap_calloc_aligned_at", "mi_heap_alloc_new_n",
    ]),
    (AllocInto, &["mi_posix_memalign", "tc_posix_memalign"]),
    (AllocText(None), &["strdup", "strndup", "mi_strdup", "mi_strndup", "mi_mbsdup", "mi_heap_strdup", "mi_heap_strndup"]),
    (AllocText(Some(1)), &["realpath", "mi_realpath"]),
    (AllocText(Some(2)), &["mi_heap_realpath"]),
    (Free, &[
        "_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm", "_ZdlPvRKSt9nothrow_t", "_ZdaPvRKSt9nothrow_t",
        "_ZdlPvSt11align_val_t", "_ZdaPvSt11align_val_t", "_ZdlPvmSt11align_val_t", "_ZdaPvmSt11align_val_t",
        "_ZdlPvSt11align_val_tRKSt9nothrow_t", "_ZdaPvSt11align_val_tRKSt9nothrow_t", "cfree", "vfree", "free_sized",
        "free_aligned_sized", "dallocx", "sdallocx", "mi_free", "mi_cfree", "mi_free_size", "mi_free_aligned",
        "mi_free_size_aligned", "tc_free", "tc_cfree", "tc_free_sized", "tc_delete", "tc_delete_sized",
        "tc_delete_nothrow", "tc_delete_aligned", "tc_delete_sized_aligned", "tc_delete_aligned_nothrow",
        "tc_deletearray", "tc_deletearray_sized", "tc_deletearray_nothrow", "tc_deletearray_aligned",
        "tc_deletearray_sized_aligned", "tc_deletearray_aligned_nothrow",
    ]),
    (Resize(At(1)), &[
        "rallocx", "mi_realloc", "mi_rezalloc", "mi_expand", "mi__expand", "mi_realloc_aligned", "mi_realloc_aligned_at",
        "mi_rezalloc_aligned", "mi_rezalloc_aligned_at", "mi_new_realloc", "tc_realloc",
    ]),
    (Resize(At(2)), &[
        "mi_heap_realloc", "mi_heap_rezalloc", "mi_heap_realloc_aligned", "mi_heap_realloc_aligned_at",
        "mi_heap_rezalloc_aligned", "mi_heap_rezalloc_aligned_at",
    ]),
    (Resize(Product(1)), &[
        "reallocarray", "mi_reallocn", "mi_reallocarray", "mi_recalloc", "mi_recalloc_aligned", "mi_recalloc_aligned_at",
        "mi_aligned_recalloc", "mi_aligned_offset_recalloc", "mi_new_reallocn",
    ]),
    (Resize(Product(2)), &["mi_heap_reallocn", "mi_heap_recalloc", "mi_heap_recalloc_aligned", "mi_heap_recalloc_aligned_at"]),
    (ResizeOrFree(At(1)), &["reallocf", "mi_reallocf"]),
    (ResizeOrFree(At(2)), &["mi_heap_reallocf"]),
    (ResizeInPlace, &["xallocx"]),
    (Unseen, &["mi_heap_destroy", "reallocarr", "mi_reallocarr", "mi_wcsdup", "mi_dupenv_s", "mi_wdupenv_s"]),
];

const COUNT: usize = {
    let (mut count, mut group) = (0, 0);
    while group < GROUPS.len() {
        count += GROUPS[group].1.len();
        group += 1;
    }
    count
};

static ENTRY_POINTS: [(Next, Effect); COUNT] = {
    let mut all = [const { (Next::new(""), Unseen) }; COUNT];
    let (mut index, mut group, mut member) = (0, 0, 0);
    while index < COUNT {
        all[index] = (Next::new(GROUPS[group].1[member]), GROUPS[group].0);
        (index, member) = (index + 1, member + 1);
        if member == GROUPS[group].1.len() {
            (group, member) = (group + 1, 0);
        }
    }
    all
};

/// The C++ library's own `new` and aligned `new`, which its other forms call.
static STANDARD_NEW: [Next; 2] = [Next::new(NEW), Next::new(ALIGNED_NEW)];

/// The lowest and highest redirected address, to pass over most bindings quickly.
static BOUNDS: [AtomicU64; 2] = [AtomicU64::new(u64::MAX), AtomicU64::new(0)];

const TRAMPOLINE_BYTES: u64 = 16;

/// One trampoline for each of [`ENTRY_POINTS`] and [`STANDARD_NEW`], which passes its index in `r11`.
#[unsafe(naked)]
unsafe extern "C" fn trampolines() {
    core::arch::naked_asm!(
        ".cfi_startproc",
        ".set .Lindex, 0",
        ".rept {count}",
        ".byte 0x41, 0xbb", // mov r11d, imm32; as bytes, so that the size is fixed
        ".long .Lindex",
        ".byte 0xe9", // jmp rel32
        ".long {entry} - . - 4",
        ".fill 5, 1, 0xcc",
        ".set .Lindex, .Lindex + 1",
        ".endr",
        ".cfi_endproc",
        count = const COUNT + 2,
        entry = sym entry,
    )
}

stub!(entry => handler);

fn trampoline(index: usize) -> u64 {
    trampolines as *const () as u64 + index as u64 * TRAMPOLINE_BYTES
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn handler(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, site: CallSite, index: usize) -> u64 {
    // SAFETY: the arguments are the program's, for the function at this index.
    unsafe {
        match ENTRY_POINTS.get(index) {
            Some((next, effect)) => heap::forward(next, *effect, [a, b, c, d, e, f], site),
            None => standard_new(a, (index > COUNT).then_some(b), site),
        }
    }
}

/// Does what the library does, but records the size as requested: it turns 0 into 1 and rounds up to the alignment.
unsafe fn standard_new(size: u64, alignment: Option<u64>, site: CallSite) -> u64 {
    // SAFETY: these are the calls that the library would make.
    unsafe {
        let block = match alignment {
            None => heap::MALLOC.call([size.max(1), 0, 0, 0, 0, 0]),
            Some(alignment) => match size.max(1).checked_next_multiple_of(alignment.max(8)) {
                Some(rounded) if alignment.is_power_of_two() => {
                    heap::ALIGNED_ALLOC.call([alignment.max(8), rounded, 0, 0, 0, 0])
                }
                _ => 0,
            },
        };
        if block != 0 {
            return heap::allocated(block, size, site);
        }
        // The library runs the new-handler and throws. Its malloc calls are recorded as anyone's.
        STANDARD_NEW[usize::from(alignment.is_some())].call([size, alignment.unwrap_or(0), 0, 0, 0, 0])
    }
}

pub fn is_allocator(library: Library) -> bool {
    let signs = ["malloc", "mallocx", "mi_malloc", "tc_malloc"];
    signs.into_iter().any(|name| library.defines(name)) && !library.defines("gnu_get_libc_version")
}

fn is_standard_library(library: Library) -> bool {
    let file = library.name().to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or(&[]);
    [&b"libstdc++.so"[..], b"libc++.so", b"libc++abi.so"].iter().any(|name| file.starts_with(name))
}

fn all_redirected() -> impl Iterator<Item = (&'static Next, u64)> + Clone {
    let all = ENTRY_POINTS.iter().map(|entry| &entry.0).chain(&STANDARD_NEW);
    all.enumerate().map(|(index, next)| (next, trampoline(index))).filter(|(next, _)| next.address.load(Relaxed) != 0)
}

pub fn report_unredirected() {
    heap::report_unseen("an entry point that could not be redirected");
}

/// Undoes [`redirect`].
pub fn restore(own: Library) {
    super::late::restore(own, all_redirected());
}

/// Binds the entry points that this process has to our trampolines; false if blocks will be missed.
pub fn redirect(own: Library) -> bool {
    let first_to_define = |name: Name| own.others().find_map(|library| Some((library, library.function(name)?)));
    let take_over = |index: usize, next: &Next, accepts: &dyn Fn(Library) -> bool| {
        let Some((library, address)) = first_to_define(next.name).filter(|found| accepts(found.0)) else { return true };
        next.address.store(address, Relaxed);
        BOUNDS[0].fetch_min(address, Relaxed);
        BOUNDS[1].fetch_max(address, Relaxed);
        library.redefine(next.name, trampoline(index))
    };

    let startup = startup::get();
    let mut is_whole = true;
    if startup.has_allocators() {
        for (index, (next, _)) in ENTRY_POINTS.iter().enumerate() {
            is_whole &= take_over(index, next, &|library| startup.is_in_allocator(library.extent().start));
        }
    }
    let has_own_malloc = loader::libraries().next().is_some_and(|program| program.defines("malloc"));
    if !has_own_malloc {
        for (index, next) in STANDARD_NEW.iter().enumerate() {
            take_over(COUNT + index, next, &is_standard_library);
        }
    }
    if BOUNDS[1].load(Relaxed) == 0 {
        return true;
    }

    let replacement = |address: u64| {
        (BOUNDS[0].load(Relaxed)..=BOUNDS[1].load(Relaxed)).contains(&address).then_some(())?;
        all_redirected().find(|(next, _)| next.address.load(Relaxed) == address).map(|(_, trampoline)| trampoline)
    };
    for library in own.others() {
        is_whole &= library.rebind(replacement);
    }
    is_whole || !startup.has_allocators()
}
