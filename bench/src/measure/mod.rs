//! What is measured, against whom, and the targets.

mod fleet;
pub(crate) mod hookwire;
mod method;
pub(crate) mod nats;
pub(crate) mod relay;
mod report;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use fleet::Part;
use futures::{FutureExt, future::LocalBoxFuture};
use hookwire::{Hermes, Hookwire};
pub(crate) use method::percentile;
use method::{latency, rate};
use nats::Nats;
use relay::Raw;
use report::{Bound, Row, Side};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Fewer and shorter rounds, and no fleet
    #[arg(long)]
    quick: bool,
    /// Print JSON, with every round
    #[arg(long)]
    json: bool,
    /// Only the measures whose names hold this
    #[arg(long, default_value = "")]
    only: String,
    /// Also draw the ratios in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// An interpreter that has Hermes and the package hookwire
    #[arg(long, value_name = "PATH")]
    hermes_python: Option<PathBuf>,
}

/// One party's figure in one round, from fresh processes in the folder that it is given.
type Trial<'a> = Box<dyn Fn(PathBuf) -> LocalBoxFuture<'a, Result<f64>> + 'a>;

/// A side of a comparison, or why it cannot be measured here.
struct Entrant<'a> {
    name: &'static str,
    trial: Result<Trial<'a>, &'static str>,
    /// For the ratio of the first entrant's figure to this one's; or, on the first, for that figure itself.
    target: Option<Bound>,
}

fn entrant<'a>(
    name: &'static str,
    target: Option<Bound>,
    trial: impl AsyncFn(&Path) -> Result<f64> + Copy + 'a,
) -> Entrant<'a> {
    Entrant {
        name,
        target,
        trial: Ok(Box::new(move |folder| {
            async move { trial(&folder).await }.boxed_local()
        })),
    }
}

impl Entrant<'_> {
    fn needs(self, is_there: bool, lack: &'static str) -> Self {
        Self {
            trial: self
                .trial
                .and_then(|trial| if is_there { Ok(trial) } else { Err(lack) }),
            ..self
        }
    }
}

