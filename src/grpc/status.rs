//! Errors as gRPC statuses, and back.

use std::collections::HashMap;

use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

use crate::api::{Error, Reason};

const DOMAIN: &str = "fourfold";

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let details = ErrorDetails::with_error_info(error.reason.name(), DOMAIN, HashMap::new());
        Self::with_error_details(error.reason.code(), error.message, details)
    }
}

impl TryFrom<&Status> for Error {
    type Error = ();

    /// Fails for a status that came from the transport or a proxy.
    fn try_from(status: &Status) -> Result<Self, ()> {
        let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN).ok_or(())?;
        Ok(Reason::from_name(&info.reason).ok_or(())?.error(status.message()))
    }
}
