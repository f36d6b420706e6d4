//! Going back: `hookwire rollback`, and `serve --last-good`.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// A configuration whose guard blocks every call with `number` as its message.
fn numbered(number: u32) -> String {
    let guard = guarded("deadline: 50s", &format!("config: {{block: '{number}'}}"));
    format!("listen: {{http: '127.0.0.1:0'}}\n{guard}")
}

fn in_force(broker: &Broker) -> u32 {
    let decision = broker.call("work", json!({}));
    decision["message"].as_str().unwrap().parse().unwrap()
}

#[test]
fn each_rollback_goes_one_further_back_through_the_last_ten() {
    let broker = Broker::ready(&numbered(0));
    for number in [1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11] {
        broker.reload(&numbered(number));
    }
    assert_eq!(broker.succeeds(&["rollback", "--list"]).lines().count(), 11);
    for number in (2..11).rev() {
        broker.succeeds(&["rollback"]);
        assert_eq!(in_force(&broker), number);
    }
    assert!(
        broker
            .fails(&["rollback"])
            .contains("no earlier configuration")
    );
    assert!(
        fs::read_to_string(broker.home.config_file())
            .unwrap()
            .ends_with(&numbered(2))
    );
}

#[test]
fn a_rollback_first_undoes_edits_that_were_never_accepted_and_keeps_their_text() {
    let mut broker = Broker::ready(&numbered(0));
    broker.reload(&numbered(1));
    fs::write(broker.home.config_file(), b"\xff\xfe broken").unwrap();
    broker.fails(&["reload"]);

    let printed = broker.succeeds(&["rollback"]);
    assert_eq!(in_force(&broker), 1);
    assert_eq!(broker.status()["reload_error"], "");
    let saved = printed.lines().find_map(|it| it.split_once(" is in "));
    let saved = saved.unwrap().1.trim_end_matches('.');
    assert_eq!(fs::read(saved).unwrap(), b"\xff\xfe broken");

    broker.end(Signal::TERM);
    assert!(
        broker
            .succeeds(&["rollback"])
            .contains("No broker is running")
    );
    broker.start();
    assert_eq!(in_force(&broker), 0);
}

#[test]
fn a_rollback_that_the_broker_refuses_changes_nothing() {
    let mut broker = Broker::configured(&numbered(0).replace("${SCRIPTED}", "./guard"));
    std::os::unix::fs::symlink(scripted(), broker.path("guard")).unwrap();
    broker.start();
    broker.reload(&numbered(1));
    fs::remove_file(broker.path("guard")).unwrap();
    let state = || {
        (
            fs::read(broker.home.config_file()).unwrap(),
            broker.succeeds(&["rollback", "--list"]),
        )
    };
    let before = state();

    assert!(
        broker
            .fails(&["rollback"])
            .contains("`./guard` was not found")
    );
    assert_eq!((state(), in_force(&broker)), (before, 1));
}

#[test]
fn a_configuration_counts_as_accepted_only_once_its_plugins_start() {
    let mut broker = Broker::ready(&numbered(0));
    broker.end(Signal::TERM);
    let fickle = r#"sh, -c, 'test -e fixed && exec "$0"', '${SCRIPTED}'"#;
    broker.configure(&numbered(1).replace("'${SCRIPTED}'", fickle));
    broker.spawn_with(&["serve"]);
    let copies = || broker.succeeds(&["rollback", "--list"]).lines().count() - 1;
    until("the second broker serves", || {
        broker.log().matches("serving").count() == 2
    });
    until("the copy is withdrawn", || copies() == 1);

    fs::write(broker.path("fixed"), "").unwrap();
    until("the copy is made again", || copies() == 2);
}

#[test]
fn the_last_good_configuration_guards_and_shows_as_degraded_until_the_file_is_fixed() {
    let mut broker = Broker::configured("plugins: [");
    assert!(
        broker
            .fails(&["serve", "--last-good"])
            .contains("no configuration has been accepted")
    );
    broker.configure(&numbered(0));
    broker.start();
    broker.end(Signal::TERM);
    broker.configure("plugin: {}");
    assert!(broker.fails(&["serve"]).contains("unknown key `plugin`"));

    broker.spawn_with(&["serve", "--last-good"]);
    let status = broker.succeeds(&["status", "--wait", "60s"]);
    assert!(status.contains("is degraded") && status.contains("unknown key `plugin`"));
    assert_eq!(in_force(&broker), 0);
    broker.fails(&["reload"]);
    assert!(
        broker
            .get("/metrics")
            .contains("\nhookwire_on_last_good_config 1")
    );
    assert!(broker.get("/").contains("degraded"));
    let doctor = broker.command(&["doctor"]).output().unwrap();
    assert!(String::from_utf8_lossy(&doctor.stdout).contains("the last good configuration"));

    broker.reload(&numbered(1));
    assert_eq!(broker.status()["on_last_good"], false);
    assert_eq!(in_force(&broker), 1);
}
