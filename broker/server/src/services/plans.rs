//! The plan, as each gateway is sent it.
//!
//! A plan grows with the number of profiles. It is narrowed and encoded in the pool, once for each
//! deployment and token, and all gateways are sent the same bytes.

use std::{
    collections::HashMap,
    future::ready,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use futures::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    future::{BoxFuture, Shared},
};
use hookwire_core::{access::TokenDigest, id};
use hookwire_proto::v1::WatchPlanResponse;
use parking_lot::Mutex;
use prost::Message;
use tonic::Status;

use super::caller::Caller;
use crate::{deployment::Deployment, pool::Owner};

#[derive(Clone)]
struct EncodedPlan {
    /// An encoded `WatchPlanResponse`.
    response: Bytes,
    /// A hash of the response, which is quick to compare.
    digest: String,
}

type Encoding = Shared<BoxFuture<'static, Result<EncodedPlan, Status>>>;

/// The encoded plans of the latest deployment.
#[derive(Default)]
pub(super) struct Plans(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    deployment: Weak<Deployment>,
    /// The callers on the Unix socket have no token.
    by_token: HashMap<Option<TokenDigest>, Encoding>,
}

impl Plans {
    /// Returns the responses for one gateway: the plan of each deployment in which it has changed.
    pub(super) fn changes<S: Stream<Item = Arc<Deployment>>>(
        self: Arc<Self>,
        caller: Caller,
        deployments: S,
    ) -> impl Stream<Item = Result<Bytes, Status>> + use<S> {
        let plans = deployments.then(move |deployment| self.encoding(deployment, caller));
        // Many a new deployment has the same plan as the one before.
        let mut last_sent = String::new();
        plans.try_filter_map(move |plan| {
            let has_changed = plan.digest != last_sent;
            last_sent = plan.digest;
            ready(Ok(has_changed.then_some(plan.response)))
        })
    }

    fn encoding(&self, deployment: Arc<Deployment>, caller: Caller) -> Encoding {
        let mut cache = self.0.lock();
        if cache.deployment.as_ptr() != Arc::as_ptr(&deployment) {
            cache.deployment = Arc::downgrade(&deployment);
            cache.by_token.clear();
        }
        let token = match caller {
            Caller::Local => None,
            Caller::Bearer(_, token) => Some(token),
        };
        let entry = cache.by_token.entry(token);
        entry.or_insert_with(|| start(deployment, caller)).clone()
    }
}

/// The encoding has a task of its own, so that a stalled gateway keeps no deployment alive.
fn start(deployment: Arc<Deployment>, caller: Caller) -> Encoding {
    let share = deployment.sidecars.lifecycle.pool.share(Owner::Plans);
    let task = tokio::spawn(async move { share.run(move || encode(&deployment, caller)).await });
    let encoding = task.map(|ended| ended.map_err(|error| Status::internal(error.to_string()))?);
    encoding.boxed().shared()
}

fn encode(deployment: &Deployment, caller: Caller) -> Result<EncodedPlan, Status> {
    let plan = deployment.table.plan_for(caller.scope(&deployment.config)?);
    let response = WatchPlanResponse { plan: Some(plan) }.encode_to_vec();
    Ok(EncodedPlan {
        digest: id::derived(&[&response]),
        response: response.into(),
    })
}
