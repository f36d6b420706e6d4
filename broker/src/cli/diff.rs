//! `hookwire replay --diff`.

use std::io::{self, Read, Write};

use anyhow::{Result, anyhow};
use hookwire_proto::{
    json,
    v1::{DecideRequest, Event, Verdict},
    wire,
};

use super::{client::Trials, recording};
use crate::launch::printable;

/// A recorded event holds the value as its transforms left it, so a rewrite shows only if it changes that again.
pub(super) async fn run(mut broker: Trials, file: impl Read) -> Result<()> {
    let (mut decided, mut changed) = (0, 0);
    for line in recording::decided_lines(file)? {
        let (number, event) = line?;
        let mut event: Event =
            event.map_err(|why| anyhow!("the file changed: line {number} {why}"))?;
        let recorded = event.decision.take().map(|decision| decision.verdict());
        let planned = broker.plan.hook(&event.profile, &event.hook);
        if recorded.is_none()
            && planned.is_none_or(|it| it.deciders.is_empty() && it.refusal.is_empty())
        {
            continue;
        }
        let what = format!("{} {} {}", event.profile, event.hook, event.tool);
        let (now, _) = broker
            .decide(
                event,
                DecideRequest {
                    dry_run: true,
                    ..DecideRequest::default()
                },
            )
            .await?;
        let [before, after] = [recorded.unwrap_or(Verdict::Allow), now.verdict()]
            .map(|it| it.name().unwrap_or_default());
        let change = match &now.value {
            _ if before != after && now.message.is_empty() => Some(format!("{before} -> {after}")),
            _ if before != after && now.decided_by.is_empty() => {
                Some(format!("{before} -> {after}: {}", now.message))
            }
            _ if before != after => Some(format!(
                "{before} -> {after} by {}: {}",
                now.decided_by, now.message
            )),
            Some(value) if !now.is_block() => {
                Some(format!("now rewritten to {}", json::embeddable(value)))
            }
            _ => None,
        };
        decided += 1;
        if let Some(change) = change {
            changed += 1;
            let line = wire::cut(format!("line {number}: {}: {change}", what.trim_end()), 400);
            writeln!(io::stdout(), "{}", printable(line.trim_end()))?;
        }
    }
    Ok(writeln!(
        io::stdout(),
        "{changed} of {decided} decisions would change."
    )?)
}
