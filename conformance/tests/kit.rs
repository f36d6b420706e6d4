//! Runs the kit against programs that are right, and programs that are wrong in one way each.

use std::{collections::BTreeSet, ffi::OsString, time::Duration};

use futures::future::join_all;
use hookwire_conformance::{CaseResult, Kit, Outcome, Subject, Suite, junit};
use hookwire_sdk::{Answer, Connection, Plugin, channel::Tls};

fn example(name: &str) -> OsString {
    std::env::current_exe()
        .expect("this program has a path")
        .with_file_name(format!("../examples/{name}"))
        .into()
}

async fn run(subject: Subject, suite: Suite) -> Vec<CaseResult> {
    let mut kit = Kit::new(subject, suite);
    kit.start_within = Duration::from_secs(60);
    kit.patience = Duration::from_secs(15);
    kit.run(|result| {
        if result.is_failure() {
            println!("{result:#}")
        }
    })
    .await
    .expect("the kit runs")
}

/// The groups of the results that `is_meant` selects.
fn groups(results: &[CaseResult], is_meant: impl Fn(&CaseResult) -> bool) -> BTreeSet<&str> {
    results
        .iter()
        .filter(|result| is_meant(result))
        .filter_map(|result| result.name.split('/').next())
        .collect()
}

/// Checks that the `sound` example passes the whole suite, and that for each group outside
/// `earlier` a broken program fails exactly that group.
async fn check_suite(suite: Suite, sound: &str, earlier: &[&str]) {
    let results = run(Subject::Command(vec![example(sound)]), suite).await;
    assert_eq!(
        groups(&results, |result| !matches!(
            result.outcome,
            Outcome::Passed
        )),
        BTreeSet::new()
    );
    let faults = groups(&results, |_| true)
        .into_iter()
        .filter(|group| !earlier.contains(group));
    let checked = join_all(faults.map(async |fault| {
        let results = run(
            Subject::Command(vec![
                example("broken"),
                format!("{suite:?}").into(),
                fault.into(),
            ]),
            suite,
        )
        .await;
        assert_eq!(groups(&results, CaseResult::is_failure), [fault].into());
    }));
    assert!(checked.await.len() >= 6);
}

#[tokio::test]
async fn each_group_for_plugins_finds_its_own_fault() {
    check_suite(Suite::Plugin, "scripted_plugin", &[]).await;
}

#[tokio::test]
async fn a_plugin_that_names_batches_must_answer_each_event_of_one() {
    let command = vec![example("broken"), "Plugin".into(), "following".into()];
    let results = run(Subject::Command(command), Suite::Plugin).await;
    let failed = results.iter().filter(|result| result.is_failure());
    assert_eq!(
        Vec::from_iter(failed.map(|result| &result.name)),
        ["replies/each-event-of-a-batch-is-acknowledged"]
    );
}

#[tokio::test]
async fn each_group_for_sdks_finds_its_own_fault() {
    let of_plugins = [
        "handshake",
        "replies",
        "handlers",
        "powers",
        "unknown",
        "ids",
        "payloads",
        "cancel",
        "drain",
        "close",
    ];
    check_suite(Suite::Sdk, "scripted_plugin", &of_plugins).await;
}

#[tokio::test]
async fn each_group_for_gateways_finds_its_own_fault() {
    check_suite(Suite::Gateway, "scripted_gateway", &[]).await;
}

#[tokio::test]
async fn a_server_is_tested_at_its_address() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let plugin = Plugin::new().decide("pre_tool_call", async |_| Ok(Answer::block("No.")));
    tokio::spawn(plugin.listen(listener, "right", Tls::default(), std::future::pending()));
    for (token, failed) in [("right", &[][..]), ("wrong", &["handshake"])] {
        let results = run(
            Subject::Server(Connection::new(&address, token)),
            Suite::Plugin,
        )
        .await;
        assert_eq!(
            Vec::from_iter(groups(&results, CaseResult::is_failure)),
            failed
        );
    }
}

#[tokio::test]
async fn a_plugin_whose_handlers_all_fail_does_not_pass() {
    let failing = || Plugin::new().decide("pre_verify", async |_| Err("a bug".into()));
    let working = failing().decide("tool_request", async |_| Ok(Answer::allow()));
    let observer = Plugin::new().observe("on_session_end", async |_| Err("a bug".into()));
    for (plugin, failed) in [
        (failing(), Some("handlers/an-ordinary-call-succeeds")),
        (
            observer,
            Some("handlers/an-ordinary-observed-event-succeeds"),
        ),
        (working, None),
    ] {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Connection::new(listener.local_addr().unwrap().to_string(), "");
        tokio::spawn(plugin.listen(listener, "", Tls::default(), std::future::pending()));
        let results = run(Subject::Server(server), Suite::Plugin).await;
        let failures = results.iter().filter(|result| result.is_failure());
        assert_eq!(
            Vec::from_iter(failures.map(|it| &*it.name)),
            failed.as_slice()
        );
    }
}

#[tokio::test]
async fn a_program_that_is_no_plugin_fails_once_with_its_own_words_as_text() {
    let results = run(
        Subject::Command(
            ["sh", "-c", r"printf '<a&\033>'; exit 3"]
                .map(Into::into)
                .into(),
        ),
        Suite::Sdk,
    )
    .await;
    let xml = junit(&results);
    assert!(
        xml.contains(r#"failures="1""#) && xml.contains("exit status: 3"),
        "{xml}"
    );
    assert!(xml.contains(r"| &lt;a&amp;\u{1b}&gt;"), "{xml}");
    assert!(
        results[1..]
            .iter()
            .all(|result| matches!(result.outcome, Outcome::Skipped(_)))
    );
}
