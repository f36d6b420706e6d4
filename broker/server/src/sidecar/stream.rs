//! The two halves of one gRPC stream to a plugin, whichever side has dialled.

use std::{
    collections::VecDeque,
    future::poll_fn,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future::BoxFuture};
use hookwire_core::exchange::{NextFrame, Sending, StreamId};
use hookwire_home::framing::WRITE_BYTES;
use hookwire_proto::{
    encoded::{self, Delivery, Frame},
    v1::{Health, Hello, Lane, PluginFrame, Reply, plugin_frame},
    wire,
};
use tokio::time::{Sleep, sleep_until, timeout};
use tonic::Status;

use super::Sidecar;
use crate::{
    clock,
    framing::{Decoded, ToPlugin},
    pool::{Owner, Pool, Share},
};

/// How long a plugin may take to send its first frame.
pub(crate) const HELLO_WITHIN: Duration = Duration::from_secs(10);
const MAX_PROBLEM_BYTES: usize = 1024;
/// How many frames are taken from the exchange in one hold of its lock.
const MAX_FRAMES_PER_LOCK: usize = 64;

/// The frames that a plugin sends. Whatever reads them runs in the pool while it has a large one.
pub(crate) type PluginFrames = Decoded<PluginFrame>;

/// Reads a stream's first frame, which must be a `Hello`.
pub(crate) async fn read_hello(frames: &mut PluginFrames) -> Result<Hello, Status> {
    if let Ok(first) = timeout(HELLO_WITHIN, frames.try_next()).await
        && let Some(first) = first?
        && let Some(plugin_frame::Frame::Hello(hello)) = first.frame
    {
        return Ok(hello);
    }
    Err(Status::invalid_argument(
        "a plugin must send Hello first, within 10 seconds",
    ))
}

impl Sidecar {
    /// Returns the share of the pool that handles the sidecar's large frames.
    pub(crate) fn share(self: &Arc<Self>, pool: &Pool) -> Share {
        pool.share(Owner::Sidecar(Arc::as_ptr(self).addr()))
    }

    /// Opens a stream for the plugin that has sent `hello`.
    pub(crate) fn attach(self: &Arc<Self>, hello: &Hello) -> (Inbound, Outbound) {
        self.note_declarations(hello);
        let id = self.update(|exchange| exchange.handle_hello(hello, clock::now()));
        let half = || Half {
            sidecar: Arc::clone(self),
            id,
        };
        let outbound = Outbound {
            half: half(),
            max_event_bytes: wire::content_limit(hello.max_frame_bytes),
            taken: VecDeque::new(),
            timer: None,
        };
        (Inbound(half()), outbound)
    }

    fn note_declarations(&self, hello: &Hello) {
        let mut declared = self.declared.lock().clone();
        let features = &hello.features;
        if features.iter().any(|feature| feature == wire::INVOCATIONS) {
            declared.provisions = Some(Arc::new(hello.provisions.clone().unwrap_or_default()));
        }
        // A plugin need not repeat its hooks on the one lane that carries none.
        if hello.lane() != Lane::Invocations {
            declared.registration.clone_from(&hello.registration);
        }
        let earlier = mem::replace(&mut *self.declared.lock(), declared.clone());
        if let Some(watcher) = self.on_declared.get().filter(|_| earlier != declared) {
            watcher.notify_one();
        }
    }
}

/// One direction of a stream. tonic reports the end of a connection by dropping its body, so the
/// stream closes when either half is dropped. What was in flight then returns to the queue.
struct Half {
    sidecar: Arc<Sidecar>,
    id: StreamId,
}

impl Drop for Half {
    fn drop(&mut self) {
        self.sidecar
            .update(|exchange| exchange.handle_disconnect(self.id, clock::now()));
    }
}

/// Takes the frames that the plugin sends.
pub(crate) struct Inbound(Half);

impl Inbound {
    /// Reads frames until the plugin ends the stream, or the stream breaks.
    pub(crate) async fn read(&self, mut frames: PluginFrames) -> Result<(), Status> {
        // The replies that have come together are handed over together.
        let mut replies = Vec::new();
        poll_fn(|context| {
            loop {
                let next = match frames.poll_next_unpin(context) {
                    Poll::Ready(Some(Ok(PluginFrame {
                        frame: Some(plugin_frame::Frame::Reply(reply)),
                    }))) => {
                        replies.push(reply);
                        continue;
                    }
                    next => next,
                };
                if !replies.is_empty() {
                    self.handle_replies(replies.drain(..));
                }
                match ready!(next?) {
                    Some(frame) => self.handle(frame),
                    None => return Poll::Ready(Ok(())),
                }
            }
        })
        .await
    }

    pub(crate) fn handle(&self, frame: PluginFrame) {
        match frame.frame {
            Some(plugin_frame::Frame::Reply(reply)) => self.handle_replies([reply]),
            Some(plugin_frame::Frame::Health(health)) => self.handle_health(health),
            // A frame that this broker does not know comes from a newer protocol, and is ignored.
            Some(plugin_frame::Frame::Hello(_)) | None => {}
        }
    }

    fn handle_replies(&self, replies: impl IntoIterator<Item = Reply>) {
        let Half { sidecar, id } = &self.0;
        sidecar.update(|exchange| {
            let now = clock::now();
            for reply in replies {
                exchange.handle_reply(*id, reply, now);
            }
        });
    }

