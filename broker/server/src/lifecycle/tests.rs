//! Who stops a sidecar, and when. The plugins here dial in, so the tests need no plugin process.

use std::{path::Path, sync::Arc, time::Duration};

use hookwire_config::{Environment, Loader};
use hookwire_core::routing::Table;
use tempfile::TempDir;
use tokio::time::timeout;

use super::*;

/// Returns a configuration in which the profile `work` has a guard with this token.
fn config(token: &str) -> Arc<Config> {
    let source = format!(
        "
version: 1
plugins:
  guard: {{token: {token}, hooks: {{pre_tool_call: veto}}}}
profiles:
  work: {{plugins: [guard]}}
"
    );
    let config = Loader::bare().parse(&source, Path::new("hookwire.yaml"), Environment::new());
    Arc::new(config.unwrap())
}

const OLD_TOKEN: &str = "the-old-token-of-the-guard";
const NEW_TOKEN: &str = "the-new-token-of-the-guard";

/// Returns a lifecycle, with a first set in which nothing has been started.
fn first_set(folder: &TempDir) -> (Arc<Lifecycle>, SidecarSet) {
    let home = Home::at(folder).unwrap();
    // `true` stands in for the reaper, which has nothing to do here.
    let lifecycle = Lifecycle::new(
        home,
        "/usr/bin/true".into(),
        runtime::Handle::current(),
        Default::default(),
    );
    let lifecycle = lifecycle.unwrap();
    let set = SidecarSet::first(Arc::clone(&lifecycle), config(OLD_TOKEN));
    (lifecycle, set)
}

/// Binds the guard, and returns its sidecar.
fn bind(set: &SidecarSet) -> Arc<ManagedSidecar> {
    let table = Table::new(Arc::clone(&set.config.routing));
    set.bind(&table.profile("work").unwrap().members[0], "work");
    set.all().remove(0)
}

fn successor(set: &SidecarSet, token: &str) -> SidecarSet {
    set.successor(&config(token), ["work"].into_iter(), &[])
}

async fn ends(sidecar: &ManagedSidecar) -> bool {
    // This is less than the time for which a lease holds.
    let a_while = Duration::from_secs(2);
    timeout(a_while, sidecar.until_ended()).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn dropping_a_set_stops_nothing() {
    let folder = TempDir::new().unwrap();
    let (lifecycle, set) = first_set(&folder);
    let sidecar = bind(&set);
    drop(set);
    assert!(!ends(&sidecar).await);

    lifecycle.stop_all(Instant::now()).await;
    assert!(ends(&sidecar).await);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_profile_leaves_nothing_at_a_shared_sidecar_and_its_slot_is_not_used_again() {
    let folder = TempDir::new().unwrap();
    let (lifecycle, set) = first_set(&folder);
    let sidecar = bind(&set);
    let in_use = sidecar.place("in-use");
    let gone = sidecar.place("gone").slot;

    drop(lifecycle.release_places(&set).await);
    let profiles = sidecar.places().into_iter().map(|it| it.profile.clone());
    assert_eq!(Vec::from_iter(profiles), [&in_use.profile, "work"]);
    assert!(sidecar.place("gone").slot > gone);
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_sidecar_is_shared_and_outlasts_its_first_set() {
    let folder = TempDir::new().unwrap();
    let (lifecycle, old) = first_set(&folder);
    let sidecar = bind(&old);
    let new = successor(&old, OLD_TOKEN);
    assert!(Arc::ptr_eq(&bind(&new), &sidecar));

    new.activate();
    assert!(lifecycle.reconcile(&new).is_empty());
    drop(old);
    assert!(!ends(&sidecar).await);
}

#[tokio::test(start_paused = true)]
async fn a_replaced_sidecar_stops_once_its_old_set_is_out_of_use() {
    let folder = TempDir::new().unwrap();
    let (lifecycle, old) = first_set(&folder);
    let replaced = bind(&old);
    let new = successor(&old, NEW_TOKEN);
    let replacement = bind(&new);

    new.activate();
    assert_eq!(lifecycle.reconcile(&new).len(), 1);
    assert!(!ends(&replaced).await, "a decision may still be using it");
    drop(old);
    assert!(ends(&replaced).await);
    assert!(!ends(&replacement).await);
}

#[tokio::test(start_paused = true)]
async fn after_a_failed_reload_only_the_new_sidecars_stop() {
    let folder = TempDir::new().unwrap();
    let (lifecycle, old) = first_set(&folder);
    let kept = bind(&old);
    let rejected = bind(&successor(&old, NEW_TOKEN));

    lifecycle.reconcile(&old);
    assert!(ends(&rejected).await);
    assert!(!ends(&kept).await);
}

#[tokio::test(start_paused = true)]
async fn a_sidecar_that_a_replaced_set_starts_late_is_not_left_running() {
    let folder = TempDir::new().unwrap();
    let (lifecycle, old) = first_set(&folder);
    let new = successor(&old, NEW_TOKEN);
    new.activate();
    lifecycle.reconcile(&new);

    let late = bind(&old);
    assert!(!ends(&late).await, "its event is still being served");
    drop(old);
    assert!(ends(&late).await);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_never_given_up_delays_a_stop_only_for_the_longest_budget() {
    let folder = TempDir::new().unwrap();
    let (lifecycle, old) = first_set(&folder);
    let replaced = bind(&old);
    let new = successor(&old, NEW_TOKEN);
    new.activate();
    lifecycle.reconcile(&new);

    tokio::time::sleep(lifecycle.timeouts().lease).await;
    assert!(ends(&replaced).await);
}

#[tokio::test(start_paused = true)]
async fn a_token_leads_to_its_sidecar_before_the_sidecars_task_has_run() {
    let folder = TempDir::new().unwrap();
    let (lifecycle, set) = first_set(&folder);
    bind(&set);
    let token = hookwire_core::access::TokenDigest::of(OLD_TOKEN);
    assert!(lifecycle.tokens.holder(token).is_some());

    lifecycle.stop_all(Instant::now()).await;
    assert!(lifecycle.tokens.holder(token).is_none() && lifecycle.tokens.is_expected(token));
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_wait_for_a_task_that_never_ends() {
    let folder = TempDir::new().unwrap();
    let (lifecycle, _set) = first_set(&folder);
    lifecycle.tasks.spawn(pending::<()>());
    let deadline = Instant::now() + Duration::from_secs(3);
    lifecycle.stop_all(deadline).await;
    assert!(deadline.elapsed() <= Duration::from_millis(600));
}
