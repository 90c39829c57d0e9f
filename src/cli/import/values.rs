//! Copying each type of value, and checking a copy.

use redis::cmd;

use super::outcome::{Setback, text};
use super::source::Source;
use super::staging::Staging;
use super::streams;
use crate::api::*;
use crate::grpc::Remote;

const STRING_PAGE_BYTES: u64 = 1 << 20;
const PAGE_MEMBERS: usize = 1000;

#[derive(Clone, Copy)]
pub enum Kind {
    String,
    SortedSet,
    Stream,
}

impl Kind {
    /// `None` if the key is missing.
    pub async fn of(source: &Source, key: &str) -> Result<Option<Self>, Setback> {
        Ok(Some(match source.ask::<String>(cmd("TYPE").arg(key)).await?.as_str() {
            "none" => return Ok(None),
            "string" => Self::String,
            "zset" => Self::SortedSet,
            "stream" => Self::Stream,
            other => {
                return Err(Setback::Skipped(format!("the type {} is not offered", Quoted(other))));
            }
        }))
    }

    pub async fn copy(
        self,
        source: &Source,
        key: &str,
        staging: &mut Staging<'_>,
    ) -> Result<(), Setback> {
        match self {
            Self::String => copy_string(source, key, staging).await,
            Self::SortedSet => copy_sorted_set(source, key, staging).await,
            Self::Stream => streams::copy(source, key, staging).await,
        }
    }

    /// How the counts of `key` in Redis and `copy` in Fourfold differ, if they do.
    pub async fn compare(
        self,
        source: &Source,
        key: &str,
        remote: &Remote,
        copy: &str,
    ) -> Result<Option<String>, Setback> {
        let theirs = self.in_redis(source, key).await?;
        let ours = self.in_fourfold(remote, copy).await;
        let ours = match ours {
            Err(error) if error.reason == Reason::WrongType => "another type".into(),
            ours => ours?,
        };
        Ok((theirs != ours).then(|| format!("Redis has {theirs}, and Fourfold {ours}")))
    }

    async fn in_redis(self, source: &Source, key: &str) -> Result<String, Setback> {
        let count = async |command: &str| source.ask::<u64>(cmd(command).arg(key)).await;
        Ok(match self {
            Self::String => string_counts(count("STRLEN").await?, count("BITCOUNT").await?),
            Self::SortedSet => format!("{} members", count("ZCARD").await?),
            Self::Stream => streams::counts_in_redis(source, key).await?,
        })
    }

    async fn in_fourfold(self, remote: &Remote, key: &str) -> Result<String> {
        Ok(match self {
            Self::String => string_counts(
                remote.call(BitmapServiceLengthRequest { key: key.into() }).await?.length(),
                remote
                    .call(BitmapServiceCountRequest { key: key.into(), range: None })
                    .await?
                    .count(),
            ),
            Self::SortedSet => {
                format!(
                    "{} members",
                    remote.call(GeoServiceCountRequest { key: key.into() }).await?.count()
                )
            }
            Self::Stream => streams::counts_in_fourfold(remote, key).await?,
        })
    }
}

fn string_counts(bytes: u64, bits: u64) -> String {
    format!("{bytes} bytes with {bits} bits set")
}

async fn copy_string(source: &Source, key: &str, staging: &mut Staging<'_>) -> Result<(), Setback> {
    for start in (0..).step_by(STRING_PAGE_BYTES as usize) {
        let range = (start, start + STRING_PAGE_BYTES - 1);
        let data: Vec<u8> = source.ask(cmd("GETRANGE").arg(key).arg(range)).await?;
        let is_last = (data.len() as u64) < STRING_PAGE_BYTES;
        staging.push(WriteBytesRequest { key: staging.key(), data, ..Default::default() }).await?;
        if is_last {
            break;
        }
    }
    // A key that has gone reads as an empty string, which must not be taken for its value.
    let exists: bool = source.ask(cmd("EXISTS").arg(key)).await?;
    exists.then_some(()).ok_or_else(|| Setback::Failed("it was deleted meanwhile".into()))
}

async fn copy_sorted_set(
    source: &Source,
    key: &str,
    staging: &mut Staging<'_>,
) -> Result<(), Setback> {
    let mut cursor = 0_u64;
    loop {
        let page: Vec<(Vec<u8>, f64)>;
        (cursor, page) =
            source.ask(cmd("ZSCAN").arg(key).arg(cursor).arg(("COUNT", PAGE_MEMBERS))).await?;
        for members in page.chunks(PAGE_MEMBERS) {
            let member = |(name, score): &(Vec<u8>, f64)| {
                Ok(ScoredName { name: text("the name of a member", name)?.into(), score: *score })
            };
            let members = members.iter().map(member).collect::<Result<_, Setback>>()?;
            staging
                .push(SetScoresRequest { key: staging.key(), members, ..Default::default() })
                .await?;
        }
        if cursor == 0 {
            return Ok(());
        }
    }
}
