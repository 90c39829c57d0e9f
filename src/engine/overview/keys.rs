//! The largest keys and streams.

use itertools::Itertools;

use super::viewer::Viewer;
use super::walk::{self, Top};
use crate::api::{KeyOverview, OverviewRequest, StreamOverview};
use crate::engine::engine::Engine;
use crate::engine::value::Value;
use crate::structures::stream::Stream;

/// Also returns whether only a sample of the keys was looked at.
pub fn largest(
    engine: &Engine,
    request: OverviewRequest,
    viewer: &Viewer,
) -> (Vec<KeyOverview>, Vec<StreamOverview>, bool) {
    if request.keys == 0 && request.streams == 0 {
        return Default::default();
    }
    let mut keys = Top::new(request.keys as usize);
    let mut streams = Top::new(request.streams as usize);
    let mut offer_stream = |key: &str, stream: &Stream| {
        let entries = stream.entries();
        let item = || (key.to_owned(), entries.len(), entries.bytes(), stream.delayed().len());
        streams.offer(entries.bytes(), item);
    };

    let is_whole = walk::keys(engine, |object| {
        let stream = if let Value::Stream(it) = &object.value { Some(it) } else { None };
        if request.keys == 0 && stream.is_none() || !(viewer.shows)(&object.key) {
            return;
        }
        let memory_bytes = object.value.heap_bytes() as u64;
        let entry_bytes = stream.map(|it| it.entries().bytes());
        keys.offer(memory_bytes + entry_bytes.unwrap_or(0), || {
            (object.key.to_string(), object.value.key_type().into(), memory_bytes, entry_bytes)
        });
        if let Some(stream) = stream.filter(|_| !object.has_had_groups) {
            offer_stream(&object.key, stream);
        }
    });
    if request.streams > 0 {
        // These have an index, so a sample misses none.
        walk::grouped_streams(engine, |key, stream| {
            if (viewer.shows)(key) {
                offer_stream(key, stream);
            }
        });
    }

    let keys = keys.into_sorted().map(|(key, r#type, memory_bytes, entry_bytes)| KeyOverview {
        key,
        r#type,
        memory_bytes: Some(memory_bytes),
        entry_bytes,
    });
    // A stream that got its first group between the walks was met in both.
    let streams = streams.into_sorted().unique_by(|it| it.0.clone());
    let streams = streams.map(|(key, length, bytes, delayed)| StreamOverview {
        key,
        length: Some(length),
        bytes: Some(bytes),
        delayed: Some(delayed),
    });
    (keys.collect(), streams.collect(), !is_whole)
}
