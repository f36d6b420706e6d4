//! The bundled observers ask a real broker for retries, and lose and reorder nothing.

use std::fs;

use serde_json::json;

use crate::support::{Broker, column, until};

fn emit(broker: &Broker, profile: &str, n: u32, padding: usize) {
    let payload = json!({"session_id": "s", "n": n, "padding": "x".repeat(padding)});
    broker.emit("post_tool_call", profile, payload);
}

#[test]
fn a_script_that_exits_75_gets_its_events_again_in_order() {
    let broker = Broker::ready(
        r#"
plugins:
  script:
    exec: [sh, -c, 'cd "$HOOKWIRE_DATA_DIR"; [ -e open ] || exit 75; (cat; echo) >> events.jsonl']
    hooks: {post_tool_call: observe}
profiles: {work: {plugins: [script]}}
"#,
    );
    for n in 0..3 {
        emit(&broker, "work", n, 0);
    }
    until("the script asks for a retry", || {
        broker.plugin("work", "script")["retrying"] == 1
    });

    fs::write(broker.path("data/script/work/open"), "").unwrap();
    let lines = broker.observed("work", "script", 3);
    assert_eq!(column(&lines, "/extra/n"), [0, 1, 2]);
}

#[test]
fn a_full_event_file_has_no_torn_line_holds_up_no_other_profile_and_recovers() {
    // A limit on the size of files, of 16 blocks of 512 bytes, stands in for a full disk.
    let broker = Broker::ready(
        r#"
plugins:
  audit:
    builtin: jsonl
    shared: true
    wrapper: [sh, -c, 'ulimit -f 16; exec "$@"', sh]
profiles: {full: {plugins: [audit]}, other: {plugins: [audit]}}
"#,
    );
    let file = broker.path("data/audit/full/events.jsonl");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    let earlier = format!("\"{}\"\n", "x".repeat(7000));
    fs::write(&file, &earlier).unwrap();
    emit(&broker, "full", 0, 5000);
    emit(&broker, "full", 1, 0);
    until("the plugin asks for a retry", || {
        broker.plugin("full", "audit")["retrying"] == 1
    });

    emit(&broker, "other", 2, 0);
    broker.observed("other", "audit", 1);
    // Each attempt writes a part of its line for a moment, under the file's lock.
    let locked = fs::File::open(&file).unwrap();
    locked.lock().unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), earlier);
    fs::remove_dir_all(file.parent().unwrap()).unwrap();
    drop(locked);

    let lines = broker.observed("full", "audit", 2);
    assert_eq!(column(&lines, "/payload/n"), [0, 1]);
}
