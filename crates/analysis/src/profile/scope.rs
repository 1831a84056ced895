//! The scopes in the demangled name of a function.

use memtrace_model::names::without_return_type;

/// The path that a name belongs to: for Rust's `<Type as Trait>::method` the type's, or if it has none, the trait's.
pub fn defining_path(name: &str) -> &str {
    let Some(mut subject) = name.strip_prefix('<').filter(|rest| rest.contains(">::")) else { return name };
    for prefix in ["<", "&", "mut ", "*const ", "*mut ", "[", "dyn "] {
        subject = subject.trim_start_matches(prefix);
    }
    let has_path = subject.split(['<', ' ', '>']).next().is_some_and(|head| head.contains("::"));
    if has_path { subject } else { subject.split_once(" as ").map_or("core::", |(_, of_trait)| of_trait) }
}

/// The outermost namespace, crate or class. The `::` in the arguments of `push<u8, alloc::Global>` makes none.
pub fn outermost_scope(name: &str) -> Option<&str> {
    let (head, _) = defining_path(without_return_type(name)).split_once("::")?;
    (!head.contains(['<', '('])).then_some(head)
}

/// Whether `path` is `scope` or lies in it. `tokio::task_local` does not lie in `tokio::task`.
pub fn is_within(path: &str, scope: &str) -> bool {
    path.strip_prefix(scope).is_some_and(|rest| !rest.starts_with(|next: char| next.is_alphanumeric() || next == '_'))
}
