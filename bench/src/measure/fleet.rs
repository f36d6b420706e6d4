//! Measures what an event costs a fleet that consists of a publishing broker, one NATS server and a
//! consuming broker.

use std::{fs, path::Path};

use anyhow::Result;
use hookwire_sdk::proto::v1::Event;

use super::{
    hookwire::{Delivery, counter_definition, emit},
    method::{Notifications, arguments},
    nats,
    roles::tool_event,
};
use crate::{broker::Broker, process::processor_micros};

/// The events are spread over this many sessions.
const SESSIONS: u64 = 256;

/// The process whose processor time is measured.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Publisher,
    Server,
    Consumer,
}

/// The microseconds of processor time that one part spends on each event, at full speed.
pub(super) async fn cost(folder: &Path, part: Part, kib: usize, events: u64) -> Result<f64> {
    let server = nats::serve(folder).await?;
    let notifications = Notifications::bind(folder)?;
    let observer = counter_definition(&notifications, events, Delivery::Durable);

    let start_broker = async |consume: &str| {
        let home = folder.join(consume);
        fs::create_dir(&home)?;
        let config = format!(
            "plugins: {{audit: {observer}}}\n\
             profiles: {{p0: {{plugins: [audit]}}}}\n\
             store: {{nats: {{url: '{url}', consume: {consume}}}}}",
            url = server.url
        );
        Broker::start(&home, &config).await
    };
    let consumer = start_broker("all").await?;
    let publisher = start_broker("none").await?;

    let gateway = publisher.gateway().await;
    let (envelope, payload) = tool_event("post_tool_call", "p0", arguments(kib));
    let event = |number| {
        let envelope = Event {
            session_id: format!("s{}", number % SESSIONS),
            ..envelope.clone()
        };
        (envelope, &payload)
    };

    let pid = match part {
        Part::Publisher => publisher.pid(),
        Part::Server => server.process.pid(),
        Part::Consumer => consumer.pid(),
    };
    let before = processor_micros(pid)?;
    let sent = emit(&gateway, (0..2 * events).map(event));
    tokio::try_join!(sent, notifications.wait_for(2))?;
    let spent = processor_micros(pid)? - before;
    Ok(spent / (2 * events) as f64)
}
