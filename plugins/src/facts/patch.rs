//! The headers of a patch, each of which names a file, as in `*** Update File: PATH`.
//!
//! A line counts as a header if any host takes it for one, so that no file gets past a guard.

/// What a header says. A path may have white space around it.
pub(crate) enum Header<'a> {
    Add(&'a str),
    Update(&'a str),
    Delete(&'a str),
    Move {
        from: &'a str,
        to: &'a str,
    },
    /// The new path of the file that the last [`Header::Update`] has named.
    MoveTo(&'a str),
}

impl<'a> Header<'a> {
    pub(crate) fn parse(line: &'a str) -> Option<Self> {
        // Codex takes an indented header too.
        let (keywords, path) = line.trim_start().strip_prefix("***")?.split_once(':')?;
        let words = keywords.split(is_space).filter(|word| !word.is_empty());
        match Vec::from_iter(words)[..] {
            ["Add", "File"] => Some(Self::Add(path)),
            ["Update", "File"] => Some(Self::Update(path)),
            ["Delete", "File"] => Some(Self::Delete(path)),
            ["Move", "File"] => {
                let (from, to) = path.split_once("->")?;
                Some(Self::Move { from, to })
            }
            ["Move", "to"] => Some(Self::MoveTo(path)),
            _ => None,
        }
    }
}

/// Hermes's white space also has the four separators of ASCII.
fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}
