//! The sums of requests, by key, by day and by session.

use super::*;

#[test]
fn a_request_counts_once_for_the_sender_of_its_turn_and_gets_a_later_price() {
    let mut rig = Rig::new();
    rig.write(&[
        turn("1", "s", "u1", "Hello"),
        request("2", "s", "priced", 1.0),
        request("replayed", "s", "priced", 1.0),
        turn("3", "s", "u2", "Again"),
        subagent("4", "s", "child"),
        turn("5", "child", "", "Goal"),
        request("6", "child", "local", 1.0),
        request("7", "s", "priced", 2.0),
    ]);
    let by_sender = |rig: &Rig| -> Vec<_> {
        let rows = rig.usage("sender").into_iter();
        rows.map(|row| (row.sender, row.totals.unwrap()))
            .map(|(sender, it)| (sender, it.input_tokens, it.cost, it.unpriced_requests))
            .collect()
    };
    let first = ("u1".to_owned(), 10, 2.0, 0);
    assert_eq!(by_sender(&rig), [first.clone(), ("u2".into(), 20, 2.0, 1)]);
    rig.writer.price_earlier_requests(&Prices("local")).unwrap();
    assert_eq!(by_sender(&rig), [first, ("u2".into(), 20, 4.0, 0)]);

    let listed = rig.history().sessions(&SessionsRequest::default());
    let [session] = &listed.unwrap().sessions[..] else {
        panic!("the subagent is listed");
    };
    assert_eq!((session.title.as_str(), session.turns), ("Hello", 2));
}

#[test]
fn a_day_begins_at_midnight_in_the_zone_that_is_asked_for() {
    let mut rig = Rig::new();
    rig.write(&[request("1", "s", "m", 1.0)]);
    for (hours, start) in [(0, -12), (13, -1), (-13, -23)] {
        let request = UsageRequest {
            period_seconds: 86_400,
            utc_offset_seconds: hours * 3600,
            ..UsageRequest::default()
        };
        let rows = rig.history().usage(&request).unwrap().rows;
        assert_eq!(rows[0].period_unix_seconds, NOW / SECOND + start * 3600);
    }
}

#[test]
fn the_list_of_sessions_counts_subagents_for_their_parent() {
    let mut rig = Rig::new();
    rig.write(&[
        request("1", "s", "priced", 1.0),
        subagent("2", "s", "child"),
        request("3", "child", "priced", 2.0),
        call("4", "a", "child", "ls"),
        call("5", "b", "child", "ls"),
    ]);
    let counts = |selection| {
        let request = SessionsRequest {
            selection: Some(selection),
            ..SessionsRequest::default()
        };
        let sessions = rig.history().sessions(&request).unwrap().sessions;
        Vec::from_iter(
            sessions
                .iter()
                .map(|it| (it.tool_calls, it.usage.unwrap().requests)),
        )
    };
    assert_eq!(counts(of_profile("a")), [(1, 2)]);
    assert_eq!(counts(of_session("s", true)), [(1, 1), (0, 1)]);
}
