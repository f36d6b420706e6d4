//! The broker's side of the exchange with one plugin process.
//!
//! All input is handled in [`Exchange::wait`], so the state changes only while a step waits. Every
//! wait has a time limit, and a breach of the protocol fails whichever step is waiting.

use std::{ffi::OsString, io, time::Duration};

use hookwire_proto::{
    v1::{self, Lane, Reply, plugin_frame},
    wire,
};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    deliveries::{Deliveries, SentCall, traffic_of},
    frames::{Frame, Kind},
    streams::{self, Stream, StreamEvent, Traffic},
};
use crate::{
    kit::{Kit, Subject},
    process::{EXIT_GRACE, Process, scratch_folder},
    report::{self, Mismatch},
};

/// The profile of every event.
pub(super) const PROFILE: &str = "conformance";
/// How long a plugin that has opened one lane may take to open the other.
const OTHER_LANE_WITHIN: Duration = Duration::from_secs(2);
/// An observer that has not acknowledged an event after this time may be holding it for a batch.
const HELD_AFTER: Duration = Duration::from_secs(2);
/// How long a case listens for a stray frame at its end.
const STRAY_FRAME_WITHIN: Duration = Duration::from_millis(30);
/// Incoming frames are left out of a trace of this length, so that a flood cannot fill the memory.
const MAX_TRACE_LINES: usize = 200;
/// A delivery id that no case sends.
const UNUSED_ID: u64 = u64::MAX / 2;

/// Where a launched plugin finds the kit.
struct Endpoint {
    address: String,
    token: String,
}

/// The streams that a frame is sent on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Recipient {
    AllStreams,
    Stream(u64),
}

/// What the next delivery on a lane may use.
pub(super) struct Room {
    pub(super) delivery_id: u64,
    /// How many more deliveries the plugin takes.
    pub(super) places: usize,
    pub(super) max_bytes: usize,
}

pub(super) struct Exchange<'a> {
    pub(super) kit: &'a Kit,
    folder: tempfile::TempDir,
    /// This field is `None` if the plugin is a server, which the kit dials.
    endpoint: Option<Endpoint>,
    process: Option<Process>,
    /// How the process ended, once it has.
    exit: Option<String>,
    event_sender: mpsc::Sender<StreamEvent>,
    events: mpsc::Receiver<StreamEvent>,
    tasks: JoinSet<()>,
    /// The open streams, oldest first.
    streams: Vec<Stream>,
    /// Why the last stream ended.
    last_stream_end: String,
    deliveries: Deliveries,
    /// Whether the plugin has reported its health for all profiles.
    has_health: bool,
    /// Whether the kit has drained or closed the streams.
    was_told_to_stop: bool,
    /// Whether a `Welcome` names the features that the first release lacked.
    offers_later_features: bool,
    trace: Vec<String>,
}

// Connecting, and what is known about the plugin.
impl<'a> Exchange<'a> {
    pub(super) fn new(kit: &'a Kit) -> io::Result<Self> {
        let folder = scratch_folder()?;
        let (event_sender, events) = mpsc::channel(64);
        let mut tasks = JoinSet::new();

        let mut endpoint = None;
        if let Subject::Command(_) = kit.subject {
            let socket = folder.path().join("plugin.sock");
            let socket = if kit.tcp {
                None
            } else {
                Some(socket.as_path())
            };
            let token = uuid::Uuid::new_v4().simple().to_string();
            let address = streams::listen(socket, &token, event_sender.clone(), &mut tasks)?;
            endpoint = Some(Endpoint { address, token });
        }

        Ok(Self {
            kit,
            folder,
            endpoint,
            process: None,
            exit: None,
            event_sender,
            events,
            tasks,
            streams: Vec::new(),
            last_stream_end: String::new(),
            deliveries: Deliveries::default(),
            has_health: false,
            was_told_to_stop: false,
            offers_later_features: true,
            trace: Vec::new(),
        })
    }

