//! The steps that a gateway's cases are made of.

use std::{collections::BTreeMap, ffi::OsString, fmt::Debug, time::Duration};

use hookwire_proto::{
    CAUSE_POLICY,
    catalogue::Catalogue,
    v1::{
        self, Ends, FieldSelection, HookPlan, Plan, ProfilePlan, Verdict, decide_response,
        entry::Entry,
    },
};
use hookwire_sdk::Home;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncWriteExt, BufReader},
    process::ChildStdout,
    time::{sleep, timeout},
};

use super::broker::{Broker, Published};
use crate::{
    Kit, Mismatch,
    process::{LAST_WORDS, Process, read_line},
    report,
};

const PROFILE: &str = "conformance";
/// Far beyond the kit's patience, so that a client which ignores a short budget fails.
const DEFAULT_BUDGET_MS: u32 = 60_000;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Step {
    /// Starts a broker, whose plan has these hooks.
    Serve(BTreeMap<String, Planned>),
    Stop,
    /// Starts the program, in place of any that runs, and waits until it is ready and has any broker's plan.
    Start,
    Fire {
        hook: String,
        payload: Value,
    },
    Asked(Request),
    NotAsked,
    /// The line that the program must print has these keys.
    Verdict(BTreeMap<String, Value>),
    Published(Publication),
    EndInput,
    Goodbye,
    Exit,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Planned {
    budget_ms: Option<u32>,
    decider: Option<Interest>,
    observer: Option<Interest>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Interest {
    tools: Vec<String>,
    fields: Option<Vec<String>>,
    fail_closed: bool,
}

/// A call to wait for, what it must hold, and how it is answered, if at all.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Request {
    fields: Option<Vec<String>>,
    quotes_plan: Option<bool>,
    most_time_left_ms: Option<u32>,
    stale: bool,
    answer: Option<Answer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    verdict: String,
    value: Option<Value>,
}

/// An event to wait for, and what it must hold.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Publication {
    sequence: u64,
    payload: Option<Value>,
    verdict: Option<String>,
    #[serde(default)]
    unacknowledged: bool,
}

/// The parties of one case.
pub(super) struct Stage<'a> {
    kit: &'a Kit,
    command: &'a [OsString],
    home: Home,
    broker: Option<Broker>,
    process: Option<Process>,
    printed: Option<BufReader<ChildStdout>>,
    /// By sequence number, the ids of the source and the event that have had it.
    identities: BTreeMap<u64, (String, String)>,
    trace: Vec<String>,
}

/// What `happening` gives, unless it gives nothing or takes too long.
async fn expect<T>(
    wanted: &str,
    limit: Duration,
    happening: impl Future<Output = Option<T>>,
) -> Result<T, Mismatch> {
    let happened = timeout(limit, happening)
        .await
        .map_err(|_| Mismatch::new(wanted, format!("nothing within {limit:?}")));
    happened?.ok_or_else(|| Mismatch::new(wanted, "it has ended"))
}

impl<'a> Stage<'a> {
    pub(super) fn new(kit: &'a Kit, command: &'a [OsString], home: Home) -> Self {
        let (broker, process, printed, identities, trace) = Default::default();
        Self {
            kit,
            command,
            home,
            broker,
            process,
            printed,
            identities,
            trace,
        }
    }

    /// The trace, and the process's last lines.
    pub(super) fn into_record(self) -> (Vec<String>, Vec<String>) {
        (
            self.trace,
            self.process
                .as_ref()
                .map(Process::last_lines)
                .unwrap_or_default(),
        )
    }

    fn note(&mut self, direction: &str, what: impl Debug) {
        self.trace
            .push(report::line(format!("{direction} {what:?}")));
    }

