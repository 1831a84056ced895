//! Leak suppressions in LeakSanitizer's syntax.

#[derive(Debug, Default)]
pub struct Suppressions(Vec<String>);

impl Suppressions {
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines =
            text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let pattern = |(index, line): (usize, &str)| match line.strip_prefix("leak:") {
            Some(pattern) if !pattern.is_empty() => Ok(pattern.to_owned()),
            _ => Err(format!("line {} of the suppressions is {line:?}; write it as leak:PATTERN", index + 1)),
        };
        lines.map(pattern).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `name` is a function's, a file's or a module's.
    pub fn matches(&self, name: &str) -> bool {
        !name.is_empty() && self.0.iter().any(|pattern| matches(pattern, name))
    }
}

/// A pattern matches anywhere, unless `^` or `$` ties it to an end. `*` stands for any text.
fn matches(pattern: &str, mut name: &str) -> bool {
    let (is_at_start, pattern) = pattern.strip_prefix('^').map_or((false, pattern), |rest| (true, rest));
    let (is_at_end, pattern) = pattern.split_once('$').map_or((false, pattern), |(rest, _)| (true, rest));
    let last = pattern.matches('*').count();
    pattern.split('*').enumerate().all(|(index, part)| {
        let found = match (is_at_start && index == 0, is_at_end && index == last) {
            (true, true) => (name == part).then_some(0),
            (true, false) => name.starts_with(part).then_some(0),
            (false, true) => name.strip_suffix(part).map(str::len),
            (false, false) => name.find(part),
        };
        found.map(|start| name = &name[start + part.len()..]).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_have_wildcards_and_anchors() {
        let name = "app::Cache::put(Cache*)";
        for pattern in ["Cache", "^app::", "Cache*put", "^app*)$", "*", "Cache*)$"] {
            assert!(matches(pattern, name), "{pattern}");
        }
        for pattern in ["cache", "^Cache", "put$", "put*app", "^app$"] {
            assert!(!matches(pattern, name), "{pattern}");
        }
    }

    #[test]
    fn a_wrong_line_is_named() {
        assert!(Suppressions::parse("# known\r\n\r\n  leak:libfoo.so \r\n").unwrap().matches("libfoo.so.1"));
        assert!(Suppressions::parse("leak:a\nrace:b").unwrap_err().starts_with("line 2"));
        assert!(Suppressions::parse("leak:").is_err());
    }
}
