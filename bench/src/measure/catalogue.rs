//! What is measured, against which peers, and the targets.
//!
//! To add a measure, list it in [`measures`]. If it needs a new kind of run, add a [`Trial`].

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    agent_hook::{self, AgentHook},
    fleet::{self, Part},
    hookwire::{self, Delivery, HermesHook, Hookwire, Load, Observed, Pace},
    method::{delivery_rate, latency, rate},
    nats::{self, Nats},
    profiles,
    relay::Raw,
    report::Bound::{self, AtLeast, AtMost},
    tonic_relay::Tonic,
};

pub(super) const FAN_OUT: usize = 4;
const NO_HERMES: &str = "no --hermes-python";

/// How long the trials are, and what this machine offers them.
pub(super) struct Settings {
    /// How long a trial times calls.
    duration: Duration,
    /// How many events a trial delivers.
    events: u64,
    has_nats: bool,
    hermes_python: Option<PathBuf>,
}

impl Settings {
    pub(super) fn new(is_quick: bool, hermes_python: Option<PathBuf>) -> Self {
        Self {
            duration: Duration::from_millis(if is_quick { 200 } else { 1000 }),
            events: if is_quick { 10_000 } else { 50_000 },
            has_nats: nats::program().is_some(),
            hermes_python,
        }
    }
}

/// One comparison. The first side is the one that is judged.
pub(super) struct Measure {
    pub(super) name: &'static str,
    pub(super) unit: &'static str,
    pub(super) sides: Vec<Side>,
}

pub(super) struct Side {
    pub(super) name: &'static str,
    pub(super) trial: Trial,
    /// The bound on the ratio of the first side's figure to this side's. On the first side itself,
    /// the bound applies to the figure.
    pub(super) target: Option<Bound>,
}

impl Side {
    fn new(name: &'static str, trial: Trial) -> Self {
        Self {
            name,
            trial,
            target: None,
        }
    }

    fn target(mut self, bound: Bound) -> Self {
        self.target = Some(bound);
        self
    }
}

/// A run that gives one side's figure for one round.
#[derive(Clone, Copy)]
pub(super) enum Trial {
    Veto { kib: usize },
    NatsVeto { kib: usize },
    RawVeto { kib: usize },
    TonicVeto { kib: usize },
    DecisionRate,
    NatsDecisionRate,
    TonicDecisionRate,
    FanOut,
    NatsFanOut,
    TonicFanOut,
    TailLatency(Load),
    BesideHistory { is_on: bool, pace: Pace },
    InHermes(HermesHook),
    InAgent(AgentHook),
    Durable,
    NatsDurable,
    Memory { sessions: usize },
    AnonymousMemory { sessions: usize },
    ProfilesMemory,
    DecisionCost { profiles: usize },
    FleetCost { part: Part, kib: usize, events: u64 },
}

