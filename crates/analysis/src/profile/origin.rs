//! Tells the user's own code from libraries and from the runtime.

use memtrace_model::stacks::Origin;

use super::code::Module;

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
    "vgpreload_",
    "libheaptrack",
];
const RUNTIME_NAMESPACES: &[&str] = &["std", "core", "alloc", "hashbrown", "__gnu_cxx", "__cxxabiv1", "__rustc"];
const RUNTIME_PREFIXES: &[&str] = &["operator new", "__rust_", "__rdl_", "__rg_", "__libc_start", "__cxa_"];
const RUNTIME_FUNCTIONS: &[&str] = &["_start", "malloc", "calloc", "realloc", "memalign", "posix_memalign"];
const RUNTIME_SOURCES: &[&str] = &["/rustc/", "/include/c++/"];
const LIBRARY_SOURCES: &[&str] = &["/.cargo/registry/", "/.cargo/git/", "/usr/include/"];
const SYSTEM_LIBRARY_FOLDERS: &[&str] = &["/usr/lib", "/usr/lib64", "/lib", "/lib64"];

/// The path that a name belongs to: for Rust's `<Type as Trait>::method` the type's, or if it has none, the trait's.
fn defining_path(name: &str) -> &str {
    let Some(mut subject) = name.strip_prefix('<').filter(|rest| rest.contains(">::")) else { return name };
    for prefix in ["<", "&", "mut ", "*const ", "*mut ", "[", "dyn "] {
        subject = subject.trim_start_matches(prefix);
    }
    let has_path = subject.split(['<', ' ', '>']).next().is_some_and(|head| head.contains("::"));
    if has_path { subject } else { subject.split_once(" as ").map_or("core::", |(_, of_trait)| of_trait) }
}

/// Whether a function belongs to the `memtrace-alloc` crate, whose frames are never shown.
pub fn is_recorder_frame(name: &str) -> bool {
    name.trim_start_matches('<').starts_with("memtrace_alloc::")
}

/// Judges a function by its name, by the source file of one of its frames, and by its module.
pub fn classify(name: &str, file: Option<&str>, module: &Module) -> Origin {
    let module_name = module.name();
    let is_in = |folders: &[&str]| file.is_some_and(|file| folders.iter().any(|folder| file.contains(folder)));
    let namespace = defining_path(name).split_once("::").map(|(first, _)| first);
    // A macro can put a line of the standard library into the user's function, so a qualified name decides alone.
    let is_runtime_name = match namespace {
        Some(namespace) => RUNTIME_NAMESPACES.contains(&namespace),
        None => RUNTIME_FUNCTIONS.contains(&name) || is_in(RUNTIME_SOURCES),
    };
    let is_system_library =
        SYSTEM_LIBRARY_FOLDERS.iter().any(|folder| module.path.starts_with(folder)) && module_name.contains(".so");
    if name.starts_with('[') && name.ends_with(']') {
        Origin::Marker
    } else if module.is_kernel || name.ends_with("_[k]") {
        Origin::Kernel
    } else if is_runtime_name
        || is_recorder_frame(name)
        || RUNTIME_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || RUNTIME_MODULES.iter().any(|prefix| module_name.starts_with(prefix))
    {
        Origin::Runtime
    } else if is_system_library || is_in(LIBRARY_SOURCES) {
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
            ("strdup", None, "/lib/x86_64-linux-gnu/libc.so.6", Origin::Runtime),
            ("SSL_new", None, "/usr/lib/libssl.so.3", Origin::Library),
            ("main", None, "/usr/lib/postgresql/bin/postgres", Origin::Own),
        ] {
            assert_eq!(classify(name, file, &Module { path: path.into(), ..Module::default() }), origin, "{name}");
        }
    }
}
