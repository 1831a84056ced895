//! Parses the running kernel's list of symbols.

use crate::address::RuntimeAddress;

pub const PATH: &str = "/proc/kallsyms";

/// One line of the list. A symbol has no size, and so lasts until the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    /// It is 0 for all symbols if the kernel hides its addresses from this user.
    pub address: RuntimeAddress,
    pub name: &'a str,
    pub is_function: bool,
    /// The loadable module, or `bpf`. It is `None` for the kernel's own image.
    pub module: Option<&'a str>,
}

/// The symbols in the order of their lines, which is not always that of their addresses.
pub fn parse(text: &str) -> impl Iterator<Item = KernelSymbol<'_>> {
    text.lines().filter_map(parse_line)
}

/// A line is `ADDRESS TYPE NAME`, perhaps followed by `[MODULE]`. The types are those of `nm`.
fn parse_line(line: &str) -> Option<KernelSymbol<'_>> {
    let mut fields = line.split_ascii_whitespace();
    Some(KernelSymbol {
        address: u64::from_str_radix(fields.next()?, 16).ok()?,
        is_function: matches!(fields.next()?, "t" | "T" | "w" | "W"),
        name: fields.next()?,
        module: fields.next().map(|module| module.trim_matches(['[', ']'])),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_data_and_modules_are_told_apart() {
        let text =
            "ffffffff9a000000 T _text\nnot a symbol\n0000000000000000 D jiffies\nffffffffc0001000 t probe\t[kvm]\n";
        let expected = [
            KernelSymbol { address: 0xffff_ffff_9a00_0000, name: "_text", is_function: true, module: None },
            KernelSymbol { address: 0, name: "jiffies", is_function: false, module: None },
            KernelSymbol { address: 0xffff_ffff_c000_1000, name: "probe", is_function: true, module: Some("kvm") },
        ];
        assert_eq!(parse(text).collect::<Vec<_>>(), expected);
    }
}
