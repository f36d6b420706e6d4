//! How quickly a large history answers.
//!
//! One history serves every question, because filling it takes minutes. The events go the whole way
//! from a gateway, and are those of the demo's recording, in new sessions over 29 days. Each figure
//! is a whole run of the command, or one request to `hookwire ui`.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use hookwire_sdk::{
    Gateway, event_file,
    proto::{json, unix_nanos, v1::Event},
};

use super::report::{Bound, Row, SideResult};
use crate::{
    broker::{self, Broker},
    process::{PATIENCE, Process, until},
};

pub(super) const NAME: &str = "history, a million events";
const RECORDING: &[u8] = include_bytes!("../../../broker/src/cli/demo/everyday.jsonl.gz");
const CONFIG: &str = "history: {bytes: 4GiB}\n\
    plugins: {rules: {builtin: policy, config: {presets: [git, secrets]}}}\n\
    profiles: {work: {plugins: [rules]}, research: {plugins: [rules]}, support: {plugins: [rules]}}";
const PERIOD: Duration = Duration::from_secs(29 * 24 * 3600);
const MAX_QUEUED: u64 = 20_000;
const TARGET_MILLIS: f64 = 300.0;

/// Each has a name, what is asked, and a text that the answer must have. A path is a request to the
/// web interface, and `SESSION` stands for the id of an old session.
const QUESTIONS: [(&str, &str, &str); 19] = [
    ("log --verdict", "log --verdict block", "git-force-push"),
    (
        "log --rule, --since, --until",
        "log --rule git-clean --since 28d --until 2d",
        "git clean",
    ),
    (
        "log --profile, --tool",
        "log --profile support --tool patch",
        "tickets/",
    ),
    (
        "log --plugin, no match",
        "log --plugin nobody",
        "No events match",
    ),
    (
        "log --tool, no match",
        "log --tool nothing",
        "No events match",
    ),
    ("log --grep, common", "log --grep unittest", "unittest"),
    (
        "log --grep, rare",
        "log --grep needle-0-haystack",
        "needle-0-haystack",
    ),
    (
        "log --grep and --verdict, no match",
        "log --grep unittest --verdict ask",
        "No events match",
    ),
    ("log --session", "log --session SESSION", "user"),
    ("usage --by model", "usage --by model", "gpt-5-mini"),
    ("usage --by day", "usage --by day", "total"),
    ("usage --by session", "usage --by session", "total"),
    ("page: overview", "/api/overview", "research"),
    ("page: decisions", "/api/decisions", "terminal"),
    (
        "page: decisions, no match",
        "/api/decisions?rule=none",
        "\"rows\":[]",
    ),
    ("page: sessions", "/api/sessions", "first_unix_nano"),
    (
        "page: one session",
        "/api/session?session=SESSION",
        "moments",
    ),
    (
        "page: usage",
        "/api/usage?by=session&period_seconds=86400&utc_offset_seconds=0",
        "bars",
    ),
    ("page: try a rule", "/api/rules?profile=work", "git-clean"),
];

pub(super) async fn measure(is_quick: bool, rounds: usize) -> Result<Vec<Row>> {
    let folder = tempfile::tempdir_in("/tmp")?;
    let broker = Broker::start(folder.path(), CONFIG).await?;
    let events = if is_quick { 2000 } else { 1_000_000 };
    let started = Instant::now();
    let session = fill(&broker, events).await?;
    let rate = events as f64 / started.elapsed().as_secs_f64();
    let bytes = broker.home.history_file().metadata()?.len() as f64;
    let mut rows = vec![
        row("history: events stored", "/s", vec![rate], None),
        row(
            "history: size",
            "MiB",
            vec![bytes / f64::from(1 << 20)],
            None,
        ),
    ];

    let ui = Ui::start(&broker)?;
    for (name, question, wanted) in QUESTIONS {
        let question = question.replace("SESSION", &session);
        let mut figures = Vec::new();
        for _ in 0..rounds {
            let started = Instant::now();
            let answer = match question.starts_with('/') {
                true => ui.get(&question)?,
                false => run(&broker, &question)?,
            };
            figures.push(started.elapsed().as_secs_f64() * 1e3);
            ensure!(answer.contains(wanted), "`{question}` gave: {answer:.500}");
        }
        rows.push(row(name, "ms", figures, Some(Bound::AtMost(TARGET_MILLIS))));
    }
    Ok(rows)
}

