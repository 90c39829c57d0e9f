//! The response to one command, or to a batch.

use crate::api::reply::Response;
use crate::api::{Error, ExecuteResponse, Reply, Result};

#[derive(Debug, PartialEq)]
pub enum Answer {
    One(Box<Response>),
    Many(ExecuteResponse),
}

impl Answer {
    pub(super) fn one(response: Response) -> Self {
        Self::One(Box::new(response))
    }

    pub(super) fn error(error: Error) -> Self {
        Self::one(Response::Error(error.into()))
    }

    /// For the answer to a single command, which is remembered as a batch of one.
    pub fn into_one(self) -> Result<Response> {
        let response = match self {
            Self::One(response) => *response,
            Self::Many(mut batch) => {
                batch.results.pop().and_then(|it| it.response).expect("the batch has one result")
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
        }
    }
}
