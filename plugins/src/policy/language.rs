//! The CEL that rules are written in: the standard language, its usual extensions, and `within`.

use std::{collections::HashMap, path::Path, sync::Arc};

use cel::{
    Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value, extensions, extractors::This,
};
use parking_lot::RwLock;
use regex::Regex;
use serde_json::Value as Json;

use super::variables::{OF_OUTCOME, VARIABLES, Variable};

/// How many rounds of a rule's loops pass between two looks at the clock.
const ROUNDS_PER_CLOCK_READING: u64 = 16;

/// Compiled regular expressions, by their source.
type Patterns = RwLock<HashMap<String, Regex>>;

/// What compiles and evaluates expressions.
pub(super) struct Language {
    env: Arc<Env>,
    functions: Context<'static, 'static>,
    /// The regular expressions that the rules spell out, so that none is compiled for each call.
    patterns: Arc<Patterns>,
    /// The variables besides those of a guard's rules.
    further_variables: &'static [Variable],
}

impl Language {
    pub(super) fn new() -> Self {
        let mut env = Env::stdlib();
        for extension in [
            extensions::bindings,
            extensions::lists,
            extensions::math,
            extensions::sets,
            extensions::strings,
            extensions::two_var_comprehensions,
        ] {
            env.add_extension(extension)
                .expect("the extension's names are new");
        }
        let options = RuntimeOptions::default();
        env.set_options(options.with_interrupt_check_frequency(ROUNDS_PER_CLOCK_READING));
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
        let within = |This(path): This<Arc<String>>, folder: Arc<String>| {
            !folder.is_empty() && Path::new(&*path).starts_with(&*folder)
        };
        functions
            .add_function("within", within)
            .expect("the name is new");

        Self {
            env,
            functions,
            patterns,
            further_variables: &[],
        }
    }

    /// Returns the language for events that have been decided already.
    pub(super) fn for_observers() -> Self {
        Self {
            further_variables: OF_OUTCOME,
            ..Self::new()
        }
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = &'static Variable> {
        VARIABLES.iter().chain(self.further_variables)
    }

    pub(super) fn parse(&self, source: &str) -> Result<IdedExpr, String> {
        match self.env.compile(source) {
            Ok(program) => Ok(program.expression().clone()),
            Err(errors) => {
                // Only the text has the excerpt with its caret. Its prefix is replaced for display,
                // and nothing depends on the result.
                let errors = errors.to_string().replace("ERROR: <input>:", "at ");
                Err(format!("it is not CEL: {errors}"))
            }
        }
    }

    /// Compiles a pattern that a rule spells out, and keeps it for `matches`.
    pub(super) fn add_pattern(&self, pattern: &str) -> Result<(), regex::Error> {
        if self.patterns.read().contains_key(pattern) {
            return Ok(());
        }
        let compiled = compile_re2(pattern)?;
        self.patterns.write().insert(pattern.to_owned(), compiled);
        Ok(())
    }

    /// Returns a pattern that [`Self::add_pattern`] has compiled.
    pub(super) fn pattern(&self, source: &str) -> Option<Regex> {
        self.patterns.read().get(source).cloned()
    }

    /// Returns a scope that has the functions, and no variable yet.
    pub(super) fn new_scope(&self) -> Context<'_, '_> {
        self.functions.new_inner_scope()
    }
}

/// Compiles a pattern as CEL specifies. That is RE2's syntax, in which `\b`, `\d`, `\s` and `\w`
/// know only ASCII, whereas the `regex` crate's know all of Unicode.
fn compile_re2(pattern: &str) -> Result<Regex, regex::Error> {
    let mut translated = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            translated.push(character);
            continue;
        }
        match characters.next() {
            Some('b') => translated += r"(?-u:\b)",
            Some('B') => translated += r"(?-u:\B)",
            Some('d') => translated += "[0-9]",
            Some('D') => translated += "[^0-9]",
            Some('s') => translated += r"[\t\n\f\r\x20]",
            Some('S') => translated += r"[^\t\n\f\r\x20]",
            Some('w') => translated += "[0-9A-Za-z_]",
            Some('W') => translated += "[^0-9A-Za-z_]",
            other => translated.extend(['\\'].into_iter().chain(other)),
        }
    }
    // An error quotes the pattern, which should be the one that the operator wrote.
    Regex::new(&translated).map_err(|error| Regex::new(pattern).err().unwrap_or(error))
}

fn is_match(known: &Patterns, pattern: &str, text: &str) -> Result<bool, ExecutionError> {
    if let Some(compiled) = known.read().get(pattern) {
        return Ok(compiled.is_match(text));
    }
    // A pattern that a rule computes is not kept, since calls could then fill the memory.
    match compile_re2(pattern) {
        Ok(compiled) => Ok(compiled.is_match(text)),
        Err(_) => Err(ExecutionError::function_error(
            "matches",
            "its pattern is not a regular expression",
        )),
    }
}

/// Converts JSON to CEL. The `cel` crate's own conversion makes a positive number a `uint`, to
/// which `1` cannot be added.
pub(super) fn to_cel(value: &Json) -> Value {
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
