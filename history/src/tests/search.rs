//! Filters, order and pages.

use super::*;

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
