//! The rule for the names of profiles, plugins and hooks, and suggestions for a misspelt name.

/// What [`is_valid`] accepts, in words for an error message.
pub const RULE: &str =
    "use 1 to 64 letters, digits, `_` and `-`, starting with a letter or a digit";

/// A name is suggested if its Jaro-Winkler similarity to the unknown name is above this.
const MIN_SIMILARITY: f64 = 0.7;
/// A message lists at most this many valid names. With more, it suggests the nearest one.
const MAX_LISTED: usize = 16;
/// A message quotes at most this much of an unknown name.
const MAX_QUOTED_BYTES: usize = 80;

/// Whether `name` may name a profile, a plugin or a hook. A valid name is safe as one part of a
/// path.
pub fn is_valid(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

/// Whether `text` can be an item of `tools`: a tool's name, with `*` and `?` as wildcards.
///
/// Anything that looks like a regular expression is refused. Taken as a glob it would match no
/// tool, and so switch a guard off without a word.
pub fn is_glob(text: &str) -> bool {
    let is_allowed =
        |character: char| character.is_alphanumeric() || "_-.:/@*?".contains(character);
    let looks_like_regex = text.contains(".*") || text.contains(".?");
    !text.is_empty() && text.chars().all(is_allowed) && !looks_like_regex
}

/// Says that `name` is an unknown `kind` of thing, and suggests the nearest of the `valid` names.
pub fn unknown<'a>(kind: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let name = crate::wire::cut(name.to_owned(), MAX_QUOTED_BYTES);
    let valid: Vec<&str> = valid.into_iter().collect();
    let similarity = |candidate: &str| strsim::jaro_winkler(&name.to_lowercase(), candidate);
    let nearest = valid
        .iter()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    let advice = match nearest {
        None => "none is defined".to_owned(),
        Some(nearest) if similarity(nearest) > MIN_SIMILARITY || valid.len() > MAX_LISTED => {
            format!("did you mean `{nearest}`?")
        }
        Some(_) => format!("use one of: {}", valid.join(", ")),
    };
    format!("unknown {kind} `{}`; {advice}", name.escape_debug())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_valid_name_can_leave_its_folder() {
        assert!(["work", "2024", "no", "Team-a_1"].into_iter().all(is_valid));
        assert!(
            ![
                "",
                ".",
                "..",
                "a/b",
                "../a",
                "-a",
                "a b",
                "a\n",
                "é",
                "*",
                &"a".repeat(65)
            ]
            .into_iter()
            .any(is_valid)
        );
    }

    #[test]
    fn a_near_name_is_suggested_and_a_far_one_gets_the_list() {
        assert_eq!(
            unknown("role", "vetto", ["observe", "veto"]),
            "unknown role `vetto`; did you mean `veto`?"
        );
        assert_eq!(
            unknown("role", "guard", ["observe", "veto"]),
            "unknown role `guard`; use one of: observe, veto"
        );
    }
}
