//! Identifiers: random ones, and ones that are derived from their subject.

use sha2::{Digest, Sha256};

/// Returns an id that is unique and that nobody can guess.
pub fn random() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Hashes `parts` to a number.
///
/// The result must never change between releases. It names files on disk and picks partitions on
/// NATS, and brokers of different versions have to agree on both.
pub fn digest(parts: &[impl AsRef<[u8]>]) -> u64 {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        // The separator keeps ["ab", "c"] apart from ["a", "bc"].
        hasher.update([0]);
    }
    let mut first_bytes = [0; 8];
    first_bytes.copy_from_slice(&hasher.finalize()[..8]);
    u64::from_be_bytes(first_bytes)
}

/// Returns the [`digest`] of `parts` as 16 hexadecimal digits.
pub fn derived(parts: &[impl AsRef<[u8]>]) -> String {
    format!("{:016x}", digest(parts))
}
