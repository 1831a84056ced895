//! Tells the user's own code from libraries and from the runtime.

use memtrace_model::stacks::Origin;

use super::code::Module;
use super::scope::outermost_scope;
use super::{plumbing, scripts, source_file, static_libc};

/// The starts of the file names of the language runtimes, allocators and profilers.
const RUNTIME_MODULES: &[&str] = &[
    "libc.so",
    "libc-2",
    "ld-linux",
    "ld-2",
    "libpthread",
    "libdl.",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libstd-",
    "libjemalloc",
    "libmimalloc",
    "libtcmalloc",
    "ld-musl-",
    "vgpreload_",
    "libheaptrack",
    "libprofiler.",
    "memtrace-preload",
    "memfd:memtrace-preload",
];
const RUNTIME_NAMESPACES: &[&str] = &["std", "__gnu_cxx", "__gnu_debug", "__pstl", "__cxxabiv1", "__rustc", "tcmalloc"];
/// In other languages, such as C++, a user's own namespace may have one of these names.
const RUST_RUNTIME_NAMESPACES: &[&str] =
    &["core", "alloc", "hashbrown", "mimalloc", "jemallocator", "tikv_jemallocator"];
/// The folders of the standard library's hash table as a crate of its own, of a crate that stands in for libc, and of
/// global allocators.
const RUNTIME_CRATES: &[&str] =
    &["/hashbrown-", "/hashbrown/", "/rustix-", "/rustix/", "/mimalloc-", "/jemallocator-", "/tikv-jemallocator-"];
const RUNTIME_PREFIXES: &[&str] =
    &["operator new", "__rust_", "__rdl_", "__rg_", "__libc_start", "__cxa_", "<dhat::Alloc "];
/// jemalloc and gperftools leave their own frames in their dumps, also where they are linked into the program.
const ALLOCATOR_PREFIXES: &[&str] =
    &["je_", "_rjem_", "prof_backtrace", "prof_tctx_create", "prof_alloc_prep", "imalloc"];
const ALLOCATOR_FOLDERS: &[&str] = &["/jemalloc/src/", "/jemalloc/internal/", "jemalloc-sys-", "/gperftools/src/"];
const RUNTIME_FUNCTIONS: &[&str] =
    &["_start", "(below main)", "malloc", "calloc", "realloc", "memalign", "posix_memalign"];
const SYSTEM_LIBRARY_FOLDERS: &[&str] = &["/usr/lib", "/usr/lib64", "/lib", "/lib64"];

/// Whether a function belongs to the `memtrace-alloc` crate, whose frames are never shown.
pub fn is_recorder_frame(name: &str) -> bool {
    name.trim_start_matches('<').starts_with("memtrace_alloc::")
}

/// Judges a function by its name, by its source file, and by its module.
pub fn classify(name: &str, file: Option<&str>, module: &Module) -> Origin {
    if name.starts_with('[') && name.ends_with(']') {
        return Origin::Marker;
    }
    if module.is_kernel || name.ends_with("_[k]") {
        return Origin::Kernel;
    }
    if scripts::is_script_module(module) {
        return scripts::origin_of(name, file);
    }
    let module_name = module.name();
    if is_recorder_frame(name)
        || RUNTIME_FUNCTIONS.contains(&name)
        || RUNTIME_PREFIXES.iter().chain(ALLOCATOR_PREFIXES).any(|prefix| name.starts_with(prefix))
        || file.is_some_and(|file| ALLOCATOR_FOLDERS.iter().any(|folder| file.contains(folder)))
        || (file.is_none_or(static_libc::may_be_libc_file) && static_libc::has_function(name))
        || RUNTIME_MODULES.iter().any(|prefix| module_name.starts_with(prefix))
    {
        return Origin::Runtime;
    }
    let is_system_library =
        SYSTEM_LIBRARY_FOLDERS.iter().any(|folder| module.path.starts_with(folder)) && module_name.contains(".so");
    match origin_in_source(name, file.unwrap_or_default()) {
        Origin::Own if is_system_library => Origin::Library,
        origin => origin,
    }
}

