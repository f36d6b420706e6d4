//! Runs the check on this workspace, and on small crates that show what counts as a circle.

use std::{fs, path::Path};

use hookwire_import_check::{Circle, crate_roots, find_circles};

#[test]
fn no_crate_of_the_workspace_has_a_circle() {
    let own_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let roots = crate_roots(own_folder).unwrap();
    assert!(
        roots.iter().any(|root| !root.starts_with(own_folder)),
        "the other crates were not found: {roots:?}"
    );

    let mut report = String::new();
    for root in roots {
        for circle in find_circles(&root).unwrap() {
            report += &format!("{} has {circle}", root.display());
        }
    }
    assert!(
        report.is_empty(),
        "{report}Move what both sides need into a module that imports neither of them."
    );
}

/// Checks a crate that consists of these files, each given by its name and its text.
fn check(files: &[(&str, &str)]) -> anyhow::Result<Vec<Circle>> {
    let folder = tempfile::tempdir()?;
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().expect("a file has a folder"))?;
        fs::write(path, text)?;
    }
    find_circles(&folder.path().join("lib.rs"))
}

/// The units of each circle in a crate whose only file holds `text`.
fn groups(text: &str) -> Vec<String> {
    let circles = check(&[("lib.rs", text)]).expect("the crate can be read");
    circles
        .iter()
        .map(|circle| circle.group.join(" "))
        .collect()
}

#[test]
fn a_circle_is_printed_with_its_files_and_lines() {
    let circles = check(&[
        ("lib.rs", "mod a; mod b; #[path = \"other.rs\"] mod c;"),
        ("a.rs", "mod inner;"),
        ("a/inner.rs", "\n\nuse super::super::b::B;"),
        ("b/mod.rs", "use crate::c::C;"),
        ("other.rs", "\nfn f() { crate::a::f() }"),
    ])
    .unwrap();

    assert_eq!(circles.len(), 1);
    let printed = circles[0].to_string();
    for wanted in [
        "a circle among a, b, c:",
        "a/inner.rs:3: `a` imports `b`",
        "b/mod.rs:1: `b` imports `c`",
        "other.rs:2: `c` imports `a`",
    ] {
        assert!(printed.contains(wanted), "{printed}");
    }
}

#[test]
fn every_way_to_write_a_path_closes_a_circle() {
    for code in [
        "use crate::a;",
        "use crate::a::*;",
        "use crate::{c::Y, a::X};",
        "use crate::{a::{self as other}};",
        "use super::a::X;",
        "mod inner { use super::super::a::X; }",
        "fn f() { crate::a::f() }",
        "fn f() { use crate::a::X; }",
        "fn f(_: Vec<super::a::X>) {}",
        "fn f() { println!(\"{}\", S { x: crate::a::f() }) }",
        "macro_rules! m { () => { $crate::a::f() } }",
        "#[serde(from = \"crate::a::X\")] struct S;",
        "use super::*; fn f() { a::f() }",
        "#[cfg(not(test))] use crate::a::X;",
        "#[cfg(any(test, unix))] use crate::a::X;",
    ] {
        let text = format!("mod a {{ use crate::b::B; }} mod b {{ {code} }} mod c {{}}");
        assert_eq!(groups(&text), ["a b"], "{code}");
    }
}

#[test]
fn tests_comments_and_paths_that_lead_elsewhere_close_no_circle() {
    for code in [
        "use crate::c::Y;",
        "use other::a::X;",
        "mod a {} fn f() { a::f() }",
        "mod inner { use super::a::X; }",
        "use super::*; fn f(a: u8) -> u8 { a }",
        "/** See [`crate::a::X`]. */ fn f() -> &str { \"crate::a::X\" }",
        "#[cfg(test)] mod tests;",
        "#[cfg(all(test, unix))] use crate::a::X;",
        "impl B { #[cfg(test)] fn f() { crate::a::f() } }",
    ] {
        let text = format!("mod a {{ use crate::b::B; }} mod b {{ {code} }} mod c {{}}");
        assert!(groups(&text).is_empty(), "{code}");
    }
}

#[test]
fn a_reexport_leads_to_the_module_that_defines_the_item() {
    for reexport in ["a::X", "crate::a::Y as X", "self::a::{X, Y}", "a::*"] {
        let root = format!("pub use {reexport}; mod b {{ use crate::X; }}");
        let one_way = format!("{root} mod a {{ pub struct X; }}");
        let both_ways = format!("{root} mod a {{ pub struct X(crate::b::B); }}");
        assert!(groups(&one_way).is_empty(), "{reexport}");
        assert_eq!(groups(&both_ways), ["a b"], "{reexport}");
    }
}

#[test]
fn an_item_of_the_root_file_can_be_part_of_a_circle() {
    let through_a_method = "mod a { use crate::Kit; } struct Kit; impl Kit { fn f() { a::f() } }";
    assert_eq!(groups(through_a_method), ["Kit a"]);

    let through_two_functions = "mod a { use crate::f; } use a::h; fn f() { g() } fn g() { h() }";
    assert_eq!(groups(through_two_functions), ["a f() g()"]);
}

#[test]
fn items_of_the_root_file_are_judged_one_by_one() {
    assert!(
        groups("mod a { use crate::LIMIT; } const LIMIT: u8 = 1; fn main() { a::f() }").is_empty()
    );
    assert!(groups("fn f() { g() } fn g() { f() }").is_empty());
}

#[test]
fn a_file_that_cannot_be_read_fails_the_check() {
    assert!(check(&[("lib.rs", "mod missing;")]).is_err());
    assert!(check(&[("lib.rs", "fn {")]).is_err());
}
