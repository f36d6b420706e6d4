//! Calls `brush-parser`, and keeps it within limits.
//!
//! The parser is recursive, backtracks and cannot be interrupted. A few dozen bytes can keep it
//! busy for hours, so what an input may cost is estimated and paid before the parser sees it.

use std::panic::{UnwindSafe, catch_unwind};

use brush_parser::{
    ParserOptions, Token,
    ast::Program,
    parse_tokens, uncached_tokenize_str,
    word::{self, BraceExpressionOrText, WordPieceWithSource},
};

use super::{MAX_DEPTH, Result, Shell, Unreadable, documents};

/// The most stack that the parser takes for one open bracket or negation, with room to spare.
const STACK_PER_BRACKET: usize = if cfg!(debug_assertions) {
    64 << 10
} else {
    8 << 10
};
/// The same for one operator of `[[ … ]]`.
const STACK_PER_OPERATOR: usize = STACK_PER_BRACKET / 8;
/// How many substitutions may be open at once in a script's raw text, which includes its data.
const MAX_OPEN_SUBSTITUTIONS: usize = 100;

/// Returns how much stack it may take to parse `text`, and to walk and drop its tree.
pub(super) fn stack_for(text: &str) -> usize {
    let stack = text.bytes().map(|byte| match byte {
        b'(' | b'{' | b'[' | b'!' => STACK_PER_BRACKET,
        b'&' | b'|' => STACK_PER_OPERATOR,
        _ => 0,
    });
    stack.sum()
}

fn word_options() -> ParserOptions {
    ParserOptions {
        // A pattern such as `!(a)` stays plain text, which saves the parser from recursing into it.
        enable_extended_globbing: false,
        ..ParserOptions::default()
    }
}

// Each of these methods returns `None` for a syntax error.
impl Shell<'_> {
    pub(super) fn parse_script(&mut self, text: &str) -> Result<Option<Program>> {
        self.spend(text.len())?;
        if most_open_substitutions(text) > MAX_OPEN_SUBSTITUTIONS {
            return Err(Unreadable::TooDeep);
        }
        let options = ParserOptions::default();
        // The tokenizer loops for ever if the text ends on the line that opens some here-documents.
        // A backslash may take away the first of these line ends.
        let text = format!("{}\n\n\n", documents::hide_expansions(text));
        let tokenize = || uncached_tokenize_str(&text, &options.tokenizer_options());
        let Some(mut tokens) = unless_broken(tokenize) else {
            return Ok(None);
        };
        documents::reveal(&mut tokens);
        self.spend(work_for_tokens(&tokens)?)?;
        Ok(unless_broken(|| parse_tokens(&tokens, &options)))
    }

    /// Parses a word. The pieces' positions refer to `text`, and their own text must not be used.
    pub(super) fn parse_word(&mut self, text: &str) -> Result<Option<Vec<WordPieceWithSource>>> {
        let masked = documents::mask_bodies(text);
        self.spend(work_for_word(&masked, false)?)?;
        Ok(unless_broken(|| word::parse(&masked, &word_options())))
    }

    pub(super) fn parse_document(
        &mut self,
        text: &str,
    ) -> Result<Option<Vec<WordPieceWithSource>>> {
        self.spend(work_for_word(text, false)?)?;
        Ok(unless_broken(|| word::parse_heredoc(text, &word_options())))
    }

    pub(super) fn parse_braces(
        &mut self,
        text: &str,
    ) -> Result<Option<Vec<BraceExpressionOrText>>> {
        self.spend(work_for_word(text, true)?)?;
        let parsed = unless_broken(|| word::parse_brace_expansions(text, &word_options()));
        Ok(parsed.flatten())
    }
}

/// Returns what `parse` makes, or `None` for a syntax error. The parser panics at a number that is
/// too large for its place, as in `99999999999>file`, and that counts as such an error too.
fn unless_broken<T, E>(
    parse: impl FnOnce() -> std::result::Result<T, E> + UnwindSafe,
) -> Option<T> {
    catch_unwind(parse).ok()?.ok()
}

