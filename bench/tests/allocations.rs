//! Counts the allocations that one operation takes in each process, and fails if they grow.
//!
//! Each operation ends before the next begins, so no two share a batch, however busy the machine
//! is. The sender's count includes the benchmark's own copy of the envelope, which is five.

use std::process::Command;

/// Timers and buffers add a fraction to each count, so a count may be this far above its figure.
const TOLERANCE: f64 = 0.75;

fn assert_allocations(measure: &str, expected: [f64; 3]) {
    let output = Command::new(env!("CARGO_BIN_EXE_hookwire-bench"))
        .args(["measure", "--quick", "--json", "--only", measure])
        .output()
        .expect("it is built");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let tables: serde_json::Value = serde_json::from_slice(&output.stdout).expect("it is JSON");

    let costs = &tables[0]["systems"]["hookwire"];
    for (party, expected) in ["sender", "middle", "receivers"].into_iter().zip(expected) {
        let counted = costs[party]["allocations"].as_f64().expect("it is counted");
        assert!(
            1.0 < counted && counted < expected + TOLERANCE,
            "`{party}` makes {counted:.1} allocations, not {expected}: {costs}"
        );
    }
}

#[test]
fn a_decision_takes_no_more_allocations_than_before() {
    assert_allocations("costs of a veto, 1 KiB", [10.0, 10.0, 2.0]);
}

#[test]
fn an_observed_event_takes_no_more_allocations_than_before() {
    assert_allocations("costs of a lone event", [11.0, 13.0, 4.0]);
}
