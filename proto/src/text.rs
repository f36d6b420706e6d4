//! Makes text from users, plugins and hosts safe to show.

/// Returns `text` as one line of plain text for a log or a terminal. Every character that could
/// move the cursor, reorder the text or hide in it is escaped.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || is_invisible(character) {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// Does the same as [`printable`], but keeps the line breaks.
pub fn printable_lines(text: &str) -> String {
    let lines: Vec<String> = text.split('\n').map(printable).collect();
    lines.join("\n")
}

/// Cuts `text` to about `bytes`, and ends it with an ellipsis if anything was cut.
pub fn abridged(text: &str, bytes: usize) -> String {
    let kept = text.char_indices().take_while(|&(index, _)| index < bytes);
    let mut abridged: String = kept.map(|(_, character)| character).collect();
    if abridged.len() < text.len() {
        abridged.push('…');
    }
    abridged
}

/// The two joiners are left out, because several scripts and many emoji need them.
fn is_invisible(character: char) -> bool {
    let sets_direction = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{206f}'
    );
    let breaks_line = matches!(character, '\u{2028}' | '\u{2029}');
    let has_no_width = matches!(
        character,
        '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}'
    );
    sets_direction || breaks_line || has_no_width
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_mislead_a_reader_is_escaped_and_other_text_is_kept() {
        let text = "\u{1b}[2Ja\u{202e}b\u{2066}\r\nשלום é";
        let first_line = r"\u{1b}[2Ja\u{202e}b\u{2066}\r";
        assert_eq!(printable(text), format!("{first_line}\\nשלום é"));
        assert_eq!(printable_lines(text), format!("{first_line}\nשלום é"));
    }
}
