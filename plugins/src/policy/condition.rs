//! A rule's `when`: CEL, checked as far as it can be before any call, in which a missing argument is no match.

use std::{collections::HashMap, sync::Arc};

use cel::{
    Context, Env, ExecutionError, IdedExpr, Value,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
    extractors::This,
};
use hookwire_sdk::proto::names;
use parking_lot::RwLock;
use regex::Regex;

const VARIABLES: [&str; 4] = ["tool", "args", "profile", "session"];
/// What stands before the dot of a function such as `lists.range`.
const NAMESPACES: [&str; 3] = ["lists", "optional", "strings"];
const MAX_SOURCE_BYTES: usize = 8 << 10;
const MAX_DEPTH: usize = 50;
const PARSER_STACK_BYTES: usize = 256 << 20;
const WRITE_SAFELY: &str = "Test what you read first, as in `has(args.a.b) && type(args.a.b) == string && args.a.b.contains(\"c\")`";

/// CEL with its extensions for strings and lists.
pub(super) struct Language {
    env: Arc<Env>,
    functions: Context<'static, 'static>,
    /// The regular expressions that the rules spell out, so that none is compiled for each call.
    patterns: Arc<RwLock<HashMap<String, Regex>>>,
}

/// One tool call, as the variables of a condition.
pub(super) struct Call<'a> {
    variables: Context<'a, 'static>,
    args: &'a serde_json::Value,
}

pub(super) struct Condition {
    expression: IdedExpr,
    /// The arguments that it reads by name.
    arguments: Vec<String>,
}

/// In rising order of what wins where `true` and `false` do not settle the matter.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    Is(bool),
    LacksArgument,
    Fails(String),
}

impl Language {
    pub(super) fn new() -> Self {
        let mut env = Env::stdlib();
        let extended = env
            .add_extension(cel::extensions::strings)
            .and(env.add_extension(cel::extensions::lists));
        extended.expect("the extensions' names are distinct");
        let (env, patterns) = (
            Arc::new(env),
            Arc::<RwLock<HashMap<String, Regex>>>::default(),
        );
        let (mut functions, known) = (Context::with_env(Arc::clone(&env)), Arc::clone(&patterns));
        let matches = move |This(text): This<Arc<String>>, pattern: Arc<String>| match known
            .read()
            .get(&*pattern)
        {
            Some(pattern) => Ok(pattern.is_match(&text)),
            None => Regex::new(&pattern)
                .map(|pattern| pattern.is_match(&text))
                .map_err(|_| {
                    ExecutionError::function_error(
                        "matches",
                        "its pattern is not a regular expression",
                    )
                }),
        };
        functions
            .add_function("matches", matches)
            .expect("the crate's own `matches` is switched off");
        Self {
            env,
            functions,
            patterns,
        }
    }

    pub(super) fn call<'a>(
        &'a self,
        tool: &str,
        args: &'a serde_json::Value,
        profile: &str,
        session: &str,
    ) -> Call<'a> {
        let mut variables = self.functions.new_inner_scope();
        for (name, value) in
            VARIABLES
                .into_iter()
                .zip([tool.into(), to_cel(args), profile.into(), session.into()])
        {
            variables.add_variable_from_value::<_, Value>(name, value);
        }
        Call { variables, args }
    }

    pub(super) fn compile(&self, source: &str) -> Result<Condition, String> {
        // The parser takes much stack for each level before it refuses one too many.
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let parsing = parser
                .spawn_scoped(scope, || self.parse(source))
                .map_err(|error| error.to_string())?;
            parsing
                .join()
                .unwrap_or_else(|_| Err("its `when` is not CEL".to_owned()))
        })
    }

    fn parse(&self, source: &str) -> Result<Condition, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(
                "its `when` is over the limit of 8 KiB; split it into several rules".to_owned(),
            );
        }
        let program = self.env.compile(source).map_err(|errors| {
            format!(
                "its `when` is not CEL: {}",
                errors.to_string().replace("ERROR: <input>:", "at ")
            )
        })?;
        let (no_args, mut arguments) = (serde_json::json!({}), Vec::new());
        let sample = self.call("", &no_args, "", "");
        self.inspect(
            program.expression(),
            0,
            &sample,
            &mut Vec::new(),
            &mut arguments,
        )?;
        // Only the arguments vary in type, so a type that is wrong without them is wrong for every call.
        match sample.variables.resolve(program.expression()) {
            Err(ExecutionError::NoSuchOverload(error)) => Err(error.to_string()),
            Ok(Value::Bool(_)) | Err(_) => Ok(Condition {
                expression: program.expression().clone(),
                arguments,
            }),
            Ok(other) => Err(format!(
                "its `when` gives a {}, and must give true or false",
                other.type_of()
            )),
        }
    }

    /// Finds unknown names and bad patterns, and notes the arguments that are read. `bound` are the loops' variables.
    fn inspect<'e>(
        &self,
        expression: &'e IdedExpr,
        depth: usize,
        sample: &Call,
        bound: &mut Vec<&'e str>,
        arguments: &mut Vec<String>,
    ) -> Result<(), String> {
        let (is_args, outer) = (
            |it: &IdedExpr| matches!(&it.expr, Expr::Ident(name) if name == "args"),
            bound.len(),
        );
        let parts: Vec<&IdedExpr> = match &expression.expr {
            _ if depth > MAX_DEPTH => {
                return Err(format!(
                    "its `when` nests over {MAX_DEPTH} levels; split it"
                ));
            }
            Expr::Ident(name)
                if !bound.contains(&name.as_str())
                    && sample.variables.resolve(expression).is_err() =>
            {
                return Err(names::unknown("variable", name, VARIABLES));
            }
            Expr::Select(select) => {
                arguments.extend(is_args(&select.operand).then(|| select.field.clone()));
                vec![&select.operand]
            }
            Expr::Call(call) => {
                let text = call.args.last().and_then(literal_text);
                match (call.func_name.as_str(), text) {
                    (operators::INDEX, Some(name)) if is_args(&call.args[0]) => {
                        arguments.push(name.to_owned())
                    }
                    ("matches", Some(pattern)) => {
                        let compiled = Regex::new(pattern)
                            .map_err(|why| format!("its pattern is wrong: {why}"))?;
                        self.patterns.write().insert(pattern.to_owned(), compiled);
                    }
                    _ => {}
                }
                let is_namespace = |it: &IdedExpr| matches!(&it.expr, Expr::Ident(name) if NAMESPACES.contains(&&**name));
                let target = call
                    .target
                    .as_deref()
                    .filter(|target| !is_namespace(target));
                if target.is_some() == call.target.is_some() {
                    check_function(call, sample)?;
                }
                target.into_iter().chain(&call.args).collect()
            }
            Expr::Comprehension(it) => {
                bound.extend(
                    [&it.iter_var, &it.accu_var]
                        .into_iter()
                        .chain(&it.iter_var2)
                        .map(String::as_str),
                );
                vec![
                    &it.iter_range,
                    &it.accu_init,
                    &it.loop_cond,
                    &it.loop_step,
                    &it.result,
                ]
            }
            Expr::List(list) => list.elements.iter().collect(),
            Expr::Map(map) => (map.entries.iter())
                .flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                })
                .collect(),
            _ => Vec::new(),
        };
        parts
            .into_iter()
            .try_for_each(|part| self.inspect(part, depth + 1, sample, bound, arguments))?;
        bound.truncate(outer);
        Ok(())
    }
}

