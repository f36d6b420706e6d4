//! Shows that a coding agent asks the broker, as far as that can be done with no model.
//!
//! The proof has three parts. The hooks are in the settings, unedited. The registered command gets
//! the broker's block for a test call. And nothing keeps the host from running that command, which
//! the host's files show in part, and the host itself shows when `doctor` starts it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context as _, Result, bail, ensure};
use hookwire_config::Config;
use hookwire_core::id;
use hookwire_home::Home;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    agent::{Agent, Obstacle, Place, Probe, START_LIMIT, Started},
    event::Kind,
    registration::Registration,
    settings::Settings,
    shortfalls,
};
use crate::{
    findings::{Finding, Findings},
    host::{Context, Extent, Proof},
    process::{ProcessGroup, last_line},
};

/// The tool whose call the hook sends as a probe. Its argument `call_id` is the probe's id.
pub const PROBE_TOOL: &str = "hookwire_probe";
/// If this variable names a folder, the hook answers the start of a session with a probe. The
/// folder's name is the probe's id, and the block's message goes into a file of the profile's name.
pub const START_PROBE_VARIABLE: &str = "HOOKWIRE_START_PROBE";

/// The file that says why the last turn of `profile` had no token counts, if it had none.
pub fn transcript_problem_file(home: &Home, profile: &str) -> PathBuf {
    home.data_dir()
        .join(format!("{profile}.transcript-problem"))
}

/// How far a proof goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    /// The host is not started, since that writes into its home. `enable` changes only settings.
    Files,
    /// The host is started too.
    Host,
}

pub(super) struct Prover<'a> {
    pub(super) agent: &'a dyn Agent,
    pub(super) context: &'a Context<'a>,
    pub(super) settings: &'a Path,
    pub(super) project: Option<&'a Path>,
    /// The host's executable, if it was found.
    pub(super) program: Option<PathBuf>,
    pub(super) depth: Depth,
}

