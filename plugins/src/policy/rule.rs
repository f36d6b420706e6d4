//! One rule. A rule objects to a call if its `when` holds and the arguments break its `schema`. A
//! rule may leave out either part, but not both.

use hookwire_sdk::{Answer, proto::wire};
use jsonschema::Validator;
use serde::Deserialize;
use serde_json::Value;

use super::{
    condition::Condition,
    language::{Call, Language},
};

const MAX_LISTED_VIOLATIONS: usize = 10;
const MAX_VIOLATION_BYTES: usize = 300;
const MAX_PATH_BYTES: usize = 200;

/// A rule as the operator wrote it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    when: Option<Value>,
    schema: Option<Value>,
    block: Option<String>,
    ask: Option<String>,
}

/// What is wrong with a rule.
pub(super) struct RuleMistake {
    /// The key that holds the mistake. Empty if the rule as a whole is wrong.
    pub(super) key: &'static str,
    pub(super) message: String,
}

impl RuleMistake {
    fn new(key: &'static str, message: impl ToString) -> Self {
        Self {
            key,
            message: message.to_string(),
        }
    }
}

/// What a rule does when it objects.
enum Action {
    Block,
    Ask,
}

pub(super) struct Rule {
    when: Option<Condition>,
    schema: Option<Validator>,
    action: Action,
    message: String,
}

impl Rule {
    pub(super) fn compile(written: &Value, language: &Language) -> Result<Self, RuleMistake> {
        let written = Written::deserialize(written).map_err(|error| RuleMistake::new("", error))?;
        if written.when.is_none() && written.schema.is_none() {
            return Err(RuleMistake::new("", "give it a `when`, a `schema` or both"));
        }
        let (action, message) = match (written.block, written.ask) {
            (Some(message), None) => (Action::Block, message),
            (None, Some(message)) => (Action::Ask, message),
            // A schema's violations are message enough.
            (None, None) if written.schema.is_some() => (Action::Block, String::new()),
            _ => {
                return Err(RuleMistake::new(
                    "",
                    "give it one of `block: MESSAGE` and `ask: MESSAGE`",
                ));
            }
        };

        let mut rule = Self {
            when: None,
            schema: None,
            action,
            message,
        };
        if let Some(when) = written.when {
            rule.when = Some(compile_when(when, language)?);
        }
        if let Some(schema) = written.schema {
            rule.schema = Some(compile_schema(&schema)?);
        }
        Ok(rule)
    }

    /// Returns the rule's block or ask, or `None` if the rule has nothing against the call. An
    /// error says why the rule cannot be evaluated.
    pub(super) fn objection(&self, call: &Call) -> Result<Option<Answer>, String> {
        if let Some(when) = &self.when
            && !when.holds(call)?
        {
            return Ok(None);
        }
        let message = match &self.schema {
            Some(schema) if schema.is_valid(call.args) => return Ok(None),
            Some(schema) => {
                let message = format!("{} {}", self.message, list_violations(schema, call.args));
                message.trim_start().to_owned()
            }
            None => self.message.clone(),
        };
        match self.action {
            Action::Block => Ok(Some(Answer::block(message))),
            Action::Ask => Ok(Some(Answer::ask(message))),
        }
    }
}

fn compile_when(when: Value, language: &Language) -> Result<Condition, RuleMistake> {
    let source = match when {
        Value::String(source) => source,
        // YAML has already read a bare `true` as a boolean.
        other => other.to_string(),
    };
    Condition::compile(&source, language).map_err(|why| RuleMistake::new("when", why))
}

fn compile_schema(schema: &Value) -> Result<Validator, RuleMistake> {
    jsonschema::options()
        .should_validate_formats(true)
        .build(schema)
        .map_err(|why| RuleMistake::new("schema", format!("its schema is wrong: {why}")))
}

/// Tells the model which arguments to fix.
fn list_violations(schema: &Validator, args: &Value) -> String {
    let mut lines = vec!["Fix these arguments, and call the tool again:".to_owned()];
    for violation in schema.iter_errors(args).take(MAX_LISTED_VIOLATIONS) {
        let path = violation.instance_path().as_str().replace('/', ".");
        let path = wire::cut(path, MAX_PATH_BYTES);

        // A long value would crowd out what is wrong with it, so such a value is not quoted.
        let mut problem = violation.to_string();
        if problem.len() > MAX_VIOLATION_BYTES {
            problem = wire::cut(violation.masked().to_string(), MAX_VIOLATION_BYTES);
        }
        lines.push(format!("- args{path}: {problem}"));
    }
    lines.join("\n")
}
