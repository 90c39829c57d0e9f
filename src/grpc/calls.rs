//! Each RPC hands its request to the node. The protos document them.

use prost::Message;
use tonic::body::Body;

use super::frames::{self, single, stream};
use crate::api::schema::Rpc;
use crate::api::*;
use crate::node::Caller;

pub enum Answer {
    Unary(Body),
    Stream(Body),
}

/// Answers any RPC that takes one message.
pub async fn call(caller: Caller, rpc: &Rpc, message: bytes::Bytes) -> Result<Answer> {
    let Some(decode) = rpc.decode_command else {
        return Box::pin(call_other(caller, rpc, message)).await;
    };
    let command = Box::new(decode(&message)?);
    drop(message);
    let response = caller.execute(command).await?;
    Ok(Answer::Unary(single(frames::encode(response.bare_len(), |to| response.encode_bare(to)))))
}

async fn call_other(caller: Caller, rpc: &Rpc, message: bytes::Bytes) -> Result<Answer> {
    Ok(match rpc.name.as_str() {
        "BatchService/Execute" => unary(caller.execute_batch(take(message)?).await?),
        "BatchService/Transact" => unary(caller.transact(take(message)?).await?),
        "BitmapService/Export" => Answer::Stream(stream(caller.export(take(message)?).await?)),
        "StreamService/Read" => Answer::Stream(stream(caller.subscribe(take(message)?).await?)),
        "StreamService/ReadGroup" => {
            Answer::Stream(stream(caller.subscribe_group(take(message)?).await?))
        }
        "AdminService/Status" => {
            let StatusRequest {} = take(message)?;
            unary(caller.status()?)
        }
        "AdminService/Checkpoint" => {
            let CheckpointRequest {} = take(message)?;
            unary(CheckpointResponse { index: Some(caller.checkpoint().await?) })
        }
        "AdminService/Overview" => unary(caller.overview(take(message)?).await?),
        "AdminService/Backup" => {
            let BackupRequest {} = take(message)?;
            Answer::Stream(stream(caller.backup().await?))
        }
        "ClusterService/GetCluster" => {
            let GetClusterRequest {} = take(message)?;
            unary(caller.cluster().await?)
        }
        "ClusterService/ListPartitions" => {
            let ListPartitionsRequest {} = take(message)?;
            unary(caller.partitions()?)
        }
        "ClusterService/Rebalance" => {
            Answer::Stream(stream(caller.rebalance(take(message)?).await?))
        }
        "ClusterService/AddNode" => unary(caller.add_node(take(message)?).await?),
        "ClusterService/RemoveNode" => unary(caller.remove_node(take(message)?).await?),
        "ClusterService/TransferLeadership" => {
            unary(caller.transfer_leadership(take(message)?).await?)
        }
        other => unreachable!("{other} is in the protos, and has no handler"),
    })
}

/// Frees the bytes, so that a call which waits does not hold its request twice.
fn take<T: Message + Default>(message: bytes::Bytes) -> Result<T> {
    decode(&message)
}

fn unary(response: impl Message) -> Answer {
    Answer::Unary(single(frames::encode(response.encoded_len(), |to| response.encode_raw(to))))
}