    /// Launches or dials the plugin, unless it is connected, and waits for its lanes.
    pub(super) async fn connect(&mut self) -> Result<(), Mismatch> {
        if !self.streams.is_empty() {
            return Ok(());
        }

        match &self.kit.subject {
            Subject::Command(command) if self.process.is_none() => self.launch(command)?,
            // A process that was launched earlier must reconnect by itself.
            Subject::Command(_) => {}
            Subject::Server(connection) => {
                for lane in [Lane::Decisions, Lane::Observer] {
                    let events = self.event_sender.clone();
                    self.tasks
                        .spawn(streams::dial(connection.clone(), lane, events));
                }
            }
        }

        let has_stream = |exchange: &Self| !exchange.streams.is_empty();
        self.expect(
            "a stream that starts with Hello",
            self.kit.start_within,
            has_stream,
        )
        .await?;

        // A plugin may have only one lane, so running out of time here is no failure.
        let has_both_lanes =
            |exchange: &Self| exchange.declares("calls") && exchange.declares("observing");
        self.wait(OTHER_LANE_WITHIN, has_both_lanes).await?;

        if !self.declares("invoking") {
            return Ok(());
        }
        if let Subject::Server(connection) = &self.kit.subject {
            let events = self.event_sender.clone();
            self.tasks
                .spawn(streams::dial(connection.clone(), Lane::Invocations, events));
        }
        let has_lane = |exchange: &Self| exchange.lane(Traffic::Invocations).is_some();
        self.expect("a lane for invocations", self.kit.patience, has_lane)
            .await
    }

    fn launch(&mut self, command: &[OsString]) -> Result<(), Mismatch> {
        let mut variables: Vec<(&str, OsString)> = vec![
            ("HOOKWIRE_PROFILE", PROFILE.into()),
            ("HOOKWIRE_DATA_DIR", self.folder.path().into()),
        ];
        if let Some(endpoint) = &self.endpoint {
            variables.push(("HOOKWIRE_ADDRESS", endpoint.address.as_str().into()));
            variables.push(("HOOKWIRE_TOKEN", endpoint.token.as_str().into()));
        }

        let mut process = Process::start(command, &variables)?;
        // A plugin gets no input.
        process.child.stdin = None;
        if let Some(stdout) = process.child.stdout.take() {
            process.keep_last_lines(stdout);
        }
        self.process = Some(process);
        Ok(())
    }

    /// The newest stream that carries `traffic`.
    fn lane(&self, traffic: Traffic) -> Option<&Stream> {
        self.streams.iter().rfind(|stream| stream.carries(traffic))
    }

    /// Whether the plugin's `Hello` names `feature`. The kit adds some names of its own for what
    /// the other fields of `Hello` say.
    pub(super) fn declares(&self, feature: &str) -> bool {
        let calls = self.lane(Traffic::Calls);
        let observed = self.lane(Traffic::Observed);
        match feature {
            "calls" => calls.is_some(),
            "observing" => observed.is_some(),
            "deciding-handlers" => !self.handled_hooks(Traffic::Calls).is_empty(),
            "observing-handlers" => !self.handled_hooks(Traffic::Observed).is_empty(),
            "invoking" => self.streams.iter().any(Stream::has_invocables),
            "calling-back" => self.declares("invoking") && self.endpoint.is_some(),
            "concurrency" => calls.is_some_and(|stream| stream.hello.max_in_flight > 1),
            "lanes" => match (calls, observed) {
                (Some(calls), Some(observed)) => calls.id != observed.id,
                _ => false,
            },
            _ => self
                .streams
                .iter()
                .any(|stream| stream.has_feature(feature)),
        }
    }

    /// Returns the hooks that the plugin handles as `traffic`, or `"*"` if it does not say.
    pub(super) fn handled_hooks(&self, traffic: Traffic) -> Vec<String> {
        let Some(stream) = self.lane(traffic) else {
            return Vec::new();
        };
        match &stream.hello.handlers {
            Some(handlers) if traffic == Traffic::Calls => handlers.decides.clone(),
            Some(handlers) => handlers.observes.clone(),
            None => vec!["*".to_owned()],
        }
    }

    /// Whether the next case can use the same process and streams.
    pub(super) fn is_reusable(&self) -> bool {
        !self.was_told_to_stop && self.offers_later_features && !self.deliveries.any_awaits_reply()
    }

    /// Returns the trace since this method was last called.
    pub(super) fn take_trace(&mut self) -> Vec<String> {
        std::mem::take(&mut self.trace)
    }

    /// The last lines that the plugin printed.
    pub(super) fn last_lines(&self) -> Vec<String> {
        match &self.process {
            Some(process) => process.last_lines(),
            None => Vec::new(),
        }
    }
}

