//! `hookwire replay`: sends the events in a file to the broker, as a host would.
//!
//! The file is read twice. The first pass checks every line, so a file with a bad line sends
//! nothing. The command succeeds only once the broker has acknowledged every event.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use hookwire_home::Home;
use hookwire_proto::{
    Cause, names,
    v1::{Decision, Plan, Verdict},
};
use hookwire_sdk::Gateway;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{
    client::{self, DecisionClient},
    diff,
    output::say,
    recording::Lines,
};

/// How long the broker may go without acknowledging what it has been sent.
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPORTED_LINES: usize = 20;

const AFTER_HELP: &str = "\
The whole file is checked first. If a line is bad, nothing is sent.

Example:
  hookwire replay ~/.hookwire/data/audit/default/events.jsonl";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// An event file, plain or gzipped; or - for standard input
    file: PathBuf,
    /// Only show the recorded decisions that the configuration in force would change; no observer
    /// is told
    #[arg(long)]
    diff: bool,
}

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

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let path = args.file.as_path();
    let cannot_read = || format!("cannot read {}", path.display());
    let mut file = open_seekable(path).with_context(cannot_read)?;
    let gateway = client::gateway(home, "replay").await?;
    let plan = client::plan_of(&gateway)?;

    let reader = progress_bar("checking", file.metadata()?.len()).wrap_read(&file);
    let bad_lines = find_bad_lines(reader, &plan).with_context(cannot_read)?;
    ensure!(
        bad_lines.is_empty(),
        "nothing was sent, because {} has bad lines:\n{}",
        path.display(),
        bad_lines.join("\n")
    );

    // An observer may be appending our events to this very file, so stop where the check did.
    let checked_bytes = file.stream_position()?;
    file.rewind()?;
    let checked = file.take(checked_bytes);
    if args.diff {
        let broker = DecisionClient::connect(home, "replay").await?;
        return diff::run(broker, checked).await;
    }

    let reader = progress_bar("sending", checked_bytes).wrap_read(checked);
    let tally = send(&gateway, reader).await?;
    ensure!(
        gateway.close(ACKNOWLEDGEMENT_TIMEOUT).await,
        "the broker did not acknowledge every event; see `hookwire status`"
    );
    Ok(tally.print()?)
}

/// Returns a progress bar that shows only on a terminal, and is erased when it ends.
fn progress_bar(phase: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")
        .expect("the template is a valid constant");
    ProgressBar::new(bytes)
        .with_style(style)
        .with_message(phase)
        .with_finish(ProgressFinish::AndClear)
}

/// Opens the file at `path`. A pipe cannot be read twice, so it is copied to a temporary file.
fn open_seekable(path: &Path) -> io::Result<File> {
    let mut file = if path == Path::new("-") {
        File::open("/dev/stdin")?
    } else {
        File::open(path)?
    };
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

/// Describes the first lines that cannot be read, or whose hook the broker does not know.
fn find_bad_lines(file: impl Read, plan: &Plan) -> io::Result<Vec<String>> {
    let mut bad_lines = Vec::new();
    for line in Lines::new(file)? {
        let line = line?;
        let reason = match line.event {
            Ok(event) if plan.hooks.contains_key(&event.hook) => continue,
            Ok(event) => {
                let known = plan.hooks.keys().map(String::as_str);
                format!("has an {}", names::unknown("hook", &event.hook, known))
            }
            Err(reason) => reason,
        };
        if bad_lines.len() == MAX_REPORTED_LINES {
            bad_lines.push("and more".to_owned());
            break;
        }
        bad_lines.push(format!("line {} {reason}", line.number));
    }
    Ok(bad_lines)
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
