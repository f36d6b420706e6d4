//! What the store on NATS does beyond the contract of every store. Each test starts real servers.

mod faults;
mod layout;
mod upgrade;

use std::time::Duration;

use async_nats::jetstream::{self, Context, stream::Info};
use futures::TryStreamExt;
use hookwire_core::{item::Item, limits::Retention};
use tokio::{
    runtime::Builder,
    time::{sleep, timeout},
};

use super::message::{self, Content};
use crate::{
    sidecar::{StoreStatus, test_observer::numbered},
    store::tests::{Backend, Rig, nats_server::NatsServer, until},
};

/// The stream of the rig's queue.
const STREAM: &str = "test~alpha~audit~v2";

fn rig_on(server: NatsServer, partitions: u32) -> Rig {
    Rig::new(Backend::Nats { server, partitions }, Retention::default())
}

fn server(rig: &mut Rig) -> &mut NatsServer {
    let Backend::Nats { server, .. } = &mut rig.backend else {
        unreachable!("these tests run on NATS");
    };
    server
}

/// Returns the message in which a broker would publish the rig's event with this number.
fn numbered_message(number: u64) -> message::Message {
    let Item::Event(event) = numbered(0, number, false) else {
        unreachable!("this is an event");
    };
    message::encode(Content::Event(event.encoded), "alpha", 1000)
}

/// Does to a server what an operator or another broker might. `act` is repeated until it succeeds.
fn on_nats<T>(server: &NatsServer, act: impl AsyncFn(&Context) -> anyhow::Result<T>) -> T {
    let mut last_error = None;
    let attempts = async {
        let mut jetstream = jetstream::new(async_nats::connect(&server.url).await.unwrap());
        jetstream.set_timeout(Duration::from_secs(2));
        loop {
            match act(&jetstream).await {
                Ok(value) => return value,
                Err(error) => last_error = Some(error),
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let outcome = runtime.block_on(async { timeout(Duration::from_secs(90), attempts).await });
    outcome.unwrap_or_else(|_| panic!("{last_error:?}"))
}

async fn all_streams(jetstream: &Context) -> anyhow::Result<Vec<Info>> {
    Ok(jetstream.streams().try_collect().await?)
}

/// Returns what `status` would say about the rig's queue.
fn status(rig: &Rig) -> Option<StoreStatus> {
    rig.observer.sidecar.stored.lock().get(&0).cloned()
}

fn until_problem(rig: &Rig, words: &str) {
    until(&format!("status says {words}"), || {
        let problem = status(rig).and_then(|status| status.problem);
        problem.is_some_and(|problem| problem.contains(words))
    });
}

fn until_well(rig: &Rig) {
    until("the queue works", || {
        status(rig).is_some_and(|status| status.problem.is_none())
    });
}
