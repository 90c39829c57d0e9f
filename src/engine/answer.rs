//! The response to one command, or to a batch.

use super::copied::PartReply;
use crate::api::reply::Response;
use crate::api::{Error, ExecuteResponse, Reply, Result};
use crate::format::PartitionReply;

#[derive(Debug, PartialEq)]
pub enum Answer {
    One(Box<Response>),
    Many(ExecuteResponse),
    /// To what one partition does for another. It never reaches a client.
    Part(Box<PartReply>),
}

impl Answer {
    pub fn one(response: Response) -> Self {
        Self::One(Box::new(response))
    }

    pub(super) fn error(error: Error) -> Self {
        Self::one(Response::Error(error.into()))
    }

    /// For the answer to a single command, which is remembered as a batch of one.
    pub fn into_one(self) -> Result<Response> {
        let response = match self {
            Self::One(response) => *response,
            batch => {
                let result = batch.into_many().results.pop();
                result.and_then(|it| it.response).expect("the batch has one result")
            }
        };
        if let Response::Error(error) = response { Err(error.into()) } else { Ok(response) }
    }

    pub fn into_many(self) -> ExecuteResponse {
        match self {
            Self::Many(batch) => batch,
            Self::One(response) => {
                let results = vec![Reply { response: Some(*response) }];
                ExecuteResponse { results }
            }
            Self::Part(reply) => reply.fields.answer.unwrap_or_default(),
        }
    }

    pub fn into_part(self) -> PartReply {
        match self {
            Self::Part(reply) => *reply,
            Self::One(response) => PartReply { response: Some(response), ..PartReply::default() },
            Self::Many(batch) => PartitionReply { answer: Some(batch), ..<_>::default() }.into(),
        }
    }

    /// One for each command.
    pub fn responses_mut(&mut self) -> Vec<Option<&mut Response>> {
        match self {
            Self::One(response) => vec![Some(response)],
            Self::Many(batch) => batch.results.iter_mut().map(|it| it.response.as_mut()).collect(),
            Self::Part(_) => Vec::new(),
        }
    }
}

impl PartReply {
    /// For the reply to a whole call.
    pub fn into_answer(self) -> Answer {
        self.response
            .map_or_else(|| Answer::Many(self.fields.answer.unwrap_or_default()), Answer::One)
    }
}
