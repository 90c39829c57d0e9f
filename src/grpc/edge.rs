//! What happens around every call: its token, size, deadline, span and count.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::ServiceExt;
use tracing::Instrument;

use super::backlog::Backlog;
use super::calls::{Answer, call};
use super::incoming::{Encoding, Messages, small_and_plain};
use super::pipeline;
use super::reply::{Reply, count_call, past_deadline};
use super::router::{Health, routes};
use super::traces::Traces;
use crate::access::Credential;
use crate::api::schema::Rpc;
use crate::api::{self, Error};
use crate::blocking::{in_place, steps_in_place};
use crate::net::{Connection, serve_http2};
use crate::node::{Caller, Node, Stopwatch};
use crate::seldom::seldom;

/// Where pages are cut. The item that crosses it still leaves a reply far below 4 MiB.
pub const REPLY_BYTES: u64 = crate::node::PAGE_BYTES;

/// About what a call takes besides its message.
const CALL_BYTES: u64 = 4096;

pub struct Edge {
    node: Arc<Node>,
    routes: Routes,
    traces: Traces,
}

/// The token in an `authorization` header.
pub fn credential(headers: &HeaderMap) -> Credential {
    let header = headers.get(http::header::AUTHORIZATION).map(|value| value.as_bytes());
    match header.and_then(|value| value.split_at_checked("Bearer ".len())) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"Bearer ") => {
            Credential::of(token.trim_ascii())
        }
        _ => Credential::default(),
    }
}

fn reads_locally(headers: &HeaderMap) -> api::Result<bool> {
    match headers.get("fourfold-read").map(|value| value.as_bytes().trim_ascii()) {
        Some(mode) if mode.eq_ignore_ascii_case(b"local") => Ok(true),
        Some(mode) if !mode.eq_ignore_ascii_case(b"linearizable") => {
            Err(Error::invalid("the fourfold-read header", "must be \"local\" or \"linearizable\""))
        }
        _ => Ok(false),
    }
}

fn deadline(headers: &HeaderMap, now: Instant) -> Option<Instant> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    now.checked_add(unit.checked_mul(count.parse().ok()?)?)
}

impl Edge {
    pub fn new(node: Arc<Node>, traces: Traces) -> (Arc<Self>, Health) {
        let (routes, health) = routes();
        (Arc::new(Self { node, routes, traces }), health)
    }

    /// Answers a connection's calls. If `admission` is an error, that is every answer.
    pub async fn serve(
        self: Arc<Self>,
        connection: Connection,
        admission: api::Result<()>,
        closing: CancellationToken,
    ) -> io::Result<()> {
        let leave = closing.child_token();
        let backlog = Backlog::new(self.node.clone(), leave.clone());
        let served = serve_http2(connection, leave, |request| {
            // The transport moves a call's future several times.
            Box::pin(self.clone().answer(request, admission.clone(), backlog.clone()))
        });
        tokio::select! {
            biased;
            ended = served => ended,
            () = seldom(backlog.eviction()) => Err(io::Error::other("it left replies unread while others waited")),
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        admission: api::Result<()>,
        backlog: Arc<Backlog>,
    ) -> Result<Response<Reply>, Infallible> {
        let started = Instant::now();
        let known = Rpc::at(request.uri().path());
        let rpc = known.map(|it| it.name.as_str());
        let deadline = deadline(request.headers(), started);
        let encoding = Encoding::of(request.headers());
        let trace = rpc.and_then(|rpc| self.traces.start(rpc, request.headers()));
        let log_span = trace.as_ref().map_or_else(tracing::Span::none, |it| it.log_span.clone());

        let answered = pin!(async {
            admission?;
            let _call = backlog.open_call()?;
            let Some(rpc) = known else {
                // Health and reflection are open to all, and show no data.
                let request = small_and_plain(request, backlog.clone());
                let Ok(response) = Box::pin(self.routes.clone().oneshot(request)).await;
                return Ok((response, false));
            };
            Ok(match self.dispatch(rpc, request, encoding, &backlog).await? {
                Answer::Unary(body) => (response(body), false),
                Answer::Stream(body) => (response(body), true),
            })
        });
        let mut stopwatch = Stopwatch::since(started);
        let answered = tokio::select! {
            biased;
            answered = stopwatch.time(answered).instrument(log_span.clone()) => answered,
            () = async { tokio::time::sleep_until(deadline.unwrap_or(started)).await }, if deadline.is_some() => Err(past_deadline()),
        };
        let (mut response, is_stream) =
            answered.unwrap_or_else(|status| (status.into_http(), false));
        encoding.advertise(response.headers_mut());

        if let Some(rpc) = rpc {
            // A stream is counted when it ends. Any other call that fails has its status among the headers.
            let code =
                if is_stream { Code::Ok } else { count_call(&self.node, rpc, response.headers()) };
            backlog.note_outcome(code);
            log_span.in_scope(|| self.node.meters.time_call(rpc, code, &stopwatch));
            tracing::debug!(parent: &log_span, rpc, ?code, time = ?started.elapsed(), "answered");
            trace.into_iter().for_each(|trace| trace.end(code));
        }
        Ok(response
            .map(|body| Reply::new(body, rpc.filter(|_| is_stream), deadline, backlog.clone())))
    }

    async fn dispatch(
        &self,
        rpc: &Rpc,
        request: Request<Incoming>,
        encoding: Encoding,
        backlog: &Arc<Backlog>,
    ) -> Result<Answer, Status> {
        // A caller with no valid token is refused before any of the message is kept.
        let caller = self.caller(request.headers())?;
        let messages = Messages::new(request.into_body(), encoding, backlog.clone());
        if rpc.name == "BatchService/Pipeline" {
            return Ok(Answer::Stream(pipeline::open(caller, messages, backlog.clone())?));
        }
        let _charge = self.node.requests.charge(CALL_BYTES);
        backlog.check_request(0)?;
        let (message, mut charge) = messages.only().await?;
        let bytes = message.len() + in_place(message.len(), || rpc.request.check(&message))?;
        backlog.check_request(bytes as u64)?;
        charge.set(bytes as u64);
        Ok(steps_in_place(bytes, pin!(call(caller, rpc, message))).await?)
    }

    fn caller(&self, headers: &HeaderMap) -> api::Result<Caller> {
        let mut caller = Caller::new(self.node.clone(), REPLY_BYTES);
        if !self.node.settings().gate.is_open() {
            caller.credential = credential(headers);
            caller.rights()?;
        }
        caller.reads_locally = reads_locally(headers)?;
        caller.sees_live_groups = true;
        Ok(caller)
    }
}

fn response(body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}
