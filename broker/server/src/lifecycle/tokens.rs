//! The tokens by which plugins prove who they are. A token leads to one sidecar, and so only to
//! that sidecar's profiles (promise P5).

use std::{collections::HashMap, sync::Arc};

use hookwire_core::access::TokenDigest;
use parking_lot::RwLock;

use crate::sidecar::Sidecar;

#[derive(Default)]
pub(crate) struct Tokens {
    /// Each token's sidecars, oldest first. During a reload, a plugin that dials in may have both
    /// an old sidecar and a new one.
    holders: RwLock<HashMap<TokenDigest, Vec<Arc<Sidecar>>>>,
}

impl Tokens {
    /// Makes `token` lead to `sidecar` for as long as the returned guard is kept.
    pub(super) fn register<'a>(
        &'a self,
        token: TokenDigest,
        sidecar: &'a Arc<Sidecar>,
    ) -> impl Send + 'a {
        let mut holders = self.holders.write();
        holders.entry(token).or_default().push(Arc::clone(sidecar));
        scopeguard::guard((), move |()| self.revoke(token, sidecar))
    }

    /// Returns the newest sidecar that `token` leads to.
    pub(crate) fn holder(&self, token: TokenDigest) -> Option<Arc<Sidecar>> {
        self.holders.read().get(&token)?.last().cloned()
    }

    fn revoke(&self, token: TokenDigest, sidecar: &Arc<Sidecar>) {
        let mut holders = self.holders.write();
        if let Some(sidecars) = holders.get_mut(&token) {
            sidecars.retain(|holder| !Arc::ptr_eq(holder, sidecar));
            if sidecars.is_empty() {
                holders.remove(&token);
            }
        }
    }
}