// Sending.
impl Exchange<'_> {
    /// Waits until the plugin's `max_in_flight` allows one more delivery of `traffic`.
    pub(super) async fn wait_for_room(&mut self, traffic: Traffic) -> Result<Room, Mismatch> {
        let has_room = |exchange: &Self| {
            let stream = exchange.lane(traffic);
            stream.is_some_and(|stream| exchange.free_places(stream) > 0)
        };
        self.expect_on_lane(
            "a reply, and so room for the next delivery",
            traffic,
            has_room,
        )
        .await?;

        let lane = self.lane(traffic);
        Ok(Room {
            delivery_id: self.deliveries.next_id(),
            places: lane.map_or(0, |stream| self.free_places(stream)),
            max_bytes: lane.map_or(0, |stream| {
                wire::content_limit(stream.hello.max_frame_bytes)
            }),
        })
    }

    fn free_places(&self, stream: &Stream) -> usize {
        let window = stream.hello.max_in_flight.max(1) as usize;
        window.saturating_sub(self.deliveries.in_flight(stream.id))
    }

    /// Sends a frame that the plugin must answer.
    pub(super) fn deliver(&mut self, id: u64, label: &str, call: Option<SentCall>, frame: Kind) {
        let stream_id = self.record(id, label, call);
        self.send(Recipient::Stream(stream_id), &frame);
    }

    /// Records a delivery that is about to be sent, and returns the id of its stream.
    pub(super) fn record(&mut self, id: u64, label: &str, call: Option<SentCall>) -> u64 {
        let traffic = traffic_of(call.as_ref());
        // No stream has the id 0, so without a lane nothing is sent.
        let stream_id = self.lane(traffic).map_or(0, |stream| stream.id);
        self.deliveries.record(id, label, call, stream_id);
        stream_id
    }

    pub(super) fn send(&mut self, recipient: Recipient, kind: &Kind) {
        for stream in &self.streams {
            if recipient != Recipient::AllStreams && recipient != Recipient::Stream(stream.id) {
                continue;
            }
            let frame = Frame {
                kind: Some(kind.clone()),
            };
            // If the stream has ended, its reader is about to report that.
            let _ = stream.outbound.try_send(frame);

            let line = format!("-> {} {}", stream.lane_name(), kind.describe());
            self.trace.push(report::line(line));
        }
    }

    /// Sends a `Welcome` that gives the plugin this `config`.
    pub(super) fn welcome(&mut self, recipient: Recipient, config: &str) {
        // Only a launched plugin is sure to share the kit's file system.
        let data_dir = match self.endpoint {
            Some(_) => self.folder.path().display().to_string(),
            None => String::new(),
        };
        let settings = v1::ProfileSettings {
            config: config.to_owned().into(),
            data_dir,
        };
        let features = [wire::GAP_REPLIES, wire::HEALTH, "from-a-later-version"];
        let mut features = features.map(str::to_owned).to_vec();
        if self.offers_later_features {
            features.extend([wire::RETRY, wire::BATCHES, wire::INVOCATIONS].map(str::to_owned));
        }
        let welcome = v1::Welcome {
            plugin: "subject".to_owned(),
            profiles: [(PROFILE.to_owned(), settings)].into(),
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            features,
        };
        self.send(recipient, &Kind::Welcome(welcome));
    }

    /// Sends the `Welcome` of the first release, which has neither retries nor batches.
    pub(super) fn welcome_as_older_broker(&mut self) {
        self.offers_later_features = false;
        self.welcome(Recipient::AllStreams, &self.kit.config);
    }

    /// Cancels a delivery. A label that no delivery has stands for an id that was never sent.
    pub(super) fn cancel(&mut self, label: &str) {
        let (delivery_id, recipient) = match self.deliveries.find(label) {
            Some((id, sent)) => (id, Recipient::Stream(sent.stream_id)),
            None => (UNUSED_ID, Recipient::AllStreams),
        };
        self.excuse(delivery_id);
        self.send(recipient, &Kind::Cancel(v1::Cancel { delivery_id }));
    }

    /// Allows the plugin to leave a delivery unanswered.
    pub(super) fn excuse(&mut self, delivery_id: u64) {
        self.deliveries.excuse(delivery_id);
    }

    pub(super) fn drain(&mut self) {
        self.was_told_to_stop = true;
        self.send(Recipient::AllStreams, &Kind::Drain(v1::Drain {}));
    }

    pub(super) fn close(&mut self) {
        self.was_told_to_stop = true;
        self.streams.clear();
        self.trace.push("-> the end of each stream".to_owned());
    }
}

