//! Runs the manual's examples. On each page, a `yaml` block that starts with `version: 1` becomes the configuration and
//! must pass `check`. In a `console` block each `$` line is run, and must print the lines below it; `…` stands for anything.
//! A `console hermes` block needs a real Hermes, and is run with the Python tests.

use std::{fs, path::Path, process::Command};

use crate::support::*;

fn matches(wanted: &str, printed: &str) -> bool {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let (wanted, printed) = (squeeze(wanted), squeeze(printed));
    let mut rest = Some(printed.as_str());
    for part in wanted.split('…') {
        rest = rest.and_then(|rest| Some(rest.split_once(part)?.1));
    }
    rest.is_some()
}

fn run(broker: &mut Broker, command: &str, wanted: &str) {
    if command == "hookwire serve &" {
        return broker.spawn();
    }
    if command == "kill %1" {
        return assert!(broker.end(rustix::process::Signal::TERM).success());
    }
    let path = format!(
        "{}:{}",
        Path::new(HOOKWIRE).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut shell = Command::new("sh");
    shell
        .args([
            "-c",
            &format!(
                "exec 2>&1; {}",
                command.replace("~/.hookwire", "$HOOKWIRE_HOME")
            ),
        ])
        .current_dir(broker.home.path());
    shell
        .env("PATH", path)
        .env("HOOKWIRE_HOME", broker.home.path())
        .env("HERMES_HOME", broker.path("hermes"));
    let mut printed = String::new();
    // What an observer has written may take a moment to show.
    until(&format!("`{command}` prints:\n{wanted}"), || {
        let output = shell.output().unwrap();
        printed = String::from_utf8(output.stdout).unwrap();
        let is_right = output.status.success()
            && wanted
                .lines()
                .all(|line| printed.lines().any(|it| matches(line, it)));
        assert!(
            is_right || !command.starts_with("hookwire"),
            "`{command}` printed:\n{printed}"
        );
        is_right
    });
}

#[test]
fn the_manuals_examples_work() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let pages = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    let mut examples = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let (text, mut broker) = (fs::read_to_string(&page).unwrap(), Broker::configured(""));
        fs::remove_file(broker.home.config_file()).unwrap();
        fs::create_dir_all(broker.path("hermes/profiles/work")).unwrap();
        for (language, block) in text
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.split_once('\n'))
        {
            match language {
                "yaml" if block.starts_with("version: 1") => {
                    fs::write(broker.home.config_file(), block).unwrap();
                    broker.succeeds(&["check"]);
                }
                "rust" => assert!(
                    fs::read_to_string(root.join("sdk-rust/examples/guard.rs"))
                        .unwrap()
                        .contains(block),
                    "{page:?}"
                ),
                "console" => {
                    for step in format!("\n{block}")
                        .replace("\\\n", " ")
                        .split("\n$ ")
                        .skip(1)
                    {
                        let (command, wanted) = step.split_once('\n').unwrap_or((step, ""));
                        run(&mut broker, command, wanted);
                    }
                }
                _ => continue,
            }
            examples += 1;
        }
    }
    assert!(examples >= 5, "the examples were not found");
}
