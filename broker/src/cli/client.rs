//! How commands reach a running broker.
//!
//! Every wait here has a limit, so a frozen broker cannot hang a command. An error that has a
//! remedy takes the form "cause; remedy".

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use hookwire_core::id;
use hookwire_home::{
    Home,
    channel::{Channel, root_cause},
    check_socket_paths,
};
use hookwire_proto::{
    COMMAND_LABEL,
    v1::{
        Consideration, DecideRequest, Decision, Event, Plan, Source, StatusRequest, StatusResponse,
        admin_service_client::AdminServiceClient, decide_response::Answer,
        gateway_service_client::GatewayServiceClient,
    },
    wire,
};
use hookwire_sdk::Gateway;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, Status};

/// How long a broker may take over a request that involves no plugin.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) async fn dial(home: &Home, service: &str) -> Result<Channel> {
    let connection = home.connection(service);
    // The length of the home's path matters only if the broker is on this machine.
    if connection.address() == home.target(service) {
        check_socket_paths(home)?;
    }
    match connection.dial().await {
        Ok(channel) => Ok(channel),
        Err(status) => bail!(
            "no broker answers at {}; start one with `hookwire serve`, or set HOOKWIRE_HOME to its \
             home",
            status.message().trim_start_matches("unix://")
        ),
    }
}

/// Whether the admin service is that of the home's own broker, whose files are in the home.
pub(super) fn is_local(home: &Home) -> bool {
    home.connection("admin").address() == home.target("admin")
}

/// Connects to the admin service.
pub(super) async fn admin(home: &Home) -> Result<AdminServiceClient<Channel>> {
    let channel = dial(home, "admin").await?;
    Ok(AdminServiceClient::new(channel).max_decoding_message_size(wire::MAX_FRAME_BYTES))
}

/// Waits up to `limit` for the broker's answer to `call`.
pub(super) async fn answer<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T> {
    match timeout(limit, call).await {
        Ok(Ok(response)) => Ok(response.into_inner()),
        Ok(Err(status)) => Err(explain(&status)),
        Err(_) => Err(unresponsive()),
    }
}

/// Turns a failed call into a message for the user.
pub(super) fn explain(status: &Status) -> anyhow::Error {
    match status.code() {
        // The broker has refused the request, and its own words say why.
        Code::InvalidArgument
        | Code::NotFound
        | Code::FailedPrecondition
        | Code::PermissionDenied
        | Code::Unauthenticated => {
            anyhow!("{}", status.message())
        }
        Code::Unimplemented => {
            anyhow!("the broker is too old for this command; restart it with this version")
        }
        _ => anyhow!(
            "the broker gave no answer ({}); see `hookwire status`",
            root_cause(status)
        ),
    }
}

fn unresponsive() -> anyhow::Error {
    anyhow!("the broker is not responding; see whether it is stopped, and restart it")
}

/// Returns the broker's status.
pub(super) async fn status(home: &Home) -> Result<StatusResponse> {
    let Ok(client) = timeout(ANSWER_TIMEOUT * 2, admin(home)).await else {
        return Err(unresponsive());
    };
    answer(ANSWER_TIMEOUT, client?.status(StatusRequest {})).await
}

/// Returns the status as soon as the broker is ready, or else the last result within `limit`.
pub(super) async fn status_when_ready(home: &Home, limit: Duration) -> Result<StatusResponse> {
    // Waiting cannot help with this failure.
    check_socket_paths(home)?;

    let started = Instant::now();
    loop {
        let result = status(home).await;
        let is_ready = result.as_ref().is_ok_and(|status| status.ready);
        if is_ready || started.elapsed() >= limit {
            return result;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Connects as a gateway, and waits for the broker's plan. `command` labels the source, so that the
/// broker can tell it from a host. A caller that publishes events must flush or close the gateway.
pub(super) async fn gateway(home: &Home, command: &str) -> Result<Gateway> {
    // A gateway keeps trying to connect, whereas a command should fail at once if there is no
    // broker.
    dial(home, "gateway").await?;

    let started = Instant::now();
    let gateway = Gateway::builder(home.clone())
        .label(COMMAND_LABEL, command)
        .connect()
        .await;
    while !gateway.is_live() {
        if let Some(problem) = gateway.problem() {
            bail!("cannot use the broker: {problem}");
        }
        if started.elapsed() > ANSWER_TIMEOUT {
            return Err(unresponsive());
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(gateway)
}

/// Returns the plan of a gateway that [`gateway`] has connected.
pub(super) fn plan_of(gateway: &Gateway) -> Result<Arc<Plan>> {
    gateway.plan().context("the broker sent no plan")
}

/// Asks the broker for single decisions, which belong to no turn.
pub(super) struct DecisionClient {
    client: GatewayServiceClient<Channel>,
    plan: Arc<Plan>,
    source: Source,
}

/// The broker's answer to a [`DecisionClient`].
pub(super) struct Decided {
    pub(super) decision: Decision,
    /// Each plugin that was considered. The list is empty unless the request asked for it.
    pub(super) explanation: Vec<Consideration>,
}

impl DecisionClient {
    pub(super) async fn connect(home: &Home, command: &str) -> Result<Self> {
        let plan = plan_of(&gateway(home, command).await?)?;
        let channel = dial(home, "gateway").await?;
        let client =
            GatewayServiceClient::new(channel).max_decoding_message_size(wire::MAX_FRAME_BYTES);

        let cwd = std::env::current_dir().unwrap_or_default();
        let source = Source {
            id: id::random(),
            cwd: cwd.display().to_string(),
            labels: [(COMMAND_LABEL.to_owned(), command.to_owned())].into(),
        };
        Ok(Self {
            client,
            plan,
            source,
        })
    }

    /// Returns the plan that was in force when the client connected.
    pub(super) fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Has `event` decided. `options` is the request without its event.
    pub(super) async fn decide(
        &mut self,
        mut event: Event,
        options: DecideRequest,
    ) -> Result<Decided> {
        let hook = self.plan.hooks.get(&event.hook);
        let budget = Duration::from_millis(hook.map_or(0, |hook| hook.budget_ms).into());
        // Plugins in shadow mode are asked after the others, and have a budget of their own.
        let limit = budget * 2 + ANSWER_TIMEOUT;

        event.source.get_or_insert_with(|| self.source.clone());
        let request = DecideRequest {
            event: Some(event),
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            standalone: true,
            ..options
        };
        let response = answer(limit, self.client.decide(request)).await?;
        match response.answer {
            Some(Answer::Decision(decision)) if decision.verdict().name().is_some() => {
                Ok(Decided {
                    decision,
                    explanation: response.explanation,
                })
            }
            _ => bail!("the broker's answer is unknown to this command; upgrade it"),
        }
    }
}