/// The tokenizer copies a substitution's text once for each substitution around it.
fn most_open_substitutions(text: &str) -> usize {
    let mut open = 0_usize;
    let mut most = 0;
    for pair in text.as_bytes().windows(2) {
        match pair {
            [b'$', b'(' | b'{' | b'['] => open += 1,
            [_, b')' | b'}' | b']'] => open = open.saturating_sub(1),
            _ => {}
        }
        most = most.max(open);
    }
    most
}

/// Returns the work of parsing `tokens`. The parser may try a parenthesis or a `case` twice, with
/// all that it holds.
fn work_for_tokens(tokens: &[Token]) -> Result<usize> {
    let mut closers: Vec<&str> = Vec::new();
    let mut starts_command = true;
    let mut work = 0;
    for token in tokens {
        let text = token.to_str();
        let is_operator = matches!(token, Token::Operator(..));
        let closer = match text {
            "(" if is_operator => Some(")"),
            "{" if starts_command => Some("}"),
            "if" if starts_command => Some("fi"),
            "case" if starts_command => Some("esac"),
            "for" | "while" | "until" if starts_command => Some("done"),
            // A coprocess has no closing word, and counts to the end.
            "coproc" => Some(""),
            _ => None,
        };
        if let Some(closer) = closer {
            closers.push(closer);
        } else if (is_operator || starts_command) && closers.last() == Some(&text) {
            closers.pop();
        }
        if closers.len() > MAX_DEPTH {
            return Err(Unreadable::TooDeep);
        }

        let retried = closers.iter().filter(|open| matches!(**open, ")" | "esac"));
        work += 1 << retried.count();
        starts_command = if is_operator {
            !text.contains(['<', '>'])
        } else {
            let precedes_command = matches!(
                text,
                "{" | "}" | "!" | "if" | "then" | "elif" | "else" | "while" | "until" | "do"
            );
            precedes_command || matches!(text, "time" | "fi" | "done" | "esac")
        };
    }
    Ok(work)
}

/// Returns the work of parsing a word. The parser may try each bracket three times.
fn work_for_word(text: &str, with_braces: bool) -> Result<usize> {
    if !with_braces && !text.contains('$') {
        return Ok(text.len());
    }
    let mut work = 0_usize;
    // Whether the parser takes a quote for one depends on its context, so the worse reading counts.
    let readings =
        open_brackets(text, with_braces, false).zip(open_brackets(text, with_braces, true));
    for open in readings.map(|(plain, quoted)| plain.max(quoted)) {
        work = work.saturating_add(3_usize.saturating_pow(open as u32));
        if work > super::MAX_WORK {
            return Err(Unreadable::TooDeep);
        }
    }
    Ok(work)
}

/// Returns how many brackets of expansions are open at each byte. With `has_quotes`, nothing in
/// quotes closes a bracket that was opened outside them.
fn open_brackets(text: &str, with_braces: bool, has_quotes: bool) -> impl Iterator<Item = usize> {
    // What closes each open bracket or quote.
    let mut closers = Vec::new();
    let mut open_quotes = 0;
    let mut previous = 0;
    text.bytes().map(move |byte| {
        let is_expansion = previous == b'$';
        let is_nested = !closers.is_empty();
        let innermost = closers.last().copied();
        let is_escaped = previous == b'\\' && innermost != Some(b'\'');
        match byte {
            _ if is_escaped => {}
            _ if innermost == Some(byte) => {
                closers.pop();
                open_quotes -= usize::from(b"'\"`".contains(&byte));
            }
            _ if innermost == Some(b'\'') => {}
            b'\'' if innermost == Some(b'"') => {}
            b'\'' | b'"' | b'`' if has_quotes && is_nested => {
                closers.push(byte);
                open_quotes += 1;
            }
            b'(' | b'[' | b'{' if innermost == Some(b'"') && !is_expansion => {}
            b'(' if is_expansion || is_nested => closers.push(b')'),
            b'[' if is_expansion || is_nested => closers.push(b']'),
            b'{' if is_expansion || with_braces => closers.push(b'}'),
            _ => {}
        }
        previous = if is_escaped { 0 } else { byte };
        closers.len() - open_quotes
    })
}