impl Prover<'_> {
    pub(super) async fn prove(
        &self,
        config: Option<&Config>,
        profiles: &[String],
        findings: &mut Findings,
    ) -> Proof {
        let mut proof = Proof::default();
        for profile in profiles {
            if let Err(obstacle) = self.prove_profile(profile, &mut proof, findings).await {
                findings.problem(profile, obstacle.what, obstacle.fix);
            }
            if let Some(config) = config {
                let shortfalls = shortfalls::find(self.agent, config, profile);
                findings.warnings.extend(shortfalls);
            }
            if self.depth == Depth::Host {
                self.add_warnings(profile, findings);
            }
        }
        proof
    }

    async fn prove_profile(
        &self,
        profile: &str,
        proof: &mut Proof,
        findings: &mut Findings,
    ) -> Result<(), Obstacle> {
        let (product, file) = (self.agent.names().product, self.settings.display());
        let (registration, place) = self.check_settings()?;
        let call_id = id::random();
        let message = self.ask_broker(profile, &call_id).await.map_err(|error| {
            let what = format!("cannot tell whether {product} asks this broker: {error:#}");
            Obstacle::new(what, "make sure that the broker runs")
        })?;
        let probe = Probe {
            profile,
            call_id: &call_id,
            message: &message,
        };
        self.run_hook(&registration, &probe)
            .await
            .map_err(|error| {
                let what = format!("the hook in {file} fails a test call: {error:#}");
                Obstacle::new(what, format!("run `{}`", self.subcommand("enable")))
            })?;

        let mut extent = Extent {
            shown: format!("the hook in {file} gets this broker's block for a test call"),
            not_shown: self.agent.blind_spots().to_owned(),
        };
        for caution in self.agent.cautions(&place).map_err(unreadable)? {
            findings.warn(profile, caution.what, caution.fix);
        }
        let mut obstacles = self.agent.obstacles(&place).map_err(unreadable)?;
        match self.depth {
            Depth::Files => obstacles.extend(self.agent.consent()),
            Depth::Host if obstacles.is_empty() => match self.start(&place, &probe, proof).await? {
                Started::Shown(shown) => extent.shown += &format!(", and {shown}"),
                Started::Hindered(obstacle) => obstacles.push(obstacle),
            },
            Depth::Host => {}
        }

        if self.depth == Depth::Files || obstacles.is_empty() {
            proof.proved.push(profile.to_owned());
        }
        let as_finding = |it: Obstacle| Finding::new(profile, it.what, it.fix);
        proof
            .unguarded
            .extend(obstacles.into_iter().map(as_finding));
        proof.extent = Some(extent);
        Ok(())
    }

    /// Returns the hooks in the settings, if all are as `enable` has written them.
    fn check_settings(&self) -> Result<(Registration, Place<'_>), Obstacle> {
        let (agent, file) = (self.agent, self.settings.display());
        let enable = format!("run `{}`", self.subcommand("enable"));
        let settings = Settings::read(self.settings, agent.syntax()).map_err(unreadable)?;
        let Some(registration) = Registration::find(agent, &settings) else {
            let what = format!("hookwire's hooks have vanished from {file}");
            let fix = format!("{enable}, or `disable` if that was meant");
            return Err(Obstacle::new(what, fix));
        };
        let spoilt = registration.spoilt_events(agent, &settings);
        let spoilt = spoilt.map_err(unreadable)?.join(", ");
        if !spoilt.is_empty() {
            let what = format!("in {file}, hookwire's hook is missing or edited for: {spoilt}");
            return Err(Obstacle::new(what, enable));
        }

        let mut own = settings.handlers();
        own.retain(|handler| Registration::of(agent, handler).is_some());
        let place = Place {
            settings: self.settings,
            project: self.project,
            commands: own.iter().map(|it| it.command().to_owned()).collect(),
        };
        Ok((registration, place))
    }

    /// Returns the message with which the broker blocks the probe.
    async fn ask_broker(&self, profile: &str, call_id: &str) -> Result<String> {
        let profiles = [profile.to_owned()];
        let mut messages = self.context.broker.probe(&profiles, call_id).await?;
        messages
            .remove(profile)
            .context("the broker gave no answer")
    }

    /// Runs the command that is registered for tool calls, as the host would.
    async fn run_hook(&self, registration: &Registration, probe: &Probe<'_>) -> Result<()> {
        let program = registration.program.display();
        ensure!(registration.program.is_file(), "{program} is missing");
        let input = json!({
            "hook_event_name": self.tool_event(),
            "tool_name": PROBE_TOOL,
            "tool_input": {"call_id": probe.call_id},
        });
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", r#"printf %s "$1" | /bin/sh -c "$2""#, "sh"])
            .arg(input.to_string())
            .arg(registration.command(self.agent, Kind::ToolCall)?)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let output = ProcessGroup::spawn(&mut command)?;
        let output = output.finish_within(START_LIMIT).await?;

        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        if let Some(complaint) = answer["systemMessage"].as_str() {
            bail!("{complaint}");
        }
        let said = last_line(&output.stdout).or(last_line(&output.stderr));
        ensure!(
            output.status.success() && answer == self.agent.block(probe.message),
            "it does not reach this broker; it uses the home {}, and said: {}",
            registration.home.display(),
            said.as_deref().unwrap_or("nothing")
        );
        Ok(())
    }

    async fn start(
        &self,
        place: &Place<'_>,
        probe: &Probe<'_>,
        proof: &mut Proof,
    ) -> Result<Started, Obstacle> {
        let (product, name) = (self.agent.names().product, self.agent.program());
        let starting = async {
            let program = self.program.as_deref();
            let program = program.with_context(|| format!("there is no `{name}` on PATH"))?;
            proof.version = Some(version_of(program).await?);
            self.agent.start(program, place, probe).await
        };
        starting.await.map_err(|error| {
            let what = format!("cannot tell whether {product} runs its hooks: {error:#}");
            let disable = self.subcommand("disable");
            Obstacle::new(what, format!("make `{name}` work, or run `{disable}`"))
        })
    }

    fn add_warnings(&self, profile: &str, findings: &mut Findings) {
        if let Ok(problem) = fs::read_to_string(transcript_problem_file(self.context.home, profile))
        {
            let what = format!("the tokens of its last turn were not counted: {problem}");
            findings.warn(
                profile,
                what,
                "let the host write its transcript, or upgrade hookwire",
            );
        }

        // The host runs its hooks side by side, so none of them sees another's rewrite.
        let Ok(settings) = Settings::read(self.settings, self.agent.syntax()) else {
            return;
        };
        let mut others = settings.handlers();
        others.retain(|it| it.event == self.tool_event());
        others.retain(|it| Registration::of(self.agent, it).is_none());
        if !others.is_empty() {
            let what = format!(
                "{} has other `{}` hooks, and the guards would not see a rewrite by those",
                self.settings.display(),
                self.tool_event()
            );
            findings.warn(
                profile,
                what,
                "move those that rewrite calls behind the broker",
            );
        }
    }

    /// The host's name for the event before a tool.
    fn tool_event(&self) -> &'static str {
        let mut events = self.agent.events().iter();
        let event = events.find(|(_, kind)| *kind == Kind::ToolCall);
        event.map_or("", |(name, _)| name)
    }

    /// The command line that does `action` to these settings.
    fn subcommand(&self, action: &str) -> String {
        let command = format!("hookwire {} {action}", self.agent.names().subcommand);
        match self.project {
            Some(project) => {
                let project = project.to_string_lossy();
                let project = shlex::try_quote(&project).unwrap_or_default();
                format!("cd {project} && {command} --project")
            }
            None => command,
        }
    }
}

fn unreadable(error: anyhow::Error) -> Obstacle {
    Obstacle::new(format!("{error:#}"), "fix the file")
}

async fn version_of(program: &Path) -> Result<String> {
    let mut command = Command::new(program);
    command.arg("--version");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = ProcessGroup::spawn(&mut command)?;
    let output = output.finish_within(START_LIMIT).await?;
    let line = last_line(&output.stdout).unwrap_or_default();
    let mut words = line.split_whitespace();
    let version = words.find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
    version.map(str::to_owned).with_context(|| {
        let said = last_line(&output.stderr).unwrap_or_default();
        format!("`{} --version` gave no version: {said}", program.display())
    })
}
