//! One request for a decision, however it came.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use hookwire_proto::{
    names,
    v1::{DecideRequest, DecideResponse, Decision, Event, StalePlan, decide_response::Answer},
    wire,
};
use tonic::Status;

use super::callers::Caller;
use crate::{
    config::Scope,
    control::Control,
    decision::{self, Terms, Transcript},
    routing::{FOREIGN, Table},
};

const MAX_MARGIN: Duration = Duration::from_millis(25);

/// Why a request got no decision.
enum Undecided {
    Stale(StalePlan),
    UnknownHook(String),
    Foreign { withholds: bool },
}

/// A call on a stream, where an error would end every session's calls. The box keeps the future small, as it is moved often.
pub(super) async fn streamed(
    table: Arc<Table>,
    caller: Caller,
    mut request: Box<DecideRequest>,
) -> Result<DecideResponse, Status> {
    Ok(response(
        match decide(&table, caller.scope(&table)?, &mut request, None).await {
            Ok(decision) => Answer::Decision(decision),
            Err(Undecided::Stale(stale)) => Answer::StalePlan(stale),
            // No guard can be configured for a hook that we lack.
            Err(Undecided::UnknownHook(_)) => Answer::Decision(Decision::allow()),
            Err(Undecided::Foreign { withholds }) => {
                let mut decision = Decision::allow();
                decision.refuse(FOREIGN, withholds);
                Answer::Decision(decision)
            }
        },
    ))
}

/// A unary call, for which the broker also does what a full client would do afterwards.
pub(super) async fn unary(
    control: Arc<Control>,
    caller: Caller,
    mut request: DecideRequest,
) -> Result<DecideResponse, Status> {
    let (
        table,
        DecideRequest {
            standalone,
            explain,
            dry_run,
            ..
        },
    ) = (control.table(), &request);
    let (is_standalone, is_explained, is_dry_run, scope) =
        (*standalone, *explain, *dry_run, caller.scope(&table)?);
    request.event.iter_mut().for_each(Event::take_own_ids);
    let mut said = Transcript::new();
    let decision = match decide(
        &table,
        scope,
        &mut request,
        is_explained.then_some(&mut said),
    )
    .await
    {
        Err(Undecided::UnknownHook(message)) => return Err(Status::invalid_argument(message)),
        Err(Undecided::Foreign { .. }) => return Err(Status::permission_denied(FOREIGN)),
        Err(Undecided::Stale(stale)) => return Ok(response(Answer::StalePlan(stale))),
        Ok(decided) => decided,
    };

    let mut event = request.event.unwrap_or_default();
    let profile = table.known(&event.profile).filter(|_| !is_dry_run);
    let shadows = profile
        .map(|profile| decision::ask_shadows(&table, &profile, &event))
        .unwrap_or_default();
    let mut explanation = Vec::new();
    if is_explained {
        let heard = [(decision.clone(), said)]
            .into_iter()
            .chain(join_all(shadows).await.into_iter().flatten());
        explanation = decision::explain(&table, scope, &event, &heard.collect::<Vec<_>>());
    }
    if !is_dry_run
        && table
            .plan
            .hook(&event.profile, &event.hook)
            .is_some_and(|it| !it.observers.is_empty())
    {
        let hook = &table.config.catalogue.hooks[&event.hook];
        if decision.is_decided() {
            event.settle(&hook.field, decision.clone());
        }
        // Here the answer is only an acknowledgement, so it may wait for the disk. A decision never does.
        let is_awaited = !decision.is_decided() && table.is_durable(&event);
        if let Some(accepted) = control
            .dispatcher
            .publish_now(event, is_standalone)
            .filter(|_| is_awaited)
        {
            drop(
                tokio::time::timeout(Duration::from_millis(hook.budget_ms.into()) / 2, accepted)
                    .await,
            );
        }
    }
    Ok(DecideResponse {
        explanation,
        ..response(Answer::Decision(decision))
    })
}

fn response(answer: Answer) -> DecideResponse {
    DecideResponse {
        answer: Some(answer),
        explanation: Vec::new(),
    }
}

/// A block that no other broker would word the same way. Replicas, which share a path and a configuration, agree.
fn answer_probe(table: &Table, event: &Event) -> Decision {
    let broker = crate::digest_id(&[
        &table.config.folder.display().to_string(),
        &table.config.digest,
    ]);
    let reason = format!(
        "this call is a test: probe {} of profile `{}` reached {broker}.",
        event.call_id, event.profile
    );
    let mut decision = Decision::allow();
    decision.refuse(&reason, false);
    decision
}

/// Decides the request's event, and leaves the final value in its payload.
async fn decide(
    table: &Table,
    scope: &Scope,
    request: &mut DecideRequest,
    transcript: Option<&mut Transcript>,
) -> Result<Decision, Undecided> {
    let (event, hooks) = (
        request.event.get_or_insert_default(),
        &table.config.catalogue.hooks,
    );
    // Only the broker says what was decided.
    event.decision = None;
    let Some(hook) = hooks.get(&event.hook) else {
        return Err(Undecided::UnknownHook(names::unknown(
            "hook",
            &event.hook,
            hooks.keys().map(String::as_str),
        )));
    };
    if !scope.has(&event.profile) {
        return Err(Undecided::Foreign {
            withholds: hook.withholds(),
        });
    }
    if !request.plan_id.is_empty() && request.plan_id != table.plan.id {
        return Err(Undecided::Stale(StalePlan {
            current_plan_id: table.plan.id.clone(),
        }));
    }
    if request.probe {
        return Ok(answer_probe(table, event));
    }
    crate::stamp(event);
    let limit = Some(request.time_left_ms)
        .filter(|&left| left > 0)
        .map_or(hook.budget_ms, |it| it.min(hook.budget_ms));
    let limit = Duration::from_millis(limit.into());
    let terms = Terms {
        // The margin lets our verdict, which names the plugin at fault, reach the caller before it gives up on us.
        budget: limit - (limit / 10).min(MAX_MARGIN),
        max_answer_bytes: wire::content_limit(request.max_frame_bytes),
        is_dry_run: request.dry_run,
        transcript,
    };
    let decision = decision::verdict(table, hook, event, terms).await;
    tracing::debug!(hook = event.hook, profile = ?event.profile, verdict = decision.verdict().name(), by = decision.decided_by);
    Ok(decision)
}
