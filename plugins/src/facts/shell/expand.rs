//! Turns what was written into words: quotes, braces, tildes, variables and substitutions.
//!
//! A value that only running the command would show stays as it was written, and is marked as
//! unknown. Patterns are only marked; `files.rs` compares them with the disk.

use std::mem;

use brush_parser::word::{
    BraceExpressionMember, BraceExpressionOrText, Parameter, ParameterExpr, SpecialParameter,
    TildeExpr, WordPiece, WordPieceWithSource,
};

use super::{Input, Result, Shell, WORK_PER_ITEM, home_of};
use crate::facts::word::Word;

/// The words that one written word is becoming.
#[derive(Default)]
struct Fields {
    finished: Vec<Word>,
    /// `None` until something has begun a word, if only a pair of quotes.
    current: Option<Word>,
    /// Whether unquoted values are split at blanks. In an assignment they are not.
    splits: bool,
}

impl Fields {
    fn push(&mut self, word: &Word) {
        self.current.get_or_insert_default().push(word);
    }

    fn end_word(&mut self) {
        self.finished.extend(self.current.take());
    }

    /// Adds the value of an expansion, which has several items if it is an array.
    fn push_value(&mut self, items: &[Word], is_quoted: bool) {
        let mut parts = items.to_vec();
        if self.splits && !is_quoted {
            parts = items.iter().flat_map(Word::split).collect();
        }
        for (index, mut part) in parts.into_iter().enumerate() {
            if index > 0 {
                self.end_word();
            }
            part.has_computed_name = true;
            part.is_pattern |= !is_quoted && !part.has_unknown && part.text.contains('*');
            self.push(&part);
        }
    }

    fn finish(mut self) -> Vec<Word> {
        self.end_word();
        self.finished
    }
}

