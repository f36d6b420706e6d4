//! Connections between the parts of hookwire, and how soon a lost one is tried again.

use std::{env, fs, io, time::Duration};

use hookwire_proto::wire;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{self, Certificate, ClientTlsConfig, Endpoint, Identity},
};

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// A peer whose machine has gone is noticed after three of these. Stock gRPC servers hang up on HTTP/2 pings this frequent.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// A connection on which each call bears the token.
pub type Channel = InterceptedService<transport::Channel, Bearer>;

/// Where a gRPC server is, and how to prove to each other who is who.
#[derive(Clone, PartialEq)]
pub struct Connection {
    address: String,
    token: String,
    tls: Tls,
}

/// Certificates and a key, as PEM.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Tls {
    /// Who signs the peer's certificate. For a client the default is the system's authorities.
    pub ca: Option<Vec<u8>>,
    /// Our own certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// The name in a server's certificate, if it is not the host in its address.
    pub server_name: Option<String>,
}

impl Tls {
    /// From the files that `HOOKWIRE_TLS_CA`, `HOOKWIRE_TLS_CERT` and `HOOKWIRE_TLS_KEY` name.
    pub fn from_env() -> io::Result<Self> {
        let identity = match (file_in("HOOKWIRE_TLS_CERT")?, file_in("HOOKWIRE_TLS_KEY")?) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => {
                return Err(io::Error::other(
                    "set both of HOOKWIRE_TLS_CERT and HOOKWIRE_TLS_KEY, or neither",
                ));
            }
        };
        Ok(Self {
            ca: file_in("HOOKWIRE_TLS_CA")?,
            identity,
            server_name: variable("HOOKWIRE_TLS_SERVER_NAME"),
        })
    }

    fn for_client(&self) -> ClientTlsConfig {
        let config = match &self.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        let config = self.identity.iter().fold(config, |it, (cert, key)| {
            it.identity(Identity::from_pem(cert, key))
        });
        self.server_name
            .iter()
            .fold(config, ClientTlsConfig::domain_name)
            .timeout(CONNECT_WITHIN)
    }
}

impl Connection {
    /// A server at `unix:///path`, `host:port` or `https://host:port`, which knows us by `token` unless that is empty.
    pub fn new(address: impl Into<String>, token: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            token: token.into(),
            tls: Tls::default(),
        }
    }

    /// With these certificates. A plain `host:port` then means TLS too.
    #[must_use]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls, ..self }
    }

    /// From `{prefix}_ADDRESS`, if that is set; `{prefix}_TOKEN` or `{prefix}_TOKEN_FILE`; and [`Tls::from_env`].
    pub fn from_variables(prefix: &str) -> io::Result<Option<Self>> {
        let connection = |address| Ok(Self::new(address, token_in(prefix)?).tls(Tls::from_env()?));
        variable(&format!("{prefix}_ADDRESS"))
            .map(connection)
            .transpose()
    }

    /// Its address, as given.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Opens a connection of its own. An error's message has the cause.
    pub async fn dial(&self) -> Result<Channel, Status> {
        let bearer = (!self.token.is_empty())
            .then(|| format!("Bearer {}", self.token).parse())
            .transpose();
        let bearer = bearer
            .map_err(|_| Status::unauthenticated("the token has characters that HTTP forbids"))?;
        let channel = self.connect().await;
        let channel = channel.map_err(|error| {
            Status::unavailable(format!("{}: {}", self.address, root_cause(&error)))
        })?;
        Ok(InterceptedService::new(channel, Bearer(bearer)))
    }

    async fn connect(&self) -> Result<transport::Channel, transport::Error> {
        let scheme = match &self.address {
            address if address.starts_with("unix:") || address.contains("://") => "",
            _ if self.tls == Tls::default() => "http://",
            _ => "https://",
        };
        let target = format!("{scheme}{}", self.address);
        let endpoint = Endpoint::from_shared(target.clone())?
            .max_frame_size(wire::HTTP2_FRAME_BYTES)
            .initial_stream_window_size(wire::HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(wire::HTTP2_CONNECTION_WINDOW)
            .connect_timeout(CONNECT_WITHIN)
            .tcp_keepalive(Some(KEEPALIVE))
            .tcp_keepalive_interval(Some(KEEPALIVE))
            .tcp_keepalive_retries(Some(2));
        if target.starts_with("https:") {
            endpoint.tls_config(self.tls.for_client())?
        } else {
            endpoint
        }
        .connect()
        .await
    }
}

/// Adds the token to a call.
#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(bearer) = &self.0 {
            request
                .metadata_mut()
                .insert("authorization", bearer.clone());
        }
        Ok(request)
    }
}

/// The innermost of an error's causes. The outer ones of a connection's say only "transport error".
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    match (error.source(), error.downcast_ref::<Status>()) {
        (Some(source), _) => root_cause(source),
        (None, Some(status)) => status.message().to_owned(),
        (None, None) => error.to_string(),
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The empty string if there is none.
pub(crate) fn token_in(prefix: &str) -> io::Result<String> {
    let filed = file_in(&format!("{prefix}_TOKEN_FILE"))?
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(variable(&format!("{prefix}_TOKEN"))
        .or(filed)
        .unwrap_or_default()
        .trim()
        .to_owned())
}

fn file_in(name: &str) -> io::Result<Option<Vec<u8>>> {
    let read = |path| {
        fs::read(&path)
            .map_err(|error| io::Error::other(format!("{name}: cannot read {path}: {error}")))
    };
    variable(name).map(read).transpose()
}

/// The pause after this many failed attempts. The cap is low, so that a long outage does not delay the recovery.
pub fn backoff(failures: u32) -> Duration {
    Duration::from_millis(15 << failures.min(5))
}
