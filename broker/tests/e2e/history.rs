//! The history: `log`, `usage` and `history forget`, on a real broker and recorded traffic.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{doctor::doctor, support::*};

const RECORDINGS: [&str; 6] = [
    "gateway",
    "delegate",
    "kanban",
    "tools",
    "interrupt",
    "long",
];
pub(crate) const GUARDED: &str = r#"history: {}
plugins:
  rules:
    builtin: policy
    hooks: {pre_tool_call: {role: veto, deadline: 50s}}
    config: {rules: [{name: no-push, when: 'args.command.contains("push")', block: No pushes.}]}
profiles: {work: {plugins: [rules]}, home: {plugins: [rules]}}
"#;

pub(crate) fn log(broker: &Broker, args: &[&str]) -> Vec<Value> {
    let printed = broker.succeeds(&[&["log", "--json"], args].concat());
    printed.lines().map(|line| line.parse().unwrap()).collect()
}

pub(crate) fn until_stored(broker: &Broker) {
    until("the history catches up", || {
        let status = broker.status();
        let profiles = status["profiles"].as_array().unwrap().iter();
        let mut plugins = profiles.flat_map(|profile| profile["plugins"].as_array().unwrap());
        plugins.all(|plugin| plugin["name"] != "history" || plugin["queued"] == 0)
    });
}

/// A decided event is not even in the history's queue when its call returns, so [`until_stored`] does
/// not wait for it.
pub(crate) fn until_decisions(broker: &Broker, count: usize) {
    until("the history has the decisions", || {
        let events = log(broker, &[]);
        let decided = events.iter().filter(|it| it["decision"].is_object());
        decided.count() >= count
    });
}

/// Writes `events` to a file in the home, and replays that.
pub(crate) fn replay(broker: &Broker, events: &[Value], args: &[&str]) -> String {
    let lines: Vec<String> = events.iter().map(Value::to_string).collect();
    fs::write(broker.path("events.jsonl"), lines.join("\n")).unwrap();
    broker.succeeds(&[&["replay", "events.jsonl"], args].concat())
}

pub(crate) fn command(profile: &str, session: &str, command: &str) -> Value {
    let args = json!({"command": command});
    let payload = json!({"tool_name": "terminal", "session_id": session, "args": args});
    json!({"hook": "pre_tool_call", "profile": profile, "payload": payload})
}

fn commands(broker: &Broker, args: &[&str]) -> Vec<Value> {
    let events = log(broker, &[args, &["--hook", "pre_tool_call"]].concat());
    column(&events, "/payload/args/command")
}

