//! Errors as gRPC statuses, and back.

use std::collections::HashMap;

use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

use super::{Error, Reason};

const DOMAIN: &str = "fourfold";

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let details = ErrorDetails::with_error_info(error.reason.name(), DOMAIN, HashMap::new());
        Self::with_error_details(error.reason.code(), error.message, details)
    }
}

impl From<Status> for Error {
    /// A status with no reason came from the transport or a proxy, and says nothing of the outcome.
    fn from(status: Status) -> Self {
        let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN);
        match info.and_then(|info| Reason::from_name(&info.reason)) {
            Some(reason) => reason.error(status.message()),
            None => Reason::OutcomeUnknown.error(format!(
                "the call failed with {:?}: {}",
                status.code(),
                status.message()
            )),
        }
    }
}
