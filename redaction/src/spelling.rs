//! Tells generated text from text that a person wrote, by its spelling alone.

/// Whether there are `wanted` places where `text` is spelt as no word or identifier would be.
/// Random letters and digits have such a place at about every second character, and names have
/// hardly any.
pub(crate) fn has_oddities(text: &[u8], wanted: usize) -> bool {
    const MAX_WITHOUT_VOWEL: usize = 4;
    const MAX_WORD: usize = 18;

    let (mut count, mut without_vowel, mut word) = (0, 0, 0);
    let mut previous = b' ';
    for (index, &byte) in text.iter().enumerate() {
        if !byte.is_ascii_alphanumeric() {
            (without_vowel, word, previous) = (0, 0, b' ');
            continue;
        }
        let is_hump = previous.is_ascii_lowercase() && byte.is_ascii_uppercase();
        let starts_a_word = || {
            let next = text.get(index + 1..index + 3);
            next.is_some_and(|next| next.iter().all(u8::is_ascii_lowercase))
        };
        if is_hump {
            (without_vowel, word) = (0, 0);
        }
        word += 1;
        without_vowel = if is_vowel(byte) { 0 } else { without_vowel + 1 };
        let is_odd = (previous != b' ' && previous.is_ascii_digit() != byte.is_ascii_digit())
            || (is_hump && !starts_a_word())
            || without_vowel > MAX_WITHOUT_VOWEL
            || word > MAX_WORD;
        count += usize::from(is_odd);
        if count >= wanted {
            return true;
        }
        previous = byte;
    }
    false
}

fn is_vowel(byte: u8) -> bool {
    matches!(byte | 0x20, b'a' | b'e' | b'i' | b'o' | b'u' | b'y')
}

/// Whether `text` looks generated.
pub(crate) fn looks_random(text: &str) -> bool {
    has_oddities(text.as_bytes(), text.len().div_ceil(8).max(3)) && has_letter(text)
}

/// Whether `text` looks like a generated password with symbols. Its brackets and signs would make
/// it pass for code or a template, but those are mostly made of words.
pub(crate) fn looks_scrambled(text: &str) -> bool {
    let bytes = text.as_bytes();
    let has_both_cases =
        bytes.iter().any(u8::is_ascii_lowercase) && bytes.iter().any(u8::is_ascii_uppercase);
    if text.len() < 10 || !has_both_cases || text.contains(' ') || is_regular_expression(text) {
        return false;
    }
    let is_same_word = |left: &u8, right: &u8| {
        left.is_ascii_alphabetic()
            && (right.is_ascii_lowercase()
                || (left.is_ascii_uppercase() && right.is_ascii_uppercase()))
    };
    let is_word = |piece: &&[u8]| {
        let is_regular = piece.len() >= 3
            && piece[1].is_ascii_lowercase() == piece[piece.len() - 1].is_ascii_lowercase();
        is_regular && piece.iter().any(|&byte| is_vowel(byte))
    };
    let in_words: usize = bytes
        .chunk_by(is_same_word)
        .filter(is_word)
        .map(<[u8]>::len)
        .sum();
    let is_stray = |byte: &&u8| b"#^~@!&;|%*+".contains(byte);
    let strays = bytes.iter().filter(is_stray).count();
    (strays > 0 || has_oddities(bytes, 2)) && in_words * 3 <= text.len() + 2 * strays
}

pub(crate) fn is_regular_expression(text: &str) -> bool {
    let parts = [
        "a-z", "A-Z", "0-9]", r"\w+", r"\d+", r"\s*", r"\S+", "(?:", "(?P<",
    ];
    text.contains(['[', '(', '\\']) && parts.iter().any(|part| text.contains(part))
}

pub(crate) fn has_letter(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_alphabetic())
}

pub(crate) fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

/// Whether `text` is written as the name of an environment variable is.
pub(crate) fn is_upper_case(text: &str) -> bool {
    has_letter(text) && !text.bytes().any(|byte| byte.is_ascii_lowercase())
}

/// Whether `text` could be a name in code, such as `token` or `self.api_key`.
pub(crate) fn is_identifier(text: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.bytes().all(is_word_byte)
    };
    text.split('.').all(is_name)
}

pub(crate) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The runs of letters and digits in `text`.
pub(crate) fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let pieces = text.split(|character: char| !character.is_alphanumeric());
    pieces.filter(|piece| !piece.is_empty())
}

/// Whether `word`, in any case, is in a list that has spaces between its entries.
pub(crate) fn is_listed(word: &str, list: &str) -> bool {
    let mut entries = list.split_ascii_whitespace();
    entries.any(|entry| entry.eq_ignore_ascii_case(word))
}

/// Whether `word` is one that follows "password:" or "--token" in a sentence or a message.
pub(crate) fn is_prose_word(word: &str) -> bool {
    const WORDS: &str = "a an the and or to is are was for of in with from as at it that when \
        will must can may flag option argument parameter instead invalid incorrect expired wrong \
        valid ok set found failed error changed updated reset saved too not";
    is_listed(word, WORDS)
}

/// The start of `text`, of at most `bytes` bytes.
pub(crate) fn head(text: &str, bytes: usize) -> &str {
    let mut starts = (0..=bytes.min(text.len())).rev().map(|end| text.get(..end));
    starts.find_map(|start| start).unwrap_or_default()
}

/// The end of `text`, of at most `bytes` bytes.
pub(crate) fn tail(text: &str, bytes: usize) -> &str {
    let mut starts = text.len().saturating_sub(bytes)..=text.len();
    starts
        .find_map(|start| text.get(start..))
        .unwrap_or_default()
}
