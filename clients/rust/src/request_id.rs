//! The IDs that make a write safe to send twice.

use std::any::Any;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use uuid::Uuid;

use crate::proto::command::Request;
use crate::proto::{CombineRequest, Command, ExecuteRequest, FieldsRequest, TransactRequest};

/// Random bytes are drawn once for the process, since each draw is a system call.
pub(crate) fn fresh() -> String {
    static FIRST: LazyLock<u128> = LazyLock::new(|| Uuid::new_v4().as_u128());
    static MADE: AtomicU64 = AtomicU64::new(0);
    let id = Uuid::from_u128(FIRST.wrapping_add(MADE.fetch_add(1, Ordering::Relaxed).into()));
    id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned()
}

/// Whether a request that has a `request_id` field only reads. An ID would send it through the log.
pub(crate) fn only_reads(request: &dyn Any) -> bool {
    if let Some(combine) = request.downcast_ref::<CombineRequest>() {
        combine.destination.is_none()
    } else if let Some(fields) = request.downcast_ref::<FieldsRequest>() {
        fields.operations.iter().all(|operation| operation.action.is_none())
    } else if let Some(batch) = request.downcast_ref::<ExecuteRequest>() {
        all_only_read(&batch.commands)
    } else if let Some(batch) = request.downcast_ref::<TransactRequest>() {
        all_only_read(&batch.commands)
    } else {
        false
    }
}

fn all_only_read(commands: &[Command]) -> bool {
    commands.iter().flat_map(|command| &command.request).all(command_only_reads)
}

include!(concat!(env!("OUT_DIR"), "/command_only_reads.rs"));
