//! How commands reach a running broker.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use hookwire_proto::{
    COMMAND_LABEL,
    v1::{
        Consideration, DecideRequest, Decision, Event, Plan, Source, StatusRequest, StatusResponse,
        admin_service_client::AdminServiceClient, decide_response::Answer,
        gateway_service_client::GatewayServiceClient,
    },
    wire,
};
use hookwire_sdk::{
    Gateway, Home,
    channel::{Channel, root_cause},
};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, Status};

use crate::Config;

/// How long a broker may take over something that needs no plugin.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

async fn dial(home: &Home, service: &str) -> Result<Channel> {
    let connection = home.connection(service);
    if connection.address() == home.target(service) {
        crate::ingress::check_paths(home)?;
    }
    connection.dial().await.map_err(|status| {
        let remedy = "start one with `hookwire serve`, or set HOOKWIRE_HOME to its home";
        anyhow!(
            "no broker answers at {}; {remedy}",
            status.message().trim_start_matches("unix://")
        )
    })
}

pub(super) async fn admin(home: &Home) -> Result<AdminServiceClient<Channel>> {
    Ok(AdminServiceClient::new(dial(home, "admin").await?)
        .max_decoding_message_size(wire::MAX_FRAME_BYTES))
}

/// The broker's answer to a call, or its refusal in its own words.
pub(super) async fn answer<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T> {
    timeout(limit, call)
        .await
        .map_err(|_| unresponsive())?
        .map(Response::into_inner)
        .map_err(|status| refusal(&status))
}

pub(super) fn refusal(status: &Status) -> anyhow::Error {
    match status.code() {
        Code::InvalidArgument | Code::NotFound | Code::PermissionDenied | Code::Unauthenticated => {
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

/// A gateway with the live plan. One that publishes must be closed.
pub(super) async fn gateway(home: &Home, command: &str) -> Result<Gateway> {
    dial(home, "gateway").await?;
    let (started, gateway) = (
        Instant::now(),
        Gateway::builder(home.clone())
            .label(COMMAND_LABEL, command)
            .connect()
            .await,
    );
    while !gateway.is_live() {
        if let Some(problem) = gateway.problem() {
            return Err(anyhow!("cannot use the broker: {problem}"));
        }
        if started.elapsed() > PATIENCE {
            return Err(unresponsive());
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(gateway)
}

/// Makes unary calls that open no turn.
pub(super) struct Trials {
    client: GatewayServiceClient<Channel>,
    pub(super) plan: Arc<Plan>,
    source: Source,
}

impl Trials {
    pub(super) async fn new(home: &Home, command: &str) -> Result<Self> {
        let plan = gateway(home, command)
            .await?
            .plan()
            .ok_or_else(|| anyhow!("the broker sent no plan"))?;
        let client = GatewayServiceClient::new(dial(home, "gateway").await?)
            .max_decoding_message_size(wire::MAX_FRAME_BYTES);
        let cwd = std::env::current_dir()
            .map(|cwd| cwd.display().to_string())
            .unwrap_or_default();
        let source = Source {
            id: crate::new_id(),
            cwd,
            labels: [(COMMAND_LABEL.to_owned(), command.to_owned())].into(),
        };
        Ok(Self {
            client,
            plan,
            source,
        })
    }

    /// `options` is a request without its event.
    pub(super) async fn decide(
        &mut self,
        event: Event,
        options: DecideRequest,
    ) -> Result<(Decision, Vec<Consideration>)> {
        // Twice, because shadows are asked after the others.
        let budget = Duration::from_millis(
            self.plan
                .hooks
                .get(&event.hook)
                .map_or(0, |hook| hook.budget_ms)
                .into(),
        ) * 2;
        let event = Some(Event {
            source: Some(self.source.clone()),
            ..event
        });
        let request = DecideRequest {
            event,
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            standalone: true,
            ..options
        };
        let response = answer(budget + PATIENCE, self.client.decide(request)).await?;
        match response.answer {
            Some(Answer::Decision(decision)) if decision.verdict().name().is_some() => {
                Ok((decision, response.explanation))
            }
            _ => Err(anyhow!(
                "the broker's answer is unknown to this command; upgrade it"
            )),
        }
    }
}

pub(super) async fn status(home: &Home) -> Result<StatusResponse> {
    let mut client = timeout(PATIENCE * 2, admin(home))
        .await
        .map_err(|_| unresponsive())??;
    answer(PATIENCE, client.status(StatusRequest {})).await
}

/// Whether the broker runs the very text that `config` was read from. `None` if the broker does not say, which it does
/// not to a token for only some profiles.
pub(super) fn runs_config(status: &StatusResponse, config: &Config) -> Option<bool> {
    (!status.config_digest.is_empty()).then(|| status.config_digest == config.digest)
}

/// The status once every plugin is ready, or else the last one within `limit`.
pub(super) async fn status_when_ready(home: &Home, limit: Duration) -> Result<StatusResponse> {
    crate::ingress::check_paths(home)?;
    let started = Instant::now();
    loop {
        let status = status(home).await;
        if status.as_ref().is_ok_and(|status| status.ready) || started.elapsed() >= limit {
            return status;
        }
        sleep(Duration::from_millis(20)).await;
    }
}
