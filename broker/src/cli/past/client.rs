//! Puts questions to the history.
//!
//! The broker answers them. If the home's own broker is not running, the same code answers from the
//! file, because the past matters most when something has gone wrong.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use hookwire_history::History;
use hookwire_home::{Home, channel::Channel};
use hookwire_proto::{
    unix_nanos,
    v1::{
        Coverage, ForgetRequest, ForgetResponse, LogRequest, LogResponse, SessionsRequest,
        SessionsResponse, UsageRequest, UsageResponse,
        history_service_client::HistoryServiceClient,
    },
    wire,
};
use tokio::task::spawn_blocking;

use crate::cli::client;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Forgetting writes the whole database anew.
const FORGET_TIMEOUT: Duration = Duration::from_secs(3600);
const NO_BROKER: &str = "no broker is running";

#[derive(Clone)]
pub(in crate::cli) enum HistoryClient {
    Broker(HistoryServiceClient<Channel>),
    File(PathBuf),
}

impl HistoryClient {
    pub(in crate::cli) async fn connect(home: &Home) -> Result<Self> {
        match Self::service(home).await {
            Ok(service) => Ok(Self::Broker(service)),
            Err(_) if client::is_local(home) && home.history_file().exists() => {
                Ok(Self::File(home.history_file()))
            }
            Err(error) => Err(error),
        }
    }

    pub(in crate::cli) async fn service(home: &Home) -> Result<HistoryServiceClient<Channel>> {
        let service = HistoryServiceClient::new(client::dial(home, "admin").await?);
        Ok(service.max_decoding_message_size(wire::MAX_FRAME_BYTES))
    }

    pub(in crate::cli) async fn log(&mut self, request: LogRequest) -> Result<LogResponse> {
        match self {
            Self::Broker(service) => client::answer(ANSWER_TIMEOUT, service.log(request)).await,
            Self::File(path) => {
                let mut response = from_file(path, move |it| it.log(&request)).await?;
                note_no_broker(&mut response.coverage);
                Ok(response)
            }
        }
    }

    pub(in crate::cli) async fn sessions(
        &mut self,
        request: SessionsRequest,
    ) -> Result<SessionsResponse> {
        match self {
            Self::Broker(service) => {
                client::answer(ANSWER_TIMEOUT, service.sessions(request)).await
            }
            Self::File(path) => {
                let mut response = from_file(path, move |it| it.sessions(&request)).await?;
                note_no_broker(&mut response.coverage);
                Ok(response)
            }
        }
    }

    pub(in crate::cli) async fn usage(&mut self, request: UsageRequest) -> Result<UsageResponse> {
        match self {
            Self::Broker(service) => client::answer(ANSWER_TIMEOUT, service.usage(request)).await,
            Self::File(path) => {
                let mut response = from_file(path, move |it| it.usage(&request)).await?;
                note_no_broker(&mut response.coverage);
                Ok(response)
            }
        }
    }

    pub(in crate::cli) async fn forget(
        &mut self,
        request: ForgetRequest,
    ) -> Result<ForgetResponse> {
        match self {
            Self::Broker(service) => client::answer(FORGET_TIMEOUT, service.forget(request)).await,
            Self::File(path) => {
                let now = unix_nanos(SystemTime::now());
                Ok(ForgetResponse {
                    remains: NO_BROKER.to_owned(),
                    ..from_file(path, move |it| it.forget(&request, now)).await?
                })
            }
        }
    }
}

async fn from_file<T: Send + 'static>(
    path: &Path,
    ask: impl FnOnce(&mut History) -> hookwire_history::Result<T> + Send + 'static,
) -> Result<T> {
    let path = path.to_owned();
    Ok(spawn_blocking(move || ask(&mut History::open(&path)?)).await??)
}

fn note_no_broker(coverage: &mut Option<Coverage>) {
    NO_BROKER.clone_into(&mut coverage.get_or_insert_default().problem);
}

/// The pages of one listing, which all show the history as it was at the first.
pub(in crate::cli) struct Pages {
    client: HistoryClient,
    /// The request for the next page, if there is one.
    request: Option<LogRequest>,
}

impl Pages {
    pub(in crate::cli) fn new(client: &HistoryClient, request: LogRequest) -> Self {
        Self {
            client: client.clone(),
            request: Some(request),
        }
    }

    pub(in crate::cli) async fn next(&mut self) -> Result<Option<LogResponse>> {
        let Some(request) = self.request.take() else {
            return Ok(None);
        };
        let page = self.client.log(request.clone()).await?;
        self.request = page.next.map(|cursor| LogRequest {
            cursor: Some(cursor),
            arrivals: request.arrivals.or(Some(page.arrivals)),
            ..request
        });
        Ok(Some(page))
    }
}
