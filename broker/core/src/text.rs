//! Makes text from plugins and hosts safe to show.

/// Returns `text` with its control characters escaped, so that it stays one line of plain text in a
/// log or on a terminal.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}