impl Shell<'_> {
    /// Expands a command's argument, which may give any number of words.
    pub(super) fn expand(&mut self, written: &str) -> Result<Vec<Word>> {
        self.spend(WORK_PER_ITEM)?;
        if let Some(word) = without_expansions(written) {
            self.spend(written.len() / 4)?;
            return Ok(vec![word]);
        }
        let mut words = Vec::new();
        for variant in self.expand_braces(written)? {
            words.extend(self.fields(&variant, true)?);
        }
        Ok(words)
    }

    /// Expands a word that stays one word, such as the value of an assignment.
    pub(super) fn expand_one(&mut self, written: &str) -> Result<Word> {
        self.spend(WORK_PER_ITEM + written.len() / 4)?;
        match without_expansions(written) {
            Some(word) => Ok(word),
            None => Ok(Word::join(&self.fields(written, false)?, " ")),
        }
    }

    /// Expands text in which quotes are not special, such as a here-document.
    pub(super) fn expand_document(&mut self, text: &str) -> Result<Word> {
        let Some(pieces) = self.parse_document(text)? else {
            self.effects.is_opaque = true;
            return Ok(Word::literal(text));
        };
        let mut fields = Fields::default();
        self.nested(|shell| shell.add_pieces(text, &pieces, true, &mut fields))?;
        Ok(Word::join(&fields.finish(), " "))
    }

    fn fields(&mut self, written: &str, splits: bool) -> Result<Vec<Word>> {
        let Some(pieces) = self.parse_word(written)? else {
            self.effects.is_opaque = true;
            return Ok(vec![Word::literal(written)]);
        };
        let mut fields = Fields {
            splits,
            ..Fields::default()
        };
        self.add_pieces(written, &pieces, false, &mut fields)?;
        Ok(fields.finish())
    }

    fn add_pieces(
        &mut self,
        written: &str,
        pieces: &[WordPieceWithSource],
        is_quoted: bool,
        fields: &mut Fields,
    ) -> Result<()> {
        for piece in pieces {
            let source = written.get(piece.start_index..piece.end_index);
            let source = source.unwrap_or_default();
            match &piece.piece {
                WordPiece::Text(_) if is_quoted => fields.push(&Word::literal(source)),
                WordPiece::Text(_) => fields.push(&unquoted(source)),
                WordPiece::SingleQuotedText(_) => fields.push(&Word::literal(inner(source, 1))),
                WordPiece::AnsiCQuotedText(_) => {
                    fields.push(&Word::literal(unescape(inner(source, 2))));
                }
                WordPiece::EscapeSequence(_) if source == "\\\n" => {}
                WordPiece::EscapeSequence(_) => {
                    fields.push(&Word::literal(source.get(1..).unwrap_or_default()));
                }
                WordPiece::DoubleQuotedSequence(quoted)
                | WordPiece::GettextDoubleQuotedSequence(quoted) => {
                    if quoted.is_empty() {
                        fields.push(&Word::default());
                    }
                    self.add_pieces(written, quoted, true, fields)?;
                }
                WordPiece::TildeExpansion(tilde) => fields.push(&self.tilde(tilde)),
                expansion => {
                    let value = self.value_of(expansion, source)?;
                    let value = value.unwrap_or_else(|| vec![Word::unknown(source)]);
                    self.spend_on(&value)?;
                    fields.push_value(&value, is_quoted);
                }
            }
        }
        Ok(())
    }

    /// Follows the commands in an expansion, and returns its value if that is known.
    fn value_of(&mut self, expansion: &WordPiece, source: &str) -> Result<Option<Vec<Word>>> {
        match expansion {
            WordPiece::ParameterExpansion(expression) => self.parameter(expression, source),
            WordPiece::CommandSubstitution(_) => self.substitute(inner(source, 2)),
            WordPiece::BackquotedCommandSubstitution(_) => {
                self.substitute(&inner(source, 1).replace("\\`", "`").replace("\\$", "$"))
            }
            _ => self.follow_inner_expansions(source),
        }
    }

    /// Follows the substitutions within `${…}` or `$((…))`, whose own value stays unknown.
    fn follow_inner_expansions(&mut self, source: &str) -> Result<Option<Vec<Word>>> {
        let text = inner(source, 2);
        if text.contains(['$', '`']) {
            self.expand_document(text)?;
        }
        Ok(None)
    }

    fn substitute(&mut self, script: &str) -> Result<Option<Vec<Word>>> {
        let output = self.subshell(|sub| sub.script(script, &Input::Nothing))?;
        // A script that seems to print nothing, such as `<file`, prints what cannot be seen here.
        let output = output.filter(|output| !output.text.is_empty());
        Ok(output.map(|output| vec![output.part(output.text.trim_end_matches('\n'))]))
    }

    fn parameter(&mut self, expression: &ParameterExpr, source: &str) -> Result<Option<Vec<Word>>> {
        match expression {
            ParameterExpr::Parameter {
                parameter,
                indirect: false,
            }
            | ParameterExpr::IndicateErrorIfNullOrUnset {
                parameter,
                indirect: false,
                ..
            } if !source.contains("$(") => Ok(self.lookup(parameter)),
            // A variable that the command has not set is taken to be unset.
            ParameterExpr::UseDefaultValues {
                parameter,
                indirect: false,
                default_value,
                ..
            }
            | ParameterExpr::AssignDefaultValues {
                parameter,
                indirect: false,
                default_value,
                ..
            } => {
                let default = default_value.as_deref().unwrap_or_default();
                let default = self.nested(|shell| shell.expand_one(default))?;
                let default = (!default.text.is_empty()).then(|| vec![default]);
                Ok(self.lookup(parameter).or(default))
            }
            _ => self.follow_inner_expansions(source),
        }
    }

    fn lookup(&self, parameter: &Parameter) -> Option<Vec<Word>> {
        let arguments = &self.scope.arguments;
        match parameter {
            Parameter::Named(name) | Parameter::NamedWithAllIndices { name, .. } => {
                self.variable(name)
            }
            Parameter::Positional(number) => {
                let argument = arguments.get((*number as usize).checked_sub(1)?)?;
                Some(vec![argument.clone()])
            }
            Parameter::Special(SpecialParameter::AllPositionalParameters { .. }) => {
                Some(arguments.to_vec())
            }
            _ => None,
        }
    }

    pub(super) fn variable(&self, name: &str) -> Option<Vec<Word>> {
        if name == "PWD" {
            return Some(vec![self.scope.folder.clone()]);
        }
        if let Some(value) = self.scope.variables.get(name) {
            return Some(value.to_vec());
        }
        let inherited = self.environment.get(name);
        (!inherited.is_empty()).then(|| vec![Word::literal(inherited)])
    }

    /// Returns the value of a variable that holds one word, such as a folder.
    pub(super) fn variable_or_unknown(&self, name: &str) -> Word {
        match self.variable(name) {
            Some(value) => Word::join(&value, " "),
            None => Word::unknown(&format!("${name}")),
        }
    }

    pub(super) fn set_variable(&mut self, name: &str, value: Vec<Word>) {
        self.scope.variables.insert(name.to_owned(), value.into());
    }

    fn tilde(&self, tilde: &TildeExpr) -> Word {
        match tilde {
            TildeExpr::Home => self.variable_or_unknown("HOME"),
            TildeExpr::UserHome(user) => Word::literal(home_of(user, self.environment)),
            TildeExpr::WorkingDir => self.variable_or_unknown("PWD"),
            _ => self.variable_or_unknown("OLDPWD"),
        }
    }

    fn expand_braces(&mut self, written: &str) -> Result<Vec<String>> {
        let mut has_braces = false;
        if written.contains('{') && (written.contains(',') || written.contains("..")) {
            let pieces = self.parse_word(written)?.unwrap_or_default();
            has_braces = pieces
                .iter()
                .any(|piece| matches!(&piece.piece, WordPiece::Text(text) if text.contains('{')));
        }
        if has_braces && let Some(parts) = self.parse_braces(written)? {
            return self.combine(&parts);
        }
        Ok(vec![written.to_owned()])
    }

    /// Returns every way to choose from the braces in `parts`. A sequence gives only its two ends,
    /// since the items between them do nothing that differs in kind.
    fn combine(&mut self, parts: &[BraceExpressionOrText]) -> Result<Vec<String>> {
        let mut variants = vec![String::new()];
        for part in parts {
            let mut choices = Vec::new();
            match part {
                BraceExpressionOrText::Text(text) => choices.push(text.clone()),
                BraceExpressionOrText::Expr(members) => {
                    for member in members {
                        choices.extend(self.choices(member)?);
                    }
                }
            }
            for start in mem::take(&mut variants) {
                for choice in &choices {
                    self.spend(WORK_PER_ITEM + start.len() + choice.len())?;
                    variants.push(format!("{start}{choice}"));
                }
            }
        }
        Ok(variants)
    }

    fn choices(&mut self, member: &BraceExpressionMember) -> Result<Vec<String>> {
        match member {
            BraceExpressionMember::NumberSequence { start, end, .. } => {
                Ok(vec![start.to_string(), end.to_string()])
            }
            BraceExpressionMember::CharSequence { start, end, .. } => {
                Ok(vec![start.to_string(), end.to_string()])
            }
            BraceExpressionMember::Child(parts) => self.nested(|shell| shell.combine(parts)),
        }
    }
}