    pub(super) async fn take(&mut self, step: &Step) -> Result<(), Mismatch> {
        match step {
            Step::Serve(hooks) => {
                self.note("-> a plan for", hooks.keys());
                let started = Broker::start(&self.home, plan(hooks));
                self.broker =
                    Some(started.map_err(|error| Mismatch::new("the kit's server to run", error))?);
            }
            Step::Stop => {
                self.trace.push("-> the end of each connection".to_owned());
                self.broker = None;
                // Not needed for any case to pass, but it lets the client notice.
                sleep(LAST_WORDS).await;
            }
            Step::Start => self.start().await?,
            Step::Fire { hook, payload } => {
                let line = format!(
                    "{}\n",
                    json!({"hook": hook, "profile": PROFILE, "payload": payload})
                );
                self.note("stdin", &line);
                let input = self
                    .process
                    .as_mut()
                    .and_then(|process| process.child.stdin.as_mut());
                expect("it to read a line", self.kit.patience, async {
                    input?.write_all(line.as_bytes()).await.ok()
                })
                .await?;
            }
            Step::Asked(wanted) => self.expect_call(wanted).await?,
            Step::NotAsked => {
                let asked = self
                    .broker
                    .as_mut()
                    .and_then(|broker| broker.asked.try_recv().ok());
                Mismatch::check("the calls", Some(None), asked.map(|(request, _)| request))?;
            }
            Step::Verdict(wanted) => {
                let printed: Value = self
                    .expect_line("a verdict", self.kit.patience)
                    .await?
                    .parse()
                    .unwrap_or_default();
                wanted.iter().try_for_each(|(key, it)| {
                    Mismatch::check(key, Some(it.to_string()), printed[key].to_string())
                })?;
            }
            Step::Published(wanted) => self.expect_event(wanted).await?,
            Step::EndInput => self
                .process
                .iter_mut()
                .for_each(|process| drop(process.child.stdin.take())),
            Step::Goodbye => {
                let entry = self.expect_entry("a Goodbye", true).await?.entry.entry;
                Mismatch::check(
                    "the entry",
                    Some(Some(Entry::Goodbye(v1::Goodbye {}))),
                    entry,
                )?;
            }
            Step::Exit => {
                let exit = async { self.process.as_mut()?.child.wait().await.ok() };
                Mismatch::check(
                    "the exit code",
                    Some(Some(0)),
                    expect("it to exit", self.kit.patience, exit).await?.code(),
                )?;
            }
        }
        Ok(())
    }

    async fn start(&mut self) -> Result<(), Mismatch> {
        self.process = None;
        let process = self.process.insert(Process::start(
            self.command,
            &[("HOOKWIRE_HOME", self.home.path().into())],
        )?);
        self.printed = process.child.stdout.take().map(BufReader::new);
        Mismatch::check(
            "the line",
            Some("ready"),
            &self
                .expect_line("the line `ready`", self.kit.start_within)
                .await?,
        )?;
        let Some(broker) = &mut self.broker else {
            return Ok(());
        };
        let applied = async {
            broker
                .is_applied
                .wait_for(|&is_applied| is_applied)
                .await
                .ok()
                .map(drop)
        };
        expect(
            "a WatchPlanRequest with the plan's id",
            self.kit.patience,
            applied,
        )
        .await
    }

    async fn expect_line(&mut self, wanted: &str, limit: Duration) -> Result<String, Mismatch> {
        let line = expect(wanted, limit, async {
            read_line(self.printed.as_mut()?).await
        })
        .await?;
        self.note("stdout", &line);
        Ok(line)
    }

    async fn expect_call(&mut self, wanted: &Request) -> Result<(), Mismatch> {
        let asked = async { self.broker.as_mut()?.asked.recv().await };
        let (asked, answerer) = expect("a call on DecideStream", self.kit.patience, asked).await?;
        self.note("<-", &asked);
        let v1::DecideRequest {
            event,
            time_left_ms,
            plan_id,
            ..
        } = asked.request.unwrap_or_default();
        Mismatch::check(
            "the fields",
            wanted.fields.clone(),
            event.unwrap_or_default().payload.into_keys().collect(),
        )?;
        Mismatch::check(
            "whether it quotes the plan:",
            wanted.quotes_plan,
            !plan_id.is_empty(),
        )?;
        if let Some(most) = wanted
            .most_time_left_ms
            .filter(|&most| !(1..=most).contains(&time_left_ms))
        {
            return Err(Mismatch::new(
                format!("a time_left_ms from 1 to {most}"),
                time_left_ms,
            ));
        }
        let answer = match &wanted.answer {
            _ if wanted.stale => decide_response::Answer::StalePlan(v1::StalePlan {
                current_plan_id: "newer".to_owned(),
            }),
            Some(answer) => decide_response::Answer::Decision(answer.decision()),
            None => return Ok(()),
        };
        self.note("->", &answer);
        let response = Some(v1::DecideResponse {
            answer: Some(answer),
            ..Default::default()
        });
        let sent = answerer
            .send(v1::DecideStreamResponse {
                call_id: asked.call_id,
                response,
            })
            .await;
        sent.map_err(|_| Mismatch::new("a stream that stays open for the answer", "it has ended"))
    }

