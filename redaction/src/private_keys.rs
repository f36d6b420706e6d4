//! Finds private keys in PEM form.

use std::ops::Range;

use crate::spelling::{head, looks_random};

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";
const MAX_LABEL_BYTES: usize = 60;
/// An encrypted key and a PGP key have lines of settings before their data.
const MAX_PREAMBLE_BYTES: usize = 400;

/// Adds to `found` the range of each key in `text`. A key that is cut off is masked to the end.
pub(crate) fn find(text: &str, found: &mut Vec<Range<usize>>) {
    // This is much faster than `find`, and most texts have no key.
    if !text.contains(BEGIN) {
        return;
    }
    let mut from = 0;
    while let Some(offset) = text[from..].find(BEGIN) {
        let start = from + offset;
        from = start + BEGIN.len();
        let Some(label) = label(&text[from..]) else {
            continue;
        };
        let body_start = from + label.len() + DASHES.len();
        if label.contains("PRIVATE KEY") && starts_with_data(&text[body_start..]) {
            from = body_start + length_with_footer(&text[body_start..]);
            found.push(start..from);
        }
    }
}

/// The words before the dashes that close a header or a footer.
fn label(text: &str) -> Option<&str> {
    Some(head(text, MAX_LABEL_BYTES).split_once(DASHES)?.0)
}

/// Whether a key follows its header. Code that only looks for the header has none.
fn starts_with_data(body: &str) -> bool {
    let start = head(body, MAX_PREAMBLE_BYTES);
    let start = start.split(DASHES).next().unwrap_or_default();
    let is_base64 =
        |character: char| character.is_ascii_alphanumeric() || "+/=".contains(character);
    let mut runs = start.split(|character| !is_base64(character));
    let first_line = start.trim_start_matches("\\n").split_whitespace().next();
    runs.any(|run| run.len() >= 24 && looks_random(run))
        || first_line.is_some_and(|line| {
            line.chars().all(is_base64)
                && (looks_random(line)
                    || line.starts_with("MI")
                    || line.contains(['+', '/']) && line.len() > 4)
        })
}

fn length_with_footer(body: &str) -> usize {
    let Some(footer) = body.find(END) else {
        return body.len();
    };
    let label_start = footer + END.len();
    label(&body[label_start..]).map_or(body.len(), |label| label_start + label.len() + DASHES.len())
}
