//! Knows the functions of glibc and musl by name, for a static program, where no module tells them from its own.
//!
//! It lists those that allocate or start a thread, since the others seldom stand in a heap's stacks.

use std::sync::LazyLock;

const PREFIXES: &str = "_IO_ _dl_ _nl_ __GI_ __libc_ __pthread_ pthread_ __gconv __nss_ __tz __vasprintf \
    __vfprintf __fopen __getdelim __strdup __strndup __opendir __alloc_dir __add_to_environ __tsearch __stdio_ __mmap __qsort \
    libc_start_ allocate_dtv";
const FUNCTIONS: &str = "__clone __clone3 clone clone3 start_thread _start_c allocate_stack tzset tzset_internal setenv \
    putenv setlocale newlocale strdup strndup wcsdup asprintf vasprintf printf fprintf vfprintf puts fputs fwrite fread \
    fgets putchar fopen fopen64 fdopen open_memstream getline getdelim opendir fdopendir scandir realpath getcwd glob \
    qsort qsort_r regcomp regexec getaddrinfo localtime localtime_r reallocarray aligned_alloc tsearch";

pub fn has_function(name: &str) -> bool {
    static LISTS: LazyLock<[Vec<&str>; 2]> =
        LazyLock::new(|| [PREFIXES, FUNCTIONS].map(|list| list.split(' ').collect()));
    let [prefixes, functions] = &*LISTS;
    prefixes.iter().any(|prefix| name.starts_with(prefix)) || functions.contains(&name)
}

/// Whether the file may be the C library's. It is empty for Debian's and Alpine's archives, which have no debug
/// information.
pub fn may_be_libc_file(file: &str) -> bool {
    file.is_empty() || file.contains("musl") || file.contains("glibc")
}
