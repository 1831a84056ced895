//! Turns the symbol names of C++ and Rust back into those of the source.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// Back-references let a short symbol expand without bound.
const MAX_NAME_LENGTH: usize = 16 << 10;
/// What compilers append to a split-off or specialised copy of a function, and linkers to a version of it. Each should
/// count as the function itself.
const CLONE_SUFFIXES: [&str; 8] =
    [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias", "@"];

pub fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || name.starts_with(b"_R")
}

/// A C++ or Rust name as in the source, without a return type or a hash. Any other name only loses its clone suffix.
pub fn demangle(raw: &[u8]) -> String {
    let text = String::from_utf8_lossy(raw);
    let name = strip_clone_suffixes(&text);
    let demangled = if is_mangled(raw) { try_demangle(name) } else { None };
    demangled.unwrap_or_else(|| name.into())
}

fn strip_clone_suffixes(name: &str) -> &str {
    // No linker's symbol has these. A JIT compiler's name does, and its path may have anything, as `@babel/core` has.
    if name.contains([' ', '/', ':']) {
        return name;
    }
    CLONE_SUFFIXES.iter().fold(name, |name, suffix| {
        let mut starts = name.match_indices(suffix).map(|(start, _)| start);
        starts
            .find(|&start| is_suffix(&name[..start], suffix, &name[start + suffix.len()..]))
            .map_or(name, |start| &name[..start])
    })
}

/// Go joins names with dots, as in `main.coldStart` and `main.part.String`, and Rust writes `::` as `..`.
fn is_suffix(before: &str, suffix: &str, after: &str) -> bool {
    let ends_there = match suffix {
        "@" => true,
        _ if suffix.ends_with('.') => after.starts_with(|first: char| first.is_ascii_digit() || suffix == ".llvm."),
        _ => after.is_empty() || after.starts_with(['.', '@']),
    };
    ends_there && !before.is_empty() && !before.ends_with('.')
}

/// Rust is tried first, since its older names are also valid C++ names.
fn try_demangle(name: &str) -> Option<String> {
    let mut out = BoundedString(String::new());
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        write!(out, "{rust:#}").ok()?;
    } else {
        let options = DemangleOptions::new().no_return_type();
        Symbol::new(name.as_bytes()).ok()?.structured_demangle(&mut out, &options).ok()?;
    }
    Some(out.0.replace("[abi:cxx11]", ""))
}

/// A string that refuses to grow beyond [`MAX_NAME_LENGTH`].
struct BoundedString(String);

impl Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_LENGTH { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn cpp_rust_and_c() {
        for (raw, name) in [
            ("_ZN5Audit8rememberEi.cold", "Audit::remember(int)"),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            ("_ZN3app4main17h0123456789abcdefE", "app::main"),
            ("_RNvCs1234_3app4main", "app::main"),
            ("_ZN3app15$LT$a..cold$GT$17h0123456789abcdefE", "app::<a::cold>"),
            ("parse.isra.0", "parse"),
            ("parse.part.0.cold.1", "parse"),
            ("main.coldStart", "main.coldStart"),
            ("main.part.String", "main.part.String"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_Zbroken", "_Zbroken"),
            ("JS:*f /node_modules/@acme/x.js:1", "JS:*f /node_modules/@acme/x.js:1"),
            ("py::load:/srv/cache.cold.py", "py::load:/srv/cache.cold.py"),
            ("each@app.rb:7", "each@app.rb:7"),
        ] {
            assert_eq!(demangle(raw.as_bytes()), name);
        }
    }
}