    async fn expect_entry(
        &mut self,
        wanted: &str,
        is_acknowledged: bool,
    ) -> Result<Published, Mismatch> {
        let published = expect(wanted, self.kit.patience, async {
            self.broker.as_mut()?.published.recv().await
        })
        .await?;
        self.note("<-", (published.sequence, &published.entry));
        if is_acknowledged {
            // A client that has gone needs none.
            drop(
                published
                    .acknowledgements
                    .send(v1::PublishResponse {
                        sequence: published.sequence,
                        ..Default::default()
                    })
                    .await,
            );
        }
        Ok(published)
    }

    async fn expect_event(&mut self, wanted: &Publication) -> Result<(), Mismatch> {
        let Published {
            source_id,
            sequence,
            entry,
            ..
        } = self
            .expect_entry("an event on Publish", !wanted.unacknowledged)
            .await?;
        let Some(Entry::Event(event)) = entry.entry else {
            return Err(Mismatch::new("an event", format!("{entry:?}")));
        };
        Mismatch::check("the sequence number", Some(wanted.sequence), sequence)?;
        if source_id.is_empty() || event.id.is_empty() {
            return Err(Mismatch::new(
                "a source and an event that have ids",
                format!("{source_id:?} and {:?}", event.id),
            ));
        }
        let ids = (source_id, event.id);
        Mismatch::check(
            "the same ids as before,",
            self.identities.insert(sequence, ids.clone()),
            ids,
        )?;
        let field = |(name, text): (String, bytes::Bytes)| {
            (
                name,
                serde_json::from_slice::<Value>(&text).unwrap_or_default(),
            )
        };
        let payload = event
            .payload
            .into_iter()
            .map(field)
            .collect::<Value>()
            .to_string();
        Mismatch::check(
            "the payload",
            wanted.payload.as_ref().map(Value::to_string),
            payload,
        )?;
        let verdict = event
            .decision
            .and_then(|decision| decision.verdict().name());
        Mismatch::check("the decision", wanted.verdict.as_deref().map(Some), verdict)
    }
}

impl Answer {
    fn decision(&self) -> v1::Decision {
        let verdict = Verdict::named(&self.verdict).map_or(99, Into::into);
        let step = v1::Step {
            plugin: "guard".to_owned(),
            verdict,
            changed: self.value.is_some(),
            ..Default::default()
        };
        let value = self.value.as_ref().map(|value| value.to_string().into());
        let decision = v1::Decision {
            verdict,
            value,
            steps: vec![step],
            ..Default::default()
        };
        if decision.verdict() == Verdict::Allow {
            return decision;
        }
        let [message, cause, decided_by] = ["No.", CAUSE_POLICY, "guard"].map(str::to_owned);
        v1::Decision {
            message,
            cause,
            decided_by,
            ..decision
        }
    }
}

fn plan(hooks: &BTreeMap<String, Planned>) -> Plan {
    let interest = |plugin: &str, it: &Interest| v1::Interest {
        plugin: plugin.to_owned(),
        tools: it.tools.clone(),
        fields: it.fields.clone().map(|names| FieldSelection {
            fields: names.into_iter().map(|it| (it, Ends::WHOLE)).collect(),
        }),
        fail_closed: it.fail_closed,
    };
    let hook_plan = |planned: &Planned| HookPlan {
        deciders: planned
            .decider
            .iter()
            .map(|it| interest("guard", it))
            .collect(),
        observers: planned
            .observer
            .iter()
            .map(|it| interest("audit", it))
            .collect(),
        refusal: String::new(),
    };
    let traits = Catalogue::bundled().hooks.iter().map(|(name, hook)| {
        let budget_ms = hooks
            .get(name)
            .and_then(|planned| planned.budget_ms)
            .unwrap_or(DEFAULT_BUDGET_MS);
        (
            name.clone(),
            v1::HookTraits {
                budget_ms,
                ..hook.traits()
            },
        )
    });
    let profile = ProfilePlan {
        hooks: hooks
            .iter()
            .map(|(name, planned)| (name.clone(), hook_plan(planned)))
            .collect(),
    };
    Plan {
        id: "first".to_owned(),
        hooks: traits.collect(),
        profiles: [(PROFILE.to_owned(), profile)].into(),
        ..Plan::default()
    }
}
