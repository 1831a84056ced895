//! The entry points that only some processes have: those of jemalloc, mimalloc and tcmalloc, and C++'s operators.

use super::effect::Effect::{self, Alloc, AllocInto, AllocString, Free, Resize, ResizeInPlace, ResizeOrFree, Unseen};
use super::effect::Size::{At, Product};
use super::next::Next;
use super::operator_new::{ALIGNED_NEW, NEW};
use crate::loader::{Library, symbols};

/// A library other than glibc that defines one of these is an allocator.
const ALLOCATOR_MARKERS: [&str; 4] = ["malloc", "mallocx", "mi_malloc", "tc_malloc"];

/// Names by their effect. They are redirected only where an allocator library defines them.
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
    (Alloc(Product(0)), &[
        "mi_calloc", "mi_mallocn", "mi_calloc_aligned", "mi_calloc_aligned_at", "mi_new_n", "tc_calloc",
    ]),
    (Alloc(Product(1)), &[
        "mi_heap_calloc", "mi_heap_mallocn", "mi_heap_calloc_aligned", "mi_heap_calloc_aligned_at",
        "mi_heap_alloc_new_n",
    ]),
    (AllocInto, &["mi_posix_memalign", "tc_posix_memalign"]),
    (AllocString(None), &[
        "strdup", "strndup", "mi_strdup", "mi_strndup", "mi_mbsdup", "mi_heap_strdup", "mi_heap_strndup",
    ]),
    (AllocString(Some(1)), &["realpath", "mi_realpath"]),
    (AllocString(Some(2)), &["mi_heap_realpath"]),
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
        "rallocx", "mi_realloc", "mi_rezalloc", "mi_expand", "mi__expand", "mi_realloc_aligned",
        "mi_realloc_aligned_at", "mi_rezalloc_aligned", "mi_rezalloc_aligned_at", "mi_new_realloc", "tc_realloc",
    ]),
    (Resize(At(2)), &[
        "mi_heap_realloc", "mi_heap_rezalloc", "mi_heap_realloc_aligned", "mi_heap_realloc_aligned_at",
        "mi_heap_rezalloc_aligned", "mi_heap_rezalloc_aligned_at",
    ]),
    (Resize(Product(1)), &[
        "reallocarray", "mi_reallocn", "mi_reallocarray", "mi_recalloc", "mi_recalloc_aligned",
        "mi_recalloc_aligned_at", "mi_aligned_recalloc", "mi_aligned_offset_recalloc", "mi_new_reallocn",
    ]),
    (Resize(Product(2)), &[
        "mi_heap_reallocn", "mi_heap_recalloc", "mi_heap_recalloc_aligned", "mi_heap_recalloc_aligned_at",
    ]),
    (ResizeOrFree(At(1)), &["reallocf", "mi_reallocf"]),
    (ResizeOrFree(At(2)), &["mi_heap_reallocf"]),
    (ResizeInPlace, &["xallocx"]),
    (Unseen, &["mi_heap_destroy", "reallocarr", "mi_reallocarr", "mi_wcsdup", "mi_dupenv_s", "mi_wdupenv_s"]),
];

pub struct EntryPoint {
    pub next: Next,
    pub effect: Effect,
}

pub const ENTRY_POINT_COUNT: usize = {
    let mut count = 0;
    let mut group = 0;
    while group < GROUPS.len() {
        count += GROUPS[group].1.len();
        group += 1;
    }
    count
};

/// All of [`GROUPS`], in one array.
pub static ENTRY_POINTS: [EntryPoint; ENTRY_POINT_COUNT] = {
    let mut all = [const { EntryPoint { next: Next::new(""), effect: Unseen } }; ENTRY_POINT_COUNT];
    let mut index = 0;
    let mut group = 0;
    while group < GROUPS.len() {
        let (effect, mut names) = GROUPS[group];
        while let [name, rest @ ..] = names {
            all[index] = EntryPoint { next: Next::new(name), effect };
            index += 1;
            names = rest;
        }
        group += 1;
    }
    all
};

pub fn is_allocator(library: Library) -> bool {
    ALLOCATOR_MARKERS.into_iter().any(|name| symbols::defines(library, name)) && !symbols::is_glibc(library)
}
