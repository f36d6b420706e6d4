//! Polls futures and streams in the pool, always or only while they have large work.
//!
//! The same code thus serves small messages and large ones, and nothing that it does with a large
//! one can be overlooked. Each poll is one job, so a future that waits takes no thread.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures::{FutureExt, Stream, StreamExt, stream};
use scopeguard::ScopeGuard;
use tokio::sync::Notify;

use super::Share;

/// Where a future is polled.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    /// On the thread of the task that awaits the future.
    Home,
    Pool,
}

/// Where one future is polled, and where it wants to be. The future shares this with whoever polls
/// it. A future starts at home.
#[derive(Default)]
pub(crate) struct Placement {
    wants_pool: AtomicBool,
    is_in_pool: AtomicBool,
}

impl Placement {
    /// Is ready once the future is polled at `place`.
    pub(crate) fn poll_move(&self, context: &Context<'_>, place: Place) -> Poll<()> {
        let wants_pool = place == Place::Pool;
        self.wants_pool.store(wants_pool, Relaxed);
        if self.is_in_pool.load(Relaxed) == wants_pool {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    /// Has the rest of the future's work done in the pool.
    pub(crate) async fn move_to_pool(&self) {
        poll_fn(|context| self.poll_move(context, Place::Pool)).await;
    }

    /// Decides for a future that has not started that it is to start in the pool.
    pub(crate) fn start_in_pool(&self) {
        self.wants_pool.store(true, Relaxed);
    }

    pub(crate) fn wants_pool(&self) -> bool {
        self.wants_pool.load(Relaxed)
    }

    /// Polls `future` here. Returns `None` as soon as the future wants to be in the pool.
    pub(crate) async fn run_at_home<F: Future + Unpin>(&self, future: &mut F) -> Option<F::Output> {
        self.is_in_pool.store(false, Relaxed);
        poll_fn(|context| {
            if !self.wants_pool()
                && let Poll::Ready(output) = future.poll_unpin(context)
            {
                return Poll::Ready(Some(output));
            }
            if self.wants_pool() {
                return Poll::Ready(None);
            }
            Poll::Pending
        })
        .await
    }
}

impl Share {
    /// Runs all of `future` in the pool.
    pub(crate) async fn drive<F>(&self, future: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let placement = Placement::default();
        placement.start_in_pool();
        self.follow(&placement, Box::pin(future)).await
    }

    /// Runs `future`, at each moment where its `placement` says.
    pub(crate) async fn follow<F>(&self, placement: &Placement, mut future: F) -> F::Output
    where
        F: Future<Output: Send> + Unpin + Send + 'static,
    {
        loop {
            if let Some(output) = placement.run_at_home(&mut future).await {
                return output;
            }
            match self.run_in_pool(placement, future).await {
                Left::Done(output) => return output,
                Left::ForHome(unfinished) => future = unfinished,
            }
        }
    }

    /// Does for a stream what [`follow`](Self::follow) does for a future.
    pub(crate) fn follow_stream<S>(
        self,
        placement: Arc<Placement>,
        items: S,
    ) -> impl Stream<Item = S::Item> + use<S>
    where
        S: Stream<Item: Send> + Send + 'static,
    {
        let start = (self, placement, Box::pin(items));
        stream::unfold(start, |(share, placement, items)| async move {
            let (item, rest) = share.follow(&placement, items.into_future()).await;
            Some((item?, (share, placement, rest)))
        })
    }

    async fn run_in_pool<F>(&self, placement: &Placement, mut future: F) -> Left<F>
    where
        F: Future<Output: Send> + Unpin + Send + 'static,
    {
        placement.is_in_pool.store(true, Relaxed);
        let woken = Arc::new(Woken::default());
        loop {
            let waker = Waker::from(Arc::clone(&woken));
            let poll_once = move || {
                let poll = future.poll_unpin(&mut Context::from_waker(&waker));
                (future, poll)
            };
            let (unfinished, poll) = self.run(poll_once).await;
            if let Poll::Ready(output) = poll {
                return Left::Done(output);
            }
            if !placement.wants_pool() {
                return Left::ForHome(unfinished);
            }

            // If the caller gives up during the wait, the future still holds its large values.
            let waiting = scopeguard::guard(unfinished, |future| self.pool().free(future));
            woken.0.notified().await;
            future = ScopeGuard::into_inner(waiting);
        }
    }
}

/// How a future has left the pool.
enum Left<F: Future> {
    Done(F::Output),
    ForHome(F),
}

/// Keeps a wake-up that comes while the future is still being polled.
#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
