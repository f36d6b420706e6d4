//! The tokens by which plugins prove who they are. A token leads to one sidecar, and so only to
//! that sidecar's profiles (promise P5).
//!
//! A configured token may have no sidecar for a while: before a reload commits, before its profile
//! joins, and as the broker stops. Such a token is *expected*, and is never called wrong.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use hookwire_config::Config;
use hookwire_core::{access::TokenDigest, program::Program};
use parking_lot::RwLock;

use crate::sidecar::Sidecar;

#[derive(Default)]
pub(crate) struct Tokens {
    /// Each token's sidecars, oldest first. After a reload, a plugin that dials in may have both an
    /// old sidecar and a new one.
    holders: RwLock<HashMap<TokenDigest, Vec<Arc<Sidecar>>>>,
    expected: RwLock<HashSet<TokenDigest>>,
}

impl Tokens {
    /// Makes `token` lead to `sidecar` until it is revoked.
    pub(super) fn register(&self, token: TokenDigest, sidecar: &Arc<Sidecar>) {
        let mut holders = self.holders.write();
        holders.entry(token).or_default().push(Arc::clone(sidecar));
    }

    pub(super) fn revoke(&self, token: TokenDigest, sidecar: &Arc<Sidecar>) {
        let mut holders = self.holders.write();
        if let Some(sidecars) = holders.get_mut(&token) {
            sidecars.retain(|holder| !Arc::ptr_eq(holder, sidecar));
            if sidecars.is_empty() {
                holders.remove(&token);
            }
        }
    }

    /// Returns the newest sidecar that `token` leads to.
    pub(crate) fn holder(&self, token: TokenDigest) -> Option<Arc<Sidecar>> {
        self.holders.read().get(&token)?.last().cloned()
    }

    /// Expects the tokens of these configurations from now on, and no others.
    pub(crate) fn expect(&self, configs: &[&Config]) {
        let mut expected = HashSet::new();
        for plugin in configs.iter().flat_map(|config| config.routing.plugins()) {
            if let Program::DialsIn(token) = plugin.program {
                expected.insert(token);
            }
        }
        *self.expected.write() = expected;
    }

    pub(crate) fn is_expected(&self, token: TokenDigest) -> bool {
        self.expected.read().contains(&token)
    }
}