impl Trial {
    /// Says why the trial cannot run on this machine, if it cannot.
    pub(super) fn reason_to_skip(self, settings: &Settings) -> Option<&'static str> {
        match self {
            Self::NatsVeto { .. }
            | Self::NatsDecisionRate
            | Self::NatsFanOut
            | Self::NatsDurable
            | Self::FleetCost { .. }
                if !settings.has_nats =>
            {
                Some("nats-server is not installed")
            }
            Self::InHermes(_) if settings.hermes_python.is_none() => Some(NO_HERMES),
            _ => None,
        }
    }

    /// Starts the trial's processes in `folder`, takes its figure, and stops them.
    pub(super) async fn run(self, folder: &Path, settings: &Settings) -> Result<f64> {
        let Settings {
            duration, events, ..
        } = *settings;
        match self {
            Self::Veto { kib } => latency(&Hookwire::start(folder, kib, 1).await?, duration).await,
            Self::NatsVeto { kib } => {
                latency(&Nats::for_vetoes(folder, kib).await?, duration).await
            }
            Self::RawVeto { kib } => latency(&Raw::start(folder, kib).await?, duration).await,
            Self::DecisionRate => rate(&Hookwire::start(folder, 1, 1).await?, duration).await,
            Self::NatsDecisionRate => rate(&Nats::for_vetoes(folder, 1).await?, duration).await,
            Self::TonicVeto { kib } => {
                latency(&Tonic::for_vetoes(folder, kib).await?, duration).await
            }
            Self::TonicDecisionRate => rate(&Tonic::for_vetoes(folder, 1).await?, duration).await,
            Self::FanOut => {
                let path = Observed::start(folder, FAN_OUT, Delivery::Memory, events).await?;
                path.rate().await
            }
            Self::NatsFanOut => {
                delivery_rate(&Nats::for_events(folder, FAN_OUT, events).await?).await
            }
            Self::TonicFanOut => {
                delivery_rate(&Tonic::for_events(folder, FAN_OUT, events).await?).await
            }
            Self::TailLatency(load) => hookwire::tail_latency(folder, load, duration * 2).await,
            Self::BesideHistory { is_on, pace } => {
                hookwire::beside_history(folder, is_on, pace, duration * 2).await
            }
            Self::InHermes(hook) => {
                let python = settings.hermes_python.as_deref().context(NO_HERMES)?;
                hookwire::in_hermes(folder, python, hook, duration).await
            }
            Self::InAgent(hook) => agent_hook::time(folder, hook, duration).await,
            Self::Durable => {
                let path = Observed::start(folder, 1, Delivery::Durable, events).await?;
                path.rate().await
            }
            Self::NatsDurable => {
                delivery_rate(&Nats::for_durable_events(folder, events).await?).await
            }
            Self::Memory { sessions } => Ok(hookwire::memory(folder, sessions).await?.mebibytes),
            Self::AnonymousMemory { sessions } => Ok(hookwire::memory(folder, sessions)
                .await?
                .anonymous_mebibytes),
            Self::ProfilesMemory => profiles::memory(folder).await,
            Self::DecisionCost { profiles } => {
                let path = Hookwire::start(folder, 1, profiles).await?;
                Ok(1e6 / rate(&path, duration).await?)
            }
            Self::FleetCost { part, kib, events } => fleet::cost(folder, part, kib, events).await,
        }
    }
}