fn row(name: &'static str, unit: &'static str, rounds: Vec<f64>, target: Option<Bound>) -> Row {
    let side = SideResult {
        name: "hookwire",
        target,
        rounds,
        skipped: None,
    };
    Row {
        name,
        unit,
        sides: vec![side],
    }
}

/// Stores at least `count` events, and returns the id of one of the oldest sessions.
async fn fill(broker: &Broker, count: usize) -> Result<String> {
    let mut recorded = Vec::new();
    for line in BufReader::new(GzDecoder::new(RECORDING)).lines() {
        recorded.extend(event_file::read_line(line?.as_bytes())?);
    }
    let first = recorded.first().context("the recording is empty")?;
    let runs = count.div_ceil(recorded.len());
    let gateway = broker.gateway().await;
    for run in 0..runs {
        let began = SystemTime::now() - PERIOD.mul_f64(1.0 - run as f64 / runs as f64);
        let shift = unix_nanos(began) - first.time_unix_nano;
        for event in &recorded {
            send(&gateway, event.clone(), run, shift).await;
        }
        ensure!(
            gateway.flush(PATIENCE).await,
            "the broker did not take the events"
        );
        until("the history catches up", async || {
            let plugins = broker.plugins().await.ok()?;
            plugins
                .iter()
                .all(|it| it.queued < MAX_QUEUED)
                .then_some(())
        })
        .await?;
    }
    ensure!(
        gateway.close(PATIENCE).await,
        "the broker did not take the events"
    );
    broker.until_delivered().await?;
    let plugins = broker.plugins().await?;
    ensure!(
        plugins.iter().all(|it| it.dropped == 0),
        "events were dropped"
    );
    Ok(format!("{}-0", first.session_id))
}

async fn send(gateway: &Gateway, mut event: Event, run: usize, shift: i64) {
    let mut payload = std::mem::take(&mut event.payload);
    event.time_unix_nano += shift;
    for id in [&mut event.session_id, &mut event.parent_session_id] {
        if !id.is_empty() {
            *id += &format!("-{run}");
        }
    }
    if event.hook == "pre_llm_call" {
        let message = format!("Find needle-{run}-haystack.");
        payload.insert("user_message".to_owned(), json::string(&message));
    }
    gateway.fire(event, &payload).await;
}

fn run(broker: &Broker, arguments: &str) -> Result<String> {
    let output = broker::command(&broker.home)?
        .args(arguments.split(' '))
        .output()?;
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{printed}");
    Ok(printed)
}

/// A running `hookwire ui`.
struct Ui {
    address: String,
    secret: String,
    _process: Process,
}

impl Ui {
    fn start(broker: &Broker) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        let mut command = broker::command(&broker.home)?;
        let process = Process::start(
            command
                .args(["ui", "--port", "0"])
                .stdout(Stdio::from(writer)),
        )?;
        drop(command);
        // Both of its lines are read, so that it never writes to a closed pipe.
        let lines = BufReader::new(reader).lines().take(2);
        let lines = lines.collect::<Result<Vec<String>, _>>()?;
        let link = lines.first().and_then(|it| it.strip_prefix("Open http://"));
        let link = link.and_then(|link| link.split_once("/?secret="));
        let (address, secret) = link.context("`hookwire ui` printed no link")?;
        Ok(Self {
            address: address.to_owned(),
            secret: secret.to_owned(),
            _process: process,
        })
    }

    fn get(&self, path: &str) -> Result<String> {
        let Self {
            address, secret, ..
        } = self;
        let mut stream = TcpStream::connect(address)?;
        let headers = format!("Host: {address}\r\nAuthorization: Bearer {secret}");
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        Ok(response)
    }
}
