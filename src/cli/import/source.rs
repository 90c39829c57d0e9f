//! One Redis server that is read. Nothing is written to it.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::anyhow;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue,
    RedisResult, Value, cmd,
};

use super::outcome::Setback;
use crate::api::expire_request::Expiry;
use crate::api::time;

const SCAN_KEYS: usize = 1000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// What Redis gives in place of a time.
const NO_EXPIRY: i64 = -1;
const NO_KEY: i64 = -2;

#[derive(Clone)]
pub struct Source {
    connection: MultiplexedConnection,
    info: ConnectionInfo,
    sends_asking: bool,
}

/// A reply of named fields. Older releases of Redis lack some.
pub struct Record(HashMap<String, Value>);

impl Source {
    pub async fn connect(info: ConnectionInfo) -> anyhow::Result<Self> {
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(Some(REPLY_TIMEOUT))
            .set_connection_timeout(Some(CONNECT_TIMEOUT));
        let client = Client::open(info.clone())?;
        let connection = client.get_multiplexed_async_connection_with_config(&config).await;
        let connection = connection
            .map_err(|error| anyhow!("cannot reach Redis at {}: {error}", info.addr()))?;
        Ok(Self { connection, info, sends_asking: false })
    }

    /// Another node, with the same credentials and TLS. An empty host is this node's.
    pub async fn connect_to_peer(&self, host: &str, port: u16) -> anyhow::Result<Self> {
        let mut address = match self.address() {
            ConnectionAddr::Unix(_) => ConnectionAddr::Tcp("localhost".into(), port),
            address => address.clone(),
        };
        if let ConnectionAddr::Tcp(old_host, old_port)
        | ConnectionAddr::TcpTls { host: old_host, port: old_port, .. } = &mut address
        {
            *old_port = port;
            if !host.is_empty() {
                *old_host = host.into();
            }
        }
        Self::connect(self.info.clone().set_addr(address)).await
    }

    /// A node shows the keys of a slot that is still moving to it only after ASKING.
    pub fn asking(&self) -> Self {
        Self { sends_asking: true, ..self.clone() }
    }

    pub fn address(&self) -> &ConnectionAddr {
        self.info.addr()
    }

    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let mut connection = self.connection.clone();
        if !self.sends_asking {
            return command.query_async(&mut connection).await;
        }
        let mut pipeline = redis::pipe();
        pipeline.ignore_errors().cmd("ASKING").add_command(command.clone());
        let (asking, reply): (Value, Value) = pipeline.query_async(&mut connection).await?;
        asking.extract_error()?;
        Ok(redis::from_redis_value(reply.extract_error()?)?)
    }

    /// Any user may send HELLO. A Redis before 6 lacks it, and has no users to refuse CLUSTER to.
    pub async fn is_in_cluster(&self) -> anyhow::Result<bool> {
        let protocol = if self.info.redis_settings().protocol().supports_resp3() { 3 } else { 2 };
        match self.record(cmd("HELLO").arg(protocol)).await {
            Ok(hello) => Ok(hello.optional::<String>("mode").is_some_and(|it| it == "cluster")),
            Err(error) if error.code().is_some() => {
                Ok(self.ask::<Value>(cmd("CLUSTER").arg("NODES")).await.is_ok())
            }
            Err(error) => Err(anyhow!("cannot reach Redis at {}: {error}", self.address())),
        }
    }

    pub async fn record(&self, command: &Cmd) -> RedisResult<Record> {
        self.ask(command).await.map(Record)
    }

    pub async fn records(&self, command: &Cmd) -> RedisResult<Vec<Record>> {
        let record = |value| Ok(Record(redis::from_redis_value(value)?));
        self.ask::<Vec<Value>>(command).await?.into_iter().map(record).collect()
    }

    pub async fn scan(&self, cursor: u64, pattern: &[u8]) -> anyhow::Result<(u64, Vec<Vec<u8>>)> {
        let page = self
            .ask(cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg(("COUNT", SCAN_KEYS)))
            .await;
        page.map_err(|error| anyhow!("cannot list the keys at {}: {error}", self.address()))
    }

    pub async fn expiry(&self, key: &[u8]) -> Result<Option<Expiry>, Setback> {
        let (ms, expiry) = match self.ask(cmd("PEXPIRETIME").arg(key)).await {
            Ok(ms) => (ms, Expiry::ExpireTime(time::timestamp(ms))),
            // Before Redis 7, only the time that is left can be asked for.
            Err(_) => {
                let ms: i64 = self.ask(cmd("PTTL").arg(key)).await?;
                (ms, Expiry::Ttl(time::duration(ms.max(1))))
            }
        };
        match ms {
            NO_EXPIRY => Ok(None),
            NO_KEY => Err(Setback::Failed("it was deleted meanwhile".into())),
            _ => Ok(Some(expiry)),
        }
    }

    /// The databases that have keys and are not being read, if this user may ask.
    pub async fn other_databases(&self) -> Vec<(i64, u64)> {
        let info: String = self.ask(cmd("INFO").arg("keyspace")).await.unwrap_or_default();
        let parse = |line: &str| {
            let (database, counts) = line.strip_prefix("db")?.split_once(":keys=")?;
            Some((database.parse().ok()?, counts.split(',').next()?.parse().ok()?))
        };
        info.lines()
            .filter_map(parse)
            .filter(|it| it.0 != self.info.redis_settings().db())
            .collect()
    }
}

impl Record {
    pub fn optional<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        redis::from_redis_value_ref(self.0.get(field)?).ok()
    }

    pub fn get<T: FromRedisValue>(&self, field: &str) -> Result<T, Setback> {
        self.optional(field).ok_or_else(|| Setback::Failed(format!("Redis gave no {field}")))
    }
}
