//! Requests and replies. A GET changes nothing, and a POST ends in a question or a redirect.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::header::*;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tonic::Code;

use super::actions::{self, Outcome};
use super::link::Link;
use super::pages;
use super::state::Console;
use super::view::{Page, failure};
use crate::api::{Error, Reason, Result};
use crate::net::Connection;

const FORM_BYTES_MAX: usize = 64 << 10;
const ANSWER_TIME: Duration = Duration::from_secs(60);

type Response = http::Response<String>;

pub async fn serve(
    console: Arc<Console>,
    connection: Connection,
    admission: Result<()>,
) -> io::Result<()> {
    admission.map_err(io::Error::other)?;
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(restrict(&console, answer(&console, request).await))
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new());
    builder.serve_connection(TokioIo::new(connection), service).await.map_err(io::Error::other)
}

async fn answer(console: &Console, request: Request<Incoming>) -> Response {
    let link = match console.guard.check(&request) {
        Ok(page) => Link::to(page).merge(request.uri().query().unwrap_or_default().as_bytes()),
        Err(refusal) => return reply(StatusCode::FORBIDDEN, "text/plain", refusal),
    };
    let asset = |kind, text| reply(StatusCode::OK, kind, text);
    match (request.method(), link.page.as_str()) {
        (&Method::GET, "console.css") => asset("text/css", include_str!("assets/console.css")),
        (&Method::GET, "console.js") => asset("text/javascript", include_str!("assets/console.js")),
        (&Method::GET, "icon.svg") => asset("image/svg+xml", include_str!("assets/icon.svg")),
        (&Method::GET, _) => get(console, link).await,
        (&Method::POST, _) => post(console, link, request.into_body()).await,
        _ => reply(StatusCode::METHOD_NOT_ALLOWED, "text/plain", "Only GET and POST are offered."),
    }
}

async fn get(console: &Console, request: Link) -> Response {
    let link = request.without(&["notice", "error"]);
    let too_slow = Reason::Overloaded.error("the server gave no answer within a minute");
    let shown = tokio::time::timeout(ANSWER_TIME, pages::show(console, &link)).await;
    match shown.unwrap_or(Err(too_slow)) {
        Ok(page) => html(console, StatusCode::OK, page, &request),
        Err(error) => html(console, status(&error), failure(&error, &link), &request),
    }
}

/// Names travel in a form's address, since browsers alter the line ends in its fields. A form with no
/// action only leads to that address with its fields added.
async fn post(console: &Console, link: Link, body: Incoming) -> Response {
    let Ok(form) = Limited::new(body, FORM_BYTES_MAX).collect().await else {
        return reply(StatusCode::PAYLOAD_TOO_LARGE, "text/plain", "The form is over 64 KiB.");
    };
    let request = link.merge(&form.to_bytes());
    if request.get("action").is_none() {
        return redirect(&request);
    }
    let too_slow = Error::outcome_unknown("a minute passed");
    let outcome = tokio::time::timeout(ANSWER_TIME, actions::run(&console.remote, &request)).await;
    match outcome.unwrap_or(Err(too_slow)) {
        Ok(Outcome::Ask(question)) => html(console, StatusCode::OK, question, &request),
        Ok(Outcome::Done { notice, next }) => redirect(&next.with("notice", notice)),
        // The form comes back with what was typed.
        Err(error) => redirect(&request.without(&["action", "confirmed"]).with("error", error)),
    }
}

fn status(error: &Error) -> StatusCode {
    match error.reason.code() {
        Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Unauthenticated | Code::PermissionDenied => StatusCode::FORBIDDEN,
        _ => StatusCode::BAD_GATEWAY,
    }
}

fn html(console: &Console, status: StatusCode, page: Page, request: &Link) -> Response {
    reply(status, "text/html", page.frame(request, console.remote.address()).into_string())
}

fn redirect(to: &Link) -> Response {
    let mut response = reply(StatusCode::SEE_OTHER, "text/plain", "");
    response.headers_mut().insert(LOCATION, header(to.to_string()));
    response
}

fn reply(status: StatusCode, kind: &str, body: impl Into<String>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, header(format!("{kind}; charset=utf-8")));
    response
}

/// Should any text escape its escaping, it still cannot run, or send anything away.
fn restrict(console: &Console, mut response: Response) -> Response {
    let tiles = console.tiles.as_ref().map_or("", |tiles| &tiles.origin);
    let policy = format!(
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'; img-src 'self' {tiles}"
    );
    let headers = response.headers_mut();
    headers.insert(CONTENT_SECURITY_POLICY, header(policy.trim_end().into()));
    // A tile server must not see the path, which has the secret.
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("strict-origin"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn header(text: String) -> HeaderValue {
    text.try_into().expect("paths, encoded queries and hosts have no control characters")
}
