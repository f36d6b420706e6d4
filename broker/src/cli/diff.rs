//! `hookwire replay --diff`: shows the recorded decisions that the configuration in force would
//! change. Each event is decided as a dry run, so no observer hears of it.

use std::io::Read;

use anyhow::Result;
use hookwire_proto::text::printable;
use hookwire_proto::{
    json,
    v1::{DecideRequest, Decision, Event, Plan, Verdict},
    wire,
};

use super::{client::DecisionClient, output::say, recording::Lines};

/// A rewritten value may be very large, so each line of output is cut to this length.
const MAX_LINE_BYTES: usize = 400;

pub(super) async fn run(mut broker: DecisionClient, file: impl Read) -> Result<()> {
    let mut decided = 0;
    let mut changed = 0;
    for line in Lines::new(file)?.with_verdicts() {
        let line = line?;
        let number = line.number;
        let mut event = line.checked_event()?;
        let recorded = match event.decision.take() {
            Some(decision) => decision.verdict(),
            // Nobody decided the event then, which amounts to an allow.
            None if is_decided(broker.plan(), &event) => Verdict::Allow,
            None => continue,
        };

        let call = format!("{} {} {}", event.profile, event.hook, event.tool);
        let dry_run = DecideRequest {
            dry_run: true,
            ..DecideRequest::default()
        };
        let decision = broker.decide(event, dry_run).await?.decision;
        decided += 1;

        if let Some(change) = describe_change(recorded, &decision) {
            changed += 1;
            let text = format!("line {number}: {}: {change}", call.trim_end());
            say!("{}", printable(wire::cut(text, MAX_LINE_BYTES).trim_end()))?;
        }
    }
    say!("{changed} of {decided} decisions would change.")?;
    Ok(())
}

/// Whether a host with this plan would wait for a decision about `event`.
fn is_decided(plan: &Plan, event: &Event) -> bool {
    match plan.hook(&event.profile, &event.hook) {
        Some(hook) => !hook.deciders.is_empty() || !hook.refusal.is_empty(),
        None => false,
    }
}

/// Says how `decision` differs from the recorded verdict, if it does.
fn describe_change(recorded: Verdict, decision: &Decision) -> Option<String> {
    let before = recorded.name().unwrap_or_default();
    let after = decision.verdict().name().unwrap_or_default();
    if before != after {
        let mut change = format!("{before} -> {after}");
        if !decision.message.is_empty() {
            if !decision.decided_by.is_empty() {
                change += &format!(" by {}", decision.decided_by);
            }
            if !decision.rule.is_empty() {
                change += &format!(" ({})", decision.rule);
            }
            change += &format!(": {}", decision.message);
        }
        return Some(change);
    }

    // A recorded event holds the value as its transforms left it. So any rewrite now is a new one.
    match &decision.value {
        Some(value) if !decision.is_block() => {
            Some(format!("now rewritten to {}", json::embeddable(value)))
        }
        _ => None,
    }
}
