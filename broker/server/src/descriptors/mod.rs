//! Divides the broker's file descriptors among its sidecars and the connections that it accepts.
//!
//! Each sidecar reserves all that it can need, even while it is idle, so it can always start. A
//! connection is accepted only while its peer holds fewer than are still free, so no peer takes
//! more than half of the rest (promise P8). The last few are kept for `hookwire status`.

mod limit;
mod need;

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;

pub use self::need::descriptor_shortage;
pub(crate) use self::{
    limit::OpenFileLimit,
    need::{Need, Shortage},
};

/// What the broker needs for its listeners, its runtimes, its store and its own files.
const OWN: usize = 64;
/// What only connections to the admin socket may take.
const FOR_ADMIN: usize = 16;
/// What sidecars leave for the connections of gateways.
pub(crate) const FOR_GATEWAYS: usize = 48;
/// How many connections one process of a plugin needs for its hooks, which is one for each lane.
const LANES: usize = 2;

pub(crate) struct Descriptors {
    limit: usize,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    reserved: Need,
    plugin_connections: usize,
    other_connections: usize,
    by_peer: HashMap<(Purpose, Peer), usize>,
}

/// What a listener's connections are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    /// The admin service, on its Unix socket.
    LocalAdmin,
    Plugin,
    Other,
}

/// Who has opened a connection, as far as the system tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Peer {
    Process(Option<i32>),
    Host(Option<IpAddr>),
}

impl Descriptors {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            usage: Mutex::default(),
        })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// Fails if more is open or reserved than the limit allows.
    pub(crate) fn check_usage(&self) -> Result<(), Shortage> {
        Shortage::check(self.usage.lock().committed() + FOR_ADMIN, self.limit)
    }

    /// Fails unless sidecars with this `need` fit beside all that is open now, and leave `spare`.
    pub(crate) fn check_room(&self, need: Need, spare: usize) -> Result<(), Shortage> {
        if need.total() == 0 {
            return Ok(());
        }
        let needed = self.usage.lock().committed() + need.total() + FOR_ADMIN + spare;
        Shortage::check(needed, self.limit)
    }

    /// Sets a sidecar's descriptors aside for as long as the returned guard is kept.
    pub(crate) fn reserve(self: &Arc<Self>, need: Need) -> impl Send + use<> {
        let mut usage = self.usage.lock();
        usage.reserved.own += need.own;
        usage.reserved.connections += need.connections;
        scopeguard::guard(Arc::clone(self), move |this| {
            let mut usage = this.usage.lock();
            usage.reserved.own -= need.own;
            usage.reserved.connections -= need.connections;
        })
    }

    /// Returns `None` if a connection that was just accepted must be closed again.
    pub(crate) fn admit(self: &Arc<Self>, purpose: Purpose, peer: Peer) -> Option<Permit> {
        let mut usage = self.usage.lock();
        let held = usage.by_peer.get(&(purpose, peer)).copied().unwrap_or(0);
        // Anyone may reach a port, so a port's connections leave some for those on this machine.
        let kept_back = match (purpose, peer) {
            (Purpose::LocalAdmin, _) => 0,
            (_, Peer::Process(_)) => FOR_ADMIN,
            (_, Peer::Host(_)) => FOR_ADMIN + FOR_GATEWAYS / 2,
        };
        let free = self.limit.saturating_sub(usage.committed() + kept_back);
        // All the launched plugins that use TCP have the same address.
        let is_one_process = matches!(peer, Peer::Process(_));
        let is_reserved = purpose == Purpose::Plugin
            && usage.plugin_connections < usage.reserved.connections
            && (held < LANES || !is_one_process);
        if held >= free && !is_reserved {
            return None;
        }

        usage.by_peer.insert((purpose, peer), held + 1);
        *usage.connections(purpose) += 1;
        Some(Permit {
            descriptors: Arc::clone(self),
            purpose,
            peer,
        })
    }
}

impl Usage {
    /// How many descriptors are open or reserved.
    fn committed(&self) -> usize {
        let plugin_connections = self.plugin_connections.max(self.reserved.connections);
        OWN + self.reserved.own + plugin_connections + self.other_connections
    }

    fn connections(&mut self, purpose: Purpose) -> &mut usize {
        match purpose {
            Purpose::Plugin => &mut self.plugin_connections,
            Purpose::LocalAdmin | Purpose::Other => &mut self.other_connections,
        }
    }
}

/// The descriptor of one connection, which is free again when this is dropped.
pub(crate) struct Permit {
    descriptors: Arc<Descriptors>,
    purpose: Purpose,
    peer: Peer,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut usage = self.descriptors.usage.lock();
        *usage.connections(self.purpose) -= 1;
        let key = (self.purpose, self.peer);
        if let Some(held @ 2..) = usage.by_peer.remove(&key) {
            usage.by_peer.insert(key, held - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens connections for one process until it is refused.
    fn hoard(descriptors: &Arc<Descriptors>, purpose: Purpose, pid: i32) -> Vec<Permit> {
        std::iter::from_fn(|| descriptors.admit(purpose, Peer::Process(Some(pid)))).collect()
    }

    #[test]
    fn no_peer_takes_all_and_a_crowd_leaves_enough_for_status_and_plugins() {
        let descriptors = Descriptors::new(1024);
        let need = Need {
            own: 200,
            connections: 100,
        };
        let _reserved = descriptors.reserve(need);
        let first = hoard(&descriptors, Purpose::Other, 1);
        assert_eq!(first.len(), (1024 - OWN - need.total() - FOR_ADMIN) / 2);

        let crowd: Vec<_> = (2..100)
            .map(|pid| hoard(&descriptors, Purpose::Other, pid))
            .collect();
        assert!(!crowd[0].is_empty() && crowd[97].is_empty());
        assert!(descriptors.check_room(need, 0).is_err());
        assert_eq!(hoard(&descriptors, Purpose::Plugin, 100).len(), LANES);
        assert!(!hoard(&descriptors, Purpose::LocalAdmin, 101).is_empty());

        drop((first, crowd));
        assert!(descriptors.check_room(need, FOR_GATEWAYS).is_ok());
        assert!(descriptors.usage.lock().by_peer.is_empty());
    }
}
