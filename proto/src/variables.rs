//! References to variables in a host's own settings, which `import` and `exec` must read alike.

/// Replaces each `${NAME}` or `${env:NAME}` in `text` that has a value. Any other stays as it is.
pub fn fill_in(text: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, opened)) = rest.split_once("${")
        && let Some((reference, after)) = opened.split_once('}')
    {
        let name = reference.strip_prefix("env:").unwrap_or(reference).trim();
        filled += before;
        filled += &value_of(name).unwrap_or_else(|| format!("${{{reference}}}"));
        rest = after;
    }
    filled + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_references_that_have_a_value_are_replaced_and_only_once() {
        let value_of = |name: &str| (name == "A").then(|| "${A}!".to_owned());
        let filled = fill_in("${A} ${env:A} ${B} $A ${A", value_of);
        assert_eq!(filled, "${A}! ${A}! ${B} $A ${A");
    }
}
