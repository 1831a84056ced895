//! Tells the user which modules lack names, and what to do about it.

use memtrace_model::diagnostic::{self, DiagnosticKind};
use memtrace_model::names::file_name;
use memtrace_model::summary::{Diagnostic, ModuleStatus, SymbolStatus};

use super::stand_ins;

const MAX_LISTED_MODULES: usize = 5;
const ANOTHER_BUILD: &str =
    ": the file at that path is another build, or newer than the trace; restore the recorded one";
const NOT_FOUND: &str = ": no matching file was found";

/// A module whose files were looked for.
pub struct SearchedModule {
    pub status: ModuleStatus,
    /// Whether a file was used that only its path ties to the trace.
    pub is_unverified: bool,
}

impl SearchedModule {
    /// Modules such as `[vdso]` have no file that anyone could supply, so they are never reported.
    fn has_status(&self, symbols: SymbolStatus) -> bool {
        self.status.symbols == symbols && (self.status.path.contains('/') || self.status.path == stand_ins::KERNEL)
    }

    /// Without a file, a module can still have the names that the trace itself holds.
    fn has_names(&self) -> bool {
        self.status.named_frames > 0
    }
}

/// One message, which lists the modules that it applies to between its two parts.
struct Problem {
    kind: DiagnosticKind,
    applies_to: fn(&SearchedModule) -> bool,
    before: &'static str,
    after: &'static str,
}

const PROBLEMS: [Problem; 6] = [
    Problem {
        kind: diagnostic::BINARY_CHANGED,
        applies_to: |module| module.has_status(SymbolStatus::Mismatch) && module.has_names(),
        before: "no lines or inlined frames for",
        after: ANOTHER_BUILD,
    },
    Problem {
        kind: diagnostic::BINARY_CHANGED,
        applies_to: |module| module.has_status(SymbolStatus::Mismatch) && !module.has_names(),
        before: "no names for",
        after: ANOTHER_BUILD,
    },
    Problem {
        kind: diagnostic::MISSING_SYMBOLS,
        applies_to: |module| module.has_status(SymbolStatus::Missing) && module.has_names(),
        before: "no lines or inlined frames for",
        after: NOT_FOUND,
    },
    Problem {
        kind: diagnostic::MISSING_SYMBOLS,
        applies_to: |module| module.has_status(SymbolStatus::Missing) && !module.has_names(),
        before: "no names for",
        after: NOT_FOUND,
    },
    Problem {
        kind: diagnostic::STRIPPED,
        applies_to: |module| {
            module.has_status(SymbolStatus::Exports) && module.status.named_frames < module.status.frames
        },
        before: "only exported functions have names in",
        after: "; install or keep the debug files",
    },
    Problem {
        kind: diagnostic::UNVERIFIED_SYMBOLS,
        applies_to: |module| module.is_unverified,
        before: "the trace has no build id for",
        after: ", so names are right only if the files are unchanged",
    },
];

/// One diagnostic for each problem that any of the modules has.
pub fn diagnose(modules: &[SearchedModule]) -> Vec<Diagnostic> {
    let describe = |problem: &Problem| {
        let affected = modules.iter().filter(|module| (problem.applies_to)(module));
        let names: Vec<_> = affected.map(|module| file_name(&module.status.path)).collect();
        (!names.is_empty()).then(|| Diagnostic {
            code: problem.kind.code.into(),
            message: format!("{} {}{}", problem.before, list(&names), problem.after),
        })
    };
    PROBLEMS.iter().filter_map(describe).collect()
}

fn list(names: &[&str]) -> String {
    match names.split_at_checked(MAX_LISTED_MODULES) {
        Some((listed, others @ [_, ..])) => format!("{} and {} more", listed.join(", "), others.len()),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_files_are_listed_briefly_and_without_the_vdso() {
        let missing = |path: &str| SearchedModule {
            status: ModuleStatus {
                path: path.into(),
                id: None,
                symbols: SymbolStatus::Missing,
                frames: 1,
                named_frames: 0,
            },
            is_unverified: false,
        };
        let modules = ["[vdso]", "/a", "/b", "/c", "/d", "/e", "/f", "/g"].map(missing);
        let messages = |modules| diagnose(modules).into_iter().map(|diagnostic| diagnostic.message).collect::<Vec<_>>();
        assert_eq!(messages(&modules), ["no names for a, b, c, d, e and 2 more: no matching file was found"]);
        assert_eq!(messages(&modules[..6]), ["no names for a, b, c, d, e: no matching file was found"]);
        assert_eq!(diagnose(&modules[..1]), []);
    }
}
