//! The fuzzer's entry point. The environment variable `PARSER` names the parser to fuzz, so that
//! one build serves them all.

#![no_main]

use std::sync::LazyLock;

static PARSER: LazyLock<hookwire_fuzz::Parser> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").unwrap_or_default();
    let (_, parser) = hookwire_fuzz::PARSERS
        .into_iter()
        .find(|(name, _)| *name == wanted)
        .expect("PARSER names a folder in inputs/");
    parser
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| PARSER(input));
