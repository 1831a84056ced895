//! The one table of the allocators that memtrace knows: their entry points, and the names that give them away.
//!
//! The preload library looks the entry points up among the exports of shared libraries, and the recorder in the symbol
//! tables of all modules. An entry point is known to both by its index in [`ENTRY_POINTS`].

use crate::effect::Effect::{self, Alloc, AllocInto, AllocString, Free, Resize, ResizeInPlace, ResizeOrFree, Unseen};
use crate::effect::Size::{AfterOldSize, At, Product, Words};

/// `operator new(size_t)`
pub const NEW: &str = "_Znwm";
/// `operator new(size_t, std::align_val_t)`
pub const ALIGNED_NEW: &str = "_ZnwmSt11align_val_t";

/// A shared library other than glibc that exports one of these is an allocator.
pub const LIBRARY_MARKERS: [&str; 4] = ["malloc", "mallocx", "mi_malloc", "tc_malloc"];

/// jemalloc can be built with any prefix. Two of these with the same prefix tell which.
pub const JEMALLOC_MARKERS: [&str; 7] =
    ["mallocx", "rallocx", "sdallocx", "nallocx", "mallctl", "malloc_conf", "malloc_message"];

/// The functions in which an allocator takes or frees blocks for itself, through its own entry points.
pub const HOUSEKEEPING: [&str; 17] = [
    "__malloc_arena_thread_freeres",
    "arena_thread_freeres",
    "tcache_thread_freeres",
    "tcache_thread_shutdown",
    "_mi_auto_process_done",
    "_mi_process_done",
    "_mi_thread_done",
    "mi_collect",
    "mi_heap_delete",
    "mi_heap_new",
    "mi_heap_new_ex",
    "mi_heap_new_in_arena",
    "mi_process_done",
    "mi_process_init",
    "mi_thread_done",
    "mi_thread_init",
    "_ZN8tcmalloc11ThreadCache18DestroyThreadCacheEPv",
];

/// Parts of the names of slow paths. A call of one from outside all entry points comes from an inlined fast path, or from
/// an entry point that this table lacks.
pub const SLOW_PATHS: [&str; 2] = ["mi_malloc_generic", "malloc_default"];

/// The ends of the names of the functions behind jemalloc's entry points, each with the entry point that it acts like.
pub const JEMALLOC_INNER_FUNCTIONS: [(&str, Option<&str>); 7] = [
    ("malloc_default", Some("malloc")),
    ("calloc_internal", Some("calloc")),
    ("do_rallocx", Some("rallocx")),
    ("free_default", Some("free")),
    ("sdallocx_default", Some("sdallocx")),
    ("realloc_internal", None),
    ("do_realloc_nonnull_zero", None),
];

/// The end of the name of a jemalloc function that only its `operator delete` calls. Builds without that operator have it too.
pub const JEMALLOC_PRIVATE_ENTRY: &str = "sdallocx_noflags";

/// The names of the parts of [`crate::plan::SlowSwitch`].
pub const JEMALLOC_SLOW_SWITCH: [&str; 2] = ["tsd_global_slow_count", "tsd_force_recompute"];

/// Google's tcmalloc has forms of `new` whose names start so. They take the size first, and return two registers.
pub const SIZE_RETURNING_NEW: [&str; 2] = ["__size_returning_new", "tcmalloc_size_returning_operator_new"];

type Group = (Effect, &'static [&'static str]);

/// The functions that every glibc has, and that the preload library exports.
#[rustfmt::skip]
const STANDARD: &[Group] = &[
    (Alloc(At(0)), &["malloc", "valloc", "pvalloc", "__libc_malloc"]),
    (Alloc(At(1)), &["aligned_alloc", "memalign", "__libc_memalign"]),
    (Alloc(Product(0)), &["calloc", "__libc_calloc"]),
    (AllocInto, &["posix_memalign"]),
    (Resize(At(1)), &["realloc", "__libc_realloc"]),
    (Free, &["free", "__libc_free"]),
];

