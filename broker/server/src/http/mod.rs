//! The HTTP listener: metrics, probes and one page.
//!
//! Nobody authenticates here, so these routes change nothing and show no payload. All but
//! `/healthz` are rendered off the thread that serves decisions.

mod metrics;

use std::{io, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::get,
    serve::Listener,
};
use futures::{StreamExt, stream::BoxStream};
use hookwire_core::access::Scope;
use hookwire_proto::v1::{Event, StatusResponse};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::spawn_blocking,
};

use crate::{
    control::Control,
    descriptors::Purpose,
    net::{self, Admission, Admitted, LimitedConnection},
};

/// Renders the page as HTML, from the broker's status and its last decisions, newest first.
pub type RenderPage = fn(&StatusResponse, &[Arc<Event>]) -> String;

/// Nothing but the page's own style sheet may load or run.
const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

/// One response is rendered at a time, so that no number of requests takes more than one thread.
static RENDERING: Semaphore = Semaphore::const_new(1);

#[derive(Clone)]
struct Site {
    control: Arc<Control>,
    render_page: RenderPage,
}

pub(crate) async fn serve(
    control: Arc<Control>,
    render_page: RenderPage,
    listener: TcpListener,
) -> Result<()> {
    let admission = Admission::new(&control.lifecycle.descriptors, Purpose::Other);
    let routes = Router::new()
        .route("/", get(|State(site)| respond(site, page)))
        .route("/metrics", get(|State(site)| respond(site, metrics)))
        .route(
            "/readyz",
            get(|State(site), uri| respond(site, move |site| readiness(site, &uri))),
        )
        .route("/healthz", get(liveness))
        .with_state(Site {
            control,
            render_page,
        });
    let connections = Connections(net::tcp_connections(listener, admission).boxed());
    Ok(axum::serve(connections, routes).await?)
}

fn page(site: &Site) -> Response {
    let status = site.control.status(&Scope::All);
    let recent = site.control.deployment().journal.recent();
    let html = (site.render_page)(&status, &recent);
    response(StatusCode::OK, "text/html; charset=utf-8", html)
}

fn metrics(site: &Site) -> Response {
    match metrics::render(&site.control) {
        Ok(text) => response(StatusCode::OK, metrics::CONTENT_TYPE, text),
        Err(error) => {
            let text = format!("cannot encode the metrics: {error}\n");
            response(StatusCode::INTERNAL_SERVER_ERROR, "text/plain", text)
        }
    }
}

/// As in Kubernetes's own probes, `?exclude=PART` leaves one part's problems out.
fn readiness(site: &Site, uri: &Uri) -> Response {
    let pairs = uri.query().unwrap_or_default().split('&');
    let excluded: Vec<_> = pairs
        .filter_map(|pair| pair.strip_prefix("exclude="))
        .collect();
    if site.control.status_without(&Scope::All, &excluded).ready {
        response(StatusCode::OK, "text/plain", "ready\n".to_owned())
    } else {
        let text = "not ready; see `hookwire status`\n".to_owned();
        response(StatusCode::SERVICE_UNAVAILABLE, "text/plain", text)
    }
}

/// The thread that serves decisions answers this, which shows that thread to be running.
async fn liveness(State(site): State<Site>) -> Response {
    let content_type = "text/plain; charset=utf-8";
    if site.control.lifecycle.health.is_live() {
        response(StatusCode::OK, content_type, "ok\n".to_owned())
    } else {
        let text = "a part of the broker has failed; see `hookwire status`\n".to_owned();
        response(StatusCode::SERVICE_UNAVAILABLE, content_type, text)
    }
}

async fn respond(site: Site, render: impl FnOnce(&Site) -> Response + Send + 'static) -> Response {
    let permit = RENDERING.acquire().await;
    // The permit goes with the work, which goes on even if the client leaves.
    let rendering = spawn_blocking(move || {
        let _permit = permit;
        render(&site)
    });
    match rendering.await {
        Ok(response) => response,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        // A connection that never authenticates is cut off in time, so none is kept for reuse.
        (header::CONNECTION, "close"),
    ];
    (status, headers, body).into_response()
}

/// A stream of connections, as axum takes it.
struct Connections(BoxStream<'static, LimitedConnection<Admitted<TcpStream>>>);

impl Listener for Connections {
    type Io = LimitedConnection<Admitted<TcpStream>>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        let connection = self.0.next().await;
        (connection.expect("a listener never ends"), ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}
