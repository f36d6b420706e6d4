//! One run: a process of the plugin from its start to its end, with a broker of its own.

use std::{
    cell::Cell,
    future::pending,
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use hookwire_config::Manifest;
use hookwire_proto::v1::PluginStatus;
use hookwire_sdk::Gateway;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Setup,
    broker::{Broker, unasked},
    input::Input,
    process::Process,
    tap::{Attached, Tap},
    transcript::Transcript,
};
use crate::cli::{
    client,
    output::{say, say_aside},
    project::check_settings,
};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long a plugin that has opened one lane may take to open the others.
const READY_WITHIN: Duration = Duration::from_secs(20);

/// Why a run has ended.
pub(super) enum Ending {
    InputEnded,
    Interrupted,
    Changed(PathBuf),
    /// A plugin that the user has started has gone away.
    Disconnected,
}

#[derive(Debug, thiserror::Error)]
#[error("the plugin has disconnected")]
struct Disconnected;

/// What the latest run has shown.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Finding {
    /// The run has ended before the plugin had all the recorded events.
    Incomplete,
    Passed,
    Failed,
}

/// Makes one run, which `stop` cuts short, and sets the `finding`.
pub(super) async fn once(
    setup: &Setup<'_>,
    tap: &mut Tap,
    input: &mut Input,
    stop: impl Future<Output = Result<Ending>>,
    finding: &mut Finding,
) -> Result<Ending> {
    let mut stop = pin!(stop);
    let is_debugged = setup.args.command.is_empty();
    let transcript = Transcript::new(setup.args.payloads);
    let run = Run {
        setup,
        transcript: &transcript,
        has_played: Cell::new(false),
    };
    tap.forget_waiting();
    // While we wait for a debugger, the last run is the one that counts.
    let mut first = None;
    if is_debugged {
        tokio::select! {
            ending = &mut stop => return ending,
            // Input from a file or a pipe has its turn once a plugin is there.
            () = input.skip_the_rest(), if input.is_typed() => return Ok(Ending::InputEnded),
            attached = tap.next_stream() => first = Some(attached?),
        }
    }
    let outcome = tokio::select! {
        ending = &mut stop => {
            *finding = run.finding();
            return ending;
        }
        outcome = run.until_input_ends(tap, input, first) => outcome,
    };
    *finding = if outcome.is_ok() {
        run.finding()
    } else {
        Finding::Failed
    };
    transcript.take_output_error()?;

    match outcome {
        Ok(()) => Ok(Ending::InputEnded),
        Err(error) if is_debugged && error.is::<Disconnected>() && !input.has_ended() => {
            // Stopping a debugger is no failure of the plugin.
            *finding = run.finding();
            Ok(Ending::Disconnected)
        }
        Err(error) if is_debugged || !input.goes_on() => Err(error),
        Err(error) => {
            say_aside!("error: {error:#}");
            tokio::select! {
                ending = stop => ending,
                () = input.skip_the_rest() => Ok(Ending::InputEnded),
            }
        }
    }
}

struct Run<'a> {
    setup: &'a Setup<'a>,
    transcript: &'a Transcript,
    has_played: Cell<bool>,
}

