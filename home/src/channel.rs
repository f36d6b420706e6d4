//! Connections between the parts of hookwire, and how soon a lost one is tried again.
//!
//! A [`Connection`] is only an address with its credentials. Nothing is opened until it is dialled.

use std::{env, fs, io, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use hookwire_proto::wire;
use sha2::{Digest, Sha256};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{self, Certificate, ClientTlsConfig, Endpoint, Identity},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The interval of TCP keepalives. A peer whose machine has gone is noticed after three intervals.
/// HTTP/2 pings would not do, because stock gRPC servers hang up on pings this frequent.
const KEEPALIVE: Duration = Duration::from_secs(10);

const FIRST_PAUSE: Duration = Duration::from_millis(15);
/// The longest pause is short, so that a long outage does not delay the recovery.
const LONGEST_PAUSE: Duration = Duration::from_millis(480);
/// The pause doubles this many times before it is the longest.
const DOUBLINGS: u32 = 5;

/// An open connection, on which each call carries the token.
pub type Channel = InterceptedService<transport::Channel, Bearer>;

/// The address of a gRPC server, and the credentials with which both ends prove who they are.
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
    /// The authority that signs the peer's certificate. A client uses the system's authorities by
    /// default.
    pub ca: Option<Vec<u8>>,
    /// Our own certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// The name in a server's certificate, if it is not the host in its address.
    pub server_name: Option<String>,
}

impl Tls {
    /// Reads the files that `HOOKWIRE_TLS_CA`, `HOOKWIRE_TLS_CERT` and `HOOKWIRE_TLS_KEY` name, and
    /// the name in `HOOKWIRE_TLS_SERVER_NAME`.
    pub fn from_env() -> io::Result<Self> {
        let certificate = file_in("HOOKWIRE_TLS_CERT")?;
        let key = file_in("HOOKWIRE_TLS_KEY")?;
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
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
        let mut config = match &self.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) = &self.identity {
            config = config.identity(Identity::from_pem(certificate, key));
        }
        if let Some(server_name) = &self.server_name {
            config = config.domain_name(server_name);
        }
        config.timeout(CONNECT_TIMEOUT)
    }
}

impl Connection {
    /// Describes a server at `unix:///path`, `host:port` or `https://host:port`. Each call carries
    /// `token`, unless the token is empty.
    pub fn new(address: impl Into<String>, token: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            token: token.into(),
            tls: Tls::default(),
        }
    }

    /// Uses these certificates. A plain `host:port` then means TLS too.
    #[must_use]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls, ..self }
    }

    /// Reads `{prefix}_ADDRESS`, `{prefix}_TOKEN` or `{prefix}_TOKEN_FILE`, and the variables of
    /// [`Tls::from_env`]. Returns `None` if the address is not set.
    pub fn from_variables(prefix: &str) -> io::Result<Option<Self>> {
        let Some(address) = variable(&format!("{prefix}_ADDRESS")) else {
            return Ok(None);
        };
        let connection = Self::new(address, token_in(prefix)?);
        Ok(Some(connection.tls(Tls::from_env()?)))
    }

    /// The server's address, as it was given.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// A file name that differs for each server and token, and does not reveal the token.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> String {
        let server_name = self.tls.server_name.as_deref().unwrap_or_default();
        let digest = Sha256::digest([&self.address, server_name, &self.token].join("\0"));
        let mut first_bytes = [0; 16];
        first_bytes.copy_from_slice(&digest[..16]);
        format!("{:032x}", u128::from_be_bytes(first_bytes))
    }

    /// Opens a new connection, which no other caller shares. An error's message names the cause.
    pub async fn dial(&self) -> Result<Channel, Status> {
        let bearer = Bearer::new(&self.token)?;
        match self.connect().await {
            Ok(channel) => Ok(InterceptedService::new(channel, bearer)),
            Err(error) => {
                let cause = root_cause(&error);
                Err(Status::unavailable(format!("{}: {cause}", self.address)))
            }
        }
    }

    /// The address with a scheme, as tonic needs it.
    fn target(&self) -> String {
        let address = &self.address;
        if address.starts_with("unix:") || address.contains("://") {
            address.clone()
        } else if self.tls == Tls::default() {
            format!("http://{address}")
        } else {
            format!("https://{address}")
        }
    }

    async fn connect(&self) -> Result<transport::Channel, transport::Error> {
        let target = self.target();
        let uses_tls = target.starts_with("https:");
        let mut endpoint = Endpoint::from_shared(target)?
            .max_frame_size(wire::HTTP2_FRAME_BYTES)
            .initial_stream_window_size(wire::HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(wire::HTTP2_CONNECTION_WINDOW)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Some(KEEPALIVE))
            .tcp_keepalive_interval(Some(KEEPALIVE))
            .tcp_keepalive_retries(Some(2));
        if uses_tls {
            endpoint = endpoint.tls_config(self.tls.for_client())?;
        }
        endpoint.connect().await
    }
}

/// An interceptor that adds the token, if there is one, to each call.
#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    fn new(token: &str) -> Result<Self, Status> {
        if token.is_empty() {
            return Ok(Self(None));
        }
        match format!("Bearer {token}").parse() {
            Ok(header) => Ok(Self(Some(header))),
            Err(_) => Err(Status::unauthenticated(
                "the token has characters that HTTP forbids",
            )),
        }
    }
}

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

/// The message of an error's innermost cause. The outer errors of a failed connection say only
/// "transport error".
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    if let Some(source) = error.source() {
        return root_cause(source);
    }
    match error.downcast_ref::<Status>() {
        Some(status) => status.message().to_owned(),
        None => error.to_string(),
    }
}

/// The value of an environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The token in `{prefix}_TOKEN`, or else in the file that `{prefix}_TOKEN_FILE` names. Returns the
/// empty string if neither is set.
pub fn token_in(prefix: &str) -> io::Result<String> {
    let file = file_in(&format!("{prefix}_TOKEN_FILE"))?.unwrap_or_default();
    let token = match variable(&format!("{prefix}_TOKEN")) {
        Some(token) => token,
        None => String::from_utf8_lossy(&file).into_owned(),
    };
    Ok(token.trim().to_owned())
}

/// Reads the file whose path is in the environment variable `name`, if that is set.
fn file_in(name: &str) -> io::Result<Option<Vec<u8>>> {
    let Some(path) = variable(name) else {
        return Ok(None);
    };
    match fs::read(&path) {
        Ok(content) => Ok(Some(content)),
        Err(error) => Err(io::Error::other(format!(
            "{name}: cannot read {path}: {error}"
        ))),
    }
}

/// The pause before a connection is tried again, after this many failed attempts in a row. The
/// pause doubles from 15 ms to 480 ms.
pub fn backoff(failures: u32) -> Duration {
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times()
        .build();
    let pause = pauses
        .nth(failures.min(DOUBLINGS) as usize)
        .unwrap_or(LONGEST_PAUSE);
    // backon multiplies in `f32`, which leaves the pause a few nanoseconds short.
    Duration::from_millis((pause.as_secs_f64() * 1000.0).round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_its_limit() {
        let pauses = [0, 1, 2, 3, 4, 5, 6, u32::MAX].map(backoff);
        let expected = [15, 30, 60, 120, 240, 480, 480, 480].map(Duration::from_millis);
        assert_eq!(pauses, expected);
    }
}
