//! Reloads on a paused clock: that each one ends, and what it may and may not change.

mod random;
mod rig;
mod sources;

use std::time::Duration;

use hookwire_core::{
    access::TokenDigest,
    item::{Gap, GapReason, Item},
};
use tokio::{runtime, time::sleep};

use self::rig::{Read, Rig, config, entry, token};

const MOMENT: Duration = Duration::from_millis(500);

/// Returns a configuration in which `home` has the token 0, and `work` has this one.
fn work_with_token(number: usize) -> String {
    let entries = [
        entry("home", 0, "observe"),
        entry("work", number, "observe"),
    ];
    config("memory", &entries)
}

fn canary(profile: &str, verdict: &str) -> String {
    format!("canaries: [{{hook: pre_tool_call, profile: {profile}, expect: {verdict}}}]\n")
}

#[tokio::test(start_paused = true)]
async fn a_pending_handover_holds_back_only_its_own_profile() {
    let rig = Rig::start(&work_with_token(1));
    rig.start_plugin(0);
    rig.publish("work", 0).await;

    rig.configure(&work_with_token(0));
    let meanwhile = async {
        sleep(MOMENT).await;
        rig.publish("work", 1).await;
        rig.publish("home", 0).await;
        sleep(MOMENT).await;
        assert_eq!(rig.delivered("home"), [Read::Event(0)]);
        assert_eq!(rig.delivered("work"), []);
    };
    tokio::join!(rig.reload(), meanwhile);
    sleep(MOMENT).await;
    assert_eq!(rig.delivered("work"), [Read::Event(0), Read::Event(1)]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_delivery_thread_delays_no_commit_and_refuses_the_next_reload() {
    let stalled = runtime::Builder::new_current_thread().build().unwrap();
    let stalled = scopeguard::guard(stalled, runtime::Runtime::shutdown_background);
    let rig = Rig::with_delivery_on(&work_with_token(0), stalled.handle().clone());

    rig.configure(&work_with_token(1));
    let first = rig.reload().await;
    assert!(first.errors.is_empty() && first.warnings[0].contains("still busy"));
    let tokens = &rig.control.lifecycle.tokens;
    assert!(tokens.holder(TokenDigest::of(&token(1))).is_some());
    assert!(rig.reload().await.errors[0].contains("stalled"));
}

#[tokio::test(start_paused = true)]
async fn a_refused_reload_tells_no_plugin_of_a_new_profile_and_moves_no_token() {
    let rig = Rig::start(&config("memory", &[entry("home", 0, "veto")]));
    rig.start_plugin(0).send_replace(true);
    rig.start_plugin(1);
    let entries = [
        entry("home", 0, "veto"),
        entry("added", 0, "observe"),
        entry("apart", 1, "observe"),
    ];
    rig.configure(&(config("memory", &entries) + &canary("home", "block")));

    let tokens = &rig.control.lifecycle.tokens;
    let new_token = TokenDigest::of(&token(1));
    let meanwhile = async {
        sleep(MOMENT).await;
        assert!(tokens.holder(new_token).is_none() && tokens.is_expected(new_token));
    };
    let (response, ()) = tokio::join!(rig.reload(), meanwhile);
    assert!(response.errors[0].starts_with("canary 1"), "{response:?}");
    assert!(!tokens.is_expected(new_token));
    assert!(rig.heard.lock().iter().all(|heard| heard.profile == "home"));
}

#[tokio::test(start_paused = true)]
async fn a_canary_makes_no_profile_join() {
    let every_profile = config(
        "memory",
        &[entry("'*'", 0, "veto"), entry("home", 0, "veto")],
    );
    let rig = Rig::start(&every_profile);
    rig.start_plugin(0);
    rig.configure(&(every_profile + &canary("visitor", "allow")));
    assert_eq!(rig.reload().await.errors, [""; 0]);

    let deployment = rig.control.deployment();
    assert!(deployment.known_profile("visitor").is_none());
    let home = deployment.known_profile("home").unwrap();
    let exchange = home.members[0].sidecar().exchange();
    assert!(exchange.profiles().all(|profile| profile.name != "visitor"));
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_dials_in_keeps_its_connection_through_new_limits_and_settings() {
    let before = config("memory", &[entry("home", 0, "veto")]);
    let rig = Rig::start(&before);
    rig.start_plugin(0);
    let after = before.replace("memory,", "memory, queue: {events: 5}, config: {new: 1},");
    rig.configure(&(after + &canary("home", "allow")));

    let response = rig.reload().await;
    assert!(response.errors.is_empty() && response.started.is_empty());
    assert!(response.warnings[0].contains("tried with its old `config`"));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_a_slow_store_feeds_to_the_old_sidecar_follows_the_handover() {
    let rig = Rig::start(&work_with_token(0));
    rig.start_plugin(0);
    rig.start_plugin(1);
    let old = rig.control.deployment().known_profile("work").unwrap();
    rig.configure(&work_with_token(1));
    rig.reload().await;

    let gap = Gap::new(GapReason::Expired, Some(1));
    let member = &old.members[0];
    member
        .sidecar()
        .observe(member.slot(), Item::Gap(gap), None);
    sleep(MOMENT).await;
    let last = rig.heard.lock().pop().unwrap();
    assert_eq!((last.token, last.read), (1, Read::Gap));
}