impl Run<'_> {
    fn finding(&self) -> Finding {
        match (self.transcript.has_failures(), self.has_played.get()) {
            (true, _) => Finding::Failed,
            (false, true) => Finding::Passed,
            (false, false) => Finding::Incomplete,
        }
    }

    /// Dropping the future kills the plugin and the broker.
    async fn until_input_ends(
        &self,
        tap: &mut Tap,
        input: &mut Input,
        first: Option<Attached>,
    ) -> Result<()> {
        let Setup {
            args, variables, ..
        } = self.setup;
        let mut process = Process::start_plugin(&args.command, variables)?;
        let first = match first {
            Some(first) => first,
            None => self.first_stream(tap, &mut process).await?,
        };

        let manifest = Path::new(Manifest::FILE);
        let manifest = manifest
            .exists()
            .then(|| Manifest::read(manifest))
            .transpose()?;
        if let Some(manifest) = &manifest {
            check_settings(manifest, args.config.as_ref())?;
            for (what, key) in unasked(manifest, &first.hello) {
                say!(
                    "warning: the plugin has {what}, but {} lacks that under `{key}`",
                    Manifest::FILE
                )?;
            }
        }
        let mut broker = Broker::start(self.setup, manifest.as_ref(), &first.hello).await?;

        let home = broker.home().clone();
        let mut forwarding = pin!(tap.forward(first, &home, self.transcript));
        tokio::select! {
            () = &mut forwarding => {
                self.transcript.fail_unanswered();
                ensure!(process.is_some(), Disconnected);
                match timeout(args.deadline, wait_for(&mut process)).await {
                    Ok(how) => bail!("the plugin {how}"),
                    Err(_) => bail!(Disconnected),
                }
            }
            played = self.play(&broker, input) => played?,
        }

        // The drain lets an observer answer the events that it holds.
        let _ = tokio::join!(broker.stop(), timeout(self.setup.deadline, forwarding));
        self.transcript.fail_unanswered();
        if let Some(process) = &mut process
            && let Ok(how) = timeout(args.deadline, process.wait()).await
        {
            ensure!(
                process.has_succeeded(),
                "the plugin {how} when it was drained"
            );
        }
        Ok(self.transcript.print_summary()?)
    }

    async fn first_stream(&self, tap: &mut Tap, process: &mut Option<Process>) -> Result<Attached> {
        let limit = self.setup.args.start_within;
        tokio::select! {
            attached = tap.next_stream() => attached,
            how = wait_for(process) => bail!("the plugin {how} before it had connected"),
            () = sleep(limit) => bail!(
                "the plugin did not connect within {limit:?}; it must dial $HOOKWIRE_ADDRESS and \
                 send Hello, and --start-within gives it longer"
            ),
        }
    }

    async fn play(&self, broker: &Broker, input: &mut Input) -> Result<()> {
        let status = self.until_ready(broker).await?;
        let hooks = status
            .hooks
            .iter()
            .map(|it| format!("{} ({})", it.hook, it.roles.join(", ")));
        let offers = hooks.chain(status.provided.iter().cloned());
        say!(
            "The plugin has connected: {}.",
            Vec::from_iter(offers).join(", ")
        )?;
        self.transcript.note_status(&status);

        let gateway = client::gateway(broker.home(), "dev").await?;
        input.send_recorded(&gateway).await?;
        self.has_played.set(true);
        self.settle(broker, &gateway).await?;
        if !input.has_ended() {
            self.transcript.print_summary()?;
            say!("Waiting for a change, or for a line of an event file. Ctrl-D ends.")?;
        }
        input.send_further(&gateway).await?;
        // The goodbye has the broker close the sessions that are still open.
        gateway.close(READY_WITHIN).await;
        self.settle(broker, &gateway).await
    }

    async fn until_ready(&self, broker: &Broker) -> Result<PluginStatus> {
        let waiting = async {
            loop {
                let status = broker.plugin_status().await?;
                if matches!(status.state.as_str(), "ready" | "degraded") {
                    return Ok(status);
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        let waiting = timeout(self.setup.deadline.max(READY_WITHIN), waiting).await;
        waiting.context("the plugin has not opened a stream for each of its lanes")?
    }

    /// Waits until the plugin has taken its observed events, or has taken none for a deadline. The
    /// plugin may be holding the rest until it is drained.
    async fn settle(&self, broker: &Broker, gateway: &Gateway) -> Result<()> {
        gateway.flush(READY_WITHIN).await;
        let (mut least_queued, mut since) = (u64::MAX, Instant::now());
        loop {
            let status = broker.plugin_status().await?;
            if status.queued < least_queued {
                (least_queued, since) = (status.queued, Instant::now());
            }
            if status.queued == 0 || since.elapsed() >= self.setup.deadline {
                self.transcript.note_status(&status);
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// Waits for the plugin's process, if it is ours, and says how it has ended.
async fn wait_for(process: &mut Option<Process>) -> String {
    match process {
        Some(process) => process.wait().await,
        None => pending().await,
    }
}