fn literal_text(expression: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &expression.expr {
        Some(text.inner())
    } else {
        None
    }
}

/// Calls the function with nulls, which is the one way to learn whether the crate has it.
fn check_function(call: &CallExpr, sample: &Call) -> Result<(), String> {
    let null = || IdedExpr {
        id: 0,
        expr: Expr::Literal(LiteralValue::Null),
    };
    let trial = CallExpr {
        func_name: call.func_name.clone(),
        target: call.target.as_ref().map(|_| Box::new(null())),
        args: call.args.iter().map(|_| null()).collect(),
    };
    match sample.variables.resolve(&IdedExpr {
        id: 0,
        expr: Expr::Call(trial),
    }) {
        Err(ExecutionError::UndeclaredReference(name)) => {
            let common = [
                "contains",
                "startsWith",
                "endsWith",
                "matches",
                "size",
                "lowerAscii",
                "split",
                "exists",
            ];
            Err(names::unknown("function", &name, common))
        }
        _ => Ok(()),
    }
}

impl Condition {
    pub(super) fn holds(&self, call: &Call) -> Result<bool, String> {
        match self.truth(&self.expression, call) {
            Truth::Fails(why) => Err(format!("{why}. {WRITE_SAFELY}")),
            truth => Ok(truth == Truth::Is(true)),
        }
    }

    /// CEL's own `&&` and `||` report either of two errors, so a missing argument could hide one of the wrong type.
    fn truth(&self, expression: &IdedExpr, call: &Call) -> Truth {
        if let Expr::Call(CallExpr {
            func_name, args, ..
        }) = &expression.expr
        {
            match (func_name.as_str(), &args[..]) {
                (operator @ (operators::LOGICAL_AND | operators::LOGICAL_OR), [left, right]) => {
                    let (settling, left) = (
                        Truth::Is(operator == operators::LOGICAL_OR),
                        self.truth(left, call),
                    );
                    let right = if left == settling {
                        return left;
                    } else {
                        self.truth(right, call)
                    };
                    return if right == settling {
                        right
                    } else {
                        left.max(right)
                    };
                }
                (operators::LOGICAL_NOT, [operand]) => {
                    return match self.truth(operand, call) {
                        Truth::Is(truth) => Truth::Is(!truth),
                        unknown => unknown,
                    };
                }
                _ => {}
            }
        }
        let is_lacking =
            |key: &String| self.arguments.contains(key) && call.args.get(key).is_none();
        match call.variables.resolve(expression) {
            Ok(Value::Bool(truth)) => Truth::Is(truth),
            Ok(other) => Truth::Fails(format!("it gave a {}, not true or false", other.type_of())),
            Err(ExecutionError::NoSuchKey(key)) if call.args.is_object() && is_lacking(&key) => {
                Truth::LacksArgument
            }
            Err(error) => Truth::Fails(hookwire_sdk::proto::wire::cut(error.to_string(), 300)),
        }
    }
}

/// The crate's own conversion makes a positive number a `uint`, to which `1` cannot be added.
fn to_cel(value: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => (number
            .as_i64()
            .map(Value::Int)
            .or(number.as_u64().map(Value::UInt)))
        .unwrap_or_else(|| Value::Float(number.as_f64().unwrap_or(f64::NAN))),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Json::Object(members) => members
            .iter()
            .map(|(name, member)| (name.clone(), to_cel(member)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}
