//! A search among the keys, which ends when it has enough or its time is up.

use std::time::{Duration, Instant};

use crate::api::*;
use crate::cli::console::typed;
use crate::grpc::Remote;

const LOOKS_MAX: u64 = 100_000;
/// Describe takes this many names of any length.
const KEYS_DESCRIBED: usize = 1000;

pub struct Found {
    /// Without those that have gone since the scan met them.
    pub keys: Vec<(String, KeyDescription)>,
    /// Where to go on. `None` if every key has been looked at.
    pub cursor: Option<u64>,
}

/// A glob as it is. Other text matches wherever it is in a name.
pub fn pattern(text: &str) -> Option<String> {
    let name = typed::name(text);
    match text {
        "" => None,
        _ if text.contains(['*', '?', '[']) => Some(name),
        _ => Some(format!("*{}*", name.replace('\\', "\\\\"))),
    }
}

/// Finds about `wanted` keys. A call's limit is on the keys looked at, so each goes by how many have
/// matched so far.
pub async fn search(
    remote: &Remote,
    mut request: KeyServiceScanRequest,
    wanted: usize,
    time: Duration,
) -> Result<Found> {
    let started = Instant::now();
    let mut names = Vec::new();
    let mut looks = 0;
    request.limit = wanted as u64;
    let cursor = loop {
        let page = remote.call(request.clone()).await?;
        looks += request.limit;
        names.extend(page.keys);
        match page.cursor {
            Some(cursor) if names.len() < wanted && started.elapsed() < time => {
                let expected = (wanted - names.len()) as u64 * looks / names.len().max(1) as u64;
                request.limit = expected.clamp(1, LOOKS_MAX);
                request.cursor = cursor;
            }
            cursor => break cursor,
        }
    };
    Ok(Found { keys: describe(remote, names).await?, cursor })
}

pub async fn describe(
    remote: &Remote,
    names: Vec<String>,
) -> Result<Vec<(String, KeyDescription)>> {
    let mut described = Vec::new();
    for keys in names.chunks(KEYS_DESCRIBED) {
        described.extend(remote.call(DescribeRequest { keys: keys.into() }).await?.keys);
    }
    let keys = names.into_iter().zip(described);
    Ok(keys.filter(|(_, key)| key.r#type() != KeyType::Unspecified).collect())
}
