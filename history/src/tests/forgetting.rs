//! What is forgotten goes with all that belongs to it, and stays away.

use super::*;

#[test]
fn a_forgotten_session_leaves_no_trace_and_does_not_come_back() {
    let mut rig = Rig::new();
    let mut events = vec![
        event("1", "pre_gateway_dispatch", "a", json!({"text": "zqxj 1"})),
        turn("2", "s", "u", "[u] zqxj 1"),
        call("3", "a", "s", "zqxj 2"),
        event(
            "4",
            "transform_terminal_output",
            "a",
            json!({"command": "zqxj 2"}),
        ),
        subagent("5", "s", "child"),
        call("6", "a", "child", "zqxj 3"),
        request("7", "s", "zqxj", 1.0),
        call("other profile", "b", "s", "kept"),
    ];
    events.extend((100..900).map(|id| call(id, "a", ["s", "t"][id % 2], ["zqxj", "kept"][id % 2])));
    for batch in events.chunks(50) {
        rig.write(batch);
    }
    assert_eq!(
        rig.selected(of_session("s", false))[..4],
        ["2", "3", "7", "other profile"]
    );
    assert_eq!(
        rig.selected(of_session("s", true))[..6],
        ["1", "2", "3", "4", "5", "6"]
    );
    assert!(has(&rig.files(), "zqxj"));

    let request = ForgetRequest {
        profiles: vec!["a".to_owned()],
        session_id: "s".to_owned(),
    };
    let forgotten = rig.history().forget(&request, NOW).unwrap();
    assert_eq!((forgotten.events, forgotten.sessions), (407, 2));
    rig.write(&events[1..]);
    assert!(!has(&rig.files(), "zqx"));
    assert_eq!(rig.selected(Selection::default()).len(), 401);
    assert_eq!(rig.usage("model"), []);

    let request = ForgetRequest {
        session_id: String::new(),
        ..request
    };
    rig.history().forget(&request, NOW).unwrap();
    rig.write(&events);
    assert_eq!(rig.selected(Selection::default()), ["other profile"]);
    assert!(
        rig.history()
            .forget(&ForgetRequest::default(), NOW)
            .is_err()
    );
}

#[test]
fn a_session_that_is_forgotten_before_it_arrives_is_not_stored_nor_are_its_subagents() {
    for profiles in [vec![], vec!["a".to_owned()]] {
        let mut rig = Rig::new();
        let session_id = "s".to_owned();
        let request = ForgetRequest {
            profiles,
            session_id,
        };
        rig.history().forget(&request, NOW).unwrap();
        rig.write(&[
            message("1", "u", "Hello"),
            turn("2", "s", "u", "Hello"),
            subagent("3", "s", "child"),
            subagent("4", "child", "grandchild"),
            call("5", "a", "grandchild", "ls"),
            call("kept", "a", "t", "ls"),
        ]);
        assert_eq!(rig.selected(Selection::default()), ["kept"]);
    }
}

#[test]
fn a_subagent_is_forgotten_although_nothing_is_stored_of_its_parent() {
    let mut rig = Rig::new();
    let mut orphan = call("1", "a", "child", "ls");
    orphan.parent_session_id = "s".to_owned();
    rig.write(&[orphan, call("kept", "a", "t", "ls")]);
    let request = ForgetRequest {
        session_id: "s".to_owned(),
        ..ForgetRequest::default()
    };
    rig.history().forget(&request, NOW).unwrap();
    assert_eq!(rig.selected(Selection::default()), ["kept"]);
}
