//! Finds every match of a regular expression in linear time.

use std::ops::Range;

use regex::bytes::{Captures, Regex};

/// Compiles one of the crate's own patterns.
pub(crate) fn compile(source: &str) -> Regex {
    // ASCII classes keep the search on the fast automaton, whatever the text's script.
    Regex::new(&format!("(?-u){source}")).expect("the bundled patterns are tested")
}

/// The matches of `pattern` in `text`, in order.
pub(crate) fn matches<'t>(pattern: &Regex, text: &'t [u8]) -> impl Iterator<Item = Captures<'t>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        if from >= text.len() {
            return None;
        }
        let groups = next_match(pattern, text, from)?;
        // An empty match must not stop the search from advancing.
        from = groups.get_match().end().max(from + 1);
        Some(groups)
    })
}

/// The range of the first group that matched, or of the whole match if no group did.
pub(crate) fn first_group(groups: &Captures) -> Range<usize> {
    let first = groups.iter().skip(1).flatten().next();
    first.unwrap_or(groups.get_match()).range()
}

/// Finds the next match at or after `from`, reading little more of `text` than the match.
///
/// A plain loop over matches can be quadratic, because each search may read to the end of the text
/// before it settles for a short match. So the search is confined to a window that ends just past
/// the earliest match, and the window doubles only while the match nearly fills it.
fn next_match<'t>(pattern: &Regex, text: &'t [u8], from: usize) -> Option<Captures<'t>> {
    const SLACK: usize = 256;

    let mut window_end = pattern.shortest_match_at(text, from)? + SLACK;
    while window_end < text.len() {
        if let Some(groups) = pattern.captures_at(&text[..window_end], from)
            && groups.get_match().end() + SLACK / 2 < window_end
        {
            return Some(groups);
        }
        window_end += window_end - from;
    }
    pattern.captures_at(text, from)
}
