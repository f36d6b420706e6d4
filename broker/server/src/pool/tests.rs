//! Tests where work runs, and in what order.

use std::{
    sync::mpsc,
    thread::{self, ThreadId},
};

use futures::{FutureExt, future::join_all};
use tokio::task::yield_now;

use super::*;

/// Takes all of an owner's threads, until the result is dropped.
pub(crate) async fn occupy(pool: &Pool, owner: Owner) -> impl Send + use<> {
    let share = pool.share(owner);
    let mut turns = Vec::new();
    for _ in 0..THREADS_PER_OWNER {
        turns.push(share.turn().await);
    }
    turns
}

fn calls(profile: impl ToString) -> Owner {
    Owner::Calls(profile.to_string())
}

fn here() -> ThreadId {
    thread::current().id()
}

/// Says on which thread it is dropped.
struct Witness(Option<oneshot::Sender<ThreadId>>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.take().unwrap().send(here()).unwrap();
    }
}

#[tokio::test]
async fn an_owners_backlog_holds_up_no_other_owner() {
    let pool = Pool::default();
    let mut releases = Vec::new();
    let mut backlog = Vec::new();
    for _ in 0..2 * THREADS {
        let (release, released) = mpsc::sync_channel::<()>(0);
        let share = pool.share(calls("noisy"));
        releases.push(release);
        backlog.push(tokio::spawn(async move {
            share.run(move || released.recv().is_err()).await
        }));
    }
    yield_now().await;

    assert_ne!(pool.share(calls("quiet")).run(here).await, here());
    assert!(!backlog.iter().any(|job| job.is_finished()));
    drop(releases);
    join_all(backlog).await;
}

#[tokio::test]
async fn owners_take_turns_when_threads_are_short() {
    let pool = Pool::default();
    let all_but_one = pool.threads.acquire_many(THREADS as u32 - 1).await;
    let order = Arc::new(Mutex::new(String::new()));
    let last = pool.threads.acquire().await;

    let jobs = "aaaaaaaab".chars().map(|owner| {
        let share = pool.share(calls(owner));
        let order = Arc::clone(&order);
        async move { share.run(move || order.lock().push(owner)).await }
    });
    let releasing = async {
        yield_now().await;
        drop(last);
    };
    tokio::join!(join_all(jobs), releasing);
    assert_eq!(order.lock().find('b'), Some(THREADS_PER_OWNER));
    drop(all_but_one);
}

#[tokio::test]
async fn a_job_that_is_given_up_never_runs_and_is_dropped_in_the_pool() {
    let pool = Pool::default();
    let _busy = occupy(&pool, calls("work")).await;
    let (witness, dropped_on) = oneshot::channel();
    let witness = Witness(Some(witness));
    let share = pool.share(calls("work"));
    let job = share.run(move || std::mem::forget(witness));
    assert!(job.now_or_never().is_none());
    assert_ne!(dropped_on.await.unwrap(), here());
}

#[tokio::test]
async fn a_future_runs_where_it_asks_to() {
    let placement = Arc::new(Placement::default());
    let own = Arc::clone(&placement);
    let travelling = async move {
        let at_first = here();
        own.move_to_pool().await;
        yield_now().await;
        let moved = here();
        std::future::poll_fn(|context| own.poll_move(context, Place::Home)).await;
        [at_first, moved, here()]
    };
    let share = Pool::default().share(calls("work"));
    let threads = share.follow(&placement, travelling.boxed()).await;
    assert_eq!(threads.map(|thread| thread == here()), [true, false, true]);
}

#[test]
fn each_owner_has_its_own_room_and_an_idle_one_is_forgotten() {
    let pool = Pool::default();
    let share = pool.share(calls("noisy"));
    let _all = share.try_reserve(ROOM_BYTES).unwrap();
    assert!(pool.share(calls("noisy")).try_reserve(1).is_none());
    assert!(pool.share(calls("quiet")).try_reserve(1).is_some());
    assert_eq!(pool.shares.lock().len(), 1);
}
