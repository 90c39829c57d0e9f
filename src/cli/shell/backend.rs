//! Commands over gRPC. Redis's replies have no pages, so those that do are joined here.

use crate::api::reply::Response;
use crate::api::*;
use crate::engine::validate;
use crate::grpc::{REPLY_BYTES, Remote};
use crate::redis::Backend;

impl Backend for Remote {
    fn check(&self, command: &Command) -> Result<()> {
        validate(command, REPLY_BYTES)
    }

    async fn execute(&self, command: Command) -> Result<Response> {
        let mut response = Self::execute(self, command.clone()).await?;
        let mut next = command.turn(&mut response);
        while let Some(command) = next {
            let mut page = Self::execute(self, command.clone()).await?;
            next = command.turn(&mut page);
            response.append_page(page);
        }
        if let Response::StreamFetch(FetchResponse { truncated: true, .. })
        | Response::StreamFetchGroup(FetchGroupResponse { truncated: true, .. })
        | Response::StreamClaim(ClaimResponse { untried: 1.., .. }) = response
        {
            eprintln!("note: this reply was cut near 1 MiB, and more entries remain");
        }
        Ok(response)
    }

    async fn execute_all(&self, batch: ExecuteRequest) -> Result<ExecuteResponse> {
        self.unary("BatchService/Execute", batch).await
    }

    async fn status(&self) -> Result<StatusResponse> {
        self.unary("AdminService/Status", StatusRequest {}).await
    }
}
