use std::{fs, path::PathBuf, time::Duration};

use hookwire_proto::v1::{
    Decision, Event, EventFilter, ForgetRequest, Gap, LogOrder, LogRequest, Selection,
    SessionsRequest, Step, UsageRequest, UsageRow, Verdict,
};
use serde_json::{Value, json};

use crate::*;

const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400 * SECOND;
/// Noon in UTC.
const NOW: i64 = 20_000 * DAY + DAY / 2;

/// A dollar for each output token of the models whose names begin with this.
struct Prices(&'static str);

impl Pricing for Prices {
    fn cost(&self, event: &Event, tokens: Tokens) -> Option<f64> {
        self.later_cost(&text_field(event, "model"), tokens)
    }

    fn later_cost(&self, model: &str, tokens: Tokens) -> Option<f64> {
        model.starts_with(self.0).then_some(tokens.output.into())
    }
}

struct Rig {
    writer: Writer,
    path: PathBuf,
    folder: tempfile::TempDir,
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history.sqlite");
        let writer = Writer::open(&path).unwrap();
        Self {
            writer,
            path,
            folder,
        }
    }

    fn write(&mut self, events: &[Event]) {
        let items = events.iter().cloned().map(Box::new).map(Item::Event);
        let prices = Prices("priced");
        self.writer.write(items.collect(), &prices, NOW).unwrap();
    }

    fn history(&self) -> History {
        History::open(&self.path).unwrap()
    }

    /// Reads every page, and returns the events' ids.
    fn ids(&self, mut request: LogRequest) -> Vec<String> {
        let mut ids = Vec::new();
        loop {
            let page = self.history().log(&request).unwrap();
            ids.extend(page.entries.into_iter().map(|it| it.event.unwrap().id));
            request.cursor = page.next;
            if page.next.is_none() {
                return ids;
            }
        }
    }

    fn selected(&self, selection: Selection) -> Vec<String> {
        self.ids(LogRequest {
            selection: Some(selection),
            order: LogOrder::OldestFirst.into(),
            ..LogRequest::default()
        })
    }

    fn usage(&self, key: &str) -> Vec<UsageRow> {
        let request = UsageRequest {
            keys: vec![key.to_owned()],
            ..UsageRequest::default()
        };
        self.history().usage(&request).unwrap().rows
    }

    fn files(&self) -> Vec<u8> {
        let entries = fs::read_dir(&self.folder).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        // Closing a descriptor of the shared memory would release this process's locks on it.
        let kept = paths.filter(|path| !path.to_string_lossy().ends_with("-shm"));
        kept.flat_map(|path| fs::read(path).unwrap()).collect()
    }
}

fn event(id: impl ToString, hook: &str, profile: &str, payload: Value) -> Event {
    let fields = payload.as_object().unwrap().iter();
    let mut event = Event {
        id: id.to_string(),
        time_unix_nano: NOW - SECOND,
        payload: fields
            .map(|(name, value)| (name.clone(), value.to_string().into()))
            .collect(),
        ..Event::new(hook, profile)
    };
    event.take_own_ids();
    event
}

fn call(id: impl ToString, profile: &str, session: &str, command: &str) -> Event {
    let payload = json!({"session_id": session, "args": {"command": command}});
    event(id, "pre_tool_call", profile, payload)
}

fn of_session(session: &str, with_related: bool) -> Selection {
    Selection {
        session_id: session.to_owned(),
        with_related,
        ..Selection::default()
    }
}

fn of_profile(profile: &str) -> Selection {
    Selection {
        profiles: vec![profile.to_owned()],
        ..Selection::default()
    }
}

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|it| it == text.as_bytes())
}

const TEXTS: [&str; 9] = [
    "git push", "GIT", "a\"b'", "50% _x", "ΟΔΟΣ", "é", "x\0yz", "* OR (", "\\n",
];

