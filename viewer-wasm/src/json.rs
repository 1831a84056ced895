//! Encodes structured values for JavaScript.

/// A value that cannot be encoded becomes `null`.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_else(|_| "null".into())
}

/// Reads back what a chart has encoded.
#[cfg(test)]
pub fn parsed(json: &str) -> serde_json::Value {
    serde_json::from_str(json).unwrap()
}
