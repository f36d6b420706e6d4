//! Sends the events in a file to the broker, as a host would.
//!
//! The command succeeds only once the broker has acknowledged every event.

use std::{
    io::{self, Read},
    path::Path,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use hookwire_home::Home;
use hookwire_proto::{
    Cause,
    v1::{Decision, Verdict},
};
use hookwire_sdk::Gateway;

use super::file;
use crate::cli::{client, output::say, recording::Lines};

/// How long the broker may go without acknowledging what it has been sent.
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(20);

/// How many events were sent, and what came of them.
#[derive(Default)]
struct Tally {
    events: u64,
    blocked: u64,
    asked: u64,
    rewritten: u64,
    failed: u64,
    unwanted: u64,
}

impl Tally {
    fn count(&mut self, decision: &Decision) {
        let steps = &decision.steps;
        self.events += 1;
        self.blocked += u64::from(decision.is_block());
        self.asked += u64::from(decision.verdict() == Verdict::Ask);
        self.rewritten += u64::from(steps.iter().any(|step| step.changed));
        self.failed += u64::from(steps.iter().any(|step| !step.failure.is_empty()));
    }

    fn print(&self) -> io::Result<()> {
        say!(
            "Replayed {} events: {} blocked, {} asked, {} rewritten, {} with a failed plugin, \
             {} wanted by none.",
            self.events,
            self.blocked,
            self.asked,
            self.rewritten,
            self.failed,
            self.unwanted
        )
    }
}

pub(super) async fn run(home: &Home, path: &Path) -> Result<()> {
    let file = file::open(path)?;
    let gateway = client::gateway(home, "replay").await?;
    let plan = client::plan_of(&gateway)?;
    let checked = file::check(file, path, Some(&plan))?;

    let reader = file::progress_bar("sending", checked.limit()).wrap_read(checked);
    let tally = send(&gateway, reader).await?;
    ensure!(
        gateway.close(ACKNOWLEDGEMENT_TIMEOUT).await,
        "the broker did not acknowledge every event; see `hookwire status`"
    );
    Ok(tally.print()?)
}

async fn send(gateway: &Gateway, file: impl Read) -> Result<Tally> {
    let mut tally = Tally::default();
    for line in Lines::new(file)? {
        let line = line?;
        let number = line.number;
        let mut event = line.checked_event()?;
        let wanted = gateway.wants(&event.profile, &event.hook, &event.tool);
        if !wanted.decided && !wanted.observed {
            tally.unwanted += 1;
        }

        let payload = std::mem::take(&mut event.payload);
        let decision = gateway.fire(event, &payload).await;
        if broker_was_away(&decision) || !wait_for_room(gateway).await {
            bail!("the broker stopped answering near line {number}; see `hookwire status`");
        }
        tally.count(&decision);

        // This thread also runs the connections, and firing an observed event never yields.
        tokio::task::consume_budget().await;
    }
    Ok(tally)
}

/// Whether the gateway had to make `decision` by itself, from the failure policies.
fn broker_was_away(decision: &Decision) -> bool {
    let causes = [Cause::BrokerUnreachable.code(), Cause::BrokerTimeout.code()];
    let mut failures = decision.steps.iter().map(|step| step.failure.as_str());
    failures.any(|failure| causes.contains(&failure))
}

/// Lets the broker catch up, and returns whether it did. A gateway never makes its caller wait, so
/// it would drop events if we filled its buffer.
async fn wait_for_room(gateway: &Gateway) -> bool {
    !gateway.is_congested() || gateway.flush(ACKNOWLEDGEMENT_TIMEOUT).await
}
