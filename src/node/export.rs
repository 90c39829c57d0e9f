//! A string of any length, in frames.

use futures_util::stream::{self, Stream, TryStreamExt};

use super::budget::PAGE_BYTES;
use super::caller::Caller;
use crate::api::{ExportRequest, ExportResponse, GetBytesRequest, Result};
use crate::engine::{Handler, validate};
use crate::format::session_request::Open;

impl Caller {
    pub async fn export(
        &self,
        request: ExportRequest,
    ) -> Result<impl Stream<Item = Result<ExportResponse>> + use<>> {
        let equivalent =
            [GetBytesRequest { key: request.key.clone(), ..Default::default() }.into()];
        self.permit(&equivalent)?;
        validate(&request, self.reply_bytes)?;
        let session = self.open_session_for(&request.key, &Open::Export(request.clone())).await?;
        let frames = session.into_frames().map_ok(|frame| frame.exported.unwrap_or_default());
        Ok(self.guard(move |caller| caller.permit(&equivalent), frames))
    }

    pub(super) async fn export_here(
        &self,
        request: ExportRequest,
    ) -> Result<impl Stream<Item = Result<ExportResponse>> + use<>> {
        let frames = self.read(request.clone()).await;
        self.check_owner(&request.keys())?;
        Ok(stream::unfold((frames?, self.node.replies.clone()), async |(mut frames, budget)| {
            let _room = budget.reserve(PAGE_BYTES).await;
            Some((Ok(frames.next()?), (frames, budget)))
        }))
    }
}