fn measures<'a>(args: &'a Args) -> Vec<(&'static str, &'static str, Vec<Entrant<'a>>)> {
    let (time, events) = if args.quick {
        (Duration::from_millis(200), 10_000)
    } else {
        (Duration::from_secs(1), 50_000)
    };
    let (at_most, at_least) = (|it| Some(Bound::AtMost(it)), |it| Some(Bound::AtLeast(it)));
    let has_nats = nats::program().is_some();
    let with_nats = |entrant: Entrant<'a>| entrant.needs(has_nats, "nats-server is not installed");
    let veto = |kib, nats_target, raw_target| {
        vec![
            entrant("hookwire", None, async move |it| {
                latency(&Hookwire::start(it, kib, 1).await?, time).await
            }),
            with_nats(entrant("NATS", nats_target, async move |it| {
                latency(&Nats::start(it, kib).await?, time).await
            })),
            entrant("raw relay", raw_target, async move |it| {
                latency(&Raw::start(it, kib).await?, time).await
            }),
        ]
    };
    let python = args.hermes_python.as_deref();
    let in_hermes = |ours, target| {
        let side = |name, target, mode| {
            let trial = async move |it: &Path| {
                hookwire::in_hermes(it, python.unwrap_or(Path::new("")), mode, time).await
            };
            entrant(name, target, trial).needs(python.is_some(), "no --hermes-python")
        };
        vec![
            side("hookwire", None, ours),
            side("sh hook", at_most(target), Hermes::Shell),
        ]
    };
    let memory = |sessions, most| {
        vec![entrant("hookwire", at_most(most), async move |it| {
            hookwire::memory(it, sessions).await
        })]
    };
    let decisions = |name, target, profiles| {
        entrant(name, target, async move |it| {
            rate(&Hookwire::start(it, 1, profiles).await?, time).await
        })
    };
    let cost = |name, target, profiles| {
        entrant(name, target, async move |it| {
            Ok(1e6 / rate(&Hookwire::start(it, 1, profiles).await?, time).await?)
        })
    };
    let tail = |name, target, is_loaded| {
        entrant(name, target, async move |it| {
            hookwire::tail(it, is_loaded, time * 2).await
        })
    };
    let in_fleet = |kib, events| {
        let part = |(name, part)| {
            with_nats(entrant(name, None, async move |it| {
                fleet::cost(it, part, kib, events).await
            }))
        };
        [
            ("publisher", Part::Publisher),
            ("nats-server", Part::Server),
            ("consumer", Part::Consumer),
        ]
        .map(part)
        .into()
    };
    vec![
        (
            "veto, 1 KiB, p50",
            "µs",
            veto(1, at_most(0.75), at_most(2.5)),
        ),
        ("veto, 168 KiB, p50", "µs", veto(168, at_most(0.85), None)),
        (
            "decisions, 64 in flight",
            "/s",
            vec![
                decisions("hookwire", None, 1),
                with_nats(entrant("NATS", at_least(1.25), async move |it| {
                    rate(&Nats::start(it, 1).await?, time).await
                })),
            ],
        ),
        (
            "fan-out to four observers",
            "/s",
            vec![
                entrant("hookwire", None, async move |it| {
                    hookwire::deliver(it, 4, "memory", events).await
                }),
                with_nats(entrant("NATS", at_least(1.0), async move |it| {
                    nats::fan_out(it, 4, events).await
                })),
            ],
        ),
        (
            "veto p99 beside 50 MB/s",
            "µs",
            vec![
                tail("loaded", None, true),
                tail("idle", at_most(3.0), false),
            ],
        ),
        (
            "policy veto in Hermes",
            "µs",
            in_hermes(Hermes::Veto, 1.0 / 15.0),
        ),
        (
            "observed hook in Hermes",
            "µs",
            in_hermes(Hermes::Observed, 0.01),
        ),
        (
            "unwanted hook in Hermes",
            "µs",
            in_hermes(Hermes::Unwanted, 0.002),
        ),
        (
            "durable delivery",
            "/s",
            vec![
                entrant("hookwire", None, async move |it| {
                    hookwire::deliver(it, 1, "durable", events).await
                }),
                with_nats(entrant("JetStream", at_least(1.0), async move |it| {
                    nats::durable(it, events).await
                })),
            ],
        ),
        ("memory, idle", "MiB", memory(0, 20.0)),
        (
            "memory, 100,000 open sessions",
            "MiB",
            memory(100_000, 100.0),
        ),
        (
            "cost of a decision",
            "µs",
            vec![
                cost("1,000 profiles", None, 1000),
                cost("10 profiles", at_most(1.2), 10),
            ],
        ),
        (
            "fleet: processor time an event, 1 KiB",
            "µs",
            in_fleet(1, events / 5),
        ),
        (
            "fleet: processor time an event, 64 KiB",
            "µs",
            in_fleet(64, events / 50),
        ),
    ]
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut rows = Vec::new();
    for (name, unit, entrants) in measures(&args).into_iter().filter(|(name, ..)| {
        name.contains(&args.only)
            && !(args.quick && args.only.is_empty() && name.starts_with("fleet"))
    }) {
        let side = |it: &Entrant| Side {
            name: it.name,
            target: it.target,
            rounds: Vec::new(),
            skipped: it.trial.as_ref().err().copied(),
        };
        let mut row = Row {
            name,
            unit,
            sides: entrants.iter().map(side).collect(),
        };
        let is_slow_to_set_up = name.contains("Hermes") || name.contains("memory");
        for round in 0..if args.quick {
            2 - usize::from(is_slow_to_set_up)
        } else {
            7
        } {
            // Who goes first rotates, so that a drift in the machine's speed favours nobody.
            for index in (0..entrants.len()).map(|index| (index + round) % entrants.len()) {
                if let Ok(trial) = &entrants[index].trial {
                    let folder = tempfile::tempdir_in("/tmp")?;
                    row.sides[index]
                        .rounds
                        .push(trial(folder.path().to_owned()).await?);
                }
            }
        }
        if !args.json {
            print!("{row}");
        }
        rows.push(row);
    }
    anyhow::ensure!(!rows.is_empty(), "no measure's name holds `{}`", args.only);
    if args.json {
        println!(
            "{}",
            rows.iter().map(Row::json).collect::<serde_json::Value>()
        );
    }
    Ok(args
        .chart
        .iter()
        .try_for_each(|path| std::fs::write(path, report::chart(&rows)))?)
}
