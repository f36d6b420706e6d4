//! Context for the model, which travels as one text with the lengths of its pieces.
//!
//! A host may limit each plugin's piece by itself, as Hermes does. A host that knows nothing of
//! pieces reads the one text.

const SEPARATOR: &str = "\n\n";
/// A text that claims more pieces than this counts as one, so that the lengths stay small.
const MAX_PIECES: usize = 256;

/// Returns the values of `context` and `context_pieces` for these pieces.
pub fn join(pieces: impl IntoIterator<Item = impl AsRef<str>>) -> (Option<String>, Vec<u32>) {
    let mut text = String::new();
    let mut lengths = Vec::new();
    for piece in pieces {
        let piece = piece.as_ref();
        if !lengths.is_empty() {
            text += SEPARATOR;
        }
        text += piece;
        lengths.push(u32::try_from(piece.len()).unwrap_or(u32::MAX));
    }
    let text = (!lengths.is_empty()).then_some(text);
    if lengths.len() == 1 {
        lengths.clear();
    }
    (text, lengths)
}

/// Reverses [`join`]. If `lengths` do not describe `text`, the text is one piece.
pub fn split<'a>(text: &'a str, lengths: &[u32]) -> Vec<&'a str> {
    if text.is_empty() {
        return Vec::new();
    }
    split_exactly(text, lengths).unwrap_or_else(|| vec![text])
}

fn split_exactly<'a>(mut text: &'a str, lengths: &[u32]) -> Option<Vec<&'a str>> {
    let mut pieces = Vec::new();
    for &length in lengths.iter().take(MAX_PIECES) {
        if !pieces.is_empty() {
            text = text.strip_prefix(SEPARATOR)?;
        }
        let (piece, rest) = text.split_at_checked(length as usize)?;
        pieces.push(piece);
        text = rest;
    }
    text.is_empty().then_some(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_come_back_even_if_they_hold_blank_lines() {
        for pieces in [vec![], vec!["a"], vec!["a\n\nb", "é", "c"]] {
            let (text, lengths) = join(&pieces);
            assert_eq!(split(&text.unwrap_or_default(), &lengths), pieces);
        }
    }

    #[test]
    fn lengths_that_do_not_fit_lose_no_text() {
        for lengths in [&[1, 1][..], &[2], &[2, 9], &[0, 0, 0]] {
            assert_eq!(split("é\n\nb", lengths), ["é\n\nb"]);
        }
    }
}
