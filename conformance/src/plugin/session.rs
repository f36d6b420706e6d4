//! The broker's side of the conversation with one plugin process, and the rules that hold for all that it sends.

use std::{collections::BTreeMap, io, time::Duration};

use bytes::Bytes;
use hookwire_proto::{
    Cause,
    catalogue::Hook,
    v1::{self, Call, Lane, PluginFrame, Reply, plugin_frame},
    wire,
};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    frames::{Frame, Kind},
    streams::{self, News, Stream},
};
use crate::{
    Kit, Mismatch, Subject,
    process::{LAST_WORDS, Process},
    report,
};

pub(super) const PROFILE: &str = "conformance";
/// How long a plugin that has opened one lane may take over the other.
const OTHER_LANE_WITHIN: Duration = Duration::from_secs(2);
/// An observer that has not acknowledged by then may be holding the event, and is told to drain.
const HELD_AFTER: Duration = Duration::from_secs(2);
/// How long a case listens for a stray frame at its end.
const SETTLE: Duration = Duration::from_millis(30);
const MAX_TRACE_LINES: usize = 200;

/// A delivery that was sent.
struct Sent {
    label: String,
    /// For a call: its hook, its powers, and the text of the hook's field.
    call: Option<(Hook, Call, Option<Bytes>)>,
    stream: u64,
    reply: Option<Reply>,
    /// It need not be answered.
    is_excused: bool,
}

pub(super) struct Session<'a> {
    pub(super) kit: &'a Kit,
    folder: tempfile::TempDir,
    /// Where a launched plugin finds the kit, and its token.
    door: Option<(String, String)>,
    process: Option<Process>,
    /// How the process ended.
    exit: Option<String>,
    news: (mpsc::Sender<News>, mpsc::Receiver<News>),
    tasks: JoinSet<()>,
    streams: Vec<Stream>,
    /// Why the last stream ended.
    last_end: String,
    /// By delivery id.
    sent: BTreeMap<u64, Sent>,
    has_health: bool,
    is_spent: bool,
    trace: Vec<String>,
}

impl<'a> Session<'a> {
    pub(super) fn new(kit: &'a Kit) -> io::Result<Self> {
        let (folder, news, mut tasks) =
            (crate::scratch_folder()?, mpsc::channel(64), JoinSet::new());
        let mut door = None;
        if matches!(kit.subject, Subject::Command(_)) {
            let (socket, token) = (
                folder.path().join("plugin.sock"),
                uuid::Uuid::new_v4().simple().to_string(),
            );
            door = Some((
                streams::listen(
                    (!kit.tcp).then_some(&socket),
                    &token,
                    news.0.clone(),
                    &mut tasks,
                )?,
                token,
            ));
        }
        let (process, exit, streams, last_end, sent, has_health, is_spent, trace) =
            Default::default();
        Ok(Self {
            kit,
            folder,
            door,
            process,
            exit,
            news,
            tasks,
            streams,
            last_end,
            sent,
            has_health,
            is_spent,
            trace,
        })
    }

    /// Launches or dials the plugin, unless it is connected, and waits for its lanes.
    pub(super) async fn greet(&mut self) -> Result<(), Mismatch> {
        match (&self.kit.subject, &self.door) {
            _ if !self.streams.is_empty() => return Ok(()),
            (Subject::Command(words), Some((address, token))) if self.process.is_none() => {
                let named = [
                    ("HOOKWIRE_ADDRESS", &**address),
                    ("HOOKWIRE_TOKEN", token),
                    ("HOOKWIRE_PROFILE", PROFILE),
                ];
                let mut variables = named.map(|(name, value)| (name, value.into())).to_vec();
                variables.push(("HOOKWIRE_DATA_DIR", self.folder.path().into()));
                let process = self.process.insert(Process::start(words, &variables)?);
                let (_no_input, printed) =
                    (process.child.stdin.take(), process.child.stdout.take());
                process.keep_last_lines(printed);
            }
            (Subject::Server(connection), _) => {
                for lane in [Lane::Decisions, Lane::Observer] {
                    self.tasks
                        .spawn(streams::dial(connection.clone(), lane, self.news.0.clone()));
                }
            }
            (Subject::Command(_), _) => {}
        }
        self.expect(
            "a stream that starts with Hello",
            self.kit.start_within,
            |it| !it.streams.is_empty(),
        )
        .await?;
        self.wait(OTHER_LANE_WITHIN, |it| {
            it.lane(true).and(it.lane(false)).is_some()
        })
        .await
        .map(drop)
    }

