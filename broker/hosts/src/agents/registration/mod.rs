//! hookwire's own hooks in a coding agent's settings: what they say, and how they get in and out.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    agent::Agent,
    event::Kind,
    settings::{Handler, Settings, Step, items},
};

/// How long a host is told to wait for a hook. The hook answers sooner, because a host may run the
/// tool once it has given up.
pub const HOOK_TIMEOUT: Duration = Duration::from_secs(600);

const HOME_ASSIGNMENT: &str = "HOOKWIRE_HOME=";
/// What a file of no settings gets, so that hooks can be added.
const EMPTY_OBJECT: &str = "{}\n";

/// Ends the command before a tool. Exit code 2 with a message is what stops the tool in every host.
/// The host may use the user's own shell, so this has no syntax that fish would refuse.
const OR_BLOCK: &str = "|| /bin/sh -c 'echo Blocked because hookwire has crashed or is missing. \
                        Ask the user to run: hookwire doctor >&2; exit 2'";
/// Ends the other commands. On a stop event, exit code 2 would keep the agent working for ever, and
/// so would 127 in Gemini CLI.
const OR_WARN: &str = "|| exit 1";

/// What the command of each of hookwire's hooks names.
#[derive(Clone, PartialEq)]
pub(super) struct Registration {
    pub(super) home: PathBuf,
    pub(super) program: PathBuf,
    pub(super) profile: String,
}

/// What was there and empty before hookwire's hooks came, and so stays when they go.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Kept {
    /// JSON pointers to lists and objects. The empty one stands for the file.
    containers: Vec<String>,
    /// The text of a file that held no value.
    blank_text: Option<String>,
}

impl Registration {
    /// Returns the registration that `settings` has, if any of its hooks are left.
    pub(super) fn find(agent: &dyn Agent, settings: &Settings) -> Option<Self> {
        let handlers = settings.handlers();
        handlers.iter().find_map(|it| Self::of(agent, it))
    }

    /// Returns what `handler` names, if it is one of hookwire's.
    pub(super) fn of(agent: &dyn Agent, handler: &Handler<'_>) -> Option<Self> {
        let words = shlex::split(handler.command())?;
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let [assignment, program, "hook", host, "--profile", profile, ..] = words[..] else {
            return None;
        };
        let home = assignment.strip_prefix(HOME_ASSIGNMENT)?;
        (host == agent.names().subcommand).then(|| Self {
            home: home.into(),
            program: program.into(),
            profile: profile.to_owned(),
        })
    }

    /// Returns the shell command for an event of this kind.
    pub(super) fn command(&self, agent: &dyn Agent, kind: Kind) -> Result<String> {
        let quote = |text: &str| shlex::try_quote(text).map(String::from);
        let home = quote(&self.home.to_string_lossy())?;
        let program = quote(&self.program.to_string_lossy())?;
        let (host, profile) = (agent.names().subcommand, quote(&self.profile)?);
        let on_failure = match kind {
            Kind::ToolCall => OR_BLOCK,
            _ => OR_WARN,
        };
        Ok(format!(
            "{HOME_ASSIGNMENT}{home} {program} hook {host} --profile {profile} {on_failure}"
        ))
    }

    fn definition(&self, agent: &dyn Agent, kind: Kind) -> Result<Value> {
        let mut definition = agent.hook_options(kind, HOOK_TIMEOUT);
        definition["type"] = "command".into();
        definition["command"] = self.command(agent, kind)?.into();
        Ok(definition)
    }

