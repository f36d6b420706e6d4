//! Runs rules in the caller's own process, for an operator who is trying them on past events.

use std::collections::BTreeMap;

use hookwire_sdk::{Answer, Event, proto::v1};
use serde_json::{Value, json};

use super::{
    call::{Call, Surroundings},
    config::{Config, Policy},
    environment_with,
    language::Language,
};
use crate::config::ConfigMistake;

const TIME_LIMIT_MS: u32 = 1000;

/// Compiled rules that judge events as the builtin `policy` would, with no broker.
pub struct Rehearsal {
    policy: Policy,
    surroundings: Surroundings,
}

impl Rehearsal {
    /// Compiles `rules`, which are YAML: one rule, or a list of them. A shadow rule is enforced.
    /// The two folders are those of `like`. An error lists the mistakes.
    pub fn new(rules: &str, like: &v1::Policy) -> Result<Self, Vec<String>> {
        let mut rules = match serde_yaml::from_str(rules) {
            Ok(Value::Array(rules)) => rules,
            Ok(Value::Null) => return Err(vec!["write a rule first".to_owned()]),
            Ok(rule @ Value::Object(_)) => vec![rule],
            Ok(_) => {
                return Err(vec![
                    "a rule needs keys, such as `when:` and `block:`".to_owned(),
                ]);
            }
            Err(error) => return Err(vec![format!("it cannot be read as YAML: {error}")]),
        };
        for rule in rules.iter_mut().filter_map(Value::as_object_mut) {
            rule.remove("mode");
        }
        let policy = Policy::compile(&json!({ "rules": rules })).map_err(messages)?;
        Ok(Self {
            policy,
            surroundings: surroundings(like),
        })
    }

    /// Describes each test in the rules that can never succeed.
    pub fn warnings(&self) -> Vec<String> {
        messages(self.policy.review().warnings)
    }

    /// The hooks that the rules are about. A rule that could be about any is about tool calls.
    pub fn hooks(&self) -> Vec<String> {
        let expected = self.policy.review().expected_hooks.into_iter();
        let hooks: Vec<String> = expected.flat_map(|(hooks, _)| hooks).collect();
        if hooks.is_empty() {
            return vec!["pre_tool_call".to_owned()];
        }
        hooks
    }

    /// The names of the rules that have one.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.policy.rules.iter().map(|it| it.rule.name.as_str());
        names.filter(|name| !name.is_empty())
    }

    /// Returns what the rules say of `event`, or why one of them cannot be evaluated.
    pub fn judge(&self, event: &v1::Event) -> Result<Answer, String> {
        let powers = v1::Call {
            may_block: true,
            may_ask: true,
            dry_run: true,
            time_left_ms: TIME_LIMIT_MS,
            ..v1::Call::default()
        };
        let event = Event::detached(event, Some(powers));
        let answer = self.policy.judge(&event, &self.surroundings);
        answer.map_err(|why| why.to_string())
    }

    /// Returns the variables that a rule of `like` would see for `event`.
    pub fn facts(event: &v1::Event, like: &v1::Policy) -> BTreeMap<&'static str, Value> {
        let event = Event::detached(event, None);
        let (language, surroundings) = (Language::new(), surroundings(like));
        // A call whose arguments cannot be read has no facts.
        let call = Call::new(&event, language.new_scope(), &surroundings);
        call.iter().flat_map(Call::facts).collect()
    }

    /// Returns each rule that `policy` has in force, as its name and its YAML. The name may be
    /// empty.
    pub fn rules_of(policy: &v1::Policy) -> Vec<(String, String)> {
        // The rules are not compiled, since one in which a secret is masked may no longer be valid.
        let config: Config = serde_json::from_str(&policy.config).unwrap_or_default();
        let rules = config.rules_in_force();
        let name = |rule: &Value| rule["name"].as_str().unwrap_or_default().to_owned();
        rules.iter().map(|it| (name(it), as_yaml(it))).collect()
    }
}

fn surroundings(like: &v1::Policy) -> Surroundings {
    Surroundings::new(environment_with(&like.hookwire_home, &like.host_home))
}

fn messages(mistakes: Vec<ConfigMistake>) -> Vec<String> {
    mistakes.into_iter().map(|it| it.message).collect()
}

/// Writes a rule with its keys in the order in which people write them.
fn as_yaml(rule: &Value) -> String {
    let keys = [
        "name",
        "mode",
        "when",
        "schema",
        "block",
        "ask",
        "message_expression",
    ];
    let members = keys
        .into_iter()
        .filter_map(|key| Some((key, rule.get(key)?)));
    serde_yaml::to_string(&members.collect::<indexmap::IndexMap<_, _>>()).unwrap_or_default()
}
