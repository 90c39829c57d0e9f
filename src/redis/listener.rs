//! RESP connections.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Buf;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::backend::check_transaction_size;
use super::clients::Clients;
use super::link::{Link, Traffic};
use super::runs::Run;
use super::session::Replies;
use super::{Backend, Fault, FrameParser, Outcomes, Session, long_reply};
use crate::access::Credential;
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{self, Command, ExecuteRequest, ExecuteResponse, Reason, StatusResponse};
use crate::blocking::steps_in_place;
use crate::net::Connection;
use crate::node::{Caller, Charge, Node, SMALL_BYTES, Stopwatch};
use crate::seldom::seldom;

/// The longest frame from a client that has yet to show a token.
const UNAUTHENTICATED_BYTES_MAX: usize = 16 << 10;
/// Closing a socket with unread input resets it, which can take the last reply with it.
const LINGER: Duration = Duration::from_secs(1);

/// A pipeline lets other tasks have its thread this often.
const TURN: Duration = Duration::from_millis(1);

impl Backend for Caller {
    fn check(&self, command: &Command) -> api::Result<()> {
        Self::check(self, command)
    }

    async fn execute(&self, command: Command) -> api::Result<Response> {
        if command.has_pages() {
            // It is a transaction's only command, and would be cut at a page if it went alone.
            let batch = ExecuteRequest { commands: vec![command], ..Default::default() };
            return Backend::execute_all(self, batch).await?.into_outcomes().swap_remove(0);
        }
        counted(self, Self::execute(self, command)).await
    }

    async fn execute_all(&self, batch: ExecuteRequest) -> api::Result<ExecuteResponse> {
        counted(self, self.execute_batch(batch)).await
    }

    async fn execute_pipeline(&self, commands: Vec<Command>) -> Outcomes {
        let batch = ExecuteRequest { commands, ..Default::default() };
        Backend::execute_all(self, batch).await.map(ExecuteResponse::into_outcomes)
    }

    async fn status(&self) -> api::Result<StatusResponse> {
        Self::status(self)
    }

    fn check_transaction(&self, bytes: usize) -> api::Result<()> {
        check_transaction_size(bytes, self.node().settings().largest_request_bytes)?;
        if bytes as u64 <= SMALL_BYTES { Ok(()) } else { self.node().requests.check(u64::MAX) }
    }

    fn hold_reply(&self, bytes: usize) -> api::Result<Option<Charge>> {
        let limit = self.node().settings().unpaged_reply_bytes;
        let bytes = bytes as u64;
        if bytes > limit {
            let message = format!("the reply is too large, at over {limit} bytes; use SCAN");
            return Err(Reason::TooLarge.error(message));
        }
        if bytes > SMALL_BYTES {
            self.node().replies.check(bytes)?;
        }
        Ok(Some(self.node().replies.charge(bytes)))
    }

    fn act_as(&mut self, credential: Credential) {
        self.credential = credential;
    }
}

/// Each command, or each batch of a pipeline, counts as a call.
async fn counted<T>(caller: &Caller, call: impl Future<Output = api::Result<T>>) -> api::Result<T> {
    let mut stopwatch = Stopwatch::since(Instant::now());
    let answer = stopwatch.time(pin!(call)).await;
    caller.node().meters.count_outcome("RESP", &stopwatch, &answer);
    answer
}

/// Answers a connection's commands until `closing`, and then sends the replies that are left. If
/// `admission` is an error, that is the one answer.
pub async fn serve(
    node: Arc<Node>,
    clients: Arc<Clients>,
    connection: Connection,
    admission: api::Result<()>,
    closing: CancellationToken,
) -> io::Result<()> {
    let socket = match &connection {
        Either::Left(socket) => socket,
        Either::Right(tls) => tls.get_ref().0,
    };
    let client = clients.admit([socket.peer_addr()?, socket.local_addr()?]);
    let caller = Caller::new(node.clone(), node.settings().unpaged_reply_bytes);
    let output_bytes_max = node.settings().reply_bytes as usize / 2;
    let mut session = Session::new(caller, client, node.settings().gate.clone());
    if let Err(error) = admission {
        session.end_with(Fault::too_many_clients(&error));
    }
    let traffic = Traffic::default();
    let link = Link::new(connection, &node, &traffic);
    tokio::select! {
        biased;
        ended = converse(link, session, output_bytes_max, closing) => ended,
        () = seldom(traffic.eviction(&node)) => Err(io::Error::other("it stalled while others needed its room")),
    }
}

