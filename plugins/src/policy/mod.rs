//! The `policy` builtin: a guard whose rules are CEL expressions and JSON Schemas.
//!
//! Every rule counts, whatever their order. A block outranks a rule that cannot be evaluated, and
//! such a rule outranks an ask. `rule.rs` has one rule; `language.rs`, `inspect.rs`,
//! `trial.rs` and `condition.rs` compile, check and evaluate its `when`.

mod condition;
mod inspect;
mod language;
mod rule;
mod trial;

use hookwire_sdk::{Answer, Event, Plugin, Result, proto::v1::Verdict};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    by_profile::ByProfile,
    config::ConfigMistake,
    numbers::{self, Huge},
};
use language::Language;
use rule::Rule;

pub(crate) const DEFAULTS: &str = "{fields: [args], hooks: {pre_tool_call: veto}}";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// Each rule is read by itself, so that a mistake in one does not hide those in the others.
    rules: Vec<Value>,
}

/// One profile's compiled rules.
struct Policy {
    language: Language,
    rules: Vec<Rule>,
}

pub(crate) fn check(config: &Value) -> Result<(), Vec<ConfigMistake>> {
    Policy::compile(config)?;
    Ok(())
}

pub(crate) fn plugin() -> Plugin {
    let policies = ByProfile::new(Policy::compile);
    policies.plugin().decide("*", move |event| {
        let policy = policies.get(event.settings());
        let is_shared = policies.is_shared();
        async move {
            // Another thread takes longer to reach than most rules take, so a call goes there
            // only if it could hold up another profile.
            if is_shared {
                return policy?.run(move |policy| policy.judge(&event)).await?;
            }
            policy?.compiled.judge(&event)
        }
    })
}

impl Policy {
    fn compile(config: &Value) -> Result<Self, Vec<ConfigMistake>> {
        let example = r#"write `rules: [{when: 'tool == "terminal"', block: No terminal.}]`"#;
        let config = Config::deserialize(config)
            .map_err(|error| vec![ConfigMistake::new("", format!("{error}; {example}"))])?;

        let language = Language::new();
        let mut rules = Vec::new();
        let mut mistakes = Vec::new();
        for (index, written) in config.rules.iter().enumerate() {
            match Rule::compile(written, &language) {
                Ok(rule) => rules.push(rule),
                Err(mistake) => {
                    let pointer = format!("/rules/{index}/{}", mistake.key);
                    let message = format!("rule {}: {}", index + 1, mistake.message);
                    mistakes.push(ConfigMistake::new(pointer, message));
                }
            }
        }
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        Ok(Self { language, rules })
    }

    fn judge(&self, event: &Event) -> Result<Answer> {
        if event.call().is_some_and(|call| !call.may_block) {
            return Err(
                "it can only guard; give it `role: veto` on this hook, or remove the hook".into(),
            );
        }
        let args = numbers::field(event, "args", Huge::Clamped)?.unwrap_or_else(|| json!({}));
        let call = self
            .language
            .call(&event.tool, &args, &event.profile, &event.session_id);

        // Only a block ends the loop, since a later rule may outrank anything else.
        let mut first_failure = None;
        let mut first_ask = None;
        for (index, rule) in self.rules.iter().enumerate() {
            match rule.objection(&call) {
                Ok(None) => {}
                Ok(Some(answer)) if answer.verdict() == Verdict::Block => return Ok(answer),
                Ok(Some(ask)) => {
                    if first_ask.is_none() {
                        first_ask = Some(ask);
                    }
                }
                Err(why) => {
                    let number = index + 1;
                    first_failure
                        .get_or_insert(format!("rule {number} cannot be evaluated: {why}"));
                }
            }
        }

        if let Some(failure) = first_failure {
            return Err(failure.into());
        }
        Ok(first_ask.unwrap_or_else(Answer::allow))
    }
}

#[cfg(test)]
mod tests;
