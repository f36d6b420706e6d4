//! The process that a host starts for one event.
//!
//! The host waits for this process on every event, so it does as little as it can: it parses
//! nothing of its input, and starts no thread. If no relay answers, it does a relay's work for this
//! one event, so that the guards are asked all the same (promise P3).

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::process::parent_id,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use hookwire_hosts::agents::{HostEvent, Kind, START_PROBE_VARIABLE};
use serde_json::Value;

use crate::{
    Target, block_on,
    handler::Relay,
    host_process::HostProcess,
    socket::{self, Reply},
};

/// Most events fit into this, and so take one read.
const USUAL_INPUT_BYTES: usize = 16 << 10;
/// A relay that works says so each second. One that is silent for this long is frozen.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
/// How long a hook without a relay waits for the broker to take its events.
const FLUSH_LIMIT: Duration = Duration::from_millis(500);

/// Reads one event from standard input, and prints the answer for the host, if there is one.
///
/// This fails only if the input is no event, or the answer cannot be printed.
pub fn run_hook(target: &Target) -> Result<()> {
    let mut input = Vec::with_capacity(USUAL_INPUT_BYTES);
    let reading = io::stdin().read_to_end(&mut input);
    reading.context("cannot read the hook's input")?;

    if let Some(folder) = env::var_os(START_PROBE_VARIABLE)
        && answer_start_probe(target, &input, Path::new(&folder))?
    {
        return Ok(());
    }
    let reply = match ask_relay(target, &input) {
        Ok(reply) => reply,
        Err(error) => block_on(answer_alone(target, &input, &error))?,
    };
    match reply {
        Reply::Answer(Value::Null) => Ok(()),
        Reply::Answer(answer) => Ok(writeln!(io::stdout(), "{answer}")?),
        Reply::Unreadable(why) => bail!(why),
    }
}

fn ask_relay(target: &Target, input: &[u8]) -> Result<Reply> {
    let host = HostProcess::of_this_hook().context("cannot find the host's process")?;
    let mut stream = socket::connect(target, &host)?;
    stream.set_write_timeout(Some(SILENCE_LIMIT))?;
    stream.set_read_timeout(Some(SILENCE_LIMIT))?;

    let mut exchange = || -> Result<Reply> {
        stream.write_all(&[&(input.len() as u64).to_be_bytes(), input].concat())?;
        let mut reply = Vec::new();
        BufReader::new(&stream).read_until(b'\n', &mut reply)?;
        Ok(serde_json::from_slice(&reply)?)
    };
    exchange().context("it gave no answer")
}

/// Handles the event as a source of its own. That source ends at once, and so closes its session.
async fn answer_alone(target: &Target, input: &[u8], why: &anyhow::Error) -> Reply {
    let relay = Relay::new(target.clone(), target.connect(parent_id()).await);
    relay.notify(format!(
        "cannot use its relay, so observers see broken sessions, and no tokens are counted: {why:#}"
    ));
    let (reply, rest) = relay.handle(input).await;
    if let Some(rest) = rest {
        rest.await;
    }
    relay.gateway.close(FLUSH_LIMIT).await;
    reply
}

/// Answers the probe of a `doctor` that has started the host. Returns false for an event that is
/// not the start or the end of a session, so that the variable cannot switch a guard off.
fn answer_start_probe(target: &Target, input: &[u8], folder: &Path) -> Result<bool> {
    match target.agent.kind_of(&HostEvent::parse(input)?) {
        Some(Kind::SessionStart) => {}
        kind => return Ok(kind == Some(Kind::SessionEnd)),
    }
    let call_id = folder.file_name().unwrap_or_default().to_string_lossy();
    let message = block_on(async {
        let relay = Relay::new(target.clone(), target.connect(parent_id()).await);
        relay.probe(&call_id).await
    })?;
    File::create_new(folder.join(&target.profile))?.write_all(message.as_bytes())?;
    Ok(true)
}