/// Every measure, in the order of the report.
pub(super) fn measures(settings: &Settings) -> Vec<Measure> {
    vec![
        Measure {
            name: "veto, 1 KiB, p50",
            unit: "µs",
            sides: vec![
                Side::new("hookwire", Trial::Veto { kib: 1 }),
                Side::new("NATS", Trial::NatsVeto { kib: 1 }).target(AtMost(0.75)),
                Side::new("raw relay", Trial::RawVeto { kib: 1 }).target(AtMost(2.5)),
                Side::new("tonic relay", Trial::TonicVeto { kib: 1 }).target(AtMost(1.3)),
            ],
        },
        Measure {
            name: "veto, 168 KiB, p50",
            unit: "µs",
            sides: vec![
                Side::new("hookwire", Trial::Veto { kib: 168 }),
                Side::new("NATS", Trial::NatsVeto { kib: 168 }).target(AtMost(0.65)),
                Side::new("raw relay", Trial::RawVeto { kib: 168 }),
                Side::new("tonic relay", Trial::TonicVeto { kib: 168 }),
            ],
        },
        Measure {
            name: "decisions, 64 in flight",
            unit: "/s",
            sides: vec![
                Side::new("hookwire", Trial::DecisionRate),
                Side::new("NATS", Trial::NatsDecisionRate).target(AtLeast(1.25)),
                Side::new("tonic relay", Trial::TonicDecisionRate),
            ],
        },
        Measure {
            name: "fan-out to four observers",
            unit: "/s",
            sides: vec![
                Side::new("hookwire", Trial::FanOut),
                Side::new("NATS", Trial::NatsFanOut).target(AtLeast(1.0)),
                Side::new("tonic relay", Trial::TonicFanOut),
            ],
        },
        Measure {
            name: "veto p99 beside 50 MB/s",
            unit: "µs",
            sides: vec![
                Side::new("loaded", Trial::TailLatency(Load::Heavy)),
                Side::new("idle", Trial::TailLatency(Load::Idle)).target(AtMost(3.0)),
            ],
        },
        beside_history("veto with history, p50", Pace::Spaced),
        beside_history("veto with history, back to back, p50", Pace::BackToBack),
        in_hermes("policy veto in Hermes", HermesHook::Veto, 1.0 / 15.0),
        in_hermes("presets veto in Hermes", HermesHook::Presets, 1.0 / 15.0),
        in_hermes("observed hook in Hermes", HermesHook::Observed, 0.005),
        in_hermes("unwanted hook in Hermes", HermesHook::Unwanted, 0.002),
        in_agent("guarded call in a coding agent", AgentHook::Guarded, 1.5),
        in_agent("unwanted event in a coding agent", AgentHook::Unwanted, 1.0),
        Measure {
            name: "durable delivery",
            unit: "/s",
            sides: vec![
                Side::new("hookwire", Trial::Durable),
                Side::new("JetStream", Trial::NatsDurable).target(AtLeast(1.0)),
            ],
        },
        memory("memory, idle", 0, 20.0),
        memory("memory, 100,000 open sessions", 100_000, 64.0),
        Measure {
            name: "memory, 200 profiles",
            unit: "MiB",
            sides: vec![Side::new("hookwire", Trial::ProfilesMemory).target(AtMost(250.0))],
        },
        Measure {
            name: "cost of a decision",
            unit: "µs",
            sides: vec![
                Side::new("1,000 profiles", Trial::DecisionCost { profiles: 1000 }),
                Side::new("10 profiles", Trial::DecisionCost { profiles: 10 }).target(AtMost(1.2)),
            ],
        },
        in_fleet(
            "fleet: processor time an event, 1 KiB",
            1,
            settings.events / 5,
        ),
        in_fleet(
            "fleet: processor time an event, 64 KiB",
            64,
            settings.events / 50,
        ),
    ]
}

fn beside_history(name: &'static str, pace: Pace) -> Measure {
    let trial = |is_on| Trial::BesideHistory { is_on, pace };
    Measure {
        name,
        unit: "µs",
        sides: vec![
            Side::new("history on", trial(true)),
            Side::new("history off", trial(false)).target(AtMost(1.1)),
        ],
    }
}

/// Compares a hook that goes through hookwire with a shell hook of Hermes's own.
fn in_hermes(name: &'static str, hook: HermesHook, max_ratio: f64) -> Measure {
    Measure {
        name,
        unit: "µs",
        sides: vec![
            Side::new("hookwire", Trial::InHermes(hook)),
            Side::new("sh hook", Trial::InHermes(HermesHook::Shell)).target(AtMost(max_ratio)),
        ],
    }
}

/// Compares `hookwire hook` with a hook that only reads its input.
fn in_agent(name: &'static str, hook: AgentHook, max_ratio: f64) -> Measure {
    Measure {
        name,
        unit: "µs",
        sides: vec![
            Side::new("hookwire", Trial::InAgent(hook)),
            Side::new("sh hook", Trial::InAgent(AgentHook::Inline)).target(AtMost(max_ratio)),
            Side::new("sh script", Trial::InAgent(AgentHook::Script)),
        ],
    }
}

fn memory(name: &'static str, sessions: usize, max_mebibytes: f64) -> Measure {
    let side = Side::new("hookwire", Trial::Memory { sessions }).target(AtMost(max_mebibytes));
    Measure {
        name,
        unit: "MiB",
        sides: vec![
            side,
            Side::new("anonymous part", Trial::AnonymousMemory { sessions }),
        ],
    }
}

fn in_fleet(name: &'static str, kib: usize, events: u64) -> Measure {
    let cost_of = |part| Trial::FleetCost { part, kib, events };
    Measure {
        name,
        unit: "µs",
        sides: vec![
            Side::new("publisher", cost_of(Part::Publisher)),
            Side::new("nats-server", cost_of(Part::Server)),
            Side::new("consumer", cost_of(Part::Consumer)),
        ],
    }
}
