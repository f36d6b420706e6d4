//! The profiles that a page offers to choose from.

use axum::{Json, extract::State};
use hookwire_home::Home;
use hookwire_proto::v1::LogRequest;

use crate::cli::{client, past::HistoryClient};

/// Lists the broker's profiles, and then those that only the history has. Either may be away, which
/// the page learns from its own request.
pub(super) async fn list(State(home): State<Home>) -> Json<Vec<String>> {
    let served = client::status(&home).await.unwrap_or_default().profiles;
    let mut names: Vec<String> = served.into_iter().map(|profile| profile.name).collect();

    // No event comes before this cursor, so the answer has only its coverage.
    let request = LogRequest {
        cursor: Some(0),
        ..LogRequest::default()
    };
    let asking = async { HistoryClient::connect(&home).await?.log(request).await };
    let coverage = asking.await.unwrap_or_default().coverage;
    for profile in coverage.unwrap_or_default().profiles {
        if !names.contains(&profile.name) {
            names.push(profile.name);
        }
    }
    Json(names)
}
