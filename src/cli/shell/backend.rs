//! Commands over gRPC. Redis's replies have no pages, so those that do are joined here.

use crate::api::reply::Response;
use crate::api::*;
use crate::engine::validate;
use crate::grpc::{REPLY_BYTES, Remote};
use crate::redis::{Backend, Outcomes};

/// Whether a command's reply can take any part of a batch's page, and so cut the replies of others.
fn fills_a_page(command: &Command) -> bool {
    use command::Request::*;
    match &command.request {
        Some(BitmapSetBytes(set)) => set.return_previous,
        Some(StreamFetchGroup(_) | StreamClaim(_) | StreamAutoClaim(_)) => true,
        _ => false,
    }
}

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

    async fn execute_pipeline(&self, commands: Vec<Command>) -> Outcomes {
        let mut outcomes = Vec::with_capacity(commands.len());
        for run in commands.chunk_by(|a, b| !fills_a_page(a) && !fills_a_page(b)) {
            if run.len() > 1 {
                match self.execute_batch(run.to_vec()).await {
                    Ok(batch) => {
                        outcomes.append(&mut batch.into_outcomes());
                        continue;
                    }
                    Err(error) if error.reason == Reason::OutcomeUnknown => {
                        outcomes.extend(run.iter().map(|_| Err(error.clone())));
                        continue;
                    }
                    // Nothing ran, and the cause may be only one of them.
                    Err(_) => {}
                }
            }
            for command in run {
                outcomes.push(Backend::execute(self, command.clone()).await);
            }
        }
        Ok(outcomes)
    }

    async fn status(&self) -> Result<StatusResponse> {
        self.unary("AdminService/Status", StatusRequest {}).await
    }
}
