//! What a consumer does to leave nothing behind in its group.

use futures_util::TryStreamExt;

use super::member::Member;
use crate::Result;
use crate::log::log;
use crate::proto::command::Request;
use crate::proto::reply::Response;
use crate::proto::{
    Command, DeleteConsumerRequest, ExecuteRequest, ListPendingRequest, NackRequest,
};

/// How often to look for entries that were given back and came straight to this consumer again,
/// because the server had yet to see its stream close.
const SWEEPS_MAX: usize = 4;

impl Member {
    /// The last step of a clean stop. Nobody will return under a generated name, so that is deleted.
    pub async fn leave(&self) -> Result<()> {
        let holds_nothing = self.give_back_the_rest().await?;
        if holds_nothing
            && self.is_name_generated
            && let Err(error) = self.delete().await
        {
            log!(
                WARN,
                "{self}: could not delete consumer {:?}: {:?}",
                self.name,
                error.to_string()
            );
        }
        Ok(())
    }

    /// Gives back what the server says that this consumer holds, such as entries that were still on
    /// their way when it stopped reading. Returns whether it then holds nothing.
    pub async fn give_back_the_rest(&self) -> Result<bool> {
        for _ in 0..SWEEPS_MAX {
            let pending = self.client.stream().list_pending_items(self.pending_request());
            let ids: Vec<String> = pending.map_ok(|entry| entry.id).try_collect().await?;
            if ids.is_empty() {
                return Ok(true);
            }
            self.give_back(&ids).await?;
        }
        Ok(false)
    }

    /// A group with no policy drops a deleted consumer's entries, and one may have come since the
    /// last sweep. So they are listed in the same step, and made pending again.
    async fn delete(&self) -> Result<()> {
        let delete = DeleteConsumerRequest {
            key: self.key.clone(),
            group: self.group.clone(),
            consumer: self.name.clone(),
            ..Default::default()
        };
        if self.has_policy() {
            return self.client.stream().delete_consumer(delete).await.map(drop);
        }
        let list = Request::StreamListPending(self.pending_request());
        let requests = [list, Request::StreamDeleteConsumer(delete)];
        let commands = requests.map(|request| Command { request: Some(request) }).into();
        let batch = ExecuteRequest { commands, ..Default::default() };
        let replies = self.client.batch().execute(batch).await?.results;
        if let Some(Response::StreamListPending(page)) =
            replies.first().and_then(|it| it.response.as_ref())
            && !page.entries.is_empty()
        {
            let ids = page.entries.iter().map(|entry| entry.id.clone()).collect();
            let restore = NackRequest { force: true, consumer: None, ..self.silent_nack(ids) };
            self.client.stream().nack(restore).await?;
        }
        Ok(())
    }

    fn pending_request(&self) -> ListPendingRequest {
        ListPendingRequest {
            key: self.key.clone(),
            group: self.group.clone(),
            consumer: Some(self.name.clone()),
            ..Default::default()
        }
    }
}
