//! How much each profile has on the streams of decisions that all profiles share: the main one, and
//! the direct one.
//!
//! A profile's share is small, so that no call there waits long behind another profile's calls
//! (promise P8).

use std::{collections::HashMap, hash::BuildHasher};

use foldhash::fast::{FixedState, RandomState};
use parking_lot::Mutex;

const MAX_CALLS: usize = 128;
const MAX_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Usage {
    calls: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Shares {
    /// The usage of each profile that has a call under way, by the hash of the profile's name.
    usages: Mutex<HashMap<u64, Usage, FixedState>>,
    names: RandomState,
}

/// One call's part of its profile's share, which is given back when this is dropped.
pub(super) struct Permit<'a> {
    shares: &'a Shares,
    profile: u64,
    bytes: usize,
}

impl Shares {
    /// Returns `None` if a call of this size is beyond the profile's share.
    pub(super) fn take(&self, profile: &str, bytes: usize) -> Option<Permit<'_>> {
        if bytes > MAX_BYTES {
            return None;
        }
        let profile = self.names.hash_one(profile);
        let mut usages = self.usages.lock();
        let usage = usages.entry(profile).or_default();
        if usage.calls >= MAX_CALLS || usage.bytes + bytes > MAX_BYTES {
            return None;
        }
        usage.calls += 1;
        usage.bytes += bytes;
        Some(Permit {
            shares: self,
            profile,
            bytes,
        })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut usages = self.shares.usages.lock();
        if let Some(usage) = usages.get_mut(&self.profile) {
            usage.calls -= 1;
            usage.bytes -= self.bytes;
            if usage.calls == 0 {
                usages.remove(&self.profile);
            }
        }
    }
}
