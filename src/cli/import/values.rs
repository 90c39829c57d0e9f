//! Copying each type of value, and checking a copy.

use redis::cmd;

use super::outcome::Setback;
use super::source::Source;
use super::staging::Staging;
use super::streams;
use crate::api::*;
use crate::grpc::Remote;

const STRING_PAGE_BYTES: u64 = 1 << 20;
const PAGE_MEMBERS: usize = 1000;

const SKETCH_MAGIC: &[u8] = b"HYLL";
/// It ends with a cached count, which PFCOUNT rewrites. So a comparison leaves it out.
const SKETCH_HEADER_BYTES: i64 = 16;

#[derive(Clone, Copy)]
pub enum Kind {
    String,
    /// A string that is a HyperLogLog.
    Sketch,
    SortedSet,
    Stream,
}

impl Kind {
    /// `None` if the key is missing.
    pub async fn of(source: &Source, key: &[u8]) -> Result<Option<Self>, Setback> {
        Ok(Some(match source.ask::<String>(cmd("TYPE").arg(key)).await?.as_str() {
            "none" => return Ok(None),
            "string" => {
                let range = (0, SKETCH_MAGIC.len() - 1);
                let start: Vec<u8> = source.ask(cmd("GETRANGE").arg(key).arg(range)).await?;
                if start == SKETCH_MAGIC { Self::Sketch } else { Self::String }
            }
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
        key: &[u8],
        staging: &mut Staging<'_>,
    ) -> Result<(), Setback> {
        match self {
            Self::String | Self::Sketch => copy_string(source, key, staging).await,
            Self::SortedSet => copy_sorted_set(source, key, staging).await,
            Self::Stream => streams::copy(source, key, staging).await,
        }
    }

    /// How the counts of `key` in Redis and `copy` in Fourfold differ, if they do.
    pub async fn compare(
        self,
        source: &Source,
        key: &[u8],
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

    fn first_compared_byte(self) -> i64 {
        if matches!(self, Self::Sketch) { SKETCH_HEADER_BYTES } else { 0 }
    }

    async fn in_redis(self, source: &Source, key: &[u8]) -> Result<String, Setback> {
        let count = async |command: &str| source.ask::<u64>(cmd(command).arg(key)).await;
        Ok(match self {
            Self::String | Self::Sketch => {
                let range = (self.first_compared_byte(), -1);
                let bits = source.ask(cmd("BITCOUNT").arg(key).arg(range)).await?;
                string_counts(count("STRLEN").await?, bits)
            }
            Self::SortedSet => format!("{} members", count("ZCARD").await?),
            Self::Stream => streams::counts_in_redis(source, key).await?,
        })
    }

    async fn in_fourfold(self, remote: &Remote, key: &str) -> Result<String> {
        Ok(match self {
            Self::String | Self::Sketch => {
                let length = remote.call(BitmapServiceLengthRequest { key: key.into() }).await?;
                let range = Some(BitRange {
                    start: self.first_compared_byte(),
                    end: None,
                    unit: RangeUnit::Bytes.into(),
                });
                let bits =
                    remote.call(BitmapServiceCountRequest { key: key.into(), range }).await?;
                string_counts(length.length(), bits.count())
            }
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

async fn copy_string(
    source: &Source,
    key: &[u8],
    staging: &mut Staging<'_>,
) -> Result<(), Setback> {
    let mut start = 0;
    loop {
        let range = (start, start + STRING_PAGE_BYTES - 1);
        let data: Vec<u8> = source.ask(cmd("GETRANGE").arg(key).arg(range)).await?;
        let is_last = (data.len() as u64) < STRING_PAGE_BYTES;
        staging.push(WriteBytesRequest { key: staging.key(), data, ..Default::default() }).await?;
        if is_last {
            return Ok(());
        }
        start += STRING_PAGE_BYTES;
    }
}

async fn copy_sorted_set(
    source: &Source,
    key: &[u8],
    staging: &mut Staging<'_>,
) -> Result<(), Setback> {
    let mut cursor = 0_u64;
    loop {
        let page: Vec<(Vec<u8>, f64)>;
        (cursor, page) =
            source.ask(cmd("ZSCAN").arg(key).arg(cursor).arg(("COUNT", PAGE_MEMBERS))).await?;
        for members in page.chunks(PAGE_MEMBERS) {
            let member = |(name, score): &(Vec<u8>, f64)| ScoredName {
                name: escape(name).into(),
                score: *score,
            };
            let members = members.iter().map(member).collect();
            staging
                .push(SetScoresRequest { key: staging.key(), members, ..Default::default() })
                .await?;
        }
        if cursor == 0 {
            return Ok(());
        }
    }
}
