//! One command of a pipeline, from its bytes to its result.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::{Buf, Bytes};
use prost::Message;
use prost::encoding::{WireType, decode_key};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tonic::Code;

use crate::api::reply::Response;
use crate::api::schema::RequestShape;
use crate::api::*;
use crate::blocking::{in_place, steps_in_place};
use crate::engine::duration_ms;
use crate::grpc::backlog::Backlog;
use crate::grpc::reply::past_deadline;
use crate::node::{Caller, Charge, Stopwatch};

pub const BLOCKED_MAX: usize = 512;

/// About what a running command takes besides its message.
const COMMAND_BYTES: u64 = 2048;

/// The number of `PipelineRequest.commands`.
const COMMANDS_FIELD: u32 = 1;

static FRAME: LazyLock<RequestShape> = LazyLock::new(RequestShape::of::<PipelineRequest>);
static COMMAND: LazyLock<RequestShape> = LazyLock::new(RequestShape::of::<TaggedCommand>);

/// The commands of a `PipelineRequest`, still encoded, so that a bad one fails alone.
pub struct Frame {
    rest: Bytes,
    pub arrived: Instant,
    _charge: Charge,
}

impl Frame {
    pub fn new(rest: Bytes, charge: Charge) -> Self {
        Self { rest, arrived: Instant::now(), _charge: charge }
    }

    fn take_command(&mut self) -> Result<Bytes> {
        let mut field = &self.rest[..];
        if let Ok((COMMANDS_FIELD, WireType::LengthDelimited)) = decode_key(&mut field)
            && let Ok(len) = prost::decode_length_delimiter(&mut field)
            && len <= field.len()
        {
            self.rest.advance(self.rest.len() - field.len());
            return Ok(self.rest.split_to(len));
        }
        FRAME.check(&self.rest)?;
        Err(Error::invalid("the frame", "is not a valid PipelineRequest"))
    }
}

impl Iterator for Frame {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| self.take_command())
    }
}

/// What can still be read of a `TaggedCommand` that is refused.
#[derive(Message)]
struct Tag {
    #[prost(uint64, tag = "1")]
    tag: u64,
}

struct Admitted {
    tag: u64,
    command: Box<Command>,
    timeout: Option<prost_types::Duration>,
    charge: Charge,
}

pub struct Runner {
    pub caller: Caller,
    pub backlog: Arc<Backlog>,
    pub blocked: Semaphore,
}

impl Runner {
    pub async fn run(&self, encoded: Bytes, arrived: Instant) -> TaggedReply {
        let call = self.backlog.open_call();
        let admitted = call.as_ref().map_err(Error::clone).and_then(|_| self.admit(&encoded));
        let mut stopwatch = Stopwatch::since(arrived);
        let (tag, rpc, outcome) = match admitted {
            Ok(Admitted { tag, command, timeout, charge }) => {
                drop(encoded);
                let rpc = command.rpc();
                let executed = pin!(self.execute(command, timeout, arrived));
                let timed = pin!(stopwatch.time(executed));
                (tag, rpc, steps_in_place(charge.bytes() as usize, timed).await)
            }
            Err(error) => {
                (Tag::decode(&encoded[..]).map_or(0, |it| it.tag), None, Err(error.into()))
            }
        };
        let (code, message) = match &outcome {
            Ok(_) => (Code::Ok, ""),
            Err(error) => (Code::from(error.code), error.message.as_str()),
        };
        let rpc = rpc.unwrap_or("BatchService/Pipeline");
        let meters = &self.caller.node().meters;
        meters.time_call(rpc, code, &stopwatch);
        meters.count_call(rpc, code, || message.into());
        self.backlog.note_outcome(code);
        TaggedReply {
            tag,
            reply: Some(Reply { response: Some(outcome.unwrap_or_else(Response::Error)) }),
        }
    }

    fn admit(&self, encoded: &[u8]) -> Result<Admitted> {
        in_place(encoded.len(), || {
            let bytes = (encoded.len() + COMMAND.check(encoded)?) as u64;
            self.backlog.check_request(bytes)?;
            let charge = self.caller.node().requests.charge(COMMAND_BYTES + bytes);
            let TaggedCommand { tag, command, timeout } = decode(encoded)?;
            Ok(Admitted { tag, command: command.unwrap_or_default().into(), timeout, charge })
        })
    }

    async fn execute(
        &self,
        command: Box<Command>,
        timeout: Option<prost_types::Duration>,
        arrived: Instant,
    ) -> Result<Response, CommandError> {
        let _place =
            command.blocks().then(|| self.blocked.try_acquire()).transpose().map_err(|_| {
                Reason::Overloaded
                    .error(format!("{BLOCKED_MAX} commands of this pipeline are blocked"))
            })?;
        let timeout = duration_ms("timeout", timeout)?.map(Duration::from_millis);
        let executed = pin!(self.caller.execute(command));
        match timeout.and_then(|it| arrived.checked_add(it)) {
            None => Ok(executed.await?),
            Some(deadline) if deadline <= Instant::now() => Err(late()),
            Some(deadline) => Ok(timeout_at(deadline, executed).await.map_err(|_| late())??),
        }
    }
}

fn late() -> CommandError {
    let status = past_deadline();
    CommandError {
        code: status.code().into(),
        reason: String::new(),
        message: status.message().into(),
    }
}
