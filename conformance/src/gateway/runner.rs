//! Carries out the steps of one gateway case. Every wait for the program has a time limit.

use std::{collections::BTreeMap, ffi::OsString, fmt::Debug, time::Duration};

use hookwire_proto::v1::{self, entry::Entry};
use hookwire_sdk::Home;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncWriteExt, BufReader},
    process::ChildStdout,
    time::{sleep, timeout},
};

use super::{
    broker::{Asked, Broker, Published},
    steps::{self, ExpectedCall, ExpectedEvent, PROFILE, PlannedHook, Step},
};
use crate::{
    kit::Kit,
    process::{EXIT_GRACE, Process, read_line},
    report::{self, Mismatch},
};

/// The broker and the program of one case.
pub(super) struct Runner<'a> {
    kit: &'a Kit,
    command: &'a [OsString],
    home: Home,
    broker: Option<Broker>,
    process: Option<Process>,
    stdout: Option<BufReader<ChildStdout>>,
    /// For each sequence number seen so far, the id of its source and the id of its event.
    ids_by_sequence: BTreeMap<u64, (String, String)>,
    trace: Vec<String>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(kit: &'a Kit, command: &'a [OsString], home: Home) -> Self {
        Self {
            kit,
            command,
            home,
            broker: None,
            process: None,
            stdout: None,
            ids_by_sequence: BTreeMap::new(),
            trace: Vec::new(),
        }
    }

    /// The last lines that the program wrote to its standard error.
    pub(super) fn last_lines(&self) -> Vec<String> {
        match &self.process {
            Some(process) => process.last_lines(),
            None => Vec::new(),
        }
    }

    /// Stops the broker and the program, and returns the trace.
    pub(super) fn into_trace(self) -> Vec<String> {
        self.trace
    }

    pub(super) async fn run_step(&mut self, step: &Step) -> Result<(), Mismatch> {
        match step {
            Step::Serve(hooks) => self.start_broker(hooks)?,
            Step::Stop => self.stop_broker().await,
            Step::Start => self.start_program().await?,
            Step::Fire { hook, payload } => self.fire(hook, payload).await?,
            Step::Asked(wanted) => self.expect_call(wanted).await?,
            Step::NotAsked => self.expect_no_call()?,
            Step::Verdict(wanted) => self.expect_verdict(wanted).await?,
            Step::Published(wanted) => self.expect_event(wanted).await?,
            Step::EndInput => self.end_input(),
            Step::Goodbye => self.expect_goodbye().await?,
            Step::Exit => self.expect_exit().await?,
        }
        Ok(())
    }

    fn start_broker(&mut self, hooks: &BTreeMap<String, PlannedHook>) -> Result<(), Mismatch> {
        self.note("-> a plan for", hooks.keys());
        let broker = Broker::start(&self.home, steps::plan(hooks))
            .map_err(|error| Mismatch::new("the kit's server to run", error))?;
        self.broker = Some(broker);
        Ok(())
    }

    async fn stop_broker(&mut self) {
        self.trace.push("-> the end of each connection".to_owned());
        self.broker = None;
        // No case needs this pause in order to pass, but it lets the client notice the loss.
        sleep(EXIT_GRACE).await;
    }

    async fn start_program(&mut self) -> Result<(), Mismatch> {
        // The earlier process is killed first, so that the two never share the home.
        self.process = None;
        let variables = [("HOOKWIRE_HOME", self.home.path().into())];
        let mut process = Process::start(self.command, &variables)?;
        self.stdout = process.child.stdout.take().map(BufReader::new);
        self.process = Some(process);

        let line = self
            .expect_line("the line `ready`", self.kit.start_within)
            .await?;
        Mismatch::check("the line", "ready", &line)?;

        if let Some(broker) = &mut self.broker {
            let applied = async { broker.is_applied.wait_for(|&applied| applied).await.ok() };
            expect(
                "a WatchPlanRequest with the plan's id",
                self.kit.patience,
                applied,
            )
            .await?;
        }
        Ok(())
    }

    async fn fire(&mut self, hook: &str, payload: &Value) -> Result<(), Mismatch> {
        let event = json!({"hook": hook, "profile": PROFILE, "payload": payload});
        let line = format!("{event}\n");
        self.note("stdin", &line);

        let written = async {
            let stdin = self.process.as_mut()?.child.stdin.as_mut()?;
            stdin.write_all(line.as_bytes()).await.ok()
        };
        expect("it to read a line", self.kit.patience, written).await
    }

    fn end_input(&mut self) {
        if let Some(process) = &mut self.process {
            process.child.stdin = None;
        }
    }

    async fn expect_line(&mut self, wanted: &str, limit: Duration) -> Result<String, Mismatch> {
        let next_line = async { read_line(self.stdout.as_mut()?).await };
        let line = expect(wanted, limit, next_line).await?;
        self.note("stdout", &line);
        Ok(line)
    }

    async fn expect_verdict(&mut self, wanted: &BTreeMap<String, Value>) -> Result<(), Mismatch> {
        let line = self.expect_line("a verdict", self.kit.patience).await?;
        let printed: Value = line.parse().unwrap_or_default();
        for (key, value) in wanted {
            Mismatch::check(key, value.to_string(), printed[key].to_string())?;
        }
        Ok(())
    }

    async fn expect_exit(&mut self) -> Result<(), Mismatch> {
        let exit = async { self.process.as_mut()?.child.wait().await.ok() };
        let status = expect("it to exit", self.kit.patience, exit).await?;
        Mismatch::check("the exit code", Some(0), status.code())
    }

    async fn expect_call(&mut self, wanted: &ExpectedCall) -> Result<(), Mismatch> {
        let next_call = async { self.broker.as_mut()?.asked.recv().await };
        let Asked { request, responses } =
            expect("a call on DecideStream", self.kit.patience, next_call).await?;
        self.note("<-", &request);
        wanted.check(request.request.unwrap_or_default())?;

        let Some(answer) = wanted.answer() else {
            return Ok(());
        };
        self.note("->", &answer);
        let response = v1::DecideStreamResponse {
            call_id: request.call_id,
            response: Some(v1::DecideResponse {
                answer: Some(answer),
                ..Default::default()
            }),
        };
        let sent = responses.send(response).await;
        sent.map_err(|_| Mismatch::new("a stream that stays open for the answer", "it has ended"))
    }

    fn expect_no_call(&mut self) -> Result<(), Mismatch> {
        let Some(broker) = &mut self.broker else {
            return Ok(());
        };
        let call = broker.asked.try_recv().ok().map(|asked| asked.request);
        Mismatch::check("the calls", None, call)
    }

    async fn expect_entry(&mut self, wanted: &str) -> Result<Published, Mismatch> {
        let next_entry = async { self.broker.as_mut()?.published.recv().await };
        let published = expect(wanted, self.kit.patience, next_entry).await?;
        self.note("<-", (published.sequence, &published.entry));
        Ok(published)
    }

    async fn expect_goodbye(&mut self) -> Result<(), Mismatch> {
        let published = self.expect_entry("a Goodbye").await?;
        acknowledge(&published).await;
        let goodbye = Entry::Goodbye(v1::Goodbye {});
        Mismatch::check("the entry", Some(goodbye), published.entry.entry)
    }

    async fn expect_event(&mut self, wanted: &ExpectedEvent) -> Result<(), Mismatch> {
        let published = self.expect_entry("an event on Publish").await?;
        if !wanted.unacknowledged {
            acknowledge(&published).await;
        }

        let Published {
            source_id,
            sequence,
            entry,
            ..
        } = published;
        let Some(Entry::Event(event)) = entry.entry else {
            return Err(Mismatch::new("an event", format!("{entry:?}")));
        };
        Mismatch::check("the sequence number", wanted.sequence, sequence)?;
        if source_id.is_empty() || event.id.is_empty() {
            return Err(Mismatch::new(
                "a source and an event that have ids",
                format!("{source_id:?} and {:?}", event.id),
            ));
        }

        // An event that is sent again must keep its ids, or a broker could not see the repeat.
        let ids = (source_id, event.id.clone());
        let earlier_ids = self.ids_by_sequence.insert(sequence, ids.clone());
        Mismatch::check_if_given("the same ids as before,", earlier_ids, ids)?;

        wanted.check_content(event)
    }

    fn note(&mut self, direction: &str, what: impl Debug) {
        self.trace
            .push(report::line(format!("{direction} {what:?}")));
    }
}

async fn acknowledge(published: &Published) {
    let acknowledgement = v1::PublishResponse {
        sequence: published.sequence,
        ..Default::default()
    };
    // The send fails only if the client has gone, and then it needs no acknowledgement.
    let _ = published.acknowledgements.send(acknowledgement).await;
}

/// Waits up to `limit` for `future`, which gives `None` if its pipe or channel has ended.
async fn expect<T>(
    wanted: &str,
    limit: Duration,
    future: impl Future<Output = Option<T>>,
) -> Result<T, Mismatch> {
    match timeout(limit, future).await {
        Ok(Some(value)) => Ok(value),
        Ok(None) => Err(Mismatch::new(wanted, "it has ended")),
        Err(_) => Err(Mismatch::new(wanted, format!("nothing within {limit:?}"))),
    }
}
