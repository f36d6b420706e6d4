//! Who is calling the gateway or the admin service, and for which profiles.

use std::sync::Arc;

use hookwire_config::{Config, Service};
use hookwire_core::access::{Scope, TokenDigest};
use tonic::{Request, Status, service::Interceptor};

use crate::{
    control::Control,
    net::{self, AuthState},
};

#[derive(Clone, Copy)]
pub(super) enum Caller {
    /// A process that the Unix socket's permissions have let in.
    Local,
    /// The bearer of one of this service's tokens.
    Bearer(Service, TokenDigest),
}

impl Caller {
    /// Returns the caller that [`Authenticate`] has attached to a request.
    pub(super) fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        let caller = request.extensions().get().copied();
        caller.ok_or_else(unauthenticated)
    }

    /// Returns the profiles that the caller may speak for. Ask again for each message of a stream,
    /// so that a reload revokes a token on open streams too.
    pub(super) fn scope(self, config: &Config) -> Result<&Scope, Status> {
        match self {
            Self::Local => Ok(&Scope::All),
            Self::Bearer(service, token) => {
                let tokens = &config.listen.endpoint(service).tokens;
                tokens.get(&token).ok_or_else(unauthenticated)
            }
        }
    }
}

/// Attaches the [`Caller`] to a request, or refuses the request.
#[derive(Clone)]
pub(super) enum Authenticate {
    /// Whoever could connect is let in.
    BySocket,
    /// The caller needs one of the tokens that the configuration in force has for this service.
    ByToken(Service, Arc<Control>),
}

impl Interceptor for Authenticate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let caller = match self {
            Self::BySocket => Caller::Local,
            Self::ByToken(service, control) => {
                let token = net::bearer_token(&request).ok_or_else(unauthenticated)?;
                let caller = Caller::Bearer(*service, token);
                caller.scope(&control.deployment().config)?;
                caller
            }
        };
        if let Some(connection) = AuthState::of(&request) {
            connection.set_authenticated();
        }
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

fn unauthenticated() -> Status {
    Status::unauthenticated("the token is missing or wrong; send `authorization: Bearer TOKEN`")
}