/// Weighs a function's scope against its file, which is empty if it is unknown.
fn origin_in_source(name: &str, file: &str) -> Origin {
    let by_file = source_file::origin_of(file);
    let scope = outermost_scope(name);
    // Without a file, a name of C++ is known by its parameters.
    let is_rust = if file.is_empty() { !name.trim_end_matches(" const").ends_with(')') } else { file.ends_with(".rs") };
    let is_runtime_scope =
        |scope: &str| RUNTIME_NAMESPACES.contains(&scope) || (is_rust && RUST_RUNTIME_NAMESPACES.contains(&scope));
    let is_runtime_crate = by_file == Origin::Library && RUNTIME_CRATES.iter().any(|folder| file.contains(folder));
    // `<Vec<Row> as Sink>::put` is named after a type of the standard library, whoever wrote it.
    let is_trait_method = name.starts_with('<') && file.ends_with(".rs");
    if is_runtime_crate || (scope.is_some_and(is_runtime_scope) && !is_trait_method) {
        return Origin::Runtime;
    }
    // A macro can put a line of the standard library into the user's function, whose scope then tells better. The
    // crates that the standard library depends on have scopes of their own, and no such macros.
    let is_line_of_macro = by_file == Origin::Runtime
        && scope.is_some_and(|scope| !is_runtime_scope(scope))
        && !file.starts_with("/rust/deps/");
    let is_library_scope = |scope: &str| ["asio", "boost"].contains(&scope) || plumbing::is_executor_crate(scope);
    if by_file != Origin::Own && !is_line_of_macro {
        by_file
    } else if plumbing::is_event_loop(name) || (file.is_empty() && scope.is_some_and(is_library_scope)) {
        Origin::Library
    } else {
        Origin::Own
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn goes_by_module_name_and_file() {
        for (name, file, path, origin) in [
            ("std::vector<app::Row>::reserve(unsigned long)", None, "/srv/app", Origin::Runtime),
            ("parse(std::string const&)", None, "/srv/app", Origin::Own),
            ("operator new(unsigned long, std::align_val_t)", None, "/srv/app", Origin::Runtime),
            ("<app::Row as core::clone::Clone>::clone", None, "/srv/app", Origin::Own),
            ("<T as alloc::slice::ConvertVec>::to_vec", None, "/srv/app", Origin::Runtime),
            ("<&mut alloc::string::String as app::Sink>::put", None, "/srv/app", Origin::Runtime),
            ("app::load", Some("/rustc/abc/library/alloc/src/macros.rs"), "/srv/app", Origin::Own),
            ("serde::de::run", Some("/home/a/.cargo/registry/src/serde/de.rs"), "/srv/app", Origin::Library),
            ("void std::swap<int, long>(int&, int&)", Some("move.h"), "/srv/app", Origin::Runtime),
            ("std::pair<int, int> app::split<int>(int)", None, "/srv/app", Origin::Own),
            ("basic_string<>", Some("basic_string.h"), "/srv/app", Origin::Runtime),
            ("core::Engine::load(int) const", None, "/srv/app", Origin::Own),
            ("core::Engine::load", Some("/srv/src/engine.cpp"), "/srv/app", Origin::Own),
            ("core::ptr::drop_in_place<(u8, u8)>", None, "/srv/app", Origin::Runtime),
            ("strdup", None, "/lib/x86_64-linux-gnu/libc.so.6", Origin::Runtime),
            ("_IO_file_doallocate", None, "/srv/static", Origin::Runtime),
            ("strdup", None, "/srv/static", Origin::Runtime),
            ("strdup", Some("/srv/src/text.c"), "/srv/static", Origin::Own),
            ("destructor", None, "/tmp/memtrace-0/memtrace-preload-1a2b3c4d.so", Origin::Runtime),
            ("destructor", None, "/memfd:memtrace-preload-1a2b3c4d.so", Origin::Runtime),
            ("SSL_new", None, "/usr/lib/libssl.so.3", Origin::Library),
            ("main", None, "/usr/lib/postgresql/bin/postgres", Origin::Own),
            ("tokio::runtime::task::core::Cell<T,S>::new", None, "/srv/app", Origin::Library),
            ("boost::any::holder<int>::clone() const", None, "/srv/app", Origin::Library),
        ] {
            assert_eq!(classify(name, file, &Module { path: path.into(), ..Module::default() }), origin, "{name}");
        }
    }

    #[test]
    fn the_file_decides_where_the_name_does_not() {
        for (name, file, origin) in [
            ("push<u8, alloc::alloc::Global>", "/rustc/1/library/alloc/src/vec/mod.rs", Origin::Runtime),
            ("push<u8, alloc::alloc::Global>", "/app/src/queue.rs", Origin::Own),
            ("{closure#0}<app::Row>", "/cargo/registry/serde-1.0.1/src/de.rs", Origin::Library),
            ("reserve<app::Row>", "/cargo/registry/hashbrown-0.15.2/src/raw/mod.rs", Origin::Runtime),
            ("gimli::read::line::parse", "/rust/deps/gimli-0.31.1/src/read/line.rs", Origin::Runtime),
            ("<alloc::vec::Vec<u8> as app::Sink>::put", "/app/src/sink.rs", Origin::Own),
            ("<alloc::vec::Vec<T> as serde::Serialize>::run", "/cargo/registry/serde-1.0.1/src/a.rs", Origin::Library),
            ("<alloc::vec::Vec<T> as core::clone::Clone>::clone", "/rustc/1/library/alloc/src/a.rs", Origin::Runtime),
            ("_M_allocate<std::string>", "/usr/include/c++/12/bits/stl_vector.h", Origin::Runtime),
        ] {
            assert_eq!(classify(name, Some(file), &Module::at(b"/srv/app")), origin, "{name}");
        }
    }
}
