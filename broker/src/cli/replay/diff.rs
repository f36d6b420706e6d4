//! `hookwire replay --diff`: shows the recorded decisions that a configuration would change. Each
//! event is decided as a dry run, so no observer hears of it.

use std::path::{self, Path};

use anyhow::{Context, Result, ensure};
use hookwire_home::Home;
use hookwire_proto::{
    CAUSE_FAILURE, json,
    text::{abridged, printable},
    v1::{DecideRequest, Decision, Event, Plan},
    wire,
};
use serde_json::Value;

use super::events::{Events, Origin, PastEvent};
use crate::{
    cli::{
        client::DecisionClient,
        output::{say, say_aside},
        trial_broker,
    },
    config, wording,
};

/// A rewritten value may be very large, so each line of output is cut to this length.
const MAX_LINE_BYTES: usize = 400;
const MAX_SUBJECT_BYTES: usize = 100;

pub(super) async fn with_running_broker(home: &Home, origin: Origin) -> Result<()> {
    let mut broker = DecisionClient::connect(home, "replay").await?;
    let plan = broker.plan().clone();
    let dry_run = DecideRequest {
        dry_run: true,
        ..DecideRequest::default()
    };
    let decide = async |event| Ok(broker.decide(event, dry_run.clone()).await?.decision);
    compare(home, origin, &plan, decide).await
}

/// Tries the configuration at `path` in a broker of this command's own.
pub(super) fn with_config(home: &Home, origin: Origin, path: &Path) -> Result<()> {
    ensure!(path.exists(), "{}: no such file", path.display());
    let mut config = config::loader().load(&path::absolute(path)?)?;
    for warning in &config.warnings {
        say_aside!("warning: {warning}");
    }
    config = config.with_deciders_of(|_| true);
    let source = trial_broker::event_source("replay")?;
    trial_broker::run(config, |options| {
        hookwire_server::with_judge(options, async |mut judge| {
            let plan = judge.plan();
            let decide = async |mut event: Event| {
                event.source.get_or_insert_with(|| source.clone());
                judge
                    .decide(&event)
                    .await
                    .context("an event's hook is unknown")
            };
            compare(home, origin, &plan, decide).await
        })
    })
}

async fn compare(
    home: &Home,
    origin: Origin,
    plan: &Plan,
    mut decide: impl AsyncFnMut(Event) -> Result<Decision>,
) -> Result<()> {
    let is_history = matches!(origin, Origin::History(_));
    let mut events = Events::open(home, origin, Some(plan)).await?;
    let (mut decided, mut changed, mut incomplete) = (0, 0, 0);
    while let Some(PastEvent { place, mut event }) = events.next().await? {
        let mut recorded = match event.decision.take() {
            Some(decision) => *decision,
            // Nobody decided the event then, which amounts to an allow.
            None if is_decided(plan, &event) => Decision::allow(),
            None => continue,
        };
        let field = plan.hooks.get(&event.hook).map_or("", |it| &it.field);
        if lacks_value(&event, field, is_history) {
            incomplete += 1;
            continue;
        }
        // The transforms get what the host had sent, if that is known. Once both values are masked,
        // a rewrite that only masked a secret can no longer be seen.
        let original = recorded.original.take();
        let original = original.filter(|it| Some(it) != event.payload.get(field));
        recorded.value = original.and_then(|it| event.payload.insert(field.to_owned(), it));

        let call = format!("{} {} {}", event.profile, event.hook, event.tool);
        let mut about = String::new();
        if is_history {
            about = format!(
                " `{}`",
                abridged(&hookwire_history::subject(&event), MAX_SUBJECT_BYTES)
            );
        }
        let decision = decide(event).await?;
        decided += 1;
        if let Some(change) = describe_change(&recorded, &decision) {
            changed += 1;
            let text = format!("{place}: {}{about}: {change}", call.trim_end());
            say!("{}", printable(wire::cut(text, MAX_LINE_BYTES).trim_end()))?;
        }
    }

    say!("{changed} of {decided} decisions would change.")?;
    if let Some(count) = wording::counted(incomplete, "event was", "events were") {
        say_aside!("note: {count} not tried, because what guards would judge was not recorded.");
    }
    events.print_caveats();
    Ok(())
}

/// Whether a host with this plan would wait for a decision about `event`.
fn is_decided(plan: &Plan, event: &Event) -> bool {
    match plan.hook(&event.profile, &event.hook) {
        Some(hook) => !hook.deciders.is_empty() || !hook.refusal.is_empty(),
        None => false,
    }
}

/// Whether the value to judge was left out, as by `capture: metadata`. A guard would allow such an
/// event, which says nothing about the real one. The history keeps no `request`, but what guards
/// judge of one is beside it.
fn lacks_value(event: &Event, field: &str, is_history: bool) -> bool {
    let is_absent = !field.is_empty() && field != "request" && !event.payload.contains_key(field);
    event.omitted_fields.iter().any(|name| name == field) || (is_history && is_absent)
}

/// Says how `decision` differs from the recorded one, if it does.
fn describe_change(recorded: &Decision, decision: &Decision) -> Option<String> {
    let before = recorded.verdict().name().unwrap_or_default();
    let after = decision.verdict().name().unwrap_or_default();
    if before != after {
        let mut change = format!("{before} -> {after}");
        if !decision.message.is_empty() {
            change += &wording::grounds(decision);
        } else if recorded.cause == CAUSE_FAILURE {
            change += ", as a failure had blocked it";
        }
        return Some(change);
    }

    // Without its original, an event holds the value as its transforms left it. Any rewrite is then
    // a new one.
    let parsed = |text: &[u8]| serde_json::from_slice::<Value>(text).ok();
    match (&recorded.value, &decision.value) {
        _ if decision.is_block() => None,
        (Some(then), Some(now)) if parsed(then) == parsed(now) => None,
        (_, Some(now)) => Some(format!("now rewritten to {}", json::embeddable(now))),
        (Some(_), None) => Some("no longer rewritten".to_owned()),
        (None, None) => None,
    }
}
