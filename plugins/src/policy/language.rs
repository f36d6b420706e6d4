//! The CEL that rules are written in: its functions, and the variables that describe a call.

use std::{collections::HashMap, sync::Arc};

use cel::{Context, Env, ExecutionError, IdedExpr, Value, extractors::This};
use parking_lot::RwLock;
use regex::Regex;
use serde_json::Value as Json;

/// The variables that [`Language::call`] defines.
pub(super) const VARIABLES: [&str; 4] = ["tool", "args", "profile", "session"];

/// Compiled regular expressions, by their source.
type Patterns = RwLock<HashMap<String, Regex>>;

/// CEL with its extensions for strings and lists.
pub(super) struct Language {
    env: Arc<Env>,
    functions: Context<'static, 'static>,
    /// The regular expressions that the rules spell out, so that none is compiled for each call.
    patterns: Arc<Patterns>,
}

/// One tool call, as the variables of a condition.
pub(super) struct Call<'a> {
    pub(super) variables: Context<'a, 'static>,
    pub(super) args: &'a Json,
}

impl Language {
    pub(super) fn new() -> Self {
        let mut env = Env::stdlib();
        env.add_extension(cel::extensions::strings)
            .expect("the extension's names are new");
        env.add_extension(cel::extensions::lists)
            .expect("the extension's names are new");
        let env = Arc::new(env);

        // The `cel` crate's own `matches` compiles its pattern on every call, so ours replaces it.
        let patterns = Arc::new(Patterns::default());
        let known = Arc::clone(&patterns);
        let matches = move |This(text): This<Arc<String>>, pattern: Arc<String>| {
            is_match(&known, &pattern, &text)
        };
        let mut functions = Context::with_env(Arc::clone(&env));
        functions
            .add_function("matches", matches)
            .expect("the crate's own `matches` is switched off");

        Self {
            env,
            functions,
            patterns,
        }
    }

    pub(super) fn parse(&self, source: &str) -> Result<IdedExpr, String> {
        match self.env.compile(source) {
            Ok(program) => Ok(program.expression().clone()),
            Err(errors) => {
                // Only the text has the excerpt with its caret. Its prefix is replaced for display,
                // and nothing depends on the result.
                let errors = errors.to_string().replace("ERROR: <input>:", "at ");
                Err(format!("its `when` is not CEL: {errors}"))
            }
        }
    }

    /// Compiles a pattern that a rule spells out, and keeps it for `matches`.
    pub(super) fn add_pattern(&self, pattern: &str) -> Result<(), regex::Error> {
        let compiled = Regex::new(pattern)?;
        self.patterns.write().insert(pattern.to_owned(), compiled);
        Ok(())
    }

    pub(super) fn call<'a>(
        &'a self,
        tool: &str,
        args: &'a Json,
        profile: &str,
        session: &str,
    ) -> Call<'a> {
        let mut variables = self.functions.new_inner_scope();
        variables.add_variable_from_value("tool", Value::from(tool));
        variables.add_variable_from_value("args", to_cel(args));
        variables.add_variable_from_value("profile", Value::from(profile));
        variables.add_variable_from_value("session", Value::from(session));
        Call { variables, args }
    }
}

fn is_match(known: &Patterns, pattern: &str, text: &str) -> Result<bool, ExecutionError> {
    if let Some(compiled) = known.read().get(pattern) {
        return Ok(compiled.is_match(text));
    }
    // A pattern that a rule computes is not kept, since calls could then fill the memory.
    match Regex::new(pattern) {
        Ok(compiled) => Ok(compiled.is_match(text)),
        Err(_) => Err(ExecutionError::function_error(
            "matches",
            "its pattern is not a regular expression",
        )),
    }
}

/// Converts JSON to CEL. The `cel` crate's own conversion makes a positive number a `uint`, to
/// which `1` cannot be added.
fn to_cel(value: &Json) -> Value {
    match value {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => {
            if let Some(signed) = number.as_i64() {
                Value::Int(signed)
            } else if let Some(unsigned) = number.as_u64() {
                Value::UInt(unsigned)
            } else {
                Value::Float(number.as_f64().unwrap_or(f64::NAN))
            }
        }
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Json::Object(members) => {
            let mut map = HashMap::new();
            for (name, member) in members {
                map.insert(name.clone(), to_cel(member));
            }
            map.into()
        }
    }
}
