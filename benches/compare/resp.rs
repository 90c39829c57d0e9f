use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, Pipeline, Value, cmd, pipe};
use tonic::async_trait;

use crate::data::Point;
use crate::resp_replay;
use crate::store::{CONSUMER_ENTRIES, GROUP, Handler, Queue, Store, Worker};

#[derive(Clone)]
pub struct Resp {
    pub address: SocketAddr,
    pub connection: MultiplexedConnection,
    pub replicas_awaited: usize,
}

impl Resp {
    async fn write<T: FromRedisValue>(&mut self, mut pipeline: Pipeline) -> Result<T> {
        if self.replicas_awaited > 0 {
            pipeline.cmd("WAIT").arg(self.replicas_awaited).arg(0).ignore();
        }
        Ok(pipeline.query_async(&mut self.connection).await?)
    }

    pub async fn write_one<T: FromRedisValue>(&mut self, command: Cmd) -> Result<T> {
        if self.replicas_awaited == 0 {
            return self.ask(&command).await;
        }
        let mut pipeline = pipe();
        pipeline.add_command(command);
        Ok(self.write::<(T,)>(pipeline).await?.0)
    }

    pub async fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        Ok(command.query_async(&mut self.connection).await?)
    }
}

/// The IDs and values in the reply to a read of one stream.
fn entries(reply: &Value) -> Result<Vec<(&[u8], &[u8])>> {
    let Some([stream]) = reply.as_sequence() else { bail!("{reply:?}") };
    let Some([_, Value::Array(entries)]) = stream.as_sequence() else { bail!("{stream:?}") };
    let mut pairs = Vec::with_capacity(entries.len());
    for entry in entries {
        let Some([Value::BulkString(id), fields]) = entry.as_sequence() else { bail!("{entry:?}") };
        let Some([_, Value::BulkString(value)]) = fields.as_sequence() else { bail!("{fields:?}") };
        pairs.push((&id[..], &value[..]));
    }
    Ok(pairs)
}

#[async_trait(?Send)]
impl Queue for Resp {
    async fn append(&mut self, key: &str, values: &[String]) -> Result<usize> {
        let mut pipeline = Pipeline::with_capacity(values.len());
        for value in values {
            let mut add = Cmd::with_capacity(5, 16 + key.len() + value.len());
            add.arg("XADD").arg(key).arg("*").arg("v").arg(value);
            pipeline.add_command(add);
        }
        let ids: Vec<Value> = self.write(pipeline).await?;
        Ok(ids.iter().filter(|id| matches!(id, Value::BulkString(_))).count())
    }

    async fn length(&mut self, key: &str) -> Result<usize> {
        self.ask(cmd("XLEN").arg(key)).await
    }

    async fn replay(&mut self, key: &str, handle: Handler<'_>) -> Result<()> {
        resp_replay::replay(self.address, key, handle).await
    }

    async fn create_group(&mut self, key: &str) -> Result<()> {
        self.ask(cmd("XGROUP").arg(&["CREATE", key, GROUP, "$", "MKSTREAM"])).await
    }

    /// Each acknowledgement goes out with the next read, so that the two share a sync.
    async fn consume(
        &mut self,
        key: &str,
        name: &str,
        handle: Worker<'_>,
        acknowledged: &dyn Fn(usize),
    ) -> Result<()> {
        let mut read = cmd("XREADGROUP");
        read.arg(&["GROUP", GROUP, name, "BLOCK", "0", "COUNT"])
            .arg(CONSUMER_ENTRIES)
            .arg(&["STREAMS", key, ">"]);
        let mut reader = self.clone();
        let mut reply = self.ask(&read).await?;
        loop {
            let mut ack = pipe();
            ack.cmd("XACK").arg(key).arg(GROUP);
            for (id, value) in entries(&reply)? {
                handle(value);
                ack.arg(id);
            }
            let acknowledge = async { self.write(ack).await.map(|(count,)| acknowledged(count)) };
            ((), reply) = tokio::try_join!(biased; acknowledge, reader.ask(&read))?;
        }
    }

    async fn delete(&mut self, key: &str) -> Result<()> {
        self.ask(cmd("DEL").arg(key)).await
    }
}

#[async_trait(?Send)]
impl Store for Resp {
    async fn set_bytes(&mut self, key: &str, bytes: Vec<u8>) -> Result<()> {
        for part in bytes.chunks(16 << 20) {
            self.ask::<usize>(cmd("APPEND").arg(key).arg(part)).await?;
        }
        Ok(())
    }

    async fn set_bits(&mut self, key: &str, offsets: Vec<u64>) -> Result<usize> {
        let mut command = cmd("BITFIELD");
        command.arg(key);
        for offset in offsets {
            command.arg("SET").arg("u1").arg(offset).arg("1");
        }
        Ok(self
            .ask::<Vec<i64>>(&command)
            .await?
            .into_iter()
            .filter(|&previous| previous == 0)
            .count())
    }

    async fn count_bits(&mut self, key: &str) -> Result<usize> {
        self.ask(cmd("BITCOUNT").arg(key)).await
    }

    /// Redis cannot count without storing.
    async fn count_common_bits(&mut self, keys: &[String], _: bool) -> Result<usize> {
        let mut pipeline = pipe();
        pipeline
            .cmd("BITOP")
            .arg("AND")
            .arg("result")
            .arg(keys)
            .ignore()
            .cmd("BITCOUNT")
            .arg("result");
        Ok(pipeline.query_async::<(usize,)>(&mut self.connection).await?.0)
    }

    async fn add_elements(&mut self, key: &str, elements: Vec<String>) -> Result<()> {
        self.ask(cmd("PFADD").arg(key).arg(elements)).await
    }

    async fn count_distinct(&mut self, keys: &[String]) -> Result<usize> {
        self.ask(cmd("PFCOUNT").arg(keys)).await
    }

    async fn place(&mut self, key: &str, members: Vec<(String, Point)>) -> Result<usize> {
        let mut command = cmd("GEOADD");
        command.arg(key);
        for (name, point) in members {
            command.arg(point.longitude).arg(point.latitude).arg(name);
        }
        self.ask(&command).await
    }

    async fn search(&mut self, key: &str, center: Point, limit: usize) -> Result<Vec<String>> {
        let mut command = cmd("GEOSEARCH");
        command.arg(key).arg("FROMLONLAT").arg(center.longitude).arg(center.latitude);
        command.arg(&["BYRADIUS", "5000", "m", "ASC"]).arg((limit > 0).then_some(("COUNT", limit)));
        self.ask(&command).await
    }

    async fn checkpoint(&mut self) -> Result<()> {
        self.settle().await?;
        self.ask::<()>(&cmd("BGREWRITEAOF")).await?;
        self.settle().await
    }

    async fn settle(&mut self) -> Result<()> {
        while self
            .ask::<String>(cmd("INFO").arg("persistence"))
            .await?
            .contains("aof_rewrite_in_progress:1")
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}
