//! The *pool*: the threads that do whatever is too large for the thread that decides.
//!
//! All work has an [`Owner`]. An owner's work takes at most [`THREADS_PER_OWNER`] of the pool's
//! threads, and owners that wait for a thread get one in turn. A busy profile therefore delays
//! only itself (promise P8). The threads are those of tokio's blocking pool.
//!
//! [`Share::run`] runs a function there, and [`Share::drive`] a future. A future that only
//! sometimes has large work says where it is to run through a [`Placement`].

mod placement;

use std::{
    collections::HashMap,
    future::pending,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{
    runtime,
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    task::spawn_blocking,
};

pub(crate) use self::placement::{Place, Placement};

/// A message above this size is handled in the pool. A smaller one takes so little time that the
/// way there and back would be most of it.
pub(crate) const LARGE_BYTES: usize = 64 << 10;
const THREADS: usize = 32;
pub(crate) const THREADS_PER_OWNER: usize = 2;
/// How many bytes each owner can [reserve](Share::try_reserve).
const ROOM_BYTES: usize = 256 << 20;

/// Whose work something is. A profile is several owners, so that a long redaction or a shadow never
/// holds up one of its decisions.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    /// The large calls of the profile with this name.
    Calls(String),
    /// The redaction of that profile's calls.
    Redactions(String),
    /// The calls to that profile's shadows, and their redaction.
    Shadows(String),
    /// The large frames of the sidecar whose handle is at this address.
    Sidecar(usize),
    /// Large batches of observed events. Each stream has one at a time, so streams take turns.
    Batches,
    /// The encoding of plans, and large reports about them.
    Plans,
    /// The passing on of invocations and callbacks, and of their results.
    Invocations,
    /// The admin service.
    Admin,
    /// The questions to the history from the callers whose tokens name just these profiles.
    History(Vec<String>),
    /// Reloads.
    Reloads,
    /// TLS handshakes.
    Handshakes,
    /// The dropping of large values that nobody needs any more.
    Freeing,
}

/// One broker's pool. Clones share the threads.
#[derive(Clone)]
pub(crate) struct Pool {
    threads: Arc<Semaphore>,
    /// An owner has an entry only while somebody holds its share.
    shares: Arc<Mutex<HashMap<Owner, Weak<ShareState>>>>,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            threads: Arc::new(Semaphore::new(THREADS)),
            shares: Arc::default(),
        }
    }
}

impl Pool {
    pub(crate) fn share(&self, owner: Owner) -> Share {
        let mut shares = self.shares.lock();
        if let Some(state) = shares.get(&owner).and_then(Weak::upgrade) {
            return Share(state);
        }
        let state = Arc::new(ShareState {
            pool: self.clone(),
            owner: owner.clone(),
            threads: Arc::new(Semaphore::new(THREADS_PER_OWNER)),
            room: Arc::new(Semaphore::new(ROOM_BYTES)),
        });
        shares.insert(owner, Arc::downgrade(&state));
        Share(state)
    }

    /// Drops `value` in the pool, because freeing many small parts takes long.
    pub(crate) fn free(&self, value: impl Send + 'static) {
        // Outside a runtime no decision can be held up, and the value is dropped here.
        if let Ok(runtime) = runtime::Handle::try_current() {
            let share = self.share(Owner::Freeing);
            runtime.spawn(async move {
                let turn = share.turn().await;
                spawn_blocking(move || drop((value, turn)));
            });
        }
    }
}

/// One owner's part of the pool.
#[derive(Clone)]
pub(crate) struct Share(Arc<ShareState>);

struct ShareState {
    pool: Pool,
    owner: Owner,
    threads: Arc<Semaphore>,
    room: Arc<Semaphore>,
}

/// The right to use one thread.
struct Turn {
    _of_owner: OwnedSemaphorePermit,
    _of_pool: OwnedSemaphorePermit,
    _share: Share,
}

impl Share {
    /// Runs `job` in the pool. If the future is dropped before the job's turn, the job never runs.
    /// A panic of the job goes on in the caller.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (mut caller, outcome) = oneshot::channel();
        let share = self.clone();
        // The wait has a task of its own. A caller may go unpolled for long, as a response does
        // whose reader has stalled, and must not sit on a turn that it has been given.
        tokio::spawn(async move {
            let turn = tokio::select! {
                biased;
                () = caller.closed() => return share.pool().free(job),
                turn = share.turn() => turn,
            };
            spawn_blocking(move || {
                // If the caller has left, the outcome is dropped here, within the turn.
                drop(caller.send(catch_unwind(AssertUnwindSafe(job))));
                drop(turn);
            });
        });
        match outcome.await {
            Ok(Ok(value)) => value,
            Ok(Err(panic)) => resume_unwind(panic),
            // The runtime is shutting down, and is about to drop the caller too.
            Err(_) => pending().await,
        }
    }

    /// Takes room for work of this size, unless the owner has too much under way. The room is
    /// counted for as long as the share is held.
    pub(crate) fn try_reserve(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let room = Arc::clone(&self.0.room);
        room.try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    /// Both queues are first in, first out. An owner has few jobs in the second, so that one serves
    /// the owners in turn.
    async fn turn(&self) -> Turn {
        Turn {
            _of_owner: acquire(&self.0.threads).await,
            _of_pool: acquire(&self.pool().threads).await,
            _share: self.clone(),
        }
    }
}

async fn acquire(threads: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    let permit = Arc::clone(threads).acquire_owned().await;
    permit.expect("the semaphore is never closed")
}

impl Drop for ShareState {
    fn drop(&mut self) {
        let mut shares = self.pool.shares.lock();
        // Another thread may have made the owner a new share already.
        let is_unused = |state: &Weak<Self>| state.strong_count() == 0;
        if shares.get(&self.owner).is_some_and(is_unused) {
            shares.remove(&self.owner);
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
