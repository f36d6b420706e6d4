//! Runs the first seeds of the simulation.
#![cfg(target_os = "linux")]

use std::process::Command;

#[test]
fn the_first_seeds_keep_every_promise() {
    let mut simulation = Command::new(env!("CARGO_BIN_EXE_hookwire-simulation"));
    let output = simulation.args(["--seeds", "100"]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        printed.contains("100 seeds have passed"),
        "{printed}{errors}"
    );
}
