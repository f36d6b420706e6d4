//! One rule. A rule objects to a call if its `when` holds and the arguments break its `schema`. A
//! rule may leave out either part, but not both.

use hookwire_sdk::proto::{names, v1::Verdict, wire};
use jsonschema::Validator;
use serde::Deserialize;
use serde_json::Value;

use super::{
    call::{Call, Unevaluable},
    condition::Condition,
    expression::Expression,
    inspect::Inspection,
    language::Language,
    variables::{self, Hooks},
};

const MAX_LISTED_VIOLATIONS: usize = 10;
const MAX_VIOLATION_BYTES: usize = 300;
const MAX_PATH_BYTES: usize = 200;

/// A rule as the operator wrote it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Option<String>,
    #[serde(default)]
    mode: Mode,
    when: Option<Value>,
    schema: Option<Value>,
    block: Option<String>,
    ask: Option<String>,
    message_expression: Option<String>,
}

#[derive(Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    #[default]
    Enforce,
    Shadow,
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

pub(super) struct Rule {
    /// The empty string if the rule has no name.
    pub(super) name: String,
    /// Whether the rule is only being tried, so that its verdict has no effect.
    pub(super) is_shadow: bool,
    /// What the rule says when it objects.
    pub(super) verdict: Verdict,
    /// The hooks on which the rule makes sense, if what it reads narrows them.
    pub(super) hooks: Vec<Hooks>,
    when: Option<Condition>,
    schema: Option<Validator>,
    message: String,
    message_expression: Option<Expression>,
}

impl Rule {
    pub(super) fn compile(written: &Value, language: &Language) -> Result<Self, RuleMistake> {
        let written = Written::deserialize(written).map_err(|error| RuleMistake::new("", error))?;
        if written.when.is_none() && written.schema.is_none() {
            return Err(RuleMistake::new("", "give it a `when`, a `schema` or both"));
        }
        let has_other_message = written.schema.is_some() || written.message_expression.is_some();
        let (verdict, message) = match (written.block, written.ask) {
            (Some(message), None) => (Verdict::Block, message),
            (None, Some(message)) => (Verdict::Ask, message),
            (None, None) if has_other_message => (Verdict::Block, String::new()),
            _ => {
                return Err(RuleMistake::new(
                    "",
                    "give it one of `block: MESSAGE` and `ask: MESSAGE`",
                ));
            }
        };
        if written
            .name
            .as_deref()
            .is_some_and(|name| !is_valid_name(name))
        {
            let message = format!("in its `name`, {}", names::RULE);
            return Err(RuleMistake::new("name", message));
        }

        let mut rule = Self {
            name: written.name.unwrap_or_default(),
            is_shadow: written.mode == Mode::Shadow,
            verdict,
            hooks: Vec::new(),
            when: None,
            schema: None,
            message,
            message_expression: None,
        };
        if let Some(when) = written.when {
            let when = compile_when(when, language)?;
            rule.hooks = hooks_of(when.inspection());
            rule.when = Some(when);
        }
        if let Some(schema) = written.schema {
            rule.schema = Some(compile_schema(&schema)?);
            rule.hooks = vec![Hooks::Tool];
        }
        if let Some(source) = written.message_expression {
            let compiled = Expression::compile(&source, language, &"".into());
            let compiled = compiled.map_err(|why| wrong_expression("message_expression", &why))?;
            rule.message_expression = Some(compiled);
        }
        Ok(rule)
    }

    /// What is known of the rule's expressions, each with its key.
    pub(super) fn inspections(&self) -> impl Iterator<Item = (&'static str, &Inspection)> {
        let when = self.when.iter().map(|when| ("when", when.inspection()));
        let message = self.message_expression.iter();
        when.chain(message.map(|message| ("message_expression", &message.inspection)))
    }

    pub(super) fn applies_on(&self, hook: &str) -> bool {
        self.hooks.is_empty() || self.hooks.iter().any(|hooks| hooks.include(hook))
    }

    pub(super) fn objects_to(&self, call: &mut Call) -> Result<bool, Unevaluable> {
        if let Some(when) = &self.when
            && !when.holds(call)?
        {
            return Ok(false);
        }
        let schema = self.schema.as_ref();
        Ok(schema.is_none_or(|schema| !schema.is_valid(&call.args)))
    }

    /// Returns the message for a call that the rule objects to.
    pub(super) fn message(&self, call: &mut Call) -> String {
        let mut message = self.message.clone();
        if let Some(expression) = &self.message_expression {
            // The verdict stands whatever becomes of its wording.
            match expression.text(call) {
                Ok(text) => message = text,
                Err(why) if message.is_empty() => {
                    message = format!("Refused by a rule whose `message_expression` failed: {why}");
                }
                Err(_) => {}
            }
        }
        if let Some(schema) = &self.schema {
            message = format!("{message} {}", list_violations(schema, &call.args));
            return message.trim_start().to_owned();
        }
        message
    }
}

/// Dots and slashes may group names, as in `team/no-deploys`.
fn is_valid_name(name: &str) -> bool {
    names::is_valid(&name.replace(['.', '/', ':', ' '], "-"))
}

fn hooks_of(when: &Inspection) -> Vec<Hooks> {
    let read = when
        .variables
        .iter()
        .filter_map(|name| variables::find(name));
    let mut hooks: Vec<Hooks> = read.map(|variable| variable.hooks).collect();
    hooks.retain(|hooks| *hooks != Hooks::All);
    // A rule that picks its own hooks is tried on all.
    if when.tests_for_no_tool || when.variables.contains("hook") {
        hooks.clear();
    }
    hooks
}

fn wrong_expression(key: &'static str, why: &str) -> RuleMistake {
    RuleMistake::new(key, format!("in its `{key}`: {why}"))
}

fn compile_when(when: Value, language: &Language) -> Result<Condition, RuleMistake> {
    let source = match when {
        Value::String(source) => source,
        // YAML has already read a bare `true` as a boolean.
        other => other.to_string(),
    };
    Condition::compile(&source, language).map_err(|why| wrong_expression("when", &why))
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