    /// The stream for calls, or for observed events.
    fn lane(&self, is_call: bool) -> Option<&Stream> {
        let other = if is_call {
            Lane::Observer
        } else {
            Lane::Decisions
        };
        self.streams
            .iter()
            .rfind(|stream| stream.hello.lane() != other)
    }

    /// One of its hello's features, or one of the kit's words for what else that says.
    pub(super) fn declares(&self, feature: &str) -> bool {
        match feature {
            "calls" => self.lane(true).is_some(),
            "observing" => self.lane(false).is_some(),
            "concurrency" => self
                .lane(true)
                .is_some_and(|stream| stream.hello.max_in_flight > 1),
            "lanes" => self
                .lane(true)
                .zip(self.lane(false))
                .is_some_and(|(calls, observed)| calls.id != observed.id),
            _ => self
                .streams
                .iter()
                .any(|stream| stream.hello.features.iter().any(|it| it == feature)),
        }
    }

    /// Waits until the lane may be sent one more, and gives the most that it may hold and an id for it.
    pub(super) async fn make_room(&mut self, is_call: bool) -> Result<(usize, u64), Mismatch> {
        let has_room = |it: &Self| {
            it.lane(is_call).is_some_and(|stream| {
                let in_flight = it
                    .sent
                    .values()
                    .filter(|it| it.stream == stream.id && it.reply.is_none() && !it.is_excused);
                in_flight.count() < stream.hello.max_in_flight.max(1) as usize
            })
        };
        self.expect_answer(
            "a reply, and so room for the next delivery",
            is_call,
            has_room,
        )
        .await?;
        let limit = self.lane(is_call).map_or(0, |stream| {
            wire::content_limit(stream.hello.max_frame_bytes)
        });
        Ok((limit, self.sent.len() as u64 + 1))
    }

    /// Sends a frame that is to be answered.
    pub(super) fn deliver(
        &mut self,
        id: u64,
        label: &str,
        call: Option<(Hook, Call, Option<Bytes>)>,
        frame: Kind,
    ) {
        let stream = self.lane(call.is_some()).map_or(0, |stream| stream.id);
        self.sent
            .values_mut()
            .filter(|sent| sent.label == label)
            .for_each(|sent| sent.label.clear());
        self.sent.insert(
            id,
            Sent {
                label: label.to_owned(),
                call,
                stream,
                reply: None,
                is_excused: false,
            },
        );
        self.send(|it| it.id == stream, &frame);
    }

    pub(super) fn send(&mut self, is_meant: impl Fn(&Stream) -> bool, kind: &Kind) {
        for stream in self.streams.iter().filter(|stream| is_meant(stream)) {
            // If the stream has ended, that news is on its way.
            drop(stream.outbound.try_send(Frame {
                kind: Some(kind.clone()),
            }));
            self.trace.push(report::line(format!(
                "-> {} {}",
                lane_name(stream),
                kind.describe()
            )));
        }
    }

    pub(super) fn welcome(&self, config: &str) -> Kind {
        let data_dir = self
            .door
            .as_ref()
            .map(|_| self.folder.path().display().to_string())
            .unwrap_or_default();
        Kind::Welcome(v1::Welcome {
            plugin: "subject".to_owned(),
            profiles: [(
                PROFILE.to_owned(),
                v1::ProfileSettings {
                    config: config.to_owned().into(),
                    data_dir,
                },
            )]
            .into(),
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            features: [wire::GAP_REPLIES, wire::HEALTH, "from-a-later-version"]
                .map(str::to_owned)
                .into(),
        })
    }

