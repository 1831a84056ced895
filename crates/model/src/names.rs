//! Function names and other text from a trace, made fit to read.

/// The name without template arguments, parameters and return type: `std::vector<…>::push_back`.
///
/// It reads the demangled name from left to right. At each opening bracket it skips to the matching one, and decides
/// from what came before whether that group is kept, abbreviated or dropped.
pub fn shorten(name: &str) -> String {
    if name.starts_with('[') || !name.contains(['<', '(']) {
        return name.into();
    }
    let is_in_identifier = |character: char| character.is_alphanumeric() || character == '_';
    let mut short = String::with_capacity(name.len());
    // Only a function template has a return type. The spaces in other names, as in `thunk to f()`, are part of them.
    let mut rest = if name.contains(">(") { without_return_type(name) } else { name };
    while let Some(first) = rest.chars().next() {
        let length = match first {
            _ if short.strip_suffix("operator").is_some_and(|before| !before.ends_with(is_in_identifier)) => {
                let length = operator_length(rest);
                short.push_str(&rest[..length]);
                length
            }
            '(' if rest.starts_with("(anonymous namespace)::") => "(anonymous namespace)::".len(),
            // Rust's `<Type as Trait>::method` is best known by its type.
            '<' if short.is_empty() => {
                let length = group_length(rest);
                let inner = rest[1..length].trim_end_matches('>');
                let self_type = &inner[..inner.find(['<', ' ']).unwrap_or(inner.len())];
                short.push_str(if self_type.contains("::") { self_type } else { &rest[..length] });
                length
            }
            '<' if !short.ends_with('.') => {
                short.push_str("<…>");
                group_length(rest)
            }
            '{' => {
                let length = group_length(rest);
                short.push_str(&shorten_braces(&rest[..length]));
                length
            }
            // In Go's `pkg.(*Type).Method`, the parentheses hold the receiver, which is part of the name. So are
            // Python's `outer.<locals>.<lambda>` and Java's `Type.<init>`.
            '(' | '<' if short.ends_with('.') => {
                let length = group_length(rest);
                short.push_str(&rest[..length]);
                length
            }
            // Parameters are dropped together with what follows them, such as `const`, up to any inner name.
            '(' => {
                let length = group_length(rest);
                length + rest[length..].find("::").unwrap_or(rest.len() - length)
            }
            _ => {
                short.push(first);
                first.len_utf8()
            }
        };
        rest = &rest[length..];
    }
    short.truncate(short.trim_end().len());
    if short.is_empty() { name.into() } else { short }
}

/// Other tools write a C++ template's return type before its name, as in `void std::swap<int>(int&, int&)`.
pub fn without_return_type(name: &str) -> &str {
    let (mut depth, mut start) = (0, 0);
    for (index, character) in name.char_indices() {
        match character {
            _ if depth == 0 && (character == '(' || name[index..].starts_with("operator")) => return &name[start..],
            '<' | '{' => depth += 1,
            '>' | '}' => depth -= 1,
            ' ' if depth == 0 => start = index + 1,
            _ => {}
        }
    }
    name
}

/// A lambda loses its parameters. It keeps its number unless it is the first of its function.
fn shorten_braces(group: &str) -> String {
    match group.strip_prefix("{lambda").map(|rest| rest.rsplit_once('#')) {
        None => group.into(),
        Some(None | Some((_, "1}"))) => "{lambda}".into(),
        Some(Some((_, number))) => format!("{{lambda#{number}"),
    }
}

/// The length in bytes of the symbol that follows `operator`, such as `()` or `<<=`. It is at least one character.
fn operator_length(text: &str) -> usize {
    if text.starts_with("()") {
        return 2;
    }
    let symbol_length = text.find(|c: char| !"<>=!+-*/%&|^~,[]".contains(c)).unwrap_or(text.len());
    symbol_length.max(text.chars().next().map_or(0, char::len_utf8))
}

