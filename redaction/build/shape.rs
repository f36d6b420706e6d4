//! Rewrites a scanner's pattern for a search that starts from keywords.

use regex_syntax::{
    ParserBuilder,
    hir::{
        Capture, Class, Hir, HirKind, Repetition,
        literal::{Extractor, Literal},
    },
};

/// A longer keyword would take more memory and rule out nothing more.
const MAX_KEYWORD_BYTES: usize = 10;
const MAX_KEYWORDS: usize = 24;

/// One format of secret.
pub(crate) struct Shape {
    /// If it has a group, the group is the secret, and the rest is the name that announces it.
    pub(crate) pattern: String,
    /// In lower case. Every match contains one of them.
    pub(crate) keywords: Vec<String>,
}

impl Shape {
    /// The formats that a pattern describes. One that has no keyword is left out, since it would
    /// have to be tried everywhere.
    pub(crate) fn all_of(pattern: &str) -> Result<Vec<Self>, Box<regex_syntax::Error>> {
        // ASCII classes keep the search on the fast automaton, whatever the text's script.
        let mut parser = ParserBuilder::new().unicode(false).utf8(false).build();
        let parsed = parser.parse(pattern)?;
        let alternatives = match parsed.kind() {
            HirKind::Alternation(alternatives) => alternatives,
            _ => std::slice::from_ref(&parsed),
        };
        Ok(alternatives.iter().filter_map(Self::of).collect())
    }

    fn of(pattern: &Hir) -> Option<Self> {
        let trimmed = trim(pattern);
        // Spelling out a digit makes ten keywords of one, so that is the last resort.
        let keywords = keywords(&trimmed, 6).or_else(|| keywords(&trimmed, 10))?;
        Some(Self {
            pattern: trimmed.to_string(),
            keywords,
        })
    }
}

/// Drops what a pattern asks of the characters around a token. The rules expect source code there,
/// and would miss a token before a comma or after a spelt-out `\n`.
fn trim(pattern: &Hir) -> Hir {
    let parts = parts(pattern);
    let is_group = |part: &Hir| matches!(part.kind(), HirKind::Capture(_));
    let is_edge = |parts: &[Hir]| {
        let lengths = parts.iter().map(|part| part.properties().minimum_len());
        lengths.flatten().sum::<usize>() <= 1
    };
    // Of several groups, the first ones are a host or a user.
    let Some(group) = parts.iter().rposition(is_group) else {
        return bare(pattern, Case::Kept);
    };
    let secret = bare(&parts[group], Case::Kept);
    let (before, after) = (&parts[..group], &parts[group + 1..]);
    if is_edge(before) && is_edge(after) {
        return secret;
    }
    if !is_edge(after) {
        return bare(pattern, Case::Kept);
    }
    let may_be_empty = |part: &&Hir| part.properties().minimum_len() == Some(0);
    let name = before.iter().skip_while(may_be_empty);
    let mut kept: Vec<Hir> = name.map(|part| bare(part, Case::Kept)).collect();
    kept.push(Hir::capture(Capture {
        index: 1,
        name: None,
        sub: Box::new(secret),
    }));
    Hir::concat(kept)
}

fn parts(pattern: &Hir) -> &[Hir] {
    match pattern.kind() {
        HirKind::Concat(parts) => parts,
        _ => std::slice::from_ref(pattern),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Kept,
    Lower,
}

/// A pattern without its groups and word boundaries.
fn bare(pattern: &Hir, case: Case) -> Hir {
    let each = |parts: &[Hir]| parts.iter().map(|part| bare(part, case)).collect();
    match pattern.kind() {
        HirKind::Look(_) => Hir::empty(),
        HirKind::Capture(group) => bare(&group.sub, case),
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
        HirKind::Repetition(repetition) => Hir::repetition(Repetition {
            sub: Box::new(bare(&repetition.sub, case)),
            ..*repetition
        }),
        HirKind::Literal(text) if case == Case::Lower => Hir::literal(text.0.to_ascii_lowercase()),
        HirKind::Class(Class::Bytes(class)) if case == Case::Lower => match class.ranges() {
            // This is how a letter of either case is parsed.
            [upper, lower]
                if upper.len() + lower.len() == 2
                    && upper.start().eq_ignore_ascii_case(&lower.start()) =>
            {
                Hir::literal([lower.start()])
            }
            _ => pattern.clone(),
        },
        _ => pattern.clone(),
    }
}

/// The longest texts of which every match contains one. The rules' own keywords are not used,
/// because many of them are an issuer's name, which a bare token does not contain.
///
/// A class of at most `max_class` characters is spelt out.
fn keywords(pattern: &Hir, max_class: usize) -> Option<Vec<String>> {
    let lower = bare(pattern, Case::Lower);
    let parts = parts(&lower);
    let mut extractor = Extractor::new();
    extractor.limit_class(max_class).limit_total(MAX_KEYWORDS);
    extractor.limit_literal_len(MAX_KEYWORD_BYTES);

    let mut best: Vec<Literal> = Vec::new();
    let shortest = |literals: &[Literal]| literals.iter().map(Literal::len).min().unwrap_or(0);
    for start in 0..parts.len() {
        let openings = extractor.extract(&Hir::concat(parts[start..].to_vec()));
        if let Some(literals) = openings.literals()
            && shortest(literals) > shortest(&best)
        {
            best = literals.to_vec();
        }
    }
    let spell = |literal: &Literal| String::from_utf8_lossy(literal.as_bytes()).to_lowercase();
    let mut keywords: Vec<String> = best.iter().map(spell).collect();
    keywords.sort();
    keywords.dedup();
    (shortest(&best) >= 2).then_some(keywords)
}
