//! Random ids and secrets, and hashes that serve as ids.

use sha2::{Digest, Sha256};

/// 122 random bits, in hexadecimal.
pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// The SHA-256 of a list of texts, in hexadecimal. Each is preceded by its length, so that no two lists read the same.
pub fn hash(texts: &[&str]) -> String {
    let mut hasher = Sha256::new();
    for text in texts {
        hasher.update((text.len() as u64).to_le_bytes());
        hasher.update(text);
    }
    hex::encode(hasher.finalize())
}
