//! The fuzzer's entry point. One program serves every parser, which `PARSER` names, so that it is built once.

#![no_main]

use std::sync::LazyLock;

static PARSER: LazyLock<hookwire_fuzz::Parser> = LazyLock::new(|| {
    let name = std::env::var("PARSER").unwrap_or_default();
    hookwire_fuzz::PARSERS
        .iter()
        .find(|(it, _)| *it == name)
        .expect("PARSER names a folder in inputs/")
        .1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| PARSER(input));
