//! A key that is being built under another name.

use prost::Message;

use super::outcome::Setback;
use super::report::Report;
use crate::api::expire_request::Expiry;
use crate::api::reply::Response;
use crate::api::*;
use crate::grpc::Remote;

/// Commands are sent once they take this much, or are this many.
const BATCH_BYTES: usize = 512 << 10;
const BATCH_COMMANDS: usize = 16;

/// What an interrupted run leaves behind goes after this long, if no other run replaces it.
const ABANDONED_MS: i64 = 24 * 3600 * 1000;

pub struct Staging<'a> {
    remote: &'a Remote,
    report: &'a Report,
    key: String,
    unsent: Vec<Command>,
    unsent_bytes: usize,
}

fn delete(key: &str) -> KeyServiceDeleteRequest {
    KeyServiceDeleteRequest { keys: vec![key.into()], ..Default::default() }
}

fn expire(key: &str, expiry: Expiry) -> Command {
    ExpireRequest { key: key.into(), expiry: Some(expiry), ..Default::default() }.into()
}

impl<'a> Staging<'a> {
    /// Runs with different `origin`s can go on at once, and a run replaces what its origin's last left.
    pub fn new(remote: &'a Remote, origin: &str, destination: &str, report: &'a Report) -> Self {
        let hash = xxhash_rust::xxh3::xxh3_128(format!("{origin} {destination}").as_bytes());
        let key = format!("fourfold-import:{hash:032x}");
        Self { remote, report, unsent: vec![delete(&key).into()], key, unsent_bytes: 0 }
    }

    pub fn key(&self) -> String {
        self.key.clone()
    }

    pub async fn push(&mut self, request: impl Into<Command>) -> Result<(), Setback> {
        let command = request.into();
        // Checked here, so that the error does not name a batch that the user never saw.
        crate::engine::validate(&command, crate::grpc::REPLY_BYTES)?;
        self.unsent_bytes += command.encoded_len();
        self.unsent.push(command);
        if self.unsent_bytes >= BATCH_BYTES || self.unsent.len() >= BATCH_COMMANDS {
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<(), Setback> {
        self.unsent.push(expire(&self.key, Expiry::Ttl(time::duration(ABANDONED_MS))));
        self.send().await?;
        self.report.count_bytes(std::mem::take(&mut self.unsent_bytes));
        Ok(())
    }

    /// Gives the key its own name and expiry, in one step. Returns false if that name is taken.
    pub async fn publish(
        &mut self,
        name: &str,
        expiry: Option<Expiry>,
        replace: bool,
    ) -> Result<bool, Setback> {
        let expiry = match expiry {
            Some(expiry) => expire(&self.key, expiry),
            None => PersistRequest { key: self.key(), ..Default::default() }.into(),
        };
        let key = self.key();
        let destination = name.into();
        let rename =
            RenameRequest { key, destination, keep_destination: !replace, ..Default::default() };
        self.unsent.extend([expiry, rename.into()]);
        let renamed = self.send().await?.pop();
        Ok(matches!(renamed, Some(Response::KeyRename(RenameResponse { renamed: Some(true) }))))
    }

    pub async fn discard(self) -> Result<(), Setback> {
        Ok(self.remote.call(delete(&self.key)).await.map(drop)?)
    }

    async fn send(&mut self) -> Result<Vec<Response>> {
        let replies = self.remote.execute_batch(std::mem::take(&mut self.unsent)).await?;
        replies.into_outcomes().into_iter().collect()
    }
}
