//! One request to the receiver, and what to make of the answer.
//!
//! Only an answer that is about the message itself refuses it. Any other may change, even a 404 or
//! a wrong key, so the message waits. No failure quotes the URL, which in a chat is the password.

use std::time::Duration;

use chrono::Utc;
use hookwire_sdk::{Result, Retry};
use reqwest::{Client, StatusCode, header, redirect};

use super::{config::Webhook, message::Message, signature::Secret};
use crate::http_client::{USER_AGENT, innermost_cause, install_cryptography, requested_pause};

const TIMEOUT: Duration = Duration::from_secs(15);

/// The client takes its proxies and further authorities from the environment.
pub(super) fn client(webhook: &Webhook) -> Result<Client> {
    install_cryptography();
    let mut builder = Client::builder()
        .timeout(TIMEOUT)
        // A redirect would take the message to a place that the operator has not chosen.
        .redirect(redirect::Policy::none())
        .user_agent(USER_AGENT);
    // A plain address must work on a machine that has no authorities.
    if webhook.url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    let built = builder.build();
    built.map_err(|error| format!("cannot set up TLS: {}", innermost_cause(&error)).into())
}

/// An error is a [`Retry`], unless the receiver has refused this message for good.
pub(super) async fn post(
    client: &Client,
    webhook: &Webhook,
    secret: &Secret,
    message: &Message,
) -> Result<()> {
    let body = webhook.format.body(message)?;
    let now = Utc::now().timestamp();
    let request = client
        .post(webhook.url.clone())
        .header(header::CONTENT_TYPE, "application/json")
        .header("webhook-id", &message.id)
        .header("webhook-timestamp", now)
        .header("webhook-signature", secret.sign(&message.id, now, &body))
        .body(body);
    let response = request.send().await.map_err(|error| {
        let cause = innermost_cause(&error);
        Retry::new(format!(
            "its receiver is unreachable ({cause}); check `url`"
        ))
    })?;

    let status = response.status();
    let answers = |remedy| format!("its receiver answers {status}; {remedy}");
    let remedy = match status {
        _ if status.is_success() => return Ok(()),
        StatusCode::BAD_REQUEST
        | StatusCode::PAYLOAD_TOO_LARGE
        | StatusCode::UNPROCESSABLE_ENTITY => {
            return Err(answers("that message is lost, so check `format` and `secret`").into());
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "check `url` and `secret`",
        StatusCode::TOO_MANY_REQUESTS => "lower `max`",
        _ if status.is_server_error() => "read its log",
        _ => "check `url`",
    };
    let pause = requested_pause(&response).unwrap_or_default();
    Err(Retry::new(answers(remedy)).after(pause).into())
}
