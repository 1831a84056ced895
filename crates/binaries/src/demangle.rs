use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// Back-references let a short symbol expand without bound.
const MAX_NAME_LENGTH: usize = 16 << 10;
/// The compiler's marks on a split-off or specialised copy, which should count as the function itself.
const COPY_MARKS: [&str; 8] = [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias", "@"];

pub fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || name.starts_with(b"_R")
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_LENGTH { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}

/// A C++ or Rust name as in the source, without a return type or a hash; any other as it is.
pub fn demangle(raw: &[u8]) -> String {
    let whole = String::from_utf8_lossy(raw);
    let name = COPY_MARKS.iter().fold(&*whole, |name, mark| match name.find(mark) {
        // Rust writes `::` as `..`, so `..cold` is a path.
        Some(at) if at > 0 && !name[..at].ends_with('.') => &name[..at],
        _ => name,
    });
    let mut out = Bounded(String::new());
    let is_done = match rustc_demangle::try_demangle(name) {
        _ if !is_mangled(raw) => false,
        Ok(rust) => write!(out, "{rust:#}").is_ok(),
        Err(_) => Symbol::new(name.as_bytes())
            .is_ok_and(|symbol| symbol.structured_demangle(&mut out, &DemangleOptions::new().no_return_type()).is_ok()),
    };
    if is_done { out.0.replace("[abi:cxx11]", "") } else { name.into() }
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
