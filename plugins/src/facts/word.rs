//! One argument, as far as it can be known without running anything.

/// A word after expansion and quote removal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Word {
    /// The text. A part that cannot be known stands here as it was written, such as `$NAME`.
    pub(super) text: String,
    pub(super) has_unknown: bool,
    /// Whether the shell would replace the word by the paths that it matches.
    pub(super) is_pattern: bool,
    /// Whether an expansion has supplied any of the text after the last slash.
    pub(super) has_computed_name: bool,
}

impl Word {
    pub(super) fn literal(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    /// A value that only running the command would show. `source` starts with `$` or a backtick.
    pub(super) fn unknown(source: &str) -> Self {
        Self {
            text: source.to_owned(),
            has_unknown: true,
            is_pattern: false,
            has_computed_name: true,
        }
    }

    pub(super) fn pattern(text: impl Into<String>) -> Self {
        Self {
            is_pattern: true,
            ..Self::literal(text)
        }
    }

    pub(super) fn starts_unknown(&self) -> bool {
        self.has_unknown && self.text.starts_with(['$', '`'])
    }

    /// Returns a word for `text`, which was cut out of this one.
    pub(super) fn part(&self, text: &str) -> Self {
        Self {
            text: text.to_owned(),
            has_unknown: self.has_unknown && text.contains(['$', '`']),
            is_pattern: self.is_pattern && text.contains(['*', '?', '[', '(']),
            has_computed_name: self.has_computed_name,
        }
    }

    pub(super) fn push(&mut self, other: &Self) {
        self.text += &other.text;
        self.has_unknown |= other.has_unknown;
        self.is_pattern |= other.is_pattern;
        self.has_computed_name =
            other.has_computed_name || (self.has_computed_name && !other.text.contains('/'));
    }

    pub(super) fn join(words: &[Self], separator: &str) -> Self {
        let mut joined = Self::default();
        for (index, word) in words.iter().enumerate() {
            if index > 0 {
                joined.text += separator;
            }
            joined.push(word);
        }
        joined
    }

    /// Splits the word at blanks, as the shell and `xargs` do.
    pub(super) fn split(&self) -> Vec<Self> {
        // The blanks in `$(a b)` say nothing about the value.
        if self.has_unknown && self.text.contains(['(', '`']) {
            return vec![self.clone()];
        }
        let parts = self.text.split([' ', '\t', '\n', '\0']);
        let parts = parts.filter(|part| !part.is_empty());
        parts.map(|part| self.part(part)).collect()
    }

    /// Returns this word with each `placeholder` replaced by `value`.
    pub(super) fn replace(&self, placeholder: &str, value: &Self) -> Self {
        let mut replaced = Self::default();
        for (index, text) in self.text.split(placeholder).enumerate() {
            if index > 0 {
                replaced.push(value);
            }
            replaced.push(&self.part(text));
        }
        replaced
    }

    /// The last component, if the word is a path.
    pub(super) fn base_name(&self) -> &str {
        let path = self.text.trim_end_matches('/');
        path.rsplit('/').next().unwrap_or_default()
    }

    /// Returns the path that this word names for a process that runs in `folder`.
    pub(super) fn inside(&self, folder: &Self) -> Self {
        if self.text.starts_with('/') || self.starts_unknown() {
            return self.clone();
        }
        let mut path = folder.clone();
        if !path.text.ends_with('/') {
            path.text.push('/');
        }
        path.push(self);
        path
    }
}
