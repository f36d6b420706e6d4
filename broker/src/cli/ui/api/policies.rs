//! Asks the broker for the policies that a profile has in force.

use anyhow::Result;
use hookwire_home::{Home, channel::Channel};
use hookwire_proto::v1::{PoliciesRequest, Policy, trial_service_client::TrialServiceClient};

use crate::cli::client;

pub(super) async fn service(home: &Home) -> Result<TrialServiceClient<Channel>> {
    Ok(TrialServiceClient::new(client::dial(home, "admin").await?))
}

pub(super) async fn policies(home: &Home, profile: &str) -> Result<Vec<Policy>> {
    let mut service = service(home).await?;
    let request = PoliciesRequest {
        profile: profile.to_owned(),
    };
    let response = client::answer(client::ANSWER_TIMEOUT, service.policies(request)).await?;
    Ok(response.policies)
}
