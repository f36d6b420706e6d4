//! The two halves of one gRPC stream to a plugin, whichever side has dialled.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use hookwire_core::exchange::{NextFrame, StreamId};
use hookwire_proto::{
    encoded::{self, Delivery, Frame},
    v1::{Health, Hello, PluginFrame, plugin_frame},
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
        self.registration.lock().clone_from(&hello.registration);
        let id = self.update(|exchange| exchange.handle_hello(hello, clock::now()));
        let half = || Half {
            sidecar: Arc::clone(self),
            id,
        };
        let outbound = Outbound {
            half: half(),
            max_event_bytes: wire::content_limit(hello.max_frame_bytes),
            resumes: false,
            timer: None,
        };
        (Inbound(half()), outbound)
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
    pub(crate) async fn read(self, mut frames: PluginFrames) -> Result<(), Status> {
        while let Some(frame) = frames.try_next().await? {
            self.handle(frame);
        }
        Ok(())
    }

    pub(crate) fn handle(&self, frame: PluginFrame) {
        let Half { sidecar, id } = &self.0;
        match frame.frame {
            Some(plugin_frame::Frame::Reply(reply)) => {
                sidecar.update(|exchange| exchange.handle_reply(*id, reply, clock::now()));
            }
            Some(plugin_frame::Frame::Health(health)) => self.handle_health(health),
            // A frame that this broker does not know comes from a newer protocol, and is ignored.
            Some(plugin_frame::Frame::Hello(_)) | None => {}
        }
    }

    fn handle_health(&self, health: Health) {
        let Half { sidecar, id } = &self.0;
        let is_about_all = health.profile.is_empty();
        if is_about_all {
            sidecar.update(|exchange| exchange.handle_health(*id));
        }
        // Keeping problems only for served profiles bounds their number.
        let is_served = sidecar.exchange().serves(&health.profile);

        let problems = &mut sidecar.process.lock().problems;
        if health.problem.is_empty() {
            problems.remove(&health.profile);
        } else if is_about_all || is_served {
            problems.insert(health.profile, wire::cut(health.problem, MAX_PROBLEM_BYTES));
        }
    }
}

/// Gives the frames for the plugin. HTTP/2 polls this only when it can write, so nothing leaves the
/// exchange just to wait in another buffer.
pub(crate) struct Outbound {
    half: Half,
    max_event_bytes: usize,
    /// Whether the last frame is a delivery that resumes its session after a retry.
    resumes: bool,
    /// Wakes the stream at the exchange's next timeout. Most streams never need one.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Outbound {
    /// Returns the frames, with each observed event trimmed to what the plugin accepts. The
    /// trimming is done in the pool.
    pub(crate) fn trimmed(self, pool: &Pool) -> impl Stream<Item = ToPlugin> + use<> {
        let share = self.half.sidecar.share(pool);
        stream::unfold((self, share), |(mut outbound, share)| async move {
            let frame = outbound.next_that_fits(&share).await?;
            let resumes = outbound.resumes;
            Some((ToPlugin { frame, resumes }, (outbound, share)))
        })
    }

    async fn next_that_fits(&mut self, share: &Share) -> Option<Frame> {
        let max_bytes = self.max_event_bytes;
        loop {
            let delivery = match self.next().await? {
                Frame::Delivery(delivery) if delivery.event.len() > max_bytes => delivery,
                fitting => return Some(fitting),
            };
            let whole = delivery.event;
            if let Some(event) = share.run(move || encoded::fit(&whole, max_bytes)).await {
                return Some(Frame::Delivery(Delivery { event, ..delivery }));
            }
            let Half {
                sidecar,
                id: stream,
            } = &self.half;
            sidecar.update(|exchange| exchange.handle_oversize(*stream, delivery.id));
        }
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
        let Half { sidecar, id } = &self.half;
        let mut driver = sidecar.driver.lock();
        let next = driver.exchange.poll_frame(*id, clock::now());
        driver.dispatch();
        match next {
            NextFrame::Send(frame) => {
                let resumes = driver.exchange.resumes(&frame);
                drop(driver);
                self.resumes = resumes;
                Poll::Ready(Some(frame))
            }
            NextFrame::End => Poll::Ready(None),
            NextFrame::Wait => {
                // The lock is still held, so no wake-up can come before the waker is in place.
                driver.wakers.retain(|(waiting, _)| waiting != id);
                driver.wakers.push((*id, context.waker().clone()));
                let timeout = driver.exchange.next_timeout(*id);
                drop(driver);
                if let Some(timeout) = timeout {
                    self.wake_at(timeout, context);
                }
                Poll::Pending
            }
        }
    }
}