/// The functions that only some processes have, and that shared allocators export.
#[rustfmt::skip]
const OPTIONAL: &[Group] = &[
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
        "mi_free_size_aligned", "mi_free_small", "tc_free", "tc_cfree", "tc_free_sized", "tc_delete",
        "tc_delete_sized", "tc_delete_nothrow", "tc_delete_aligned", "tc_delete_sized_aligned",
        "tc_delete_aligned_nothrow", "tc_deletearray", "tc_deletearray_sized", "tc_deletearray_nothrow",
        "tc_deletearray_aligned", "tc_deletearray_sized_aligned", "tc_deletearray_aligned_nothrow",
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
    // These came with mimalloc 3.
    (Alloc(At(0)), &[
        "mi_umalloc", "mi_uzalloc", "mi_umalloc_small", "mi_uzalloc_small", "mi_umalloc_aligned", "mi_uzalloc_aligned",
        "mi_malloc_reserve", "mi_zalloc_reserve",
    ]),
    (Alloc(At(1)), &[
        "mi_theap_malloc", "mi_theap_zalloc", "mi_theap_malloc_small", "mi_theap_zalloc_small",
        "mi_theap_malloc_aligned", "mi_theap_zalloc_aligned", "mi_theap_alloc_new", "mi_theap_alloc_new_nothrow",
        "mi_heap_zalloc_small", "mi_heap_malloc_reserve", "mi_heap_zalloc_reserve",
    ]),
    (Alloc(Words(0)), &["mi_wmalloc_small", "mi_wzalloc_small"]),
    (Alloc(Words(1)), &["mi_theap_wmalloc_small", "mi_theap_wzalloc_small"]),
    (Alloc(Product(0)), &["mi_ucalloc"]),
    (Alloc(Product(1)), &["mi_theap_calloc", "mi_theap_alloc_new_n"]),
    (Free, &[
        "mi_ufree", "mi_free_sized", "mi_free_sized_aligned", "mi_free_aligned_sized", "mi_free_small_nonnull",
        "mi_free_small_local", "mi_free_small_local_nonnull",
    ]),
    (Resize(At(1)), &["mi_urealloc", "mi_urealloc_aligned"]),
    (Resize(At(2)), &["mi_theap_realloc", "mi_theap_realloc_aligned", "mi_theap_rezalloc", "mi_theap_rezalloc_aligned"]),
    (Resize(AfterOldSize(2)), &["mi_rezalloc_sized", "mi_rezalloc_aligned_sized", "mi_rezalloc_aligned_at_sized"]),
    (Resize(AfterOldSize(3)), &[
        "mi_heap_rezalloc_sized", "mi_heap_rezalloc_aligned_sized", "mi_heap_rezalloc_aligned_at_sized",
        "mi_theap_rezalloc_sized", "mi_theap_rezalloc_aligned_sized",
    ]),
    (Unseen, &[
        "mi_recalloc_sized", "mi_recalloc_aligned_sized", "mi_recalloc_aligned_at_sized", "mi_heap_recalloc_sized",
        "mi_heap_recalloc_aligned_sized", "mi_heap_recalloc_aligned_at_sized",
    ]),
];

/// The functions that are found only where an allocator is linked in: those of Google's tcmalloc, and those that Redis
/// adds to its jemalloc.
#[rustfmt::skip]
const LINKED_IN: &[Group] = &[
    (Alloc(At(0)), &[
        "TCMallocInternalMalloc", "TCMallocInternalValloc", "TCMallocInternalPvalloc", "TCMallocInternalNew",
        "TCMallocInternalNewNothrow", "TCMallocInternalNewAligned", "TCMallocInternalNewAlignedNothrow",
        "TCMallocInternalNewArray", "TCMallocInternalNewArrayNothrow", "TCMallocInternalNewArrayAligned",
        "TCMallocInternalNewArrayAlignedNothrow", "_Znwm12__hot_cold_t", "_Znam12__hot_cold_t", "malloc_with_usize",
    ]),
    (Alloc(At(1)), &["TCMallocInternalMemalign", "TCMallocInternalAlignedAlloc"]),
    (Alloc(Product(0)), &["TCMallocInternalCalloc", "calloc_with_usize"]),
    (AllocInto, &["TCMallocInternalPosixMemalign"]),
    (Resize(At(1)), &["TCMallocInternalRealloc", "realloc_with_usize"]),
    (Resize(Product(1)), &["TCMallocInternalReallocArray"]),
    (Free, &[
        "TCMallocInternalFree", "TCMallocInternalCfree", "TCMallocInternalFreeSized",
        "TCMallocInternalFreeAlignedSized", "TCMallocInternalSdallocx", "TCMallocInternalDelete",
        "TCMallocInternalDeleteSized", "TCMallocInternalDeleteNothrow", "TCMallocInternalDeleteAligned",
        "TCMallocInternalDeleteSizedAligned", "TCMallocInternalDeleteAlignedNothrow", "TCMallocInternalDeleteArray",
        "TCMallocInternalDeleteArraySized", "TCMallocInternalDeleteArrayNothrow", "TCMallocInternalDeleteArrayAligned",
        "TCMallocInternalDeleteArraySizedAligned", "TCMallocInternalDeleteArrayAlignedNothrow", "free_with_usize",
    ]),
];

/// The standard functions come first in [`ENTRY_POINTS`].
pub const STANDARD_COUNT: usize = count(STANDARD);
/// With the optional ones that follow them, they are all that a shared library is searched for.
pub const EXPORTED_COUNT: usize = STANDARD_COUNT + count(OPTIONAL);

#[derive(Clone, Copy)]
pub struct EntryPoint {
    pub name: &'static str,
    pub effect: Effect,
}

pub static ENTRY_POINTS: [EntryPoint; EXPORTED_COUNT + count(LINKED_IN)] = {
    let mut all = [EntryPoint { name: "", effect: Unseen }; EXPORTED_COUNT + count(LINKED_IN)];
    let mut index = 0;
    let mut tables: &[&[Group]] = &[STANDARD, OPTIONAL, LINKED_IN];
    while let &[mut groups, ref later_tables @ ..] = tables {
        while let &[(effect, mut names), ref later_groups @ ..] = groups {
            while let [name, later_names @ ..] = names {
                all[index] = EntryPoint { name, effect };
                index += 1;
                names = later_names;
            }
            groups = later_groups;
        }
        tables = later_tables;
    }
    all
};

const fn count(groups: &[Group]) -> usize {
    match groups {
        [(_, names), rest @ ..] => names.len() + count(rest),
        [] => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_is_listed_once() {
        let names: std::collections::BTreeSet<_> = ENTRY_POINTS.iter().map(|entry| entry.name).collect();
        assert_eq!(names.len(), ENTRY_POINTS.len());
        assert!(!names.contains(""));
    }
}