    fn handle_health(&self, mut health: Health) {
        let Half { sidecar, id } = &self.0;
        let is_about_all = health.profile.is_empty();
        if is_about_all {
            sidecar.update(|exchange| exchange.handle_health(*id));
        }
        if health.leaving {
            sidecar.update(|exchange| exchange.handle_leaving(*id));
        }
        // Keeping reports only for served profiles bounds their number.
        let is_served = sidecar.exchange().serves(&health.profile);

        let reports = &mut sidecar.process.lock().reports;
        if health.problem.is_empty() && health.warning.is_empty() && !health.busy {
            reports.remove(&health.profile);
        } else if is_about_all || is_served {
            health.problem = wire::cut(health.problem, MAX_PROBLEM_BYTES);
            health.warning = wire::cut(health.warning, MAX_PROBLEM_BYTES);
            reports.insert(health.profile.clone(), health);
        }
    }
}

/// Gives the frames for the plugin. HTTP/2 polls this only when it can write, so no more than one
/// write leaves the exchange just to wait in another buffer.
pub(crate) struct Outbound {
    half: Half,
    max_event_bytes: usize,
    /// The frames that have been taken from the exchange for the present write.
    taken: VecDeque<Sending>,
    /// Wakes the stream at the exchange's next timeout. Most streams never need one.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Outbound {
    /// Returns the frames, with each observed event trimmed to what the plugin accepts. The
    /// trimming is done in the pool.
    pub(crate) fn trimmed(mut self, pool: &Pool) -> impl Stream<Item = ToPlugin> + use<> {
        let share = self.half.sidecar.share(pool);
        let mut trimming: Option<BoxFuture<Option<ToPlugin>>> = None;
        futures::stream::poll_fn(move |context| {
            loop {
                if let Some(work) = &mut trimming {
                    let trimmed = ready!(work.poll_unpin(context));
                    trimming = None;
                    if trimmed.is_some() {
                        return Poll::Ready(trimmed);
                    }
                }
                match ready!(self.poll_frame(context)) {
                    Some(Sending {
                        frame: Frame::Delivery(delivery),
                        resumes,
                        following,
                    }) if delivery.event.len() > self.max_event_bytes => {
                        debug_assert!(following.is_empty(), "a batch fits its stream's frames");
                        trimming = Some(self.trim(delivery, resumes, share.clone()).boxed());
                    }
                    fitting => return Poll::Ready(fitting.map(ToPlugin)),
                }
            }
        })
    }

    /// Gives `None` if a gap has had to take the event's place.
    fn trim(
        &self,
        delivery: Delivery,
        resumes: bool,
        share: Share,
    ) -> impl Future<Output = Option<ToPlugin>> + use<> {
        let (sidecar, stream) = (Arc::clone(&self.half.sidecar), self.half.id);
        let max_bytes = self.max_event_bytes;
        async move {
            let whole = delivery.event;
            let Some(event) = share.run(move || encoded::fit(&whole, max_bytes)).await else {
                sidecar.update(|exchange| exchange.handle_oversize(stream, delivery.id));
                return None;
            };
            let frame = Frame::Delivery(Delivery { event, ..delivery });
            Some(ToPlugin(Sending {
                resumes,
                ..frame.into()
            }))
        }
    }

    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Option<Sending>> {
        if self.taken.is_empty() {
            ready!(self.poll_exchange(context));
        }
        Poll::Ready(self.taken.pop_front())
    }

    /// Takes the frames for one write. Is ready with none once the stream is to end.
    fn poll_exchange(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Half { sidecar, id } = &self.half;
        let mut driver = sidecar.driver.lock();
        let now = clock::now();
        // An event that may have to go back to the exchange must be the last, or others would pass.
        let mut room = WRITE_BYTES.min(self.max_event_bytes);
        let mut has_ended = false;
        while room > 0 && self.taken.len() < MAX_FRAMES_PER_LOCK {
            let next = driver.exchange.poll_frame(*id, now);
            has_ended = next == NextFrame::End;
            let NextFrame::Send(sending) = next else {
                break;
            };
            room = room.saturating_sub(sending.event_bytes());
            self.taken.push_back(sending);
        }
        if has_ended || !self.taken.is_empty() {
            driver.dispatch();
            return Poll::Ready(());
        }

        // The lock is still held, so no wake-up can come before the waker is in place.
        driver.wakers.retain(|(waiting, _)| waiting != id);
        driver.wakers.push((*id, context.waker().clone()));
        driver.dispatch();
        let timeout = driver.exchange.next_timeout(*id);
        drop(driver);
        if let Some(timeout) = timeout {
            self.wake_at(timeout, context);
        }
        Poll::Pending
    }

    /// Has the task polled again at `timeout`.
    fn wake_at(&mut self, timeout: Instant, context: &mut Context<'_>) {
        let timeout = timeout.into();
        let timer = self
            .timer
            .get_or_insert_with(|| Box::pin(sleep_until(timeout)));
        if timer.deadline() != timeout {
            timer.as_mut().reset(timeout);
        }
        if timer.as_mut().poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
    }
}

impl Stream for Outbound {
    type Item = Frame;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Frame>> {
        self.poll_frame(context).map(|next| Some(next?.frame))
    }
}