// Waiting and receiving.
impl Exchange<'_> {
    /// After a close, a launched plugin must exit or reconnect, and a server must accept a new
    /// stream.
    pub(super) async fn expect_recovery(&mut self) -> Result<(), Mismatch> {
        if self.process.is_none() {
            return self.connect().await;
        }
        let has_recovered =
            |exchange: &Self| exchange.exit.is_some() || !exchange.streams.is_empty();
        self.expect(
            "it to exit, or to open a new stream",
            self.kit.patience,
            has_recovered,
        )
        .await
    }

    pub(super) async fn expect_health(&mut self) -> Result<(), Mismatch> {
        let wanted = "a Health for all profiles, after the Welcome";
        self.expect(wanted, self.kit.patience, |exchange| exchange.has_health)
            .await
    }

    pub(super) async fn expect_reply(&mut self, label: &str) -> Result<Reply, Mismatch> {
        let (id, traffic) = match self.deliveries.find(label) {
            Some((id, sent)) => (id, sent.traffic()),
            None => (0, Traffic::Calls),
        };
        let wanted = format!("a Reply to delivery {id} ({label})");
        let has_reply = |exchange: &Self| exchange.deliveries.reply_to(id).is_some();
        self.expect_on_lane(&wanted, traffic, has_reply).await?;
        Ok(self.deliveries.reply_to(id).cloned().unwrap_or_default())
    }

    /// Listens a little longer, so that a stray frame fails the case that caused it.
    pub(super) async fn listen_for_stray_frames(&mut self) -> Result<(), Mismatch> {
        self.wait(STRAY_FRAME_WITHIN, |_| false).await?;
        Ok(())
    }

    /// Waits for a condition that depends on a reply, and fails early if the lane ends.
    async fn expect_on_lane(
        &mut self,
        wanted: &str,
        traffic: Traffic,
        is_met: impl Fn(&Self) -> bool,
    ) -> Result<(), Mismatch> {
        let is_over = |exchange: &Self| is_met(exchange) || exchange.lane(traffic).is_none();

        // An observer may hold events back, but must acknowledge them when it is told to drain.
        if traffic == Traffic::Observed && !self.wait(HELD_AFTER, is_over).await? {
            self.drain();
        }
        self.expect(wanted, self.kit.patience, is_over).await?;
        if is_met(self) {
            return Ok(());
        }

        // The lane has ended. If the process is about to exit, its status is the better reason.
        self.wait(EXIT_GRACE, |_| false).await?;
        let reason = self.exit.as_ref().unwrap_or(&self.last_stream_end);
        Err(Mismatch::new(wanted, reason))
    }

    /// Waits for a condition, and fails if it is not met within `limit`.
    async fn expect(
        &mut self,
        wanted: &str,
        limit: Duration,
        is_met: impl Fn(&Self) -> bool,
    ) -> Result<(), Mismatch> {
        if self.wait(limit, is_met).await? {
            return Ok(());
        }
        match &self.exit {
            Some(exit) => Err(Mismatch::new(wanted, exit)),
            None => Err(Mismatch::new(wanted, format!("nothing within {limit:?}"))),
        }
    }

    /// Handles input until the condition is met or `limit` has passed, and returns whether it was
    /// met. An error is a breach of the protocol.
    async fn wait(
        &mut self,
        limit: Duration,
        is_met: impl Fn(&Self) -> bool,
    ) -> Result<bool, Mismatch> {
        let mut deadline = Instant::now() + limit;
        // Once the process has exited, only frames that are already on their way can still arrive.
        if self.exit.is_some() {
            deadline = deadline.min(Instant::now() + EXIT_GRACE);
        }

        while !is_met(self) {
            let exit = async {
                match &mut self.process {
                    Some(process) if self.exit.is_none() => process.wait_for_exit().await,
                    _ => std::future::pending().await,
                }
            };
            tokio::select! {
                Some(event) = self.events.recv() => self.handle_event(event)?,
                exit = exit => {
                    self.exit = Some(exit);
                    deadline = deadline.min(Instant::now() + EXIT_GRACE);
                }
                () = sleep_until(deadline) => return Ok(false),
            }
        }
        Ok(true)
    }

    fn handle_event(&mut self, event: StreamEvent) -> Result<(), Mismatch> {
        match event {
            StreamEvent::Failed(mismatch) => return Err(mismatch),
            StreamEvent::Opened(stream) => {
                self.note(format!("<- {} {:?}", stream.lane_name(), stream.hello));
                let recipient = Recipient::Stream(stream.id);
                self.streams.push(stream);
                self.welcome(recipient, &self.kit.config);
            }
            StreamEvent::Ended { stream_id, reason } => {
                self.note(format!("<- {reason}"));
                self.streams.retain(|stream| stream.id != stream_id);
                self.last_stream_end = reason;
            }
            StreamEvent::Frame { stream_id, frame } => {
                self.note(format!("<- {:?}", frame.frame));
                match frame.frame {
                    Some(plugin_frame::Frame::Reply(reply)) => {
                        let offers_batches = self.offers_later_features;
                        self.deliveries
                            .handle_reply(stream_id, reply, offers_batches)?;
                    }
                    Some(plugin_frame::Frame::Health(health)) => {
                        self.has_health |= health.profile.is_empty();
                    }
                    Some(plugin_frame::Frame::Hello(_)) | None => {}
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, line: String) {
        if self.trace.len() < MAX_TRACE_LINES {
            self.trace.push(report::line(line));
        }
    }
}
