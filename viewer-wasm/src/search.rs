//! The search for functions, which all views share.

/// What the user searches for. It matches part of a name, in either case.
#[derive(Default)]
pub struct Search {
    lowercase: String,
}

impl Search {
    pub fn new(text: &str) -> Self {
        Self { lowercase: text.to_lowercase() }
    }

    pub fn is_empty(&self) -> bool {
        self.lowercase.is_empty()
    }

    /// An empty search matches nothing.
    pub fn matches(&self, name: &str) -> bool {
        !self.is_empty() && name.to_lowercase().contains(&self.lowercase)
    }
}
