//! What each page shows, as JSON. `assets/types.d.ts` describes the same objects for the scripts.
//!
//! These routes serve only the embedded pages, and may change with them. Programs use the admin
//! services, or the commands' `--json`.

mod decisions;
mod overview;
mod policies;
mod profiles;
mod rewrite;
mod sessions;
mod trial;
mod usage;

use axum::{
    Json, Router,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use hookwire_home::Home;
use hookwire_proto::{text::abridged, v1::Selection};
use serde::Deserialize;

const NANOS_PER_MILLI: i64 = 1_000_000;
/// A line of a list has this much of a text.
const MAX_LINE_BYTES: usize = 400;

pub(super) fn routes(home: Home) -> Router {
    Router::new()
        .route("/overview", get(overview::show))
        .route("/profiles", get(profiles::list))
        .route("/decisions", get(decisions::list))
        .route("/decision", get(decisions::show))
        .route("/sessions", get(sessions::list))
        .route("/session", get(sessions::show))
        .route("/usage", get(usage::show))
        .route("/rules", get(trial::rules))
        .route("/try-call", post(trial::try_call))
        .route("/try-rule", post(trial::try_rule))
        .with_state(home)
}

type Reply<T> = Result<Json<T>, Failure>;

/// Why a page cannot be shown, in the words that a command would print.
struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::UNPROCESSABLE_ENTITY, format!("{:#}", self.0)).into_response()
    }
}

/// The parameters by which a page chooses a part of the history.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Chosen {
    profile: Option<String>,
    session: String,
    /// In milliseconds since the Unix epoch, as are all times here.
    since: Option<i64>,
    until: Option<i64>,
}

impl Chosen {
    fn selection(&self) -> Selection {
        let in_nanos = |millis: i64| millis.saturating_mul(NANOS_PER_MILLI);
        Selection {
            profiles: Vec::from_iter(self.profile.clone()),
            session_id: self.session.clone(),
            with_related: true,
            since_unix_nano: self.since.map(in_nanos),
            until_unix_nano: self.until.map(in_nanos),
        }
    }
}

fn millis(unix_nano: i64) -> i64 {
    unix_nano / NANOS_PER_MILLI
}

fn line(text: String) -> String {
    abridged(&text, MAX_LINE_BYTES)
}
