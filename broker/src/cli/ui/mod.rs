//! `hookwire ui`: serves the web interface on loopback.
//!
//! This process is a client of the broker's admin services, with the operator's own token, so a page
//! can show no more than that token may see.
//!
//! | Files | Job |
//! |---|---|
//! | `access.rs` | who is answered, and the headers that confine the pages |
//! | `api/` | what each page shows, as JSON |
//! | `assets/` | the pages: plain HTML, CSS and JavaScript modules, embedded as they are |

mod access;
mod api;

use std::{io, net::Ipv4Addr};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::Path,
    http::{StatusCode, header},
    middleware,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use hookwire_core::{access::TokenDigest, id};
use hookwire_home::Home;
use include_dir::{Dir, include_dir};
use tokio::net::TcpListener;

use super::{
    client,
    output::{say, say_aside},
};

/// With a fixed port, a link to a page still works after a restart, and on a colleague's machine.
const USUAL_PORT: u16 = 7465;
static ASSETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/cli/ui/assets");
/// The one HTML page. It holds no data, and its script shows whatever the address names.
const SHELL: &str = include_str!("assets/index.html");

const AFTER_HELP: &str = "\
The link has a secret in it, which lasts until this command ends. Whoever has the link can read \
the history.

Example:
  hookwire ui --port 8080";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// The port on 127.0.0.1 [default: 7465, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    // The overview will say so too, and the history can be read without a broker.
    if let Err(error) = client::status(home).await {
        say_aside!("warning: {error}");
    }
    serve(home, listen(args.port).await?).await
}

/// Prints the link, and serves until the process ends.
pub(super) async fn serve(home: &Home, listener: TcpListener) -> Result<()> {
    let secret = id::random();
    let app = Router::new()
        .route("/", get(Html(SHELL)))
        .route("/assets/{*name}", get(asset))
        .nest("/api", api::routes(home.clone()))
        .layer(middleware::from_fn_with_state(
            TokenDigest::of(&secret),
            access::authorize,
        ));

    say!("Open http://{}/?secret={secret}", listener.local_addr()?)?;
    say!("Keep the link to yourself. Press Ctrl-C to stop.")?;
    Ok(axum::serve(listener, app).await?)
}

pub(super) async fn listen(port: Option<u16>) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let wanted = port.unwrap_or(USUAL_PORT);
    let bound = match bind(wanted).await {
        Err(error) if port.is_none() && error.kind() == io::ErrorKind::AddrInUse => bind(0).await,
        bound => bound,
    };
    bound.with_context(|| format!("cannot listen on port {wanted}; choose another with --port"))
}

async fn asset(Path(name): Path<String>) -> Response {
    let media_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    match ASSETS.get_file(&name) {
        Some(file) => ([(header::CONTENT_TYPE, media_type)], file.contents()).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