/// Returns the word if it is plain text, or one pair of single quotes. Most words are.
fn without_expansions(written: &str) -> Option<Word> {
    if !written.contains(['$', '`', '\\', '\'', '"', '~', '{']) {
        return Some(unquoted(written));
    }
    let text = written.strip_prefix('\'')?.strip_suffix('\'')?;
    (!text.contains('\'')).then(|| Word::literal(text))
}

fn unquoted(text: &str) -> Word {
    let has_class = text.contains('[') && text.contains(']');
    Word {
        is_pattern: text.contains(['*', '?', '(']) || has_class,
        ..Word::literal(text)
    }
}

/// Returns `source` without its `opening` bytes, such as `$(`, and without its closing one.
fn inner(source: &str, opening: usize) -> &str {
    let end = source.len().saturating_sub(1);
    source.get(opening..end).unwrap_or_default()
}

/// Replaces the backslash escapes of `$'…'`, `printf` and `echo -e`.
pub(super) fn unescape(text: &str) -> String {
    let mut plain = String::new();
    let mut rest = text;
    while let Some((before, escape)) = rest.split_once('\\') {
        plain += before;
        let (radix, digits, max_digits) = match escape.bytes().next() {
            Some(b'x') => (16, &escape[1..], 2),
            Some(b'u') => (16, &escape[1..], 4),
            Some(b'U') => (16, &escape[1..], 8),
            _ => (8, escape, 3),
        };
        let leading = digits.chars().take(max_digits);
        let length = leading.take_while(|digit| digit.is_digit(radix)).count();
        if let Ok(code) = u32::from_str_radix(&digits[..length], radix) {
            plain.extend(char::from_u32(code));
            rest = &digits[length..];
            continue;
        }

        let mut characters = escape.chars();
        match characters.next() {
            Some('n') => plain.push('\n'),
            Some('r') => plain.push('\r'),
            Some('t') => plain.push('\t'),
            Some(quoted @ ('\\' | '\'' | '"')) => plain.push(quoted),
            other => plain.extend(['\\'].into_iter().chain(other)),
        }
        rest = characters.as_str();
    }
    plain + rest
}
