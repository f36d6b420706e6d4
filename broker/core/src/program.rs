//! What stands behind a plugin: a program that the broker launches, or a peer that runs elsewhere.
//!
//! These values only describe the program. The server crate starts it or dials it.

use wildmatch::WildMatch;

use crate::{access::TokenDigest, template::Template};

/// The variables that a plugin inherits from the broker. Any other may be a profile's secret.
pub const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];

/// The program behind a plugin, and so the way in which the broker reaches the plugin.
#[derive(Clone)]
pub enum Program {
    /// A bundled plugin, by name. The broker launches it as `hookwire plugin NAME`.
    Builtin(&'static str),
    /// A command line that the broker launches.
    Command(Vec<Template>),
    /// A plugin that was written for a host's own plugin API. The broker launches its runner.
    Hosted(Hosted),
    /// A program that somebody else starts, and that connects to the broker with this token.
    DialsIn(TokenDigest),
    /// A gRPC server that the broker connects to.
    Dialled(Server),
}

impl Program {
    /// Whether the program runs outside the broker's control.
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::DialsIn(_) | Self::Dialled(_))
    }

    /// Whether what is launched differs from one profile to the next.
    pub fn depends_on_profile(&self) -> bool {
        match self {
            Self::Builtin(_) | Self::DialsIn(_) | Self::Dialled(_) => false,
            Self::Command(words) => words.iter().any(|word| word.fixed().is_none()),
            Self::Hosted(_) => true,
        }
    }
}

/// A plugin that was written for a host's own plugin API, and the runner that makes it a sidecar.
///
/// `RUNNER -- TARGET` runs the sidecar. `RUNNER --describe -- TARGET` only loads the plugin, and
/// prints what it registers.
#[derive(Clone)]
pub struct Hosted {
    /// The runner's command line, with its options.
    pub runner: Vec<Template>,
    /// The plugin's absolute folder, or else the name by which the host knows it.
    pub target: Template,
}

/// A plugin that is a gRPC server.
#[derive(Clone, PartialEq)]
pub struct Server {
    /// Where the server listens.
    pub address: Address,
    /// The token that the broker presents. It is empty if the server needs none.
    pub token: String,
    /// `None` for a connection in plain text.
    pub tls: Option<ClientTls>,
}

/// Where a plugin's server listens.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Address {
    /// A Unix socket, as a gRPC target.
    Socket(String),
    /// A host name and a port. Each address that the name resolves to is a replica.
    Host(String, u16),
}

/// How the broker and a plugin's server prove who they are. Certificates and keys are PEM.
#[derive(Clone, Default, PartialEq)]
pub struct ClientTls {
    /// The authority that signs the server's certificate, if not one of the system's.
    pub ca: Option<Vec<u8>>,
    /// The broker's own certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// The name that the server's certificate must have.
    pub server_name: Option<String>,
}

/// How a launched plugin reaches the broker.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Transport {
    /// Through the plugin socket in the home.
    #[default]
    Unix,
    /// Through a port on loopback, for gRPC libraries that lack Unix sockets.
    Tcp,
}

/// A `.env` file, and which of its variables a launched plugin gets.
#[derive(Clone, PartialEq)]
pub struct EnvFile {
    /// The file's path, which is relative to the configuration's folder.
    pub path: Template,
    /// Patterns for the names of the variables.
    pub keys: Vec<WildMatch>,
    /// How the file is read.
    pub format: EnvFormat,
}

/// The ways in which a `.env` file can be read.
#[derive(Clone, Copy, PartialEq)]
pub enum EnvFormat {
    /// A value depends on nothing but its own line.
    Plain,
    /// As python-dotenv reads the file, which fills in `${NAME}`.
    Dotenv,
}
