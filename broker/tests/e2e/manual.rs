//! Runs the examples of the README and of every page in `docs/`, so that the manual stays true.
//!
//! Each page gets a home of its own. The page's fenced code blocks are taken in order, and a
//! block's label says what happens to it:
//!
//! - A `yaml` block that starts with `version: 1` becomes the configuration, and must pass `check`
//!   and the schema.
//! - A `yaml policy` block becomes the `config` of the only plugin, a `policy`.
//! - A `yaml cases` block is written to `cases.yaml`, and must pass `hookwire test`.
//! - In a `console` block, each line that starts with `$` is run. The command must succeed, and
//!   must print the lines below it, in which `…` stands for any text.
//! - A `rust` block must be a quotation from the SDK's example, which Cargo compiles.
//!
//! Blocks with any other label are not run here. The Python tests run those that need Python or a
//! real Hermes, such as `console tutorial` and `console hermes`, and check the manual's links.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::Signal;

use crate::support::*;

/// A fenced code block of a Markdown page.
struct Block<'a> {
    /// The text after the opening fence, such as `yaml` or `console hermes`.
    label: &'a str,
    text: &'a str,
}

#[test]
fn the_manuals_examples_work() {
    let mut examples = 0;
    for page in pages() {
        examples += run_page(&page);
    }
    assert!(examples >= 5, "the examples were not found");
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages() -> Vec<PathBuf> {
    let mut pages = vec![repository().join("README.md")];
    for entry in fs::read_dir(repository().join("docs")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

/// Runs the examples of one page, and returns how many there were.
fn run_page(page: &Path) -> usize {
    // A test's output is shown only if the test fails, and then this line names the page at fault.
    println!("running the examples of {}", page.display());

    // The page starts as a reader would: with no configuration, and with a Hermes that has a
    // second profile.
    let mut broker = Broker::configured("");
    fs::remove_file(broker.home.config_file()).unwrap();
    fs::create_dir_all(broker.path("hermes/profiles/work")).unwrap();

    let markdown = fs::read_to_string(page).unwrap();
    let mut examples = 0;
    for block in blocks(&markdown) {
        match block.label {
            "yaml" if block.text.starts_with("version: 1") => {
                fs::write(broker.home.config_file(), block.text).unwrap();
                broker.succeeds(&["check"]);
                let schema = broker.succeeds(&["schema"]).parse().unwrap();
                let content = hookwire_config::edit::content(block.text).unwrap();
                jsonschema::validate(&schema, &content).unwrap();
            }
            "yaml policy" => {
                let config = block.text.replace('\n', "\n      ");
                broker.configure(&format!(
                    "profiles: {{'*': {{plugins: [rules]}}}}\n\
                     plugins:\n  rules:\n    builtin: policy\n    config:\n      {config}"
                ));
            }
            "yaml cases" => {
                fs::write(broker.path("cases.yaml"), block.text).unwrap();
                let output = broker.command(&["test", "cases.yaml"]).output().unwrap();
                assert!(
                    output.status.success() && output.stderr.is_empty(),
                    "{output:?}"
                );
            }
            "console" => run_console_block(&mut broker, block.text),
            "rust" => {
                let example = repository().join("sdk-rust/examples/guard.rs");
                let source = fs::read_to_string(&example).unwrap();
                assert!(
                    source.contains(block.text),
                    "{page:?} does not quote {example:?}"
                );
            }
            _ => continue,
        }
        examples += 1;
    }
    examples
}

fn blocks(markdown: &str) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    // The pieces between the fences are prose and code by turns, starting with prose.
    for fenced in markdown.split("```").skip(1).step_by(2) {
        if let Some((label, text)) = fenced.split_once('\n') {
            blocks.push(Block { label, text });
        }
    }
    blocks
}

fn run_console_block(broker: &mut Broker, text: &str) {
    // The leading newline makes the first prompt look like all the others.
    let session = format!("\n{text}").replace("\\\n", " ");

    for step in session.split("\n$ ").skip(1) {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        // Each command gets a new shell, so the test itself must own the background job.
        match command {
            "hookwire serve &" => broker.spawn(),
            "kill %1" => assert!(broker.end(Signal::TERM).success()),
            _ => run_command(broker, command, expected),
        }
    }
}

/// Runs `command`, and checks that it succeeds and prints each line of `expected`.
fn run_command(broker: &Broker, command: &str, expected: &str) {
    let mut shell = shell(broker, command);

    // An observer writes its file a moment after the event, so a command that reads such a file is
    // tried again. A `hookwire` command may have effects, and so must be right the first time.
    let may_retry = !command.starts_with("hookwire");
    until(&format!("`{command}` prints:\n{expected}"), || {
        let output = shell.output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let is_right = output.status.success() && has_all_lines(&printed, expected);
        assert!(is_right || may_retry, "`{command}` printed:\n{printed}");
        is_right
    });
}

/// Prepares a shell that runs `command` in the broker's home, with the tested binary on its `PATH`.
fn shell(broker: &Broker, command: &str) -> Command {
    let command = command.replace("~/.hookwire", "$HOOKWIRE_HOME");
    let binaries = Path::new(HOOKWIRE).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());

    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("exec 2>&1; {command}")])
        .current_dir(broker.home.path())
        .env("PATH", path)
        .envs(broker.homes());
    shell
}

fn has_all_lines(printed: &str, expected: &str) -> bool {
    expected
        .lines()
        .all(|pattern| printed.lines().any(|line| line_matches(line, pattern)))
}

/// Says whether `line` contains the parts of `pattern` in order. The parts are separated by `…`.
fn line_matches(line: &str, pattern: &str) -> bool {
    // The width of a table's columns depends on what else is in the table.
    let line = collapse_spaces(line);
    let pattern = collapse_spaces(pattern);

    let mut rest = line.as_str();
    for part in pattern.split('…') {
        match rest.split_once(part) {
            Some((_, after)) => rest = after,
            None => return false,
        }
    }
    true
}

fn collapse_spaces(line: &str) -> String {
    let words: Vec<&str> = line.split_whitespace().collect();
    words.join(" ")
}
