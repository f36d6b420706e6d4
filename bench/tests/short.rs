//! Runs the soak in its short form, and each of the benchmark's sides. No figure is judged.

use std::process::Command;

fn run(args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_hookwire-bench"))
        .args(args)
        .output()
        .expect("it is built");
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    printed
}

#[test]
fn a_short_soak_breaks_no_promise_and_its_checker_finds_planted_faults() {
    let printed = run(&["soak", "--quick", "--events", "60000", "--seed", "7"]);
    assert!(
        printed.contains("No promise was broken") && printed.contains("each planted fault"),
        "{printed}"
    );
}

#[test]
fn the_benchmark_gets_the_right_answer_to_each_question_about_the_history() {
    let printed = run(&["measure", "--quick", "--only", "history"]);
    assert!(printed.contains("history off") && printed.contains("page: usage"));
}

#[test]
fn the_benchmark_measures_each_side() {
    for only in ["veto, 1 KiB", "durable"] {
        let rows: serde_json::Value = run(&["measure", "--quick", "--json", "--only", only])
            .parse()
            .unwrap();
        let sides = rows[0]["sides"].as_array().unwrap();
        assert!(
            sides.len() > 1 && sides.iter().all(|side| side["median"].as_f64() > Some(0.0)),
            "{rows}"
        );
    }
}
