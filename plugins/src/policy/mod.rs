//! `policy`: a guard whose rules are CEL expressions and JSON Schemas.

mod condition;

use std::fmt::Write;

use hookwire_sdk::{
    Answer, Event, Plugin, Result,
    proto::{v1::Verdict, wire},
};
use jsonschema::Validator;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Complaint, by_profile::ByProfile};
use condition::{Call, Condition, Language};

pub(crate) const DEFAULTS: &str = "{fields: [args], hooks: {pre_tool_call: veto}}";
const MAX_LISTED_VIOLATIONS: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    rules: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    when: Option<Value>,
    schema: Option<Value>,
    block: Option<String>,
    ask: Option<String>,
}

struct Rule {
    when: Option<Condition>,
    schema: Option<Validator>,
    asks: bool,
    message: String,
}

pub(crate) struct Policy {
    language: Language,
    rules: Vec<Rule>,
}

pub(crate) fn plugin() -> Plugin {
    let policies = ByProfile::new(Policy::compile);
    Plugin::new().decide("*", move |event| {
        std::future::ready(
            policies
                .get(event.settings())
                .and_then(|policy| policy.judge(&event)),
        )
    })
}

impl Policy {
    pub(crate) fn compile(config: &Value) -> Result<Self, Vec<Complaint>> {
        let example = r#"write `rules: [{when: 'tool == "terminal"', block: No terminal.}]`"#;
        let config = Config::deserialize(config)
            .map_err(|error| vec![Complaint::new("", format!("{error}; {example}"))])?;
        let (language, mut rules, mut complaints) = (Language::new(), Vec::new(), Vec::new());
        for (index, written) in config.rules.iter().enumerate() {
            match Rule::compile(written, &language) {
                Ok(rule) => rules.push(rule),
                Err((key, why)) => {
                    complaints.push(Complaint::new(
                        format!("/rules/{index}/{key}"),
                        format!("rule {}: {why}", index + 1),
                    ));
                }
            }
        }
        if complaints.is_empty() {
            Ok(Self { language, rules })
        } else {
            Err(complaints)
        }
    }

    /// A block outranks a rule that cannot be evaluated, and that outranks an ask.
    fn judge(&self, event: &Event) -> Result<Answer> {
        if event.call().is_some_and(|call| !call.may_block) {
            return Err(
                "it can only guard; give it `role: veto` on this hook, or remove the hook".into(),
            );
        }
        let args = event.field("args")?.unwrap_or_else(|| json!({}));
        let call = self
            .language
            .call(&event.tool, &args, &event.profile, &event.session_id);
        let (mut failure, mut ask) = (None, None);
        for (index, rule) in self.rules.iter().enumerate() {
            match rule.objection(&call, &args) {
                Ok(Some(block)) if block.verdict() == Verdict::Block => return Ok(block),
                Ok(answer) => ask = ask.or(answer),
                Err(why) => {
                    failure = failure.or(Some(format!(
                        "rule {} cannot be evaluated: {why}",
                        index + 1
                    )))
                }
            }
        }
        failure.map_or_else(
            || Ok(ask.unwrap_or_else(Answer::allow)),
            |failure| Err(failure.into()),
        )
    }
}

impl Rule {
    /// A mistake comes with the key that holds it.
    fn compile(written: &Value, language: &Language) -> Result<Self, (&'static str, String)> {
        let Written {
            when,
            schema,
            block,
            ask,
        } = Written::deserialize(written).map_err(|it| ("", it.to_string()))?;
        let (asks, message) = match (block, ask) {
            _ if when.is_none() && schema.is_none() => {
                return Err(("", "give it a `when`, a `schema` or both".into()));
            }
            (Some(message), None) => (false, message),
            (None, Some(message)) => (true, message),
            (None, None) if schema.is_some() => (false, String::new()),
            _ => {
                return Err((
                    "",
                    "give it one of `block: MESSAGE` and `ask: MESSAGE`".into(),
                ));
            }
        };
        // YAML has already read a bare `true`.
        let source = when.map(|when| {
            when.as_str()
                .map_or_else(|| when.to_string(), str::to_owned)
        });
        let validator = |schema| {
            jsonschema::options()
                .should_validate_formats(true)
                .build(&schema)
        };
        Ok(Self {
            when: source
                .map(|source| language.compile(&source))
                .transpose()
                .map_err(|why| ("when", why))?,
            schema: schema
                .map(validator)
                .transpose()
                .map_err(|why| ("schema", format!("its schema is wrong: {why}")))?,
            asks,
            message,
        })
    }

    fn objection(&self, call: &Call, args: &Value) -> Result<Option<Answer>, String> {
        if !self
            .when
            .as_ref()
            .map_or(Ok(true), |when| when.holds(call))?
        {
            return Ok(None);
        }
        let message = match &self.schema {
            Some(schema) if schema.is_valid(args) => return Ok(None),
            Some(schema) => format!("{} {}", self.message, violations(schema, args))
                .trim_start()
                .to_owned(),
            None => self.message.clone(),
        };
        Ok(Some(if self.asks {
            Answer::ask(message)
        } else {
            Answer::block(message)
        }))
    }
}

/// What the model must mend.
fn violations(schema: &Validator, args: &Value) -> String {
    let mut listed = "Mend these arguments, and call the tool again:".to_owned();
    for violation in schema.iter_errors(args).take(MAX_LISTED_VIOLATIONS) {
        let path = violation.instance_path().as_str().replace('/', ".");
        // A long value would crowd out what is wrong with it.
        let what = Some(violation.to_string()).filter(|what| what.len() <= 300);
        let what = what.unwrap_or_else(|| wire::cut(violation.masked().to_string(), 300));
        write!(listed, "\n- args{}: {what}", wire::cut(path, 200))
            .expect("a string takes any text");
    }
    listed
}

#[cfg(test)]
mod tests;
