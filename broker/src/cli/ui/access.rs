//! Decides which requests are answered, and gives each response the headers that confine a page.
//!
//! The link has the secret in its query. The page's script moves it to the browser's storage for
//! this origin, and sends it as a header from then on. A cookie would go to every other port of this
//! machine as well.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use hookwire_core::access::TokenDigest;

use super::SHELL;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) async fn authorize(
    State(secret): State<TokenDigest>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let mut response = if !is_own_site(request.headers()) {
        let refusal = "This server answers only its own pages, at 127.0.0.1 or localhost.";
        (StatusCode::FORBIDDEN, refusal).into_response()
    } else if path.starts_with("/assets/") || given_secret(&request) == Some(secret) {
        next.run(request).await
    } else if path == "/" {
        // The page of the refusal is the shell, which goes on if this browser has the secret stored.
        (StatusCode::UNAUTHORIZED, Html(SHELL)).into_response()
    } else {
        let refusal =
            "The secret is missing or wrong. Open the link that `hookwire ui` has printed.";
        (StatusCode::UNAUTHORIZED, refusal).into_response()
    };
    for (name, value) in HEADERS {
        let (name, value) = (
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        );
        response.headers_mut().insert(name, value);
    }
    response
}

/// Another site can make its own name lead to this machine, so `Host` must be a name for loopback.
/// Any port will do, as a tunnel may have another. A request from another site's page has that
/// site's `Origin`.
fn is_own_site(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|it| it.to_str().ok());
    let Some(Ok(host)) = host
        .filter(|it| !it.contains('@'))
        .map(str::parse::<Authority>)
    else {
        return false;
    };
    let origin = headers.get(header::ORIGIN);
    ["127.0.0.1", "localhost", "[::1]"].contains(&host.host())
        && origin.is_none_or(|origin| *origin == format!("http://{host}"))
}

fn given_secret(request: &Request) -> Option<TokenDigest> {
    let header = request.headers().get(header::AUTHORIZATION);
    let in_header = header.and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
    let mut parameters = request.uri().query().unwrap_or_default().split('&');
    let in_query = parameters.find_map(|it| it.strip_prefix("secret="));
    in_header.or(in_query).map(TokenDigest::of)
}
