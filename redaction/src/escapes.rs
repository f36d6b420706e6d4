//! Finds a terminal's escape sequences, such as colours, so that a secret is searched for in the
//! text as a terminal shows it. The time is linear in the length of the text.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

const BACKSPACE: &str = "\x08";
/// A shorter sequence has no room for a name and a value.
const MIN_HIDDEN_BYTES: usize = 12;

/// The forms of ECMA-48. No form can run past the start of another, which keeps the search linear.
const FORMS: [&str; 4] = [
    // A control sequence, such as a colour. A program that quotes its output spells the escape out.
    r"(?:\x1b\[|\u{9b}|\\{1,4}(?:u001[bB]|x1[bB]|033|e)\[|\^\[\[)[0-?]*[ -/]*[@-~]",
    // A control string, such as a link or a title.
    r"(?:\x1b[\]PX^_]|\u{9d})[^\x07\x1b\u{9c}\u{9d}]*(?:\x07|\x1b\\|\u{9c})",
    // Any other escape sequence, such as the choice of a character set.
    r"\x1b[ -/]*[0-~]",
    // A backspace, and the shifts between character sets.
    r"[\x08\x0e\x0f]",
];

static SEQUENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&FORMS.join("|")).expect("the forms are tested"));

/// A text without its escape sequences.
pub(crate) struct Visible {
    pub(crate) text: String,
    /// Where the original has sequences that are long enough to hold a secret, such as links.
    pub(crate) hidden_texts: Vec<Range<usize>>,
    /// The stretches of `text` that are unbroken in the original, in order.
    stretches: Vec<Stretch>,
}

/// Where a stretch of visible text starts, in each of the two texts.
struct Stretch {
    visible: usize,
    original: usize,
}

impl Visible {
    /// Returns `None` if `original` has no escape sequence.
    pub(crate) fn of(original: &str) -> Option<Self> {
        // Most strings are short, and starting a search would cost more than reading them.
        let may_start = |byte| matches!(byte, 0x08 | 0x0e | 0x0f | 0x1b | b'\\' | b'^' | 0xc2);
        if !original
            .bytes()
            .fold(false, |seen, byte| seen | may_start(byte))
        {
            return None;
        }
        let mut visible = Self {
            text: String::new(),
            hidden_texts: Vec::new(),
            stretches: Vec::new(),
        };
        let mut kept_from = 0;
        for sequence in SEQUENCE.find_iter(original) {
            let mut before = original[kept_from..sequence.start()].chars();
            // A pager makes a letter bold by writing it, going back, and writing it again.
            if sequence.as_str() == BACKSPACE {
                before.next_back();
            }
            if sequence.len() >= MIN_HIDDEN_BYTES {
                visible.hidden_texts.push(sequence.range());
            }
            visible.push(before.as_str(), kept_from);
            kept_from = sequence.end();
        }
        if kept_from == 0 {
            return None;
        }
        visible.push(&original[kept_from..], kept_from);
        Some(visible)
    }

    fn push(&mut self, stretch: &str, original: usize) {
        if !stretch.is_empty() {
            let visible = self.text.len();
            self.stretches.push(Stretch { visible, original });
            self.text.push_str(stretch);
        }
    }

    /// The part of the original that shows as `range`, which must not be empty. The part includes
    /// the sequences inside it, but not those around it.
    pub(crate) fn original_range(&self, range: &Range<usize>) -> Range<usize> {
        self.original_position(range.start)..self.original_position(range.end - 1) + 1
    }

    fn original_position(&self, position: usize) -> usize {
        let started = self
            .stretches
            .partition_point(|stretch| stretch.visible <= position);
        let stretch = &self.stretches[started - 1];
        stretch.original + (position - stretch.visible)
    }
}
