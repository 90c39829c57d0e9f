//! The Redis that is read. Nothing is written to it.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, anyhow};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisResult, Value, cmd};

use super::outcome::Setback;

const SCAN_KEYS: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Source {
    connection: MultiplexedConnection,
    database: i64,
}

/// A reply of named fields. Older releases of Redis lack some.
pub struct Record(HashMap<String, Value>);

impl Source {
    /// No error shows the URL, which may hold a password.
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        let url = if url.contains("://") { url.into() } else { format!("redis://{url}") };
        let client = redis::Client::open(url).context("--from is not a Redis URL")?;
        let info = client.get_connection_info();
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(TIMEOUT));
        let config = config.set_connection_timeout(Some(TIMEOUT));
        let connection = client.get_multiplexed_async_connection_with_config(&config).await;
        let connection = connection
            .map_err(|error| anyhow!("cannot reach Redis at {}: {error}", info.addr()))?;
        Ok(Self { connection, database: info.redis_settings().db() })
    }

    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        command.query_async(&mut self.connection.clone()).await
    }

    pub async fn record(&self, command: &Cmd) -> RedisResult<Record> {
        self.ask(command).await.map(Record)
    }

    pub async fn records(&self, command: &Cmd) -> RedisResult<Vec<Record>> {
        let record = |value| Ok(Record(redis::from_redis_value(value)?));
        self.ask::<Vec<Value>>(command).await?.into_iter().map(record).collect()
    }

    pub async fn scan(&self, cursor: u64, pattern: &str) -> anyhow::Result<(u64, Vec<Vec<u8>>)> {
        let page = self
            .ask(cmd("SCAN").arg(cursor).arg(("MATCH", pattern)).arg(("COUNT", SCAN_KEYS)))
            .await;
        page.map_err(|error| anyhow!("cannot list Redis's keys: {error}"))
    }

    /// When the key expires, by Redis's clock.
    pub async fn expiry_ms(&self, key: &str) -> RedisResult<Option<i64>> {
        if let Ok(time_ms) = self.ask::<i64>(cmd("PEXPIRETIME").arg(key)).await {
            return Ok((time_ms >= 0).then_some(time_ms));
        }
        // Before Redis 7, only the time that is left can be asked for.
        let (seconds, micros): (i64, i64) = self.ask(&cmd("TIME")).await?;
        let left_ms: i64 = self.ask(cmd("PTTL").arg(key)).await?;
        Ok((left_ms >= 0).then(|| seconds * 1000 + micros / 1000 + left_ms))
    }

    /// The databases that have keys and are not being read, if this user may ask.
    pub async fn other_databases(&self) -> Vec<(i64, u64)> {
        let info: String = self.ask(cmd("INFO").arg("keyspace")).await.unwrap_or_default();
        let parse = |line: &str| {
            let (database, counts) = line.strip_prefix("db")?.split_once(":keys=")?;
            Some((database.parse().ok()?, counts.split(',').next()?.parse().ok()?))
        };
        info.lines().filter_map(parse).filter(|it| it.0 != self.database).collect()
    }
}

impl Record {
    pub fn optional<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        redis::from_redis_value_ref(self.0.get(field)?).ok()
    }

    pub fn get<T: FromRedisValue>(&self, field: &str) -> Result<T, Setback> {
        self.optional(field).ok_or_else(|| Setback::Failed(format!("Redis gave no {field}")))
    }

    /// `what` is the thing that the record is of.
    pub fn name(&self, what: &str) -> Result<String, Setback> {
        super::text(&format!("the name of {what}"), &self.get::<Vec<u8>>("name")?).map(String::from)
    }
}
