//! The sockets that a service manager passes to the broker.

use std::{collections::HashMap, io, os::unix::net};

use anyhow::{Context, Result, bail};
use hookwire_config::Service;
use hookwire_home::Home;
use listenfd::ListenFd;
use tokio::net::UnixListener;

/// The sockets that a service manager holds for the broker. They outlast the broker, so their
/// callers wait through a restart instead of failing.
#[derive(Default)]
pub struct InheritedSockets(HashMap<&'static str, net::UnixListener>);

impl InheritedSockets {
    /// Takes the sockets that were passed to this process. Call this before any thread is started,
    /// because it changes the environment.
    pub fn take(home: &Home) -> Result<Self> {
        let mut passed = ListenFd::from_env();
        let mut sockets = HashMap::new();
        for index in 0..passed.len() {
            let socket = passed
                .take_unix_listener(index)
                .context("pass the broker only Unix stream sockets")?;
            let Some(socket) = socket else { continue };
            let address = socket.local_addr()?;
            let Some(service) = service_at(home, &address) else {
                bail!(
                    "the inherited socket {address:?} is not one of those in {}; \
                     correct it or HOOKWIRE_HOME",
                    home.run_dir().display()
                );
            };
            socket.set_nonblocking(true)?;
            sockets.insert(service.name(), socket);
        }
        Ok(Self(sockets))
    }

    /// Takes the socket of `service`, if one was passed.
    pub(crate) fn take_listener(&mut self, service: Service) -> io::Result<Option<UnixListener>> {
        let socket = self.0.remove(service.name());
        socket.map(UnixListener::from_std).transpose()
    }
}

/// Returns the service whose socket has this address. Either path may lead through symbolic links.
fn service_at(home: &Home, address: &net::SocketAddr) -> Option<Service> {
    let path = address.as_pathname()?.canonicalize().ok()?;
    Service::ALL.into_iter().find(|service| {
        let own = home.socket(service.name()).canonicalize();
        own.is_ok_and(|own| own == path)
    })
}
