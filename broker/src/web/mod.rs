//! The HTTP listener: metrics, probes and one page. It changes nothing, and shows no payloads.

mod metrics;
mod page;

use std::{io, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::{StreamExt, stream::BoxStream};
use tokio::net::{TcpListener, TcpStream};

use crate::{
    config::Scope,
    control::Control,
    ingress::{Guest, tcp_connections},
};

/// Nothing but the page's own style sheet may load or run.
const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

pub(crate) async fn serve(control: Arc<Control>, listener: TcpListener) -> anyhow::Result<()> {
    let routes = Router::new()
        .route(
            "/",
            get(|State(it)| {
                render(it, |it| {
                    (StatusCode::OK, "text/html; charset=utf-8", page::render(it))
                })
            }),
        )
        .route(
            "/metrics",
            get(|State(it)| {
                render(it, |it| {
                    (StatusCode::OK, metrics::CONTENT_TYPE, metrics::render(it))
                })
            }),
        )
        .route("/readyz", get(|State(it)| render(it, readiness)))
        // It is answered by the thread that serves decisions, and so shows that to be running.
        .route(
            "/healthz",
            get(|| async { ([(header::CONNECTION, "close")], "ok\n") }),
        );
    Ok(axum::serve(
        Visitors(tcp_connections(listener).boxed()),
        routes.with_state(control),
    )
    .await?)
}

type Rendered = (StatusCode, &'static str, String);

fn readiness(control: &Control) -> Rendered {
    match control.status(&Scope::All).ready {
        true => (StatusCode::OK, "text/plain", "ready\n".to_owned()),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "text/plain",
            "not ready; see `hookwire status`\n".to_owned(),
        ),
    }
}

async fn render(control: Arc<Control>, render: fn(&Control) -> Rendered) -> Response {
    // One at a time, so that no number of requests takes more than one thread.
    static RENDERING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(1);
    let turn = RENDERING.acquire().await;
    let Ok(((status, content_type, body), ())) =
        tokio::task::spawn_blocking(move || (render(&control), drop(turn))).await
    else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let headers: [(HeaderName, &str); 5] = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        // Nobody proves who they are here, so no connection outlasts the lobby's limit.
        (header::CONNECTION, "close"),
    ];
    (status, headers, body).into_response()
}

struct Visitors(BoxStream<'static, Guest<TcpStream>>);

impl axum::serve::Listener for Visitors {
    type Io = Guest<TcpStream>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        (self.0.next().await.expect("a listener never ends"), ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}
