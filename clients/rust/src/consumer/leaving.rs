//! What a consumer does to leave nothing behind in its group.

use futures_util::TryStreamExt;

use super::member::Member;
use crate::Result;
use crate::log::log;
use crate::proto::{DeleteConsumerRequest, ListPendingRequest};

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
            // A read would miss a delivery that is being synced. This write, of no entry, goes behind it.
            self.ack(&["0-0".into()]).await?;
            let pending = self.client.stream().list_pending_items(self.pending_request());
            let ids: Vec<String> = pending.map_ok(|entry| entry.id).try_collect().await?;
            if ids.is_empty() {
                return Ok(true);
            }
            self.give_back(&ids).await?;
        }
        Ok(false)
    }

    async fn delete(&self) -> Result<()> {
        let request = DeleteConsumerRequest {
            key: self.key.clone(),
            group: self.group.clone(),
            consumer: self.name.clone(),
            // An entry may have come since the last sweep.
            only_if_empty: true,
            ..Default::default()
        };
        self.client.stream().delete_consumer(request).await.map(drop)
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