/// Commands go on running while up to `output_bytes_max` is unsent, since many clients send a whole
/// pipeline before they read anything.
async fn converse(
    mut link: Link<'_>,
    mut session: Session<Caller>,
    output_bytes_max: usize,
    closing: CancellationToken,
) -> io::Result<()> {
    let mut parser = FrameParser::new(link.frame_bytes_max);
    let mut turn_began = Instant::now();
    // The listener's own token has one lock for every connection.
    let closing = closing.child_token();
    loop {
        if session.is_idle() && !closing.is_cancelled() {
            if may_find_run(&link, &parser, &session, output_bytes_max)
                && answer_run(&mut link, &session).await?
            {
                parser = FrameParser::new(link.frame_bytes_max);
                continue;
            }
            take_requests(&mut link, &mut parser, &mut session);
        }
        link.account_commands(session.bytes());
        if !session.is_idle() && link.has_room_for_output(output_bytes_max) {
            if let Some((plan, protocol)) = session.take_paged() {
                long_reply::send(&mut link, session.backend(), plan, protocol).await?;
            } else {
                let Some(replies) = advance(&mut link, &mut session).await? else { return Ok(()) };
                link.write(replies.bytes, |output| {
                    replies.for_each(|(value, protocol)| value.encode(protocol, output));
                });
            }
            let has_more = !session.is_idle() || !link.input.is_empty();
            let must_yield = has_more && turn_began.elapsed() > TURN;
            if session.is_idle() || must_yield {
                link.send_without_waiting()?;
            }
            if must_yield {
                tokio::task::yield_now().await;
                turn_began = Instant::now();
            }
        } else if session.is_idle() && (session.has_ended() || link.has_hung_up) {
            return link.finish(LINGER).await;
        } else if closing.run_until_cancelled(link.exchange()).await.transpose()?.is_none() {
            return link.finish(Duration::ZERO).await;
        } else {
            turn_began = Instant::now();
        }
    }
}

fn may_find_run(
    link: &Link,
    parser: &FrameParser,
    session: &Session<Caller>,
    output_bytes_max: usize,
) -> bool {
    // A long frame would be parsed from its start whenever more of it came.
    parser.progress() < SMALL_BYTES as usize
        && !session.is_in_transaction()
        && !session.has_ended()
        && link.has_room_for_output(output_bytes_max)
        && link.has_room_for_commands(link.input.len())
}

/// Returns false, with nothing done, unless the input is a run that the node takes as a whole.
async fn answer_run(link: &mut Link<'_>, session: &Session<Caller>) -> io::Result<bool> {
    let Some((run, command)) = Run::find(&link.input, link.frame_bytes_max) else {
        return Ok(false);
    };
    let name =
        if matches!(command.request, Some(Request::StreamAdd(_))) { "XADD" } else { "PFADD" };
    let caller = session.backend();
    link.account_commands(session.bytes() + 2 * run.bytes);
    let mut stopwatch = Stopwatch::since(Instant::now());
    let outcome = link.while_sending(pin!(stopwatch.time(pin!(caller.execute(command))))).await?;
    if outcome.as_ref().is_err_and(|error| error.reason != Reason::OutcomeUnknown) {
        return Ok(false);
    }
    caller.node().meters.count_outcome("RESP", &stopwatch, &outcome);
    session.count(name, run.commands());
    link.input.advance(run.bytes);
    link.write(0, |output| run.encode(outcome, session.protocol(), output));
    link.send_without_waiting()?;
    Ok(true)
}

/// `None` if the client hung up on a command that was blocked.
async fn advance(
    link: &mut Link<'_>,
    session: &mut Session<Caller>,
) -> io::Result<Option<Replies>> {
    if session.may_block() {
        session.note_blocked(true);
        let ended = tokio::select! {
            biased;
            replies = session.advance() => Ok(Some(replies)),
            ended = link.exchange_until_hung_up() => ended.map(|()| None),
        };
        session.note_blocked(false);
        return ended;
    }
    let bytes = session.next_bytes();
    let advance = pin!(session.advance());
    link.while_sending(pin!(steps_in_place(bytes, advance))).await.map(Some)
}

fn take_requests(link: &mut Link, parser: &mut FrameParser, session: &mut Session<Caller>) {
    while session.has_room() && (session.is_idle() || link.has_room_for_commands(session.bytes())) {
        match parser.parse(&link.input, |words| session.accept(words)) {
            Ok(Some(len)) => link.input.advance(len),
            Ok(None) if link.input.len() > UNAUTHENTICATED_BYTES_MAX => {
                match session.check_token().and(link.check_budget().map_err(Fault::from)) {
                    Ok(()) => break,
                    // The rest of the frame cannot be told from the next command.
                    Err(fault) => session.end_with(fault),
                }
            }
            Ok(None) => break,
            Err(fault) => session.end_with(fault),
        }
    }
    session.backend_mut().note_arrival();
    link.account();
}
