//! Tries each backend with a request that has no spans, for `hookwire doctor`.
//!
//! Langfuse checks the keys before it looks at the request, so the probe leaves no trace there.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::task::JoinSet;

use super::{
    backend::{Backend, Failure, NO_KEYS, Outcome, Request},
    config::{Config, read_variable},
    settings::Settings,
};
use crate::config::parse;

/// How one of the tracer's backends has answered a probe.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Probe {
    /// The backend's scheme, host and port, or else what its settings are called.
    pub backend: String,
    /// What is wrong, as "cause; remedy". The cause is to follow the backend's name.
    pub problem: Option<String>,
}

impl Probe {
    fn mistake(settings: &str, why: impl std::fmt::Display) -> Self {
        Self {
            backend: format!("`{settings}`"),
            problem: Some(format!(
                "has a mistake: {why}; change the setting, and run `hookwire reload`"
            )),
        }
    }
}

/// Probes the backends that a tracer has with this `config`, and with this process's variables.
pub async fn probe_backends(config: &Value) -> Vec<Probe> {
    let resolved = match parse::<Config>(config) {
        Ok(config) => Settings::resolve("", config, &read_variable),
        Err(mut mistakes) => Err(mistakes.remove(0).message.into()),
    };
    let targets = match resolved {
        Ok((_, targets)) => targets,
        Err(why) => return vec![Probe::mistake("config", why)],
    };
    if targets.has_no_keys() {
        let (backend, problem) = ("`config`".to_owned(), Some(NO_KEYS.to_owned()));
        return vec![Probe { backend, problem }];
    }
    let mut probing = JoinSet::new();
    for (dialect, target) in targets.by_dialect {
        probing.spawn(async move {
            match target.and_then(Backend::new) {
                Ok(backend) => (dialect, probe(backend).await),
                Err(why) => (dialect, Probe::mistake(dialect.key(), why)),
            }
        });
    }
    let mut probes = probing.join_all().await;
    probes.sort_by_key(|(dialect, _)| *dialect);
    probes.into_iter().map(|(_, probe)| probe).collect()
}

async fn probe(backend: Backend) -> Probe {
    let problem = match backend.send(Request::probe()).await {
        Outcome::Accepted { .. } => None,
        Outcome::TryAgain(Failure { cause, remedy }, _)
        | Outcome::Refused(Failure { cause, remedy }) => Some(format!("{cause}; {remedy}")),
    };
    Probe {
        backend: backend.name(),
        problem,
    }
}
