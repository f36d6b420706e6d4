//! Checks that invented secrets in many issuers' formats are masked whole.

use hookwire_redaction::Redactor;
use serde_json::json;

const SECRETS_FOR_EACH_FORMAT: u64 = 10;

/// What stands before and after a secret. Nothing here says that it is one.
const CONTEXTS: [(&str, &str); 8] = [
    ("", ""),
    ("I found ", " in the log."),
    ("It was ", ". Then it broke."),
    ("values = [\"", "\", 2]"),
    ("notes.txt:12:", "\nnotes.txt:13:next"),
    ("| a | `", "` |"),
    ("run(", ", 2)"),
    ("\x1b[35ma.txt\x1b[m:\x1b[01;31m\x1b[K", "\x1b[m\x1b[K\n"),
];

fn alphabet(letter: &str) -> Vec<char> {
    let (lower, upper, digits) = ('a'..='z', 'A'..='Z', '0'..='9');
    match letter {
        "a" => lower.chain(upper).chain(digits).collect(),
        "u" => [alphabet("a"), vec!['-', '_']].concat(),
        "b" => [alphabet("a"), vec!['+', '/']].concat(),
        "c" => lower.chain(upper).collect(),
        "h" => digits.chain('a'..='f').collect(),
        "H" => digits.chain('A'..='F').collect(),
        "d" => digits.collect(),
        "z" => upper.chain('2'..='7').collect(),
        "l" => lower.chain(digits).collect(),
        "U" => upper.chain(digits).collect(),
        "e" => upper
            .chain(digits)
            .filter(|&letter| !"1BIO".contains(letter))
            .collect(),
        _ => panic!("{letter} is no alphabet"),
    }
}

fn invent(template: &str, rng: &mut fastrand::Rng) -> String {
    let template = template
        .replace("{uuid}", "{h8}-{h4}-4{h3}-a{h3}-{h12}")
        .replace("{jwt}", "eyJhbGciOi{a26}.eyJ{u120}.{u86}");
    let mut pieces = template.split('{');
    let mut secret = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (field, literal) = piece.split_once('}').expect("each brace is closed");
        let (letter, count) = field.split_at(1);
        let alphabet = alphabet(letter);
        for _ in 0..count.parse().expect("a count follows the alphabet") {
            secret.push(alphabet[rng.usize(..alphabet.len())]);
        }
        secret.push_str(literal);
    }
    secret
}

/// Whether one mask covers all of `secret`, and the text around it is kept.
fn is_masked_whole(announcement: &str, secret: &str, (before, after): (&str, &str)) -> bool {
    let field = json!(format!("{before}{announcement}{secret}{after}")).to_string();
    let Some(masked) = Redactor::default().field("result", field.as_bytes()) else {
        return false;
    };
    let masked: String = serde_json::from_str(&masked).expect("it is still a string");
    let Some((start, end)) = masked.split_once("[REDACTED]") else {
        return false;
    };
    if announcement.is_empty() {
        return (start, end) == (before, after);
    }
    // The mask of an announced secret may take in the announcement, or the rest of the line.
    format!("{before}{announcement}").starts_with(start) && after.ends_with(end)
}

#[test]
fn invented_secrets_are_masked_whole_in_every_format_and_context() {
    let lines = include_str!("data/formats.txt").lines();
    let formats: Vec<&str> = lines.filter(|line| !line.starts_with('#')).collect();
    assert!(formats.len() >= 100);

    let (mut tried, mut missed) = (0, Vec::new());
    for (number, format) in (0..).zip(&formats) {
        let (name, template) = format.split_once(": ").unwrap();
        let (announcement, template) = template.split_once('»').unwrap_or(("", template));
        let mut rng = fastrand::Rng::with_seed(number);
        for _ in 0..SECRETS_FOR_EACH_FORMAT {
            let secret = invent(template, &mut rng);
            for context in CONTEXTS {
                tried += 1;
                if !is_masked_whole(announcement, &secret, context) {
                    missed.push(name);
                }
            }
        }
    }
    let masked = tried - missed.len();
    println!(
        "{masked} of {tried} are masked, in {} formats",
        formats.len()
    );
    let counts: Vec<_> = missed
        .chunk_by(|a, b| a == b)
        .map(|same| (same[0], same.len()))
        .collect();
    assert_eq!(counts, []);
}
