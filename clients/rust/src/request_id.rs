//! The IDs that make a write safe to send twice.

use std::any::Any;

use uuid::Uuid;

use crate::proto::command::Request;
use crate::proto::{CombineRequest, Command, ExecuteRequest, FieldsRequest, TransactRequest};

pub(crate) fn fresh() -> String {
    Uuid::new_v4().to_string()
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