fn random_event(random: &mut fastrand::Rng, id: usize) -> Event {
    let mut pick = |items: &[&'static str]| *random.choice(items).unwrap();
    let command = format!("{}{}", pick(&TEXTS), pick(&TEXTS));
    let mut event = call(id, pick(&["a", "b"]), pick(&["s", "t", "u"]), &command);
    event.tool = pick(&["terminal", "mcp_x", "[m]"]).to_owned();
    let step = Step {
        plugin: pick(&["p", "pp"]).to_owned(),
        rule: pick(&["", "r", "rr"]).to_owned(),
        ..Step::default()
    };
    let verdict = Verdict::named(pick(&["allow", "ask", "block"])).unwrap();
    event.decision = random.bool().then(|| {
        Box::new(Decision {
            verdict: verdict.into(),
            steps: vec![step],
            ..Decision::default()
        })
    });
    event.time_unix_nano = NOW - random.i64(1..20) * SECOND;
    event
}

#[test]
fn any_filter_finds_what_a_plain_search_finds_in_any_order_and_with_any_page_size() {
    let mut random = fastrand::Rng::with_seed(21);
    let mut events: Vec<Event> = (0..300).map(|id| random_event(&mut random, id)).collect();
    let mut rig = Rig::new();
    // The windows overlap, so most events are delivered more than once.
    for batch in events.windows(40).step_by(20) {
        rig.write(batch);
    }
    events.sort_by_key(|event| event.time_unix_nano);

    let mut found_any = 0;
    for _ in 0..300 {
        let mut maybe = |items: &[&str]| -> Vec<String> {
            let item = random.choice(items).filter(|_| random.u8(..4) == 0);
            item.map(|it| (*it).to_owned()).into_iter().collect()
        };
        let filter = EventFilter {
            tools: maybe(&["terminal", "mcp_*", "[m]"]),
            plugins: maybe(&["p"]),
            rules: maybe(&["r"]),
            outcomes: [maybe(&["allow", "ask"]), maybe(&["block"])].concat(),
            text: maybe(&TEXTS).concat() + &maybe(&TEXTS).concat(),
            ..EventFilter::default()
        };
        let selection = Selection {
            profiles: maybe(&["a", "nobody"]),
            session_id: maybe(&["s", "none"]).concat(),
            since_unix_nano: random.bool().then_some(NOW - 15 * SECOND),
            until_unix_nano: random.bool().then_some(NOW - 5 * SECOND),
            ..Selection::default()
        };
        let matching = events.iter().filter(|it| matches(it, &selection, &filter));
        let mut wanted: Vec<String> = matching.map(|event| event.id.clone()).collect();
        let orders = [
            LogOrder::Unspecified,
            LogOrder::OldestFirst,
            LogOrder::Arrival,
        ];
        let order = random.choice(orders).unwrap();
        match order {
            LogOrder::Unspecified => wanted.reverse(),
            LogOrder::OldestFirst => {}
            LogOrder::Arrival => wanted.sort_by_key(|id| id.parse::<u32>().unwrap()),
        }
        let request = LogRequest {
            selection: Some(selection),
            filter: Some(filter),
            order: order.into(),
            limit: random.u32(10..60),
            ..LogRequest::default()
        };
        assert_eq!(rig.ids(request.clone()), wanted, "{request:?}");
        found_any += u32::from(!wanted.is_empty());
    }
    assert!(found_any > 100);
}

fn matches(event: &Event, selection: &Selection, filter: &EventFilter) -> bool {
    let any = |wanted: &[String], has: &dyn Fn(&str) -> bool| {
        wanted.is_empty() || wanted.iter().any(|it| has(it))
    };
    let decision = event.decision.as_deref().cloned().unwrap_or_default();
    let step = decision.steps.first().cloned().unwrap_or_default();
    let lower = |text: &str| String::from_iter(text.chars().flat_map(char::to_lowercase));
    let command = lower(field(event, "args")["command"].as_str().unwrap());
    let period = selection.since_unix_nano.unwrap_or(0)..selection.until_unix_nano.unwrap_or(NOW);
    any(&selection.profiles, &|it| it == event.profile)
        && (selection.session_id.is_empty() || selection.session_id == event.session_id)
        && period.contains(&event.time_unix_nano)
        && any(&filter.tools, &|it| it.replace('*', "x") == event.tool)
        && any(&filter.plugins, &|it| it == step.plugin)
        && any(&filter.rules, &|it| it == step.rule)
        && any(&filter.outcomes, &|it| {
            decision.verdict().name() == Some(it)
        })
        && command.contains(&lower(&filter.text))
}

#[test]
fn events_of_one_moment_keep_their_order_and_one_from_the_future_counts_as_of_now() {
    let mut events: Vec<Event> = (0..2500).map(|id| call(id, "a", "s", "")).collect();
    events[2499].time_unix_nano = NOW + DAY;
    let mut rig = Rig::new();
    rig.write(&events);
    let until_now = Selection {
        until_unix_nano: Some(NOW + SECOND),
        ..Selection::default()
    };
    let ids: Vec<String> = events.into_iter().map(|event| event.id).collect();
    assert_eq!(rig.selected(until_now), ids);
}

fn request(id: &str, session: &str, model: &str, started_at: f64) -> Event {
    let usage = json!({"input_tokens": 10, "output_tokens": 2, "cache_read_tokens": null});
    let payload = json!({
        "session_id": session, "model": model, "usage": usage, "started_at": started_at
    });
    event(id, "post_api_request", "a", payload)
}

fn turn(id: &str, session: &str, sender: &str, message: &str) -> Event {
    let payload = json!({"session_id": session, "sender_id": sender, "user_message": message});
    event(id, "pre_llm_call", "a", payload)
}

fn subagent(id: &str, parent: &str, child: &str) -> Event {
    let payload = json!({"parent_session_id": parent, "child_session_id": child});
    event(id, "subagent_start", "a", payload)
}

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

fn message(id: &str, sender: &str, text: &str) -> Event {
    let payload = json!({"text": text, "event": {"source": {"user_id": sender}}});
    event(id, "pre_gateway_dispatch", "a", payload)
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
