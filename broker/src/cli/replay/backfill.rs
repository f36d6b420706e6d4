//! `hookwire replay --to`: gives past events to one observer, as they were recorded.
//!
//! The command goes at the observer's pace, so that its queue never overflows. It also makes the
//! closing events that a file lacks, since the broker follows no turn of these.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use hookwire_config::HISTORY_PLUGIN;
use hookwire_core::{
    closing::{CloseReason, Tracker},
    id,
    limits::ClosingLimits,
};
use hookwire_home::{Home, channel::Channel};
use hookwire_proto::{
    COMMAND_LABEL,
    v1::{
        BackfillRequest, BackfillResponse, Event, Source,
        history_service_client::HistoryServiceClient,
    },
    wire,
};
use prost::Message;
use tokio::time::sleep;

use super::events::{Events, Origin};
use crate::cli::{
    client,
    output::{say, say_aside},
    past::HistoryClient,
};

const BATCH_EVENTS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;
/// No more is sent while this much of ours may be in the observer's queue.
const MAX_QUEUED_EVENTS: usize = 4096;
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// How long the observer may go without taking an event.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) async fn run(home: &Home, origin: Origin, plugin: String) -> Result<()> {
    let mut sender = Sender::connect(home, plugin).await?;
    // The history has the broker's own closing events, and a turn that is open there is running.
    let needs_closing = matches!(origin, Origin::File(_));
    let mut events = Events::open(home, origin, None).await?;
    let source = Arc::new(Source {
        id: id::random(),
        labels: [(COMMAND_LABEL.to_owned(), "replay".to_owned())].into(),
        ..Source::default()
    });
    let mut tracker = Tracker::new(ClosingLimits::default());
    let now = Instant::now();
    while let Some(past) = events.next().await? {
        let mut event = past.event;
        event.source.get_or_insert_with(|| Source::clone(&source));
        if needs_closing {
            tracker.handle_event(&(&event).into(), Some(Arc::clone(&source)), now);
        }
        for event in tracker.take_synthetic().into_iter().chain([event]) {
            sender.push(event).await?;
        }
    }
    tracker.handle_source_end(&source.id, CloseReason::SourceClosed, now);
    for event in tracker.take_synthetic() {
        sender.push(event).await?;
    }
    events.print_caveats();
    sender.finish().await
}

struct Sender {
    service: HistoryServiceClient<Channel>,
    plugin: String,
    batch: Vec<Event>,
    batch_bytes: usize,
    /// The counts before the first event, and the latest ones.
    before: BackfillResponse,
    latest: BackfillResponse,
    /// The sizes of the events that may still be queued, with the newest last.
    sizes: VecDeque<usize>,
    sent: u64,
    taken: u64,
}

impl Sender {
    async fn connect(home: &Home, plugin: String) -> Result<Self> {
        let mut sender = Self {
            service: HistoryClient::service(home).await?,
            plugin,
            batch: Vec::new(),
            batch_bytes: 0,
            before: BackfillResponse::default(),
            latest: BackfillResponse::default(),
            sizes: VecDeque::new(),
            sent: 0,
            taken: 0,
        };
        sender.exchange(Vec::new()).await?;
        sender.before = sender.latest;
        Ok(sender)
    }

    async fn push(&mut self, mut event: Event) -> Result<()> {
        // The broker makes a gap of an event that is too large even without its payload.
        let _ = event.trim_to(wire::MAX_EVENT_BYTES);
        let bytes = event.encoded_len();
        if self.batch.len() == BATCH_EVENTS || self.batch_bytes + bytes > BATCH_BYTES {
            self.send_batch().await?;
        }
        self.batch_bytes += bytes;
        self.batch.push(event);
        Ok(())
    }

    async fn send_batch(&mut self) -> Result<()> {
        let has_room = |sizes: &VecDeque<usize>| {
            sizes.len() < MAX_QUEUED_EVENTS && sizes.iter().sum::<usize>() < MAX_QUEUED_BYTES
        };
        if !self.wait_until(has_room).await? {
            let (plugin, taken) = (&self.plugin, self.taken);
            bail!(
                "plugin `{plugin}` stopped taking events after {taken} were queued; see `hookwire status`"
            );
        }
        let batch = std::mem::take(&mut self.batch);
        self.batch_bytes = 0;
        self.sent += batch.len() as u64;
        self.sizes.extend(batch.iter().map(Event::encoded_len));
        self.exchange(batch).await
    }

    /// Returns false if the observer stops taking events first.
    async fn wait_until(&mut self, is_enough: impl Fn(&VecDeque<usize>) -> bool) -> Result<bool> {
        let mut last_progress = Instant::now();
        while !is_enough(&self.sizes) {
            if last_progress.elapsed() > PATIENCE {
                return Ok(false);
            }
            sleep(POLL_INTERVAL).await;
            let queued = self.latest.queued;
            self.exchange(Vec::new()).await?;
            if self.latest.queued < queued {
                last_progress = Instant::now();
            }
        }
        Ok(true)
    }

    async fn exchange(&mut self, events: Vec<Event>) -> Result<()> {
        let plugin = self.plugin.clone();
        let call = self.service.backfill(BackfillRequest { plugin, events });
        self.latest = client::answer(PATIENCE, call).await?;
        self.taken += u64::from(self.latest.taken);
        // What was queued before, such as the open turns that a tracer holds, is none of ours.
        let ours = self.latest.queued.saturating_sub(self.before.queued);
        self.sizes
            .drain(..self.sizes.len().saturating_sub(ours as usize));
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        self.send_batch().await?;
        let is_done = self.wait_until(VecDeque::is_empty).await?;
        let (plugin, taken) = (&self.plugin, self.taken);
        let skipped = self.sent - taken;
        let events = if taken == 1 { "event" } else { "events" };
        say!("Sent {taken} {events} to {plugin}, and skipped {skipped} that it does not observe.")?;
        if taken == 0 && skipped > 0 {
            say_aside!("note: To see which profiles and hooks it has, run `hookwire check`.");
        } else if plugin == HISTORY_PLUGIN {
            say_aside!(
                "note: The history skips the events that it has, and those of whatever it was told \
                 to forget in the last 30 days."
            );
        }
        if !is_done {
            let left = self.sizes.len();
            say_aside!(
                "note: Up to {left} of them still wait in its queue; see `hookwire status`."
            );
        }
        let dropped = self.latest.dropped.saturating_sub(self.before.dropped);
        let failed = self.latest.failed.saturating_sub(self.before.failed);
        ensure!(
            dropped == 0 && failed == 0,
            "meanwhile its queue dropped {dropped} events, and it failed on {failed}; \
             see `hookwire status`"
        );
        Ok(())
    }
}
