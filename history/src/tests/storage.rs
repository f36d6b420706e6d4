//! Pruning, gaps, and the file's format.

use super::*;

#[test]
fn the_history_stays_within_its_size_at_the_cost_of_its_largest_profile() {
    let retention = Retention {
        age: Duration::MAX,
        bytes: 1 << 20,
    };
    let mut random = fastrand::Rng::with_seed(1);
    let mut rig = Rig::new();
    rig.writer.prune_by_age(retention, NOW).unwrap();
    rig.write(&[call("quiet", "b", "s", "ls")]);
    for batch in 0..60 {
        let events = (batch * 50..batch * 50 + 50).map(|id| {
            let command: String = (0..400).map(|_| random.alphanumeric()).collect();
            let mut event = call(id, "a", &format!("s{batch}"), &command);
            event.time_unix_nano += batch * SECOND / 100;
            event
        });
        rig.write(&events.collect::<Vec<_>>());
        rig.writer.prune_by_size(retention).unwrap();
        assert!(rig.path.metadata().unwrap().len() <= retention.bytes);
    }
    assert_eq!(rig.selected(of_profile("b")), ["quiet"]);
    let kept = rig.selected(of_profile("a"));
    let newest: Vec<String> = (3000 - kept.len()..3000).map(|id| id.to_string()).collect();
    assert!(kept.len() > 100 && kept == newest, "{}", kept.len());

    let page = rig.history().log(&LogRequest::default()).unwrap();
    let profiles = page.coverage.unwrap().profiles;
    let pruned = profiles
        .iter()
        .map(|it| it.pruned_before_unix_nano.is_some());
    assert_eq!(pruned.collect::<Vec<_>>(), [false, true]);
}

#[test]
fn what_is_too_old_goes_with_its_usage_and_its_title() {
    let mut events = [
        turn("1", "long", "", "Old words"),
        request("2", "short", "m", 1.0),
        call("3", "a", "long", "ls"),
    ];
    events[0].time_unix_nano -= 2 * DAY;
    events[1].time_unix_nano -= 2 * DAY;
    let mut rig = Rig::new();
    rig.write(&events);
    let retention = Retention {
        age: Duration::from_secs(86_400),
        bytes: 1 << 30,
    };
    rig.writer.prune_by_age(retention, NOW).unwrap();

    assert_eq!(rig.selected(Selection::default()), ["3"]);
    assert_eq!(rig.usage("model"), []);
    let listed = rig.history().sessions(&SessionsRequest::default());
    let sessions = listed.unwrap().sessions.into_iter();
    let titles: Vec<_> = sessions.map(|it| (it.session_id, it.title)).collect();
    assert_eq!(titles, [("long".to_owned(), String::new())]);
}

#[test]
fn a_gap_stands_before_its_profiles_next_event_and_only_that_profile_sees_it() {
    let gap = || {
        Item::Gap(Gap {
            id: "g".to_owned(),
            profile: "a".to_owned(),
            ..Gap::default()
        })
    };
    let mut huge = call("1", "a", "s", &"x".repeat(2 << 20));
    huge.time_unix_nano = NOW - DAY;
    let mut rig = Rig::new();
    let items = vec![gap(), Item::Event(Box::new(huge)), gap()];
    rig.writer.write(items, &Prices(""), NOW).unwrap();

    let log = |selection| {
        let request = LogRequest {
            selection: Some(selection),
            ..LogRequest::default()
        };
        rig.history().log(&request).unwrap()
    };
    let page = log(of_session("s", false));
    assert_eq!(
        page.entries[0].event.as_ref().unwrap().omitted_fields,
        ["args"]
    );
    let gaps = page.coverage.unwrap().gaps;
    assert!(matches!(&gaps[..], [gap] if gap.time_unix_nano == NOW - DAY));
    assert_eq!(log(of_profile("b")).coverage, Some(Default::default()));
}

#[test]
fn a_file_of_another_kind_or_a_later_format_is_refused_and_left_alone() {
    let rig = Rig::new();
    let other = rig.folder.path().join("other");
    fs::write(&other, "x".repeat(5000)).unwrap();
    assert!(matches!(Writer::open(&other), Err(Error::Damaged(_))));
    assert_eq!(fs::read(&other).unwrap().len(), 5000);

    let later = rig.history().connection;
    later.pragma_update(None, "user_version", 2).unwrap();
    assert!(matches!(
        Writer::open(&rig.path),
        Err(Error::LaterFormat(2))
    ));
    assert!(matches!(
        History::open(&rig.path),
        Err(Error::LaterFormat(2))
    ));
}
