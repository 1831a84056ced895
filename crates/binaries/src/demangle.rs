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
    CLONE_SUFFIXES.iter().fold(name, |name, suffix| match name.find(suffix) {
        // Rust writes `::` as `..`, so `..cold` is a path.
        Some(start) if start > 0 && !name[..start].ends_with('.') => &name[..start],
        _ => name,
    })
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
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(demangle(raw.as_bytes()), name);
        }
    }
}
