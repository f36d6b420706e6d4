//! What a host and its parts are called.
//!
//! Code that serves every host builds its messages from these names, and so spells no host's name.

/// The names by which messages and generated files refer to a host.
pub struct Names {
    /// The name of the product, as it is written in a sentence.
    pub product: &'static str,
    /// The host's subcommand, as in `hookwire SUBCOMMAND enable`. The flag that gives the path of
    /// the host's executable has the same name.
    pub subcommand: &'static str,
    /// The environment variable that tells the host where its home is.
    pub home_variable: &'static str,
    /// The key in `hookwire.yaml` that tells hookwire where the host's home is, if there is one.
    pub home_key: Option<&'static str>,
    /// The file in which the host lists its own hooks and plugins.
    pub settings_file: &'static str,
}
