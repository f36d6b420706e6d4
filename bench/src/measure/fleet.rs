//! What an event costs a fleet: a publishing broker, one NATS server, and a consuming broker.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use hookwire_sdk::proto::v1::Event;

use super::{
    hookwire::{counting, emit, tool_event},
    method::{Bell, arguments},
    nats,
};
use crate::broker::Broker;

const SESSIONS: u64 = 256;

#[derive(Clone, Copy)]
pub(super) enum Part {
    Publisher,
    Server,
    Consumer,
}

/// The microseconds of processor time that one part spends on each event, at full speed.
pub(super) async fn cost(folder: &Path, part: Part, kib: usize, events: u64) -> Result<f64> {
    let ((server, url), bell) = (nats::serve(folder).await?, Bell::new(folder)?);
    let start = async |consume: &str| {
        let (home, observer) = (folder.join(consume), counting(&bell, events, "durable"));
        fs::create_dir(&home)?;
        let store = format!("store: {{nats: {{url: '{url}', consume: {consume}}}}}");
        Broker::start(
            &home,
            &format!(
                "plugins: {{audit: {observer}}}\nprofiles: {{p0: {{plugins: [audit]}}}}\n{store}"
            ),
        )
        .await
    };
    let (consumer, publisher) = (start("all").await?, start("none").await?);
    let (gateway, (envelope, payload)) = (
        publisher.gateway().await,
        tool_event("post_tool_call", "p0", arguments(kib)),
    );
    let event = |number| {
        (
            Event {
                session_id: format!("s{}", number % SESSIONS),
                ..envelope.clone()
            },
            payload.clone(),
        )
    };
    let pid = match part {
        Part::Publisher => publisher.pid(),
        Part::Server => server.0.id(),
        Part::Consumer => consumer.pid(),
    };
    let before = processor_micros(pid)?;
    bell.time(1, events, async || {
        emit(&gateway, (0..events).map(event)).await
    })
    .await?;
    Ok((processor_micros(pid)? - before) / (2 * events) as f64)
}

fn processor_micros(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // User and system time, in hundredths of a second.
    let times = stat
        .rsplit_once(") ")
        .context("/proc has another format")?
        .1
        .split(' ')
        .skip(11)
        .take(2);
    Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()? * 1e4)
}
