//! `hookwire replay`.

use std::{
    fs::File,
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hookwire_proto::{
    Cause, names,
    v1::{Plan, Verdict},
};
use hookwire_sdk::{Gateway, Home};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{client, recording};

/// How long the broker may go without acknowledging what it has been sent.
const ACKNOWLEDGED_WITHIN: Duration = Duration::from_secs(20);
const MAX_REPORTED: usize = 20;

#[derive(clap::Args)]
#[command(
    after_help = "The whole file is checked first. If a line is bad, nothing is sent.

Example:
  hookwire replay ~/.hookwire/data/audit/default/events.jsonl"
)]
pub(super) struct Args {
    /// An event file, plain or gzipped; or - for standard input
    file: PathBuf,
    /// Only show the recorded decisions that the configuration in force would change; no observer is told
    #[arg(long)]
    diff: bool,
}

#[derive(Default)]
struct Tally {
    events: u64,
    blocked: u64,
    asked: u64,
    rewritten: u64,
    failed: u64,
    unwanted: u64,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let path = args.file.as_path();
    let unreadable = || format!("cannot read {}", path.display());
    let mut file = open(path).with_context(unreadable)?;
    let gateway = client::gateway(home, "replay").await?;
    let plan = gateway.plan().context("the broker sent no plan")?;
    let checked = progress("checking", file.metadata()?.len()).wrap_read(&file);
    let (problems, length) = (
        check(checked, &plan).with_context(unreadable)?,
        file.stream_position()?,
    );
    ensure!(
        problems.is_empty(),
        "nothing was sent, because {} has bad lines:\n{}",
        path.display(),
        problems.join("\n")
    );

    // An observer may be appending to this very file, so stop where the check did.
    file.rewind()?;
    if args.diff {
        return super::diff::run(
            client::Trials::new(home, "replay").await?,
            io::Read::take(file, length),
        )
        .await;
    }
    let Tally {
        events,
        blocked,
        asked,
        rewritten,
        failed,
        unwanted,
    } = send(
        &gateway,
        progress("sending", length).wrap_read(io::Read::take(file, length)),
    )
    .await?;
    ensure!(
        gateway.close(ACKNOWLEDGED_WITHIN).await,
        "the broker did not acknowledge every event; see `hookwire status`"
    );
    let outcomes = format!(
        "{blocked} blocked, {asked} asked, {rewritten} rewritten, {failed} with a failed plugin, {unwanted} wanted by none"
    );
    Ok(writeln!(
        io::stdout(),
        "Replayed {events} events: {outcomes}."
    )?)
}

/// It shows only on a terminal, and leaves nothing behind.
fn progress(phase: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")
        .expect("the template is fixed");
    ProgressBar::new(bytes)
        .with_style(style)
        .with_message(phase)
        .with_finish(ProgressFinish::AndClear)
}

/// The file, or a copy of it if it cannot be read twice.
fn open(path: &Path) -> io::Result<File> {
    let mut file = File::open(if path == Path::new("-") {
        Path::new("/dev/stdin")
    } else {
        path
    })?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    copy.rewind().map(|()| copy)
}

fn check(file: impl io::Read, plan: &Plan) -> io::Result<Vec<String>> {
    let mut problems = Vec::new();
    for line in recording::lines(file)? {
        match line? {
            (_, Ok(event)) if plan.hooks.contains_key(&event.hook) => continue,
            _ if problems.len() == MAX_REPORTED => {
                return Ok([problems, vec!["and more".to_owned()]].concat());
            }
            (number, Err(why)) => problems.push(format!("line {number} {why}")),
            (number, Ok(event)) => {
                let unknown =
                    names::unknown("hook", &event.hook, plan.hooks.keys().map(String::as_str));
                problems.push(format!("line {number} has an {unknown}"));
            }
        }
    }
    Ok(problems)
}

async fn send(gateway: &Gateway, file: impl io::Read) -> Result<Tally> {
    let mut tally = Tally::default();
    for line in recording::lines(file)? {
        let (number, event) = line?;
        let mut event = event.map_err(|why| anyhow!("the file changed: line {number} {why}"))?;
        let payload = std::mem::take(&mut event.payload);
        let wanted = gateway.wants(&event.profile, &event.hook, &event.tool);
        tally.unwanted += u64::from(!wanted.decided && !wanted.observed);
        let decision = gateway.fire(event, &payload).await;

        let causes = [Cause::BrokerUnreachable.code(), Cause::BrokerTimeout.code()];
        let is_lost = decision
            .steps
            .iter()
            .any(|step| causes.contains(&step.failure.as_str()));
        if is_lost || (gateway.is_congested() && !gateway.flush(ACKNOWLEDGED_WITHIN).await) {
            bail!("the broker stopped answering near line {number}; see `hookwire status`");
        }
        tally.events += 1;
        tally.blocked += u64::from(decision.is_block());
        tally.asked += u64::from(decision.verdict() == Verdict::Ask);
        tally.rewritten += u64::from(decision.steps.iter().any(|step| step.changed));
        tally.failed += u64::from(decision.steps.iter().any(|step| !step.failure.is_empty()));
        // This thread also runs the connections.
        tokio::task::consume_budget().await;
    }
    Ok(tally)
}