/// Returns the standard output and the standard error of a command that succeeds.
fn printed(broker: &Broker, args: &[&str]) -> (String, String) {
    let output = broker.command(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (text(output.stdout), text(output.stderr))
}

#[test]
fn usage_agrees_with_the_recordings_after_repeats_and_kills() {
    let mut broker = Broker::ready("history: {prices: {mock: {input: 1, output: 0}}}");
    let events: Vec<Value> = RECORDINGS.iter().flat_map(|it| recording(it).1).collect();
    let mut wanted = BTreeMap::<String, [u64; 3]>::new();
    for event in events.iter().filter(|it| it["hook"] == "post_api_request") {
        let usage = &event["payload"]["usage"];
        let sums = wanted.entry(event["profile"].as_str().unwrap().to_owned());
        let sums = sums.or_default();
        sums[0] += 1;
        sums[1] += usage["input_tokens"].as_u64().unwrap();
        sums[2] += usage["output_tokens"].as_u64().unwrap();
    }
    let assert_usage = |broker: &Broker| {
        let rows: Vec<Value> =
            serde_json::from_str(&broker.succeeds(&["usage", "--json"])).unwrap();
        let found = rows.iter().map(|row| {
            let sums =
                ["requests", "input_tokens", "output_tokens"].map(|it| row[it].as_u64().unwrap());
            assert_eq!(row["cost"], sums[1] as f64 / 1e6);
            (row["profile"].as_str().unwrap().to_owned(), sums)
        });
        assert_eq!(found.collect::<BTreeMap<_, _>>(), wanted);
    };

    // The plugin is frozen after its first event, so that both kills find the rest unanswered.
    replay(&broker, &events[..1], &[]);
    until_stored(&broker);
    let plugin = broker.plugin_pid("alpha", "history");
    signal(plugin, Signal::STOP);
    replay(&broker, &events, &[]);
    signal(plugin, Signal::KILL);
    broker.end(Signal::KILL);
    broker.start();
    // An unlisted profile's queue is read once the profile is back.
    for profile in wanted.keys() {
        broker.emit("on_session_start", profile, json!({}));
    }
    until_stored(&broker);
    assert_usage(&broker);

    // The same events come again with their own ids, and then with new ones.
    let stored = log(&broker, &["--hook", "post_api_request"]);
    broker.succeeds(&["reload", "--restart", "history"]);
    replay(&broker, &stored, &["--to", "history"]);
    assert_eq!(log(&broker, &["--hook", "post_api_request"]), stored);
    replay(&broker, &stored, &[]);
    until_stored(&broker);
    assert_usage(&broker);

    assert!(broker.end(Signal::TERM).success());
    assert_usage(&broker);
    assert!(
        printed(&broker, &["log"])
            .1
            .contains("no broker is running")
    );
}

#[test]
fn a_growing_conversation_is_not_stored_again_and_again() {
    let mut broker = Broker::ready("history: {capture: full}");
    let events = recording("long").1;
    replay(&broker, &events, &[]);
    until_stored(&broker);
    let stored = log(&broker, &[]);
    assert_eq!(column(&stored, "/hook"), column(&events, "/hook"));
    assert_eq!(
        column(&stored, "/payload/result"),
        column(&events, "/payload/result")
    );

    broker.end(Signal::TERM);
    let recorded = broker.path("events.jsonl").metadata().unwrap().len();
    let kept = files_under(&broker.path("data/history")).len() as u64;
    assert!(kept < recorded / 4, "{kept} of {recorded}");
}

#[test]
fn log_filters_and_masks_and_its_lines_can_be_replayed() {
    let broker = Broker::ready(GUARDED);
    let mut old = command("work", "s1", "git push --force");
    old["time"] =
        json!(hookwire_proto::unix_nanos(std::time::SystemTime::now()) as f64 / 1e9 - 3e5);
    let secret = command("home", "s1", "DB_PASSWORD=hunter2 make");
    let refused = command("stranger", "s3", "ls");
    replay(
        &broker,
        &[old, command("work", "s2", "ls -l"), secret, refused],
        &[],
    );
    until_stored(&broker);

    let masked = "DB_PASSWORD=[REDACTED] make";
    for (args, wanted) in [
        (&["--verdict", "block"][..], &["git push --force", "ls"][..]),
        (&["--rule", "no-push"], &["git push --force"]),
        (&["--plugin", "rules", "--since", "1d"], &["ls -l", masked]),
        (
            &["--until", "yesterday", "--tool", "term*"],
            &["git push --force"],
        ),
        (&["--session", "s1", "--profile", "home"], &[masked]),
        (&["--grep", "--FORCE"], &["git push --force"]),
        (&["--grep", "hunter2"], &[]),
        (&["--limit", "1", "--profile", "work"], &["ls -l"]),
    ] {
        assert_eq!(commands(&broker, args), wanted, "{args:?}");
    }
    let line = broker.succeeds(&["log", "--rule", "no-push"]);
    assert!(line.ends_with("git push --force  -> blocked by rules (no-push): No pushes.\n"));
    let (_, notes) = printed(&broker, &["log", "--profile", "wrok"]);
    assert!(notes.contains("nothing of a profile `wrok`"), "{notes}");

    let tally = replay(&broker, &log(&broker, &["--profile", "work"]), &[]);
    assert!(tally.contains("1 blocked"), "{tally}");
}

#[test]
fn a_sessions_story_has_its_subagents_and_nothing_that_moves_the_cursor() {
    let broker = Broker::ready("history: {}");
    let mut events = recording("delegate").1;
    let session = events[0]["payload"]["session_id"]
        .as_str()
        .unwrap()
        .to_owned();
    events[1]["payload"]["user_message"] = "Hi\u{1b}[2J\nthere".into();
    replay(&broker, &events, &[]);
    until_stored(&broker);

    let story = broker.succeeds(&["log", "--session", &session]);
    let words = story.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut rest = words.as_str();
    for wanted in [
        &format!("Session {session} of profile default"),
        r"user Hi\u{1b}[2J\nthere",
        "model mock: 1207 in, 10 out",
        "delegate_task",
        "subagent [1] is session",
        "[1] terminal echo hello",
        "[1] result hello",
        "subagent completed: All done.",
    ] {
        rest = rest
            .split_once(wanted)
            .unwrap_or_else(|| panic!("{wanted}\n{story}"))
            .1;
    }

    let filtered = ["log", "--session", &session, "--tool", "terminal"];
    let filtered = [&filtered[..], &["--grep", "echo hello"]].concat();
    assert!(broker.succeeds(&filtered).contains("echo hello"));
    let (lines, notes) = printed(&broker, &[&filtered[..], &["--json"]].concat());
    assert!(
        lines.is_empty() && notes.contains("Its subagent"),
        "{notes}"
    );
    assert_eq!(
        broker.succeeds(&["usage", "--session", &session]),
        broker.succeeds(&["usage"])
    );
}

#[test]
fn following_prints_each_new_match_once_even_across_a_restart() {
    let mut broker = Broker::ready(GUARDED);
    broker.call("work", json!({"command": "push 0"}));
    until_stored(&broker);
    let mut following = broker.command(&["log", "--follow", "--verdict", "block"]);
    let mut following = Running(following.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(following.0.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("push 0"));
    for number in 1..3 {
        broker.call("work", json!({"command": "ls"}));
        broker.call("work", json!({"command": format!("push {number}")}));
        assert!(
            lines
                .next()
                .unwrap()
                .unwrap()
                .contains(&format!("push {number}"))
        );
        broker.end(Signal::TERM);
        broker.start();
    }
}

#[test]
fn following_ends_with_its_period() {
    let broker = Broker::ready(GUARDED);
    broker.call("work", json!({"command": "push"}));
    until_decisions(&broker, 1);
    let end = jiff::Timestamp::now() + std::time::Duration::from_secs(1);
    let lines = broker.succeeds(&["log", "--follow", "--until", &end.to_string()]);
    assert!(lines.contains("No pushes."), "{lines}");
    assert!(jiff::Timestamp::now() >= end);
}

#[test]
fn a_full_disk_is_reported_by_every_command_and_loses_no_event() {
    let broker = Broker::ready(GUARDED);
    broker.call("work", json!({"command": "before"}));
    until_decisions(&broker, 1);
    let history = broker.plugin_pid("work", "history");
    limit_file_size(history, Some(1));

    let decision = broker.call("work", json!({"command": "push"}));
    assert_eq!(decision["verdict"], "block");
    until("the history is degraded", || {
        broker.plugin("work", "history")["state"] == "degraded"
    });
    let (code, report) = doctor(&broker);
    assert_eq!(code, Some(1));
    assert!(
        report.contains("problem: work: plugin `history` is degraded"),
        "{report}"
    );
    for command in ["log", "usage"] {
        let notes = printed(&broker, &[command]).1;
        assert!(notes.contains("newest events may be missing"), "{notes}");
    }

    limit_file_size(history, None);
    until_decisions(&broker, 2);
    assert_eq!(commands(&broker, &[]), ["before", "push"]);
    until("the history is ready", || {
        broker.plugin("work", "history")["state"] == "ready"
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gap_is_shown_in_its_place_or_else_in_a_note() {
    let broker = Broker::ready(GUARDED);
    let gateway = broker.gateway().await;
    call(&gateway, "work", json!({"command": "ls"})).await;
    assert!(gateway.flush(PATIENCE).await);
    drop(gateway);
    until("the source is lost", || {
        broker
            .succeeds(&["log"])
            .contains("gap: events may be missing here (source_lost)")
    });
    assert_eq!(log(&broker, &[])[1]["gap"]["reason"], "source_lost");
    for args in [&["log", "--verdict", "block"][..], &["usage"]] {
        assert!(printed(&broker, args).1.contains("has 1 gap (source_lost)"));
    }
    assert_eq!(
        printed(&broker, &["usage", "--profile", "work", "--until", "1h"]).1,
        ""
    );
}

#[test]
fn names_in_a_spreadsheet_stay_text() {
    let broker = Broker::ready("history: {}");
    for model in [
        "=1+1",
        " @SUM(A1)",
        "-2",
        "a,\"b\"\n=c",
        "1234567890123456789",
    ] {
        let payload = json!({"model": model, "usage": {"input_tokens": 7}});
        broker.emit("post_api_request", "work", payload);
    }
    until_stored(&broker);
    let (csv, notes) = printed(&broker, &["usage", "--by", "model", "--csv"]);
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    let names: Vec<&str> = rows.iter().map(|row| &row[0]).collect();
    assert_eq!(
        names,
        [
            "' @SUM(A1)",
            "'-2",
            "'1234567890123456789",
            "'=1+1",
            r#"a,"b"\n=c"#
        ]
    );
    assert!(rows.iter().all(|row| &row[2] == "7"));
    assert!(notes.contains("leaves out 5 requests"), "{notes}");
}

fn files_under(folder: &Path) -> Vec<u8> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let read = |path: &Path| match path.is_dir() {
        true => files_under(path),
        false => fs::read(path).unwrap_or_default(),
    };
    paths.flat_map(|path| read(&path)).collect()
}

#[test]
fn what_is_forgotten_is_in_no_file_and_the_queues_go_on_working() {
    let mut broker = Broker::ready(GUARDED);
    let sessions = [
        ("work", "s1", "zqxj"),
        ("work", "s2", "kept"),
        ("home", "s3", "home"),
    ];
    let events = sessions.map(|(profile, session, text)| command(profile, session, text));
    replay(&broker, &vec![events; 30].concat(), &[]);
    until_stored(&broker);
    let has_trace = |broker: &Broker, folder| {
        let bytes = files_under(&broker.path(folder));
        bytes.windows(3).any(|it| it == b"zqx")
    };
    assert!(has_trace(&broker, "data/history") && has_trace(&broker, "data/queues.d"));

    let (deleted, warnings) = printed(&broker, &["history", "forget", "--session", "s1"]);
    assert!(deleted.contains("30 events of 1 session") && warnings.is_empty());
    assert!(!has_trace(&broker, "data"));
    let again = broker.succeeds(&["history", "forget", "--session", "s1"]);
    assert!(again.contains("deleted before"));
    for _ in 0..2 {
        let mistyped = broker.fails(&["history", "forget", "--session", "s9"]);
        assert!(mistyped.contains("nothing of"));
    }
    broker.succeeds(&["history", "forget", "--profile", "home"]);

    broker.call("work", json!({"command": "kept"}));
    until_decisions(&broker, 31);
    broker.end(Signal::KILL);
    broker.start();
    assert_eq!(commands(&broker, &[]), ["kept"; 31]);
    assert_eq!(broker.plugin("work", "history")["state"], "ready");
    assert!(!broker.log().contains("salvaging"));
}

#[test]
fn forgetting_warns_while_the_history_is_behind_and_holds_for_what_is_queued() {
    let broker = Broker::ready(GUARDED);
    replay(&broker, &[command("work", "s", "stored")], &[]);
    until_stored(&broker);
    let history = broker.plugin_pid("work", "history");
    limit_file_size(history, Some(1));
    let queued = ["s", "t"].map(|session| command("work", session, session));
    replay(&broker, &queued, &[]);

    let warnings = printed(&broker, &["history", "forget", "--session", "s"]).1;
    limit_file_size(history, None);
    assert!(warnings.contains("run this again"), "{warnings}");
    until_stored(&broker);
    assert_eq!(commands(&broker, &[]), ["t"]);
}

#[test]
fn events_that_reach_no_profile_are_noted() {
    let broker = Broker::ready(GUARDED);
    assert_eq!(broker.call("a.b", json!({}))["verdict"], "block");
    let notes = printed(&broker, &["log"]).1;
    assert!(notes.contains("lacks events whose profile"), "{notes}");
}

#[test]
fn the_history_prunes_itself_and_says_so() {
    let broker = Broker::ready("history: {keep: 1s}");
    broker.call("work", json!({}));
    until("the event is pruned", || {
        printed(&broker, &["log"]).1.contains("have been pruned")
    });
    assert_eq!(log(&broker, &[]), [] as [Value; 0]);
}

#[test]
fn only_an_observer_that_asks_for_originals_gets_them() {
    let broker = Broker::ready(
        "history: {}
plugins:
  edit: {command: ['${SCRIPTED}'], hooks: {pre_tool_call: {role: transform, deadline: 50s}}, config: {set: {command: safe}}}
  audit: {builtin: jsonl}
  brief: {builtin: jsonl, originals: all, capture: metadata}
profiles: {work: {plugins: [edit, audit, brief]}}",
    );
    // One event takes the unary way, and one a gateway's.
    let sent = "DB_PASSWORD=hunter2 raw";
    broker.call("work", json!({"command": sent}));
    replay(&broker, &[command("work", "s", sent)], &[]);
    until_stored(&broker);

    let originals = column(
        &log(&broker, &["--verdict", "rewrite"]),
        "/original/command",
    );
    assert_eq!(originals, ["DB_PASSWORD=[REDACTED] raw"; 2]);
    for plugin in ["audit", "brief"] {
        let lines = Value::from(broker.observed("work", plugin, 2)).to_string();
        assert!(!lines.contains("raw"), "{lines}");
    }
}

#[test]
fn what_a_transform_takes_out_of_a_text_is_kept_only_on_request() {
    for (section, is_kept) in [("{}", false), ("{originals: all}", true)] {
        let broker = Broker::ready(&format!(
            "history: {section}
plugins:
  scrub:
    builtin: redact
    hooks: {{transform_terminal_output: {{role: transform, deadline: 50s}}}}
    config: {{patterns: ['ACME-[0-9]+']}}
profiles: {{work: {{plugins: [scrub]}}}}"
        ));
        for output in ["key ACME-123456", "DB_PASSWORD=hunter2"] {
            broker.emit(
                "transform_terminal_output",
                "work",
                json!({"output": output}),
            );
        }
        until_decisions(&broker, 2);

        let stored = log(&broker, &["--verdict", "rewrite"]);
        assert_eq!(stored.len(), 2);
        assert_eq!(json!(stored).to_string().contains("ACME"), is_kept);
        let compared = broker.succeeds(&["replay", "--diff", "--history"]);
        assert_eq!(compared, "0 of 2 decisions would change.\n");
    }
}

#[test]
fn mistakes_in_the_section_have_their_lines_and_a_missing_one_its_remedy() {
    let broker = Broker::ready("");
    assert!(broker.fails(&["log"]).contains("add `history: {}`"));
    for (config, wanted) in [
        ("history:\n  bytes: 5", ":4: "),
        ("history:\n  kept: 1d", "did you mean `keep`?"),
        ("history: {capture: all}", "unknown capture `all`"),
        ("history: 30days", "`true` or `false`"),
        (
            "history:\nplugins: {history: {builtin: jsonl}}",
            "rename this one",
        ),
        (
            "plugins: {h: {builtin: history}}\nprofiles: {a: {plugins: h}}",
            "at the top level",
        ),
    ] {
        broker.configure(config);
        let mistakes = broker.fails(&["check"]);
        assert!(mistakes.contains(wanted), "{mistakes}");
    }
}

#[test]
fn a_token_of_one_profile_reads_forgets_and_fills_only_that() {
    let token = "{token: admin-token-of-work, profiles: [work]}";
    let listen = format!("listen: {{admin: {{address: '127.0.0.1:0', tokens: [{token}]}}}}\n");
    let broker = Broker::ready(&(listen + GUARDED));
    let mut events = vec![command("work", "s", "ours"), command("home", "s", "theirs")];
    events.push(json!({"hook": "post_api_request", "profile": "home", "payload": {}}));
    replay(&broker, &events, &[]);
    until_stored(&broker);

    let with_token = |args: &[&str]| {
        let mut command = broker.command(args);
        command.env("HOOKWIRE_ADMIN_ADDRESS", broker.listener("admin"));
        let output = command
            .env("HOOKWIRE_ADMIN_TOKEN", "admin-token-of-work")
            .output();
        let output = output.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for args in [
        &["log"][..],
        &["log", "--session", "s"],
        &["log", "--grep", "rs"],
    ] {
        let seen = with_token(args);
        assert!(seen.contains("ours") && !seen.contains("theirs") && !seen.contains("home"));
    }
    assert_eq!(with_token(&["usage", "--json"]), "[]\n");
    for args in [
        &["log", "--profile", "home"][..],
        &["usage", "--profile", "home"],
        &["history", "forget", "--profile", "home"],
        &["replay", "events.jsonl", "--to", "history"],
    ] {
        assert!(
            with_token(args).contains("does not name the profile"),
            "{args:?}"
        );
    }
    with_token(&["history", "forget", "--session", "s"]);
    assert_eq!(commands(&broker, &[]), ["theirs"]);
}
