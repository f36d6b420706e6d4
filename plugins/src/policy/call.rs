//! One call as the rules see it. A variable is computed when the first rule reads it, so a policy
//! pays only for the facts that it uses.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use cel::{Context, Value};
use chrono::{DateTime, Utc};
use hookwire_sdk::Event;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{language::to_cel, variables::VARIABLES};
use crate::{
    facts::{self, Action, Effects, Environment, File, Unreadable},
    numbers::{self, Huge},
    origin::{Origins, text_field},
};

/// Why a rule cannot be evaluated.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unevaluable {
    /// The call is at fault, so the model must hear of it.
    #[error(transparent)]
    Call(Unreadable),
    /// The rule is at fault, so the operator must.
    #[error("{0}")]
    Rule(String),
}

/// What the plugin knows besides the event.
pub(super) struct Surroundings {
    pub(super) environment: Environment,
    pub(super) origins: Origins,
}

impl Surroundings {
    pub(super) fn new(environment: Environment) -> Self {
        Self {
            environment,
            origins: Origins::new(),
        }
    }
}

pub(super) struct Call<'a> {
    pub(super) args: Json,
    /// The functions, and the variables that have been provided.
    pub(super) scope: Context<'a, 'a>,
    provided: Vec<&'static str>,
    event: &'a Event,
    surroundings: &'a Surroundings,
    session_folder: OnceCell<String>,
    effects: OnceCell<Result<Effects, Unreadable>>,
    files: OnceCell<Vec<File>>,
}

impl<'a> Call<'a> {
    pub(super) fn new(
        event: &'a Event,
        scope: Context<'a, 'a>,
        surroundings: &'a Surroundings,
    ) -> hookwire_sdk::Result<Self> {
        Ok(Self {
            args: numbers::field(event, "args", Huge::Clamped)?.unwrap_or_else(|| json!({})),
            scope,
            provided: Vec::new(),
            event,
            surroundings,
            session_folder: OnceCell::new(),
            effects: OnceCell::new(),
            files: OnceCell::new(),
        })
    }

    /// Puts `variables` in the scope.
    pub(super) fn provide(
        &mut self,
        variables: &BTreeSet<&'static str>,
    ) -> Result<(), Unevaluable> {
        for &name in variables {
            if self.provided.contains(&name) {
                continue;
            }
            let value = match name {
                "args" => to_cel(&self.args),
                "now" => Value::Timestamp(self.time().fixed_offset()),
                _ => to_cel(&self.value(name)?),
            };
            self.scope.add_variable_from_value(name, value);
            self.provided.push(name);
        }
        Ok(())
    }

    /// Returns each variable that says anything on this hook, for `emit --explain`. The operator
    /// has just sent the arguments, so those are left out.
    pub(super) fn facts(&self) -> impl Iterator<Item = (&'static str, Json)> {
        let applying = VARIABLES
            .iter()
            .filter(|variable| variable.hooks.include(&self.event.hook) && variable.name != "args");
        applying.filter_map(|variable| Some((variable.name, self.value(variable.name).ok()?)))
    }

    pub(super) fn effects(&self) -> Result<&Effects, Unevaluable> {
        let environment = &self.surroundings.environment;
        let read = || Effects::of(&self.event.tool, &self.args, self.cwd(), environment);
        let effects = self.effects.get_or_init(read).as_ref();
        effects.map_err(|why| Unevaluable::Call(*why))
    }

    pub(super) fn files(&self) -> Result<&[File], Unevaluable> {
        let effects = self.effects()?;
        let resolve = || {
            effects.files(
                &text_field(self.event, "first_cwd"),
                self.cwd(),
                &self.surroundings.environment,
            )
        };
        Ok(self.files.get_or_init(resolve))
    }

    fn value(&self, name: &str) -> Result<Json, Unevaluable> {
        let event = self.event;
        let Surroundings {
            environment,
            origins,
        } = self.surroundings;
        let folder_in = |variable| match environment.get(variable) {
            "" => json!(""),
            folder => path_value(facts::real_path(Path::new(folder))),
        };
        let decision = event.decision.as_deref();
        Ok(match name {
            "tool" => json!(event.tool),
            "commands" => json!(self.effects()?.commands),
            "reads" => self.paths(&[Action::Read, Action::Inspect])?,
            "writes" => {
                self.paths(&[Action::Create, Action::Edit, Action::Overwrite, Action::Own])?
            }
            "deletes" => self.paths(&[Action::Delete, Action::Move])?,
            "files" => self.files()?.iter().map(file_value).collect(),
            "domains" => json!(self.effects()?.domains),
            "opaque" => json!(self.effects()?.is_opaque),
            "cwd" => path_value(facts::starting_folder(
                &event.tool,
                &self.args,
                self.cwd(),
                environment,
            )),
            "sender" => json!(origins.of(event).sender),
            "platform" => json!(origins.of(event).platform),
            "host" => {
                let host = event.source.as_ref().and_then(|it| it.labels.get("host"));
                json!(host.map_or("", String::as_str))
            }
            "profile" => json!(event.profile),
            "session" => json!(event.session_id),
            "hook" => json!(event.hook),
            "model" => json!(self.model()),
            "now" => json!(self.time().to_rfc3339()),
            "home" => folder_in("HOME"),
            "hookwire_home" => folder_in("HOOKWIRE_HOME"),
            "host_home" => folder_in("HERMES_HOME"),
            "agent_home" => match text_field(event, "agent_home").as_str() {
                "" => json!(""),
                folder => path_value(facts::real_path(Path::new(folder))),
            },
            "verdict" => json!(decision.and_then(|it| it.verdict().name()).unwrap_or("")),
            "cause" => json!(decision.map_or("", |it| &it.cause)),
            "rule" => json!(decision.map_or("", |it| &it.rule)),
            "plugin" => match decision {
                Some(decision) => json!(decision.decided_by),
                None => json!(text_field(event, "plugin")),
            },
            field => json!(text_field(event, field)),
        })
    }

    /// The session's working directory. An event that does not say has its source's.
    fn cwd(&self) -> &str {
        self.session_folder.get_or_init(|| {
            let of_session = text_field(self.event, "cwd");
            match &self.event.source {
                Some(source) if of_session.is_empty() => source.cwd.clone(),
                _ => of_session,
            }
        })
    }

    /// A transform may have changed the request, and what is sent is what counts (promise P4).
    fn model(&self) -> String {
        #[derive(Deserialize)]
        struct Request {
            #[serde(alias = "modelId")]
            model: String,
        }
        match self.event.field::<Request>("request") {
            Ok(Some(request)) => request.model,
            _ => text_field(self.event, "model"),
        }
    }

    /// When the hook fired, so that a replayed event is judged as it was at the time.
    fn time(&self) -> DateTime<Utc> {
        match self.event.time_unix_nano {
            0 => Utc::now(),
            nanos => DateTime::from_timestamp_nanos(nanos),
        }
    }

    fn paths(&self, actions: &[Action]) -> Result<Json, Unevaluable> {
        let mut seen = BTreeSet::new();
        let mut paths = Vec::new();
        for file in self.files()? {
            if file.is_known() && actions.contains(&file.action) && seen.insert(&file.path) {
                paths.push(json!(file.path));
            }
        }
        Ok(paths.into())
    }
}

fn path_value(path: PathBuf) -> Json {
    json!(path.to_string_lossy())
}

fn file_value(file: &File) -> Json {
    json!({
        "path": file.path,
        "named": file.named,
        "action": file.action.name(),
        "wholesale": file.is_wholesale,
        "place": file.place.name(),
    })
}
