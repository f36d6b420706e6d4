//! The tokens by which launched processes prove who they are.

use std::{collections::HashMap, sync::Arc};

use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use crate::link::Sidecar;

/// Keyed by digest, so that the time of a look-up says nothing about a token.
#[derive(Default)]
pub(crate) struct Tokens(RwLock<HashMap<[u8; 32], Arc<Sidecar>>>);

/// A token that is valid until this is dropped.
pub(super) struct Token<'a> {
    tokens: &'a Tokens,
    pub(super) secret: String,
}

impl Tokens {
    pub(super) fn issue(&self, sidecar: &Arc<Sidecar>) -> Token<'_> {
        let secret = crate::new_id();
        self.0.write().insert(digest(&secret), Arc::clone(sidecar));
        Token { tokens: self, secret }
    }

    pub(crate) fn holder(&self, secret: &str) -> Option<Arc<Sidecar>> {
        self.0.read().get(&digest(secret)).cloned()
    }
}

impl Drop for Token<'_> {
    fn drop(&mut self) {
        self.tokens.0.write().remove(&digest(&self.secret));
    }
}

fn digest(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}
