//! The channel to one address.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::encoded::Encoded;

/// A call that has taken this long has its node checked, and again at this interval.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A node that takes longer to connect, or to answer a check, is given up for another.
pub const SILENCE: Duration = Duration::from_secs(3);

pub async fn ready(channel: Channel) -> Result<Grpc<Channel>, Status> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.map_err(|error| Status::unavailable(root_cause(&error)))?;
    Ok(grpc)
}

/// Resolves once the node has stopped answering. One that has frozen or lost power gives no error, and
/// no deadline could tell it from one at which a call is blocked.
pub async fn silence(channel: &Channel) -> Status {
    loop {
        sleep(CHECK_INTERVAL).await;
        let path = PathAndQuery::from_static("/grpc.health.v1.Health/Check");
        let check = async {
            ready(channel.clone()).await?.unary(Request::new(Bytes::new()), path, Encoded).await
        };
        if timeout(SILENCE, check).await.is_err() {
            return Status::unavailable("the node does not answer");
        }
    }
}

/// Whether the call failed for want of a connection, and so was not sent.
pub fn was_not_sent(status: &Status) -> bool {
    anyhow::Chain::new(status).any(|cause| cause.is::<tonic::ConnectError>())
}

/// The layers above it only repeat that there was an error.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    anyhow::Chain::new(error).last().unwrap_or(error).to_string()
}
