//! Members crossing fences, as entries for the fences' streams.

use std::sync::Arc;

use crate::api::*;
use crate::engine::Context;
use crate::structures::geo::{Event, EventKind, Fence, GeoSet};
use crate::structures::stream::Stream;

/// Fences can overlap without limit, so a small request could otherwise fill memory.
const EVENT_BYTES_MAX: usize = 16 << 20;

pub struct Events<'a> {
    key: &'a str,
    /// When they happen.
    time_ms: u64,
    list: Vec<(Arc<Fence>, Fields)>,
    bytes: usize,
    /// What fences have come to remember. A move into a margin adds that, and makes no event.
    stay_bytes: usize,
}

impl<'a> Events<'a> {
    pub fn of(key: &'a str, time_ms: u64) -> Self {
        Self { key, time_ms, list: Vec::new(), bytes: 0, stay_bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Lets `change` alter one member, and notes what that causes. Once there are too many events it
    /// does nothing, since `check` will fail.
    pub fn track<T: Default>(
        &mut self,
        set: &mut GeoSet,
        member: &str,
        cause: &str,
        change: impl FnOnce(&mut GeoSet) -> T,
    ) -> T {
        if self.are_too_many() {
            return T::default();
        }
        let bytes_before = set.stays().heap_bytes();
        let changed = set.track(member, self.time_ms, change, |event| self.push(event, cause));
        self.stay_bytes += set.stays().heap_bytes().saturating_sub(bytes_before);
        changed
    }

    pub fn push(&mut self, Event { kind, fence, member, point }: Event, cause: &str) {
        let (event, cause) = match kind {
            EventKind::Enter => ("enter", cause),
            EventKind::Dwell => ("dwell", "time"),
            EventKind::Exit => ("exit", cause),
        };
        let mut longitude = ryu::Buffer::new();
        let mut latitude = ryu::Buffer::new();
        let fields = Fields::from_iter([
            Field::text("event", event),
            Field::text("key", self.key),
            Field::text("fence", &fence.name),
            Field::text("member", member),
            Field::text("longitude", longitude.format(point.longitude)),
            Field::text("latitude", latitude.format(point.latitude)),
            Field::text("cause", cause),
        ]);
        self.bytes += fields.as_bytes().len();
        self.list.push((fence.clone(), fields));
    }

    pub fn are_too_many(&self) -> bool {
        self.bytes.max(self.stay_bytes) > EVENT_BYTES_MAX
    }

    /// Fails unless every event has a stream that will take it, and there is memory for them.
    pub fn check(&self, context: &Context) -> Result<()> {
        if self.are_too_many() {
            let found = format!("{} bytes of fence events", self.bytes.max(self.stay_bytes));
            return Err(Error::too_large("the request", found, EVENT_BYTES_MAX));
        }
        self.by_stream().try_for_each(|(key, _)| check_stream(context, key))?;
        context.take_slack(|| (self.bytes + self.stay_bytes) as u64)
    }

    /// Call `check` first. Only a timer cannot be refused, and then loses what has no stream.
    pub fn publish(self, context: &mut Context) {
        let now = context.now();
        context.unsaved_bytes += self.bytes as u64;
        for (key, events) in self.by_stream() {
            match check_stream(context, key).and_then(|()| context.stream_or_new(key)) {
                Ok(stream) => events.iter().for_each(|it| stream.append_next(it.1.as_bytes(), now)),
                Err(error) => tracing::warn!(%error, "a fence's events for a timer were dropped"),
            }
        }
    }

    fn by_stream(&self) -> impl Iterator<Item = (&str, &[(Arc<Fence>, Fields)])> {
        self.list
            .chunk_by(|a, b| a.0.stream_key == b.0.stream_key)
            .map(|run| (run[0].0.stream_key.as_str(), run))
    }
}

pub fn check_stream(context: &Context, key: &str) -> Result<()> {
    if context.stream(key)?.is_none_or(Stream::has_ids_left) {
        return Ok(());
    }
    Err(Reason::IdTooSmall
        .error(format!("the fence's stream {} has exhausted its IDs", Quoted(key))))
}
