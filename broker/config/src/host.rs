//! The part of a configuration that belongs to a host.
//!
//! The loader learns of a host only through [`HostConfig`], so this crate names none.

use std::path::{Path, PathBuf};

use hookwire_core::{program::Hosted, template::Environment};

use crate::{draft::PluginDraft, yaml::Node};

/// The file in a profile's home that has the profile's variables.
pub(crate) const ENV_FILE: &str = ".env";

/// The keys that a host adds to `hookwire.yaml`, and what they mean.
pub trait HostConfig: Send + Sync {
    /// Returns the names of the host's keys, or `None` if the host adds no keys.
    fn keys(&self) -> Option<HostKeys>;

    /// Returns the host's home folder. `configured` is the value of [`HostKeys::home`], if the file
    /// has that key: either a path that starts with `~`, or one that is joined to the file's
    /// folder.
    fn home(&self, configured: Option<PathBuf>, environment: &Environment) -> PathBuf;

    /// Returns the value of `{profile_home}`. `host_home` is a result of [`Self::home`].
    fn profile_home(&self, host_home: &Path, profile: &str) -> PathBuf;

    /// Returns the profiles that the host has now, as far as they can be listed.
    fn profile_names(&self, _host_home: &Path) -> Vec<String> {
        Vec::new()
    }

    /// Reads a plugin that was written for the host's own plugin API. `target` is the value of
    /// [`HostKeys::plugin`].
    ///
    /// The host may add variables to `draft.env`. It reports mistakes to `draft.reader`, and must
    /// have reported one if it returns `None`, or the plugin would be left out in silence.
    fn read_plugin(&self, target: &Node, draft: &mut PluginDraft) -> Option<Hosted>;

    /// Adds to an `exec` plugin whatever the host's shell hooks expect to be given.
    fn prepare_shell_hook(&self, draft: &mut PluginDraft);
}

/// The names of the keys that a host adds to `hookwire.yaml`.
#[derive(Clone, Copy, Debug)]
pub struct HostKeys {
    /// The host's name, as messages spell it.
    pub host_name: &'static str,
    /// The top-level key that names the host's home folder.
    pub home: &'static str,
    /// The key that stands in place of `command` for a plugin of the host's own plugin API.
    pub plugin: &'static str,
    /// The keys that only such a plugin may have. If `role` is among them, the loader reads that
    /// one itself, and derives the plugin's subscriptions from it.
    pub plugin_options: &'static [&'static str],
}

/// Stands in for a host where there is none, as in tests.
///
/// `NoHost` adds no keys. A profile's home is `profiles/NAME` in the user's home folder.
#[derive(Clone, Copy, Debug)]
pub struct NoHost;

impl HostConfig for NoHost {
    fn keys(&self) -> Option<HostKeys> {
        None
    }

    fn home(&self, _configured: Option<PathBuf>, environment: &Environment) -> PathBuf {
        let user_home = environment.get("HOME");
        user_home.map(PathBuf::from).unwrap_or_default()
    }

    fn profile_home(&self, host_home: &Path, profile: &str) -> PathBuf {
        host_home.join("profiles").join(profile)
    }

    fn read_plugin(&self, target: &Node, draft: &mut PluginDraft) -> Option<Hosted> {
        draft.reader.mistake(target, "no host can run this plugin")
    }

    fn prepare_shell_hook(&self, _draft: &mut PluginDraft) {}
}
