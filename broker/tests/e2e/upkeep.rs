//! Tests that files which hang or vanish, and a reaper that fails, cost the broker nothing else.

use std::{fs, path::Path, process::Command};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Puts a pipe at `path`, which hangs whoever reads it.
fn make_pipe(path: &Path) {
    drop(fs::remove_file(path));
    assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
}

/// Returns the id of the broker's reaper, if it has one that is not a zombie.
fn reaper_of(broker: u32) -> Option<u32> {
    let listing = Command::new("ps")
        .args(["-A", "-o", "pid=,ppid=,args="])
        .output();
    for line in String::from_utf8_lossy(&listing.unwrap().stdout).lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        if words[1] == broker.to_string() && words.last() == Some(&"reaper") {
            return words[0].parse().ok();
        }
    }
    None
}

#[test]
fn a_read_that_hangs_holds_up_no_other_profile_no_reload_and_no_stop() {
    let config = guarded("", "env_from: {file: '{profile}.env', keys: KEY}")
        .replace("profiles: {", "profiles: {'*': {plugins: [guard]}, ");
    let mut broker = Broker::ready(&config);
    make_pipe(&broker.path("slow.env"));
    broker.emit("on_stream_start", "slow", json!({}));
    assert_eq!(broker.call("work", json!({}))["verdict"], "allow");

    make_pipe(&broker.home.config_file());
    assert!(broker.fails(&["reload"]).contains("no answer within 5s"));
    until("status names the file", || {
        let detail = broker.plugin("slow", "guard")["detail"].to_string();
        detail.contains("slow.env has hung")
    });

    fs::remove_file(broker.home.config_file()).unwrap();
    fs::remove_file(broker.path("slow.env")).unwrap();
    assert!(broker.reload(&config).contains("Started: slow/guard"));
    assert_eq!(broker.call("slow", json!({}))["verdict"], "allow");
    assert!(broker.end(Signal::TERM).success());
}

#[test]
fn a_killed_or_frozen_reaper_is_replaced_by_one_that_knows_the_plugins() {
    let mut broker = Broker::configured(
        "plugins: {stubborn: {command: [sh, -c, 'echo $$$$ > pid; exec sleep 600'], hooks: {pre_verify: observe}}}
profiles: {work: {plugins: [stubborn]}}
limits: {unresponsive: 10m}",
    );
    broker.spawn();
    let plugin = pid_in(&broker.path("pid"));
    for (failures, fault) in [(1, Signal::KILL), (2, Signal::STOP)] {
        let old = reaper_of(broker.pid()).unwrap();
        signal(old, fault);
        until("the reaper is replaced", || {
            broker.log().matches("the reaper has been replaced").count() >= failures
                && !is_running(old)
        });
    }
    assert!(is_running(plugin));
    broker.end(Signal::KILL);
    until("the plugin is gone", || !is_running(plugin));
}

#[test]
fn a_deleted_data_folder_is_made_again() {
    let broker = Broker::ready(&guarded("", ""));
    fs::remove_dir_all(broker.path("data/guard")).unwrap();
    until("the folder is back", || {
        broker.path("data/guard/work").is_dir()
    });
    assert_eq!(broker.call("work", json!({}))["verdict"], "allow");
}

#[cfg(target_os = "linux")]
#[test]
fn a_builtin_restarts_after_the_brokers_own_file_is_deleted() {
    let broker = Broker::configured(
        "plugins: {audit: {builtin: jsonl}}\nprofiles: {work: {plugins: [audit]}}",
    );
    let folder = tempfile::tempdir_in(Path::new(HOOKWIRE).parent().unwrap()).unwrap();
    let own_file = folder.path().join("hookwire");
    fs::hard_link(HOOKWIRE, &own_file).unwrap();
    let mut serve = Command::new(&own_file);
    serve.arg("serve").env("HOOKWIRE_HOME", broker.home.path());
    let _serving = Running(serve.stderr(std::process::Stdio::null()).spawn().unwrap());
    broker.succeeds(&["status", "--wait", "60s"]);

    fs::remove_file(own_file).unwrap();
    signal(broker.plugin_pid("work", "audit"), Signal::KILL);
    until("the builtin is back", || {
        let audit = broker.plugin("work", "audit");
        audit["restarts"] == 1 && audit["state"] == "ready"
    });
}
