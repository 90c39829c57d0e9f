//! What happens around every call: its token, size, deadline, span and count.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::Service;
use tracing::Instrument;

use super::backlog::Backlog;
use super::frames::{self, PREFIX_BYTES};
use super::reply::{Reply, count_call, past_deadline};
use super::router::{Health, routes};
use super::services::LocalReads;
use super::traces::Traces;
use crate::access::Credential;
use crate::api::schema::Rpc;
use crate::api::{self, Error, Reason};
use crate::blocking::{in_place, steps_in_place};
use crate::net::{Connection, serve_http2};
use crate::node::{Charge, Node, STALL_TIME};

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
        let (routes, health) = routes(node.clone());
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
        let backlog = Backlog::new(self.node.clone());
        let served = serve_http2(connection, leave.clone(), |request| {
            self.clone().answer(request, admission.clone(), backlog.clone(), leave.clone())
        });
        tokio::select! {
            biased;
            ended = served => ended,
            () = backlog.eviction() => Err(io::Error::other("it left replies unread while others waited")),
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        admission: api::Result<()>,
        backlog: Arc<Backlog>,
        leave: CancellationToken,
    ) -> Result<Response<Reply>, Infallible> {
        let started = Instant::now();
        let known = Rpc::at(request.uri().path());
        let rpc = known.map(|it| it.name.as_str());
        let deadline = deadline(request.headers(), started);
        let trace = rpc.and_then(|rpc| self.traces.start(rpc, request.headers()));
        let log_span = trace.as_ref().map_or_else(tracing::Span::none, |it| it.log_span.clone());

        let answered = async {
            admission?;
            let _call = backlog.open_call()?;
            match known {
                Some(rpc) => self.dispatch(rpc, request, &backlog).await,
                // Health and reflection are open to all, and show no data.
                None => Ok(self
                    .routes
                    .clone()
                    .call(request)
                    .await
                    .unwrap_or_else(|never| match never {})),
            }
        };
        let answered = tokio::select! {
            biased;
            answered = answered.instrument(log_span.clone()) => answered,
            () = async { tokio::time::sleep_until(deadline.unwrap_or(started)).await }, if deadline.is_some() => Err(past_deadline()),
        };
        let mut response = answered.unwrap_or_else(Status::into_http);
        let is_stream = frames::restore(&mut response);

        if let Some(rpc) = rpc {
            // A stream is counted when it ends. Any other call that fails has its status among the headers.
            let code =
                if is_stream { Code::Ok } else { count_call(&self.node, rpc, response.headers()) };
            if code == Code::Unavailable {
                // GOAWAY has the client dial again, and a balancer may then give it another node.
                leave.cancel();
            }
            self.node.meters.time_call(rpc, started.elapsed());
            tracing::debug!(parent: &log_span, rpc, ?code, time = ?started.elapsed(), "answered");
            trace.into_iter().for_each(|trace| trace.end(code));
        }
        Ok(response.map(|body| Reply::new(body, rpc.filter(|_| is_stream), deadline, backlog)))
    }

    async fn dispatch(
        &self,
        rpc: &Rpc,
        request: Request<Incoming>,
        backlog: &Backlog,
    ) -> Result<Response<Body>, Status> {
        let (mut head, body) = request.into_parts();
        // A caller with no valid token is refused before any of the message is kept.
        let gate = &self.node.settings().gate;
        if !gate.is_open() {
            let credential = credential(&head.headers);
            gate.rights(credential)?;
            head.extensions.insert(credential);
        }
        if reads_locally(&head.headers)? {
            head.extensions.insert(LocalReads);
        }
        let (body, mut charge) = self.receive(body, backlog).await?;
        // A compressed message is left for tonic to refuse.
        if let Some(([0, ..], message)) = body.split_first_chunk::<PREFIX_BYTES>() {
            let item_bytes = in_place(message.len(), || rpc.check_request(message))?;
            backlog.check_request((message.len() + item_bytes) as u64)?;
            charge.set(charge.bytes() + item_bytes as u64);
        }
        let request = Request::from_parts(head, Full::new(body));
        let call = pin!(self.routes.clone().call(request));
        let response = steps_in_place(charge.bytes() as usize, call).await;
        Ok(response.unwrap_or_else(|never| match never {}))
    }

    /// Every RPC of ours takes one message.
    async fn receive(
        &self,
        mut body: Incoming,
        backlog: &Backlog,
    ) -> Result<(Bytes, Charge), Status> {
        let budget = &self.node.requests;
        let bytes_max = self.node.settings().largest_request_bytes;
        let mut message = Bytes::new();
        let mut charge = budget.charge(CALL_BYTES);
        backlog.check_request(0)?;
        let received = AtomicU64::new(0);
        let mut stalled = pin!(budget.watch(STALL_TIME, || Some(received.load(Relaxed))));
        loop {
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame,
                _ = &mut stalled => {
                    return Err(Reason::Overloaded.error("the request stalled while others needed its room").into());
                }
            };
            let Some(frame) = frame else { return Ok((message, charge)) };
            let frame = frame.map_err(|error| Status::cancelled(error.to_string()))?;
            let Ok(piece) = frame.into_data() else { continue };
            message = if message.is_empty() {
                piece
            } else {
                let mut joined = BytesMut::from(message);
                joined.extend_from_slice(&piece);
                joined.freeze()
            };
            if let Some((&[_, length @ ..], so_far)) = message.split_first_chunk::<PREFIX_BYTES>() {
                let announced = u32::from_be_bytes(length) as usize;
                if announced > bytes_max {
                    return Err(Error::too_large(
                        "the request",
                        format!("{announced} bytes"),
                        bytes_max,
                    )
                    .into());
                } else if so_far.len() > announced {
                    return Err(Error::invalid("the request", "has more than one message").into());
                }
            }
            let len = message.len() as u64;
            received.store(len, Relaxed);
            charge.set(CALL_BYTES + len);
            backlog.check_request(len)?;
        }
    }
}
