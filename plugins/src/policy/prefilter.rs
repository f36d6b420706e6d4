//! Spares most calls the evaluation of most rules.
//!
//! A rule such as `commands.exists(c, c.program == "git" && …)` cannot hold unless some command
//! is `git`. A [`Prefilter`] is as much of a condition as can be tested without CEL's interpreter,
//! which is many times slower. Whatever it does not understand, it takes to be true, so it never
//! changes a verdict.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, Expr, LiteralValue, operators},
};
use regex::Regex;

use super::{
    call::{Call, Unevaluable},
    language::Language,
    syntax::{identifier, string_literal, string_literals},
};
use crate::facts::{Command, File};

/// Something that must be true for a condition to hold.
pub(super) enum Prefilter {
    Always,
    Both(Box<[Self; 2]>),
    Either(Box<[Self; 2]>),
    AnyCommand(Box<Self>),
    AnyFile(Box<Self>),
    /// One of these fields of the command or the file has one of these values.
    Has(Vec<Field>, Vec<String>),
    Matches(Vec<Field>, Regex),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Program,
    Subcommand,
    Flags,
    Path,
    Named,
    Action,
    Place,
}

/// What a loop's variable stands for while a prefilter is tested.
#[derive(Clone, Copy)]
enum Item<'a> {
    None,
    Command(&'a Command),
    File(&'a File),
}

/// The variables of the loops around the expression that is being read.
#[derive(Clone, Copy, Default)]
struct Loops<'a> {
    /// The variable of `commands.exists` or `files.exists`, and the name of that list.
    item: Option<(&'a str, &'a str)>,
    /// The variable of an inner loop such as `[f.path, f.named].exists`, and its fields.
    text: Option<(&'a str, &'a [Field])>,
}

impl Prefilter {
    pub(super) fn of(condition: &IdedExpr, language: &Language) -> Self {
        Loops::default().read(condition, language)
    }

    pub(super) fn passes(&self, call: &Call) -> Result<bool, Unevaluable> {
        self.test(call, Item::None)
    }

    fn test(&self, call: &Call, item: Item) -> Result<bool, Unevaluable> {
        Ok(match self {
            Self::Always => true,
            Self::Both(parts) => parts[0].test(call, item)? && parts[1].test(call, item)?,
            Self::Either(parts) => parts[0].test(call, item)? || parts[1].test(call, item)?,
            Self::AnyCommand(test) => {
                test.any(call, call.effects()?.commands.iter().map(Item::Command))?
            }
            Self::AnyFile(test) => test.any(call, call.files()?.iter().map(Item::File))?,
            Self::Has(fields, values) => {
                item.any(fields, |text| values.iter().any(|it| it == text))
            }
            Self::Matches(fields, pattern) => item.any(fields, |text| pattern.is_match(text)),
        })
    }

