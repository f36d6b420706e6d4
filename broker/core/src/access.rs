//! Who may do what: the tokens that callers present, and the profiles that a token covers.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// What a caller is told when it names a profile outside its [`Scope`].
pub const OUT_OF_SCOPE: &str =
    "this token does not name the profile. Add it to the token's `profiles`.";

/// The hash of a token, which is all that the broker keeps of a token that it checks.
///
/// Lookups go by the hash and comparisons take constant time, so timing reveals nothing about the
/// token.
#[derive(Clone, Copy, Eq)]
pub struct TokenDigest([u8; 32]);

impl TokenDigest {
    /// Hashes `token`.
    pub fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }
}

impl PartialEq for TokenDigest {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for TokenDigest {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

/// The profiles that a caller may speak for.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// Every profile, listed or not.
    All,
    /// Only the profiles with these names.
    Only(BTreeSet<String>),
}

impl Scope {
    /// Whether the caller may speak for `profile`.
    pub fn includes(&self, profile: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(profiles) => profiles.contains(profile),
        }
    }
}
