use anyhow::{Context as _, Result, anyhow};
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{Context, stream};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use tonic::async_trait;

use crate::store::{CONSUMER_ENTRIES, GROUP, Handler, Queue, REPLAY_ENTRIES, Worker};

/// JetStream on files. It replies before it syncs.
#[derive(Clone)]
pub struct Nats {
    pub context: Context,
    pub replicas: usize,
}

impl Nats {
    pub async fn create(&self, key: &str) -> Result<()> {
        let config =
            stream::Config { name: key.into(), num_replicas: self.replicas, ..Default::default() };
        Ok(self.context.create_stream(config).await.map(drop)?)
    }
}

#[async_trait(?Send)]
impl Queue for Nats {
    async fn append(&mut self, key: &str, values: &[String]) -> Result<usize> {
        let subject = async_nats::Subject::from(key);
        let mut receipts = Vec::new();
        for value in values {
            receipts.push(
                self.context.publish(subject.clone(), value.clone().into()).await?.into_future(),
            );
        }
        Ok(try_join_all(receipts).await?.len())
    }

    async fn length(&mut self, key: &str) -> Result<usize> {
        Ok(self.context.get_stream(key).await?.cached_info().state.messages as usize)
    }

    async fn replay(&mut self, key: &str, handle: Handler<'_>) -> Result<()> {
        let config = pull::Config {
            ack_policy: AckPolicy::None,
            memory_storage: true,
            num_replicas: 1,
            ..Default::default()
        };
        let consumer = self.context.create_consumer_on_stream(config, key).await?;
        let mut messages =
            consumer.stream().max_messages_per_batch(REPLAY_ENTRIES).messages().await?;
        while handle(&messages.try_next().await?.context("the replay ended")?.payload) {}
        Ok(())
    }

    async fn create_group(&mut self, key: &str) -> Result<()> {
        let config = pull::Config {
            durable_name: Some(GROUP.into()),
            max_ack_pending: -1,
            ..Default::default()
        };
        Ok(self.context.create_consumer_on_stream(config, key).await.map(drop)?)
    }

    /// An acknowledgement names one message, so only the last of those at hand is waited for.
    async fn consume(
        &mut self,
        key: &str,
        _: &str,
        handle: Worker<'_>,
        acknowledged: &dyn Fn(usize),
    ) -> Result<()> {
        let consumer: PullConsumer = self.context.get_consumer_from_stream(GROUP, key).await?;
        let messages =
            consumer.stream().max_messages_per_batch(CONSUMER_ENTRIES).messages().await?;
        let mut chunks = messages.ready_chunks(CONSUMER_ENTRIES);
        while let Some(chunk) = chunks.next().await {
            let count = chunk.len();
            for (number, message) in (1..).zip(chunk) {
                let message = message?;
                handle(&message.payload);
                let sent =
                    if number < count { message.ack().await } else { message.double_ack().await };
                sent.map_err(|error| anyhow!(error))?;
            }
            acknowledged(count);
        }
        Ok(())
    }

    async fn delete(&mut self, key: &str) -> Result<()> {
        self.context.delete_stream(key).await?;
        self.create(key).await
    }
}
