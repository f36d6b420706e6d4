//! Finds the sidecars that do the same job as one of Hermes's own plugins or shell hooks.

use std::path::Path;

use serde_json::Value;

use crate::{
    Config,
    config::{Filling, Plugin, Program, Template},
    hermes::{Manifest, ShellHook},
};

/// The profile's sidecar that does what the Hermes plugin of this name does.
pub(super) fn of_plugin<'c>(config: &'c Config, profile: &str, name: &str) -> Option<&'c Plugin> {
    let filling = Filling {
        profile,
        profile_home: &config.hermes.profile_home(profile),
    };
    let last = |path: &str| {
        path.trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    sidecars(config, profile).find(|sidecar| match &sidecar.program {
        Program::Hosted(hosted) => {
            let target = filling.text(&hosted.target);
            last(&target) == last(name)
                || Manifest::read(Path::new(&target))
                    .is_some_and(|it| it.name.as_deref() == Some(name))
        }
        Program::Builtin(builtin) => builtin.name == "tracer" && is_langfuse(name),
        _ => false,
    })
}

/// Whether this names Hermes's Langfuse plugin, whose job the tracer does.
pub(super) fn is_langfuse(name: &str) -> bool {
    name.rsplit('/').next() == Some("langfuse")
}

/// The profile's sidecar that runs this shell hook's command on the same hook.
pub(super) fn of_shell_hook<'c>(
    config: &'c Config,
    profile: &str,
    hook: &ShellHook,
) -> Option<&'c Plugin> {
    let filling = Filling {
        profile,
        profile_home: &config.hermes.profile_home(profile),
    };
    // A sidecar's command has had its tildes expanded.
    let environment = crate::config::environment();
    let expand = |word: &String| Value::from(Template::plain(word).expand_tilde(&environment));
    let words: Value = shlex::split(&hook.command)?.iter().map(expand).collect();
    sidecars(config, profile).find(|sidecar| {
        filling.json(&sidecar.config["command"]) == words
            && sidecar
                .subscription(&hook.hook, &config.catalogue)
                .is_some()
    })
}

fn sidecars<'c>(config: &'c Config, profile: &str) -> impl Iterator<Item = &'c Plugin> + use<'c> {
    config.plugins_of(profile).iter().map(AsRef::as_ref)
}