    fn find(&self, label: &str) -> Option<(u64, &Sent)> {
        self.sent
            .iter()
            .find(|(_, sent)| sent.label == label)
            .map(|(&id, sent)| (id, sent))
    }

    /// A label that no delivery has stands for an id that was never sent.
    pub(super) fn cancel(&mut self, label: &str) {
        let (delivery_id, stream) = self
            .find(label)
            .map_or((u64::MAX / 2, None), |(id, sent)| (id, Some(sent.stream)));
        self.excuse(delivery_id);
        self.send(
            |it| stream.is_none_or(|id| id == it.id),
            &Kind::Cancel(v1::Cancel { delivery_id }),
        );
    }

    pub(super) fn excuse(&mut self, delivery_id: u64) {
        self.sent
            .entry(delivery_id)
            .and_modify(|sent| sent.is_excused = true);
    }

    pub(super) fn drain(&mut self) {
        self.is_spent = true;
        self.send(|_| true, &Kind::Drain(v1::Drain {}));
    }

    pub(super) fn close(&mut self) {
        self.is_spent = true;
        self.streams.clear();
        self.trace.push("-> the end of each stream".to_owned());
    }

    /// After a close, a launched plugin must exit or come back, and a server must take a new stream.
    pub(super) async fn expect_recovery(&mut self) -> Result<(), Mismatch> {
        if self.process.is_none() {
            return self.greet().await;
        }
        let has_recovered = |it: &Self| it.exit.is_some() || !it.streams.is_empty();
        self.expect(
            "it to exit, or to open a new stream",
            self.kit.patience,
            has_recovered,
        )
        .await
    }

    pub(super) async fn expect_health(&mut self) -> Result<(), Mismatch> {
        self.expect(
            "a Health for all profiles, after the Welcome",
            self.kit.patience,
            |it| it.has_health,
        )
        .await
    }

    pub(super) async fn expect_reply(&mut self, label: &str) -> Result<Reply, Mismatch> {
        let (id, is_call) = self
            .find(label)
            .map_or((0, true), |(id, sent)| (id, sent.call.is_some()));
        let reply = |it: &Self| it.sent.get(&id)?.reply.clone();
        self.expect_answer(
            &format!("a Reply to delivery {id} ({label})"),
            is_call,
            |it| reply(it).is_some(),
        )
        .await?;
        Ok(reply(self).unwrap_or_default())
    }

    async fn expect_answer(
        &mut self,
        wanted: &str,
        is_call: bool,
        is_met: impl Fn(&Self) -> bool,
    ) -> Result<(), Mismatch> {
        let is_over = |it: &Self| is_met(it) || it.lane(is_call).is_none();
        if !is_call && !self.wait(HELD_AFTER, is_over).await? {
            self.drain();
        }
        self.expect(wanted, self.kit.patience, is_over).await?;
        if is_met(self) {
            return Ok(());
        }
        self.wait(LAST_WORDS, |_| false).await?;
        Err(Mismatch::new(
            wanted,
            self.exit.as_ref().unwrap_or(&self.last_end),
        ))
    }

    pub(super) async fn settle(&mut self) -> Result<(), Mismatch> {
        self.wait(SETTLE, |_| false).await.map(drop)
    }

    pub(super) fn is_reusable(&self) -> bool {
        !self.is_spent
            && self
                .sent
                .values()
                .all(|sent| sent.reply.is_some() || sent.is_excused)
    }

    /// The trace since this was last called, and the process's last lines.
    pub(super) fn take_record(&mut self) -> (Vec<String>, Vec<String>) {
        (
            std::mem::take(&mut self.trace),
            self.process
                .as_ref()
                .map(Process::last_lines)
                .unwrap_or_default(),
        )
    }