/// The length in bytes up to and including the bracket that closes the first one.
fn group_length(text: &str) -> usize {
    let mut depth = 0usize;
    let mut previous = ' ';
    for (index, c) in text.char_indices() {
        match c {
            '<' | '(' | '{' => depth += 1,
            // The arrow of a return type closes nothing.
            '>' if previous == '-' => {}
            '>' | ')' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 {
            return index + c.len_utf8();
        }
        previous = c;
    }
    text.len()
}

/// The last part of a short name: `push_back`.
pub fn leaf_of(short: &str) -> &str {
    short.rsplit("::").next().unwrap_or(short).trim_end_matches("<…>")
}

/// The first digits of a commit's hash. Any other name of a commit, such as a tag, stays whole.
pub fn short_commit(commit: &str) -> &str {
    let is_hash = commit.len() >= 12 && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash { &commit[..8] } else { commit }
}

/// Whether the name is that of a thin layer over malloc, such as `xmalloc` or `g_strdup`.
pub fn is_allocator(name: &str) -> bool {
    is_allocator_leaf(&leaf_of(&shorten(name)).to_lowercase())
}

/// The same, for the last part of a short name in lower case.
pub(crate) fn is_allocator_leaf(leaf: &str) -> bool {
    ["malloc", "calloc", "realloc", "memalign", "strdup", "strndup", "memdup"].iter().any(|word| leaf.contains(word))
}

/// Whether it stands in for a name, as `libc.so.6+0x1a2b` and `0x7f1a2b` do.
pub fn is_address(name: &str) -> bool {
    let last_part = name.rsplit('+').next().unwrap_or(name);
    last_part.strip_prefix("0x").is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// The file's name with the line, as in `file.c:12`.
pub fn source_location(file: Option<&str>, line: Option<u32>) -> Option<String> {
    let name = file_name(file?);
    Some(line.map_or(name.into(), |line| format!("{name}:{line}")))
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Replaces control characters, so that the text cannot move a terminal's cursor or start a line of its own.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}

/// Quotes the word if a POSIX shell would not read it as it is.
pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-+=/.,:@%".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortens_cpp_rust_and_go() {
        for (long, short) in [
            ("std::vector<int, std::allocator<int> >::push_back(int const&)", "std::vector<…>::push_back"),
            ("(anonymous namespace)::Cache::get(char const*) const", "Cache::get"),
            ("operator new[](unsigned long)", "operator new[]"),
            ("Parser::parse_operator(std::string const&)", "Parser::parse_operator"),
            ("void app::split<int>(int)", "app::split<…>"),
            ("std::pair<int, int> const& (anonymous namespace)::first<int>(int)", "first<…>"),
            ("void* operator new<Pool>(unsigned long, Pool&)", "operator new<…>"),
            ("non-virtual thunk to Cache<int>::get()", "non-virtual thunk to Cache<…>::get"),
            ("Matrix::operator<<(int)", "Matrix::operator<<"),
            ("run(int)::{lambda(int)#1}::operator()(int) const", "run::{lambda}::operator()"),
            ("run(int)::{lambda(int)#2}::operator()(int) const", "run::{lambda#2}::operator()"),
            ("<alloc::vec::Vec<T,A> as core::clone::Clone>::clone", "alloc::vec::Vec::clone"),
            ("<T as core::convert::Into<U>>::into", "<T as core::convert::Into<U>>::into"),
            ("app::spawn<fn() -> u8>::{{closure}}", "app::spawn<…>::{{closure}}"),
            ("net/http.(*conn).serve", "net/http.(*conn).serve"),
            ("load.<locals>.<lambda>", "load.<locals>.<lambda>"),
            ("[truncated]", "[truncated]"),
            ("((é", "((é"),
            ("<", "<"),
        ] {
            assert_eq!(shorten(long), short);
        }
    }

    #[test]
    fn quotes_for_the_shell() {
        assert_eq!(shell_word("a/b.c"), "a/b.c");
        assert_eq!(shell_word("it's $x"), r"'it'\''s $x'");
        assert_eq!(printable("a\x1b[2J\n"), "a\u{fffd}[2J\u{fffd}");
    }
}