    fn any<'a>(
        &self,
        call: &Call,
        items: impl Iterator<Item = Item<'a>>,
    ) -> Result<bool, Unevaluable> {
        for item in items {
            if self.test(call, item)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Item<'_> {
    fn any(self, fields: &[Field], test: impl Fn(&str) -> bool) -> bool {
        fields.iter().any(|field| match (self, field) {
            (Self::Command(command), Field::Program) => test(&command.program),
            (Self::Command(command), Field::Subcommand) => test(&command.subcommand),
            (Self::Command(command), Field::Flags) => command.flags.iter().any(|flag| test(flag)),
            (Self::File(file), Field::Path) => test(&file.path),
            (Self::File(file), Field::Named) => test(&file.named),
            (Self::File(file), Field::Action) => test(file.action.name()),
            (Self::File(file), Field::Place) => test(file.place.name()),
            _ => true,
        })
    }
}

impl Loops<'_> {
    fn read(self, expression: &IdedExpr, language: &Language) -> Prefilter {
        let known = match &expression.expr {
            Expr::Comprehension(comprehension) => self.read_loop(comprehension, language),
            Expr::Call(call) => self.read_call(call, language),
            _ => None,
        };
        known.unwrap_or(Prefilter::Always)
    }

    fn read_call(self, call: &CallExpr, language: &Language) -> Option<Prefilter> {
        let both = |left, right| Box::new([self.read(left, language), self.read(right, language)]);
        let has = |fields, values: Vec<&str>| {
            Prefilter::Has(fields, values.into_iter().map(str::to_owned).collect())
        };
        let is_list = |expression: &IdedExpr| matches!(expression.expr, Expr::List(_));
        match (
            call.func_name.as_str(),
            call.target.as_deref(),
            &call.args[..],
        ) {
            (operators::LOGICAL_AND, _, [left, right]) => Some(Prefilter::Both(both(left, right))),
            (operators::LOGICAL_OR, _, [left, right]) => Some(Prefilter::Either(both(left, right))),
            (operators::EQUALS, _, [text, value]) => {
                Some(has(self.texts(text)?, vec![string_literal(value)?]))
            }
            (operators::IN, _, [text, list]) if is_list(list) => {
                Some(has(self.texts(text)?, string_literals(list)?))
            }
            (operators::IN, _, [value, flags]) if self.field(flags)? == Field::Flags => {
                Some(has(vec![Field::Flags], vec![string_literal(value)?]))
            }
            ("intersects", Some(_), [flags, list])
                if is_list(list) && self.field(flags)? == Field::Flags =>
            {
                Some(has(vec![Field::Flags], string_literals(list)?))
            }
            ("matches", Some(text), [pattern]) => Some(Prefilter::Matches(
                self.texts(text)?,
                language.pattern(string_literal(pattern)?)?,
            )),
            _ => None,
        }
    }

    /// Recognises the loop that `LIST.exists(ITEM, TEST)` expands to.
    fn read_loop(
        self,
        comprehension: &ComprehensionExpr,
        language: &Language,
    ) -> Option<Prefilter> {
        let (Expr::Literal(LiteralValue::Boolean(start)), Expr::Call(step), None) = (
            &comprehension.accu_init.expr,
            &comprehension.loop_step.expr,
            &comprehension.iter_var2,
        ) else {
            return None;
        };
        let [so_far, test] = &step.args[..] else {
            return None;
        };
        let is_exists = !*start.inner()
            && step.func_name == operators::LOGICAL_OR
            && identifier(so_far) == Some(&comprehension.accu_var);
        if !is_exists {
            return None;
        }

        let name = comprehension.iter_var.as_str();
        match (&comprehension.iter_range.expr, self.item, self.text) {
            (Expr::Ident(list), None, _) => {
                let inner = Loops {
                    item: Some((name, list)),
                    text: None,
                };
                let test = Box::new(inner.read(test, language));
                match list.as_str() {
                    "commands" => Some(Prefilter::AnyCommand(test)),
                    "files" => Some(Prefilter::AnyFile(test)),
                    _ => None,
                }
            }
            (Expr::List(list), Some((item, _)), None) if item != name => {
                let fields = list.elements.iter().map(|element| self.texts(element));
                let fields = fields.collect::<Option<Vec<_>>>()?.concat();
                let inner = Loops {
                    text: Some((name, &fields)),
                    ..self
                };
                Some(inner.read(test, language))
            }
            _ => None,
        }
    }

    /// Returns the fields that `expression` may stand for, if each is a string.
    fn texts(self, expression: &IdedExpr) -> Option<Vec<Field>> {
        match self.text {
            Some((name, fields)) if identifier(expression) == Some(name) => Some(fields.to_vec()),
            _ => Some(vec![
                self.field(expression)
                    .filter(|field| *field != Field::Flags)?,
            ]),
        }
    }

    fn field(self, expression: &IdedExpr) -> Option<Field> {
        let (Expr::Select(select), Some((name, list))) = (&expression.expr, self.item) else {
            return None;
        };
        if select.test || identifier(&select.operand) != Some(name) {
            return None;
        }
        match (list, select.field.as_str()) {
            ("commands", "program") => Some(Field::Program),
            ("commands", "subcommand") => Some(Field::Subcommand),
            ("commands", "flags") => Some(Field::Flags),
            ("files", "path") => Some(Field::Path),
            ("files", "named") => Some(Field::Named),
            ("files", "action") => Some(Field::Action),
            ("files", "place") => Some(Field::Place),
            _ => None,
        }
    }
}