    async fn expect(
        &mut self,
        wanted: &str,
        limit: Duration,
        is_met: impl Fn(&Self) -> bool,
    ) -> Result<(), Mismatch> {
        if self.wait(limit, is_met).await? {
            return Ok(());
        }
        Err(Mismatch::new(
            wanted,
            self.exit
                .clone()
                .unwrap_or_else(|| format!("nothing within {limit:?}")),
        ))
    }

    /// Takes news until the condition is met, or cannot be within `limit`. An error is a breach of the protocol.
    async fn wait(
        &mut self,
        limit: Duration,
        is_met: impl Fn(&Self) -> bool,
    ) -> Result<bool, Mismatch> {
        let mut deadline = Instant::now()
            + if self.exit.is_some() {
                limit.min(LAST_WORDS)
            } else {
                limit
            };
        while !is_met(self) {
            let running = self.process.as_mut().filter(|_| self.exit.is_none());
            tokio::select! {
                Some(news) = self.news.1.recv() => self.handle(news)?,
                Some(exit) = async { Some(running?.end().await) } => {
                    (self.exit, deadline) = (Some(exit), deadline.min(Instant::now() + LAST_WORDS));
                }
                () = sleep_until(deadline) => return Ok(false),
            }
        }
        Ok(true)
    }

    fn handle(&mut self, news: News) -> Result<(), Mismatch> {
        match news {
            News::Refused(mismatch) => return Err(mismatch),
            News::Opened(stream) => {
                self.note(format!("<- {} {:?}", lane_name(&stream), stream.hello));
                let id = stream.id;
                self.streams.push(stream);
                self.send(|it| it.id == id, &self.welcome(&self.kit.config));
            }
            News::Ended(id, why) => {
                self.note(format!("<- {why}"));
                self.streams.retain(|stream| stream.id != id);
                self.last_end = why;
            }
            News::Frame(id, PluginFrame { frame }) => {
                self.note(format!("<- {frame:?}"));
                match frame {
                    Some(plugin_frame::Frame::Reply(reply)) => self.handle_reply(id, reply)?,
                    Some(plugin_frame::Frame::Health(health)) => {
                        self.has_health |= health.profile.is_empty()
                    }
                    Some(plugin_frame::Frame::Hello(_)) | None => {}
                }
            }
        }
        Ok(())
    }

    fn handle_reply(&mut self, stream: u64, reply: Reply) -> Result<(), Mismatch> {
        let id = reply.delivery_id;
        let Some(sent) = self.sent.get_mut(&id).filter(|sent| sent.stream == stream) else {
            return Err(Mismatch::new(
                "a Reply that bears the id of a delivery on its stream",
                format!("id {id}"),
            ));
        };
        if sent.reply.is_some() {
            return Err(Mismatch::new(
                format!("one Reply to delivery {id} ({})", sent.label),
                "a second one",
            ));
        }
        let judged = sent
            .call
            .as_ref()
            .map(|(hook, powers, value)| reply.judge(hook, powers, value.as_deref()));
        if let Some(Err(failure)) =
            judged.filter(|it| it.as_ref().is_err_and(|it| it.cause == Cause::IllegalReply))
        {
            return Err(Mismatch::new(
                format!("a legal Reply to delivery {id} ({})", sent.label),
                failure.detail,
            ));
        }
        sent.reply = Some(reply);
        Ok(())
    }

    fn note(&mut self, line: String) {
        self.trace
            .extend((self.trace.len() < MAX_TRACE_LINES).then(|| report::line(line)));
    }
}

fn lane_name(stream: &Stream) -> &'static str {
    match stream.hello.lane() {
        Lane::Unspecified => "[both]",
        Lane::Decisions => "[decisions]",
        Lane::Observer => "[observer]",
    }
}
