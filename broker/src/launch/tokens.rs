//! The tokens by which plugins prove who they are.

use std::{collections::HashMap, sync::Arc};

use parking_lot::RwLock;

use crate::{config::TokenDigest, link::Sidecar};

/// During a reload two sidecars may have one token, which then leads to the newer.
#[derive(Default)]
pub(crate) struct Tokens(RwLock<HashMap<TokenDigest, Vec<Arc<Sidecar>>>>);

impl Tokens {
    /// The token is valid until the result is dropped.
    pub(super) fn admit<'a>(
        &'a self,
        token: TokenDigest,
        sidecar: &'a Arc<Sidecar>,
    ) -> impl Send + 'a {
        self.0
            .write()
            .entry(token)
            .or_default()
            .push(Arc::clone(sidecar));
        scopeguard::guard((), move |()| {
            let mut all = self.0.write();
            let holders = all.entry(token).or_default();
            holders.retain(|holder| !Arc::ptr_eq(holder, sidecar));
            if holders.is_empty() {
                all.remove(&token);
            }
        })
    }

    pub(crate) fn holder(&self, token: TokenDigest) -> Option<Arc<Sidecar>> {
        self.0.read().get(&token)?.last().cloned()
    }
}