    /// Lists the events whose hook is missing from `settings`, is there twice, or has been edited.
    /// An added `matcher` or `async` would be enough to let calls through.
    pub(super) fn spoilt_events(
        &self,
        agent: &dyn Agent,
        settings: &Settings,
    ) -> Result<Vec<&'static str>> {
        let mut own = settings.handlers();
        own.retain(|handler| Self::of(agent, handler).is_some());
        let mut spoilt = Vec::new();
        for &(event, kind) in agent.events() {
            let wanted = self.definition(agent, kind)?;
            let found: Vec<_> = own.iter().filter(|it| it.event == event).collect();
            let is_whole = matches!(found[..], [only] if *only.definition == wanted
                && only.group.as_object().is_some_and(|group| group.len() == 1));
            if !is_whole {
                spoilt.push(event);
            }
        }
        Ok(spoilt)
    }

    /// Puts the hooks into `settings`, in place of any that hookwire has there. Hooks that are
    /// right already stay where they are, since Codex's trust depends on a hook's position.
    pub(super) fn add_to(
        &self,
        agent: &dyn Agent,
        mut settings: Settings,
        kept: &Kept,
    ) -> Result<Settings> {
        if self.spoilt_events(agent, &settings)?.is_empty() {
            return Ok(settings);
        }
        remove_handlers(agent, &mut settings, kept)?;
        if settings.value.is_null() {
            let text = with_empty_object(&settings.text);
            settings = Settings::parse(text, agent.syntax())?;
        }
        for &(event, kind) in agent.events() {
            settings.add_handler(event, self.definition(agent, kind)?)?;
        }
        Ok(settings)
    }
}

impl Kept {
    /// Notes what is empty in the `settings` of a file that exists.
    pub(super) fn of(settings: &Settings) -> Self {
        let events = settings.value["hooks"].as_object().into_iter().flatten();
        let mut containers: Vec<_> = events.map(|(event, _)| format!("/hooks/{event}")).collect();
        containers.extend(["/hooks", ""].map(str::to_owned));
        containers.retain(|pointer| is_empty(settings, pointer));
        Self {
            containers,
            blank_text: settings.value.is_null().then(|| settings.text.clone()),
        }
    }

    fn has(&self, pointer: &str) -> bool {
        self.containers.iter().any(|kept| kept == pointer)
    }
}

/// Returns the text of `settings` without hookwire's hooks, or `None` if they were all of the file.
pub(super) fn remove_from(
    agent: &dyn Agent,
    mut settings: Settings,
    kept: &Kept,
) -> Result<Option<String>> {
    remove_handlers(agent, &mut settings, kept)?;
    Ok(match &kept.blank_text {
        Some(blank) if settings.text == with_empty_object(blank) => Some(blank.clone()),
        None if settings.text == EMPTY_OBJECT && !kept.has("") => None,
        _ => Some(settings.text),
    })
}

/// Removes each of hookwire's handlers, and the lists and objects that held nothing else.
fn remove_handlers(agent: &dyn Agent, settings: &mut Settings, kept: &Kept) -> Result<()> {
    loop {
        let handlers = settings.handlers();
        let Some(own) = handlers
            .iter()
            .find(|it| Registration::of(agent, it).is_some())
        else {
            return Ok(());
        };
        let (event, (group, index)) = (own.event.to_owned(), own.position);
        let is_alone = items(&own.group["hooks"]).len() == 1;
        let hooks = Step::Key("hooks");
        let path = [
            hooks,
            Step::Key(&event),
            Step::Index(group),
            hooks,
            Step::Index(index),
        ];

        settings.remove(if is_alone { &path[..3] } else { &path })?;
        for (pointer, depth) in [(format!("/hooks/{event}"), 2), ("/hooks".to_owned(), 1)] {
            if is_empty(settings, &pointer) && !kept.has(&pointer) {
                settings.remove(&path[..depth])?;
            }
        }
    }
}

fn is_empty(settings: &Settings, pointer: &str) -> bool {
    match settings.value.pointer(pointer) {
        Some(Value::Array(items)) => items.is_empty(),
        Some(Value::Object(members)) => members.is_empty(),
        _ => false,
    }
}

/// `blank` may end within a comment.
fn with_empty_object(blank: &str) -> String {
    let separator = if blank.is_empty() { "" } else { "\n" };
    format!("{blank}{separator}{EMPTY_OBJECT}")
}

#[cfg(test)]
mod tests;
