//! Turns the rules of gitleaks and Kingfisher, which the crate `secrets_scanner` carries, into the
//! table that `src/formats.rs` reads.
//!
//! Each line of the table is one format: its keywords and then its pattern, with tabs between them.
//! The table is one text, and not an array of strings, because the loader would have to copy an
//! array's pointers into the memory of every process.

mod choice;
mod shape;

use std::{collections::BTreeSet, env, error::Error, fs, path::Path};

use secrets_scanner::{RulesetConfig, rules::BUNDLED_RULES};

use shape::Shape;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build");
    let rule_set: RulesetConfig = toml::from_str(BUNDLED_RULES)?;
    let chosen = rule_set.rules.iter().filter_map(choice::pattern_of);

    // The two scanners have many formats in common.
    let mut lines = BTreeSet::new();
    for pattern in chosen.chain(choice::OWN_PATTERNS.iter().copied()) {
        lines.extend(Shape::all_of(pattern)?.iter().map(line_of));
    }
    let table = Path::new(&env::var("OUT_DIR")?).join("formats.tsv");
    Ok(fs::write(table, String::from_iter(lines))?)
}

fn line_of(shape: &Shape) -> String {
    // A keyword with white space would not fit the table, and its longest word finds as much.
    let longest_word = |keyword: &String| {
        let words = keyword.split_whitespace();
        words.max_by_key(|word| word.len()).map(str::to_owned)
    };
    let keywords: BTreeSet<String> = shape.keywords.iter().filter_map(longest_word).collect();
    let keywords = Vec::from_iter(keywords).join("\t");
    let pattern = shape.pattern.replace('\t', r"\t").replace('\n', r"\n");
    format!("{keywords}\t{}\n", pattern.replace('\r', r"\r"))
}
