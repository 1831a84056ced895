//! Tells the user's own scripts from libraries, in traces that have frames of Python or of generated code.

use std::collections::BTreeSet;
use std::path::Path;

use memtrace_format::{GENERATED_MODULE, PYTHON_MODULE};
use memtrace_model::stacks::{Function, Origin};

use super::code::{Code, Module};

/// Parts of the paths of standard libraries and installed packages.
const LIBRARY_FOLDERS: &[&str] =
    &["/lib/python3", "/lib64/python3", "/site-packages/", "/dist-packages/", "/node_modules/"];
/// The starts of the names that runtimes give the files of their built-in code, and of code that a library has written.
const BUILT_IN_FILES: &[&str] = &["<frozen ", "<string>", "<attrs ", "node:"];
const JAVA_PACKAGES: &[&str] = &["java.", "javax.", "jdk.", "sun.", "com.sun."];
/// The starts of the file names of the programs that run scripts.
const RUNTIMES: &[&str] = &["python3", "libpython3", "libnode.", "libjvm.", "libjava.", "libjli."];
const LAUNCHERS: &[&str] = &["python", "node", "java"];

pub fn is_script_module(module: &Module) -> bool {
    [PYTHON_MODULE, GENERATED_MODULE].iter().any(|path| module.path == Path::new(path))
}

pub fn is_script_function(function: &Function) -> bool {
    [PYTHON_MODULE, GENERATED_MODULE].contains(&function.module.as_str())
}

/// The end of a script's path, which stays the same when each release is installed in a folder of its own.
pub fn lasting_name(path: &str) -> &str {
    let package_or_file = path.strip_suffix("/__init__.py").unwrap_or(path);
    &path[package_or_file.rfind('/').map_or(0, |slash| slash + 1)..]
}

/// Judges a function of a script module.
pub fn origin_of(name: &str, file: Option<&str>) -> Origin {
    let is_library = match file.filter(|file| !file.is_empty()) {
        Some(file) => is_installed(file) || BUILT_IN_FILES.iter().any(|start| file.starts_with(start)),
        // A JVM writes `TYPE CLASS.METHOD(TYPES)`. A name without arguments is that of a runtime's stub.
        None => name.split_once('(').is_none_or(|(start, _)| {
            JAVA_PACKAGES
                .iter()
                .any(|package| start.rsplit(' ').next().is_some_and(|method| method.starts_with(package)))
        }),
    };
    if is_library { Origin::Library } else { Origin::Own }
}

fn is_installed(path: &str) -> bool {
    LIBRARY_FOLDERS.iter().any(|folder| path.contains(folder))
}

/// If the user has scripts of their own, the native code that runs those counts as a library.
pub fn demote_hosts(code: &mut Code) {
    let is_own_script = |function: &Function| function.origin == Origin::Own && is_script_function(function);
    if !code.functions.iter().any(is_own_script) {
        return;
    }
    let module_paths = code.modules.iter().filter_map(|module| module.path.to_str());
    let hosts = ScriptHosts::new(code.files.iter().map(String::as_str).chain(module_paths));
    let names: BTreeSet<_> = code.modules.iter().filter(|module| hosts.contains(module)).map(Module::name).collect();
    for function in code.functions.iter_mut().filter(|function| function.origin == Origin::Own) {
        if names.contains(&function.module) {
            function.origin = Origin::Library;
        }
    }
}

/// The native modules that serve a trace's scripts, and so are not the user's own code.
struct ScriptHosts {
    /// The `lib` folders of Python's installations, where conda keeps libraries such as SQLite.
    folders: BTreeSet<String>,
}

impl ScriptHosts {
    /// `paths` are those of all source files and modules.
    fn new<'a>(paths: impl Iterator<Item = &'a str>) -> Self {
        Self {
            folders: paths.filter_map(|path| Some(format!("{}/lib/", path.split_once("/lib/python3")?.0))).collect(),
        }
    }

    fn contains(&self, module: &Module) -> bool {
        let (name, path) = (module.name(), module.path.to_string_lossy());
        LAUNCHERS.contains(&name.as_str())
            || RUNTIMES.iter().any(|start| name.starts_with(start))
            || is_installed(&path)
            || (name.contains(".so") && self.folders.iter().any(|folder| path.starts_with(folder)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_the_users_unless_it_is_installed_or_built_in() {
        for (name, file, origin) in [
            ("load", Some("/srv/app/jobs.py"), Origin::Own),
            ("loads", Some("/usr/lib/python3.11/json/__init__.py"), Origin::Library),
            ("concat", Some("/srv/app/.venv/lib/python3.12/site-packages/pandas/core.py"), Origin::Library),
            ("_find_and_load", Some("<frozen importlib._bootstrap>"), Origin::Library),
            ("alloc", Some("node:buffer"), Origin::Library),
            ("java.lang.String app.Cache.key(int)", None, Origin::Own),
            ("long jdk.internal.misc.Unsafe.allocateMemory0(long)", None, Origin::Library),
            ("Interpreter", None, Origin::Library),
        ] {
            assert_eq!(origin_of(name, file), origin, "{name}");
        }
    }

    #[test]
    fn the_interpreter_and_what_is_installed_with_it_are_hosts() {
        let hosts = ScriptHosts::new(["/opt/env/lib/python3.12/os.py", "/srv/app.py"].into_iter());
        let paths =
            ["/opt/env/bin/python3.12", "/opt/env/lib/libsqlite3.so.0", "/srv/fast.cpython-312.so", "/srv/game"];
        assert_eq!(paths.map(|path| hosts.contains(&Module::at(path.as_bytes()))), [true, true, false, false]);
    }
}
