//! Who is calling the gateway or the admin service, and for which profiles.

use std::sync::Arc;

use tonic::{Request, Status, service::Interceptor};

use super::lobby::Pass;
use crate::{
    config::{Scope, TokenDigest},
    control::Control,
    routing::Table,
};

#[derive(Clone, Copy)]
pub(super) enum Caller {
    /// The socket's permissions let it in.
    Local,
    Bearer {
        service: &'static str,
        token: TokenDigest,
    },
}

impl Caller {
    pub(super) fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        request.extensions().get().copied().ok_or_else(unknown)
    }

    /// Ask for each message, so that a reload revokes a token on open streams too.
    pub(super) fn scope(self, table: &Table) -> Result<&Scope, Status> {
        match self {
            Self::Local => Ok(&Scope::All),
            Self::Bearer { service, token } => table
                .config
                .listen
                .door(service)
                .tokens
                .get(&token)
                .ok_or_else(unknown),
        }
    }
}

fn unknown() -> Status {
    Status::unauthenticated("the token is missing or wrong; send `authorization: Bearer TOKEN`")
}

pub(super) fn bearer(request: &Request<()>) -> Result<TokenDigest, Status> {
    let header = request
        .metadata()
        .get("authorization")
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    bearer
        .map(|(_, token)| TokenDigest::of(token.trim()))
        .ok_or_else(unknown)
}

/// Middleware that attaches the caller to a request, or refuses it.
#[derive(Clone)]
pub(super) struct Identify {
    pub(super) control: Arc<Control>,
    /// The service whose tokens count, on TCP.
    pub(super) tokens_of: Option<&'static str>,
}

impl Interceptor for Identify {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let caller = match self.tokens_of {
            Some(service) => Caller::Bearer {
                service,
                token: bearer(&request)?,
            },
            None => Caller::Local,
        };
        caller.scope(&self.control.table())?;
        Pass::of(&request).inspect(|pass| pass.admit());
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}
