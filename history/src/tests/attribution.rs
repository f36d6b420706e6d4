//! Events that name no session find theirs.

use super::*;

#[test]
fn a_chat_message_joins_its_turn_although_the_first_attempt_to_store_that_fails() {
    let mut rig = Rig::new();
    rig.write(&[message("1", "u", "Hello")]);
    let failing = "CREATE TRIGGER t BEFORE INSERT ON gaps BEGIN SELECT raise(FAIL, 'full'); END";
    rig.history().connection.execute_batch(failing).unwrap();
    let turn = turn("2", "s", "u", "Hello");
    let items = vec![Item::Event(turn.clone().into()), Item::Gap(Gap::default())];
    assert!(rig.writer.write(items, &Prices(""), NOW).is_err());

    rig.write(&[turn]);
    assert_eq!(rig.selected(of_session("s", true)), ["1", "2"]);
}

#[test]
fn events_find_their_session_across_restarts_of_the_writer() {
    let output = json!({"command": "ls"});
    let mut rig = Rig::new();
    for event in [
        message("1", "u", "Hello"),
        turn("2", "s", "u", "Hello"),
        call("3", "a", "s", "ls"),
        event("4", "transform_terminal_output", "a", output),
        turn("of another session", "t", "u", "Hello"),
    ] {
        rig.writer = Writer::open(&rig.path).unwrap();
        rig.write(&[event]);
    }
    assert_eq!(rig.selected(of_session("s", true)), ["1", "2", "3", "4"]);
}

#[test]
fn a_chat_message_joins_only_the_turn_that_answers_it() {
    let mut refused = message("refused", "bob", "yes");
    refused.decision = Some(Box::new(Decision {
        verdict: Verdict::Block.into(),
        ..Decision::default()
    }));
    let mut old = message("old", "bob", "yes");
    old.time_unix_nano -= DAY;
    let mut rig = Rig::new();
    rig.write(&[
        old,
        refused,
        message("part of a word", "bob", "no"),
        message("of alice", "alice", "yes"),
        message("1", "bob", "I do not know\nwhy"),
        message("2", "bob", "yes"),
        message("of a later turn", "bob", "yes"),
        turn("3", "b", "bob", "[Bob] I do not know\nwhy\nyes"),
        turn("4", "a", "alice", "yes"),
    ]);
    assert_eq!(rig.selected(of_session("b", true)), ["1", "2", "3"]);
    assert_eq!(rig.selected(of_session("a", true)), ["of alice", "4"]);
}
