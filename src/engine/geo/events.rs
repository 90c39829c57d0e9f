//! Members crossing fences, as entries for the fences' streams.

use std::sync::Arc;

use crate::api::*;
use crate::engine::Context;
use crate::structures::geo::{Fence, Fences, Point};
use crate::structures::stream::Stream;

/// Fences can overlap without limit, so a small request could otherwise fill memory.
const EVENT_BYTES_MAX: usize = 16 << 20;

pub struct Events<'a> {
    key: &'a str,
    list: Vec<(Arc<Fence>, Fields)>,
    bytes: usize,
}

impl<'a> Events<'a> {
    pub fn of(key: &'a str) -> Self {
        Self { key, list: Vec::new(), bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Notes a change of score, where `None` is outside the set.
    pub fn note(&mut self, fences: &Fences, member: &str, scores: [Option<f64>; 2], cause: &str) {
        if fences.is_empty() || scores[0] == scores[1] {
            return;
        }
        let points = scores.map(|score| score.map(Point::from_score));
        let [before, after] =
            points.map(|point| point.map(|it| fences.around(it)).unwrap_or_default());
        let Some(point) = points[1].or(points[0]) else { return };
        for (event, these, others) in [("exit", &before, &after), ("enter", &after, &before)] {
            for fence in these
                .iter()
                .filter(|fence| others.binary_search_by(|it| it.name.cmp(&fence.name)).is_err())
            {
                self.push(fence, [event, member, cause], point);
            }
        }
    }

    pub fn push(&mut self, fence: &Arc<Fence>, [event, member, cause]: [&str; 3], point: Point) {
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

    pub fn check_size(&self) -> Result<()> {
        if self.bytes > EVENT_BYTES_MAX {
            return Err(Error::too_large(
                "the request",
                format!("{} bytes of fence events", self.bytes),
                EVENT_BYTES_MAX,
            ));
        }
        Ok(())
    }

    /// Fails unless every event has a stream that will take it, and there is memory for them.
    pub fn check(&self, context: &Context) -> Result<()> {
        self.by_stream().try_for_each(|(key, _)| check_stream(context, key))?;
        context.take_slack(|| self.bytes as u64)
    }

    /// Call `check` first. Only an expiry cannot be refused, and then loses what has no stream.
    pub fn publish(self, context: &mut Context) {
        let now = context.now();
        context.unsaved_bytes += self.bytes as u64;
        for (key, events) in self.by_stream() {
            match check_stream(context, key).and_then(|()| context.stream_or_new(key)) {
                Ok(stream) => events.iter().for_each(|it| stream.append_next(it.1.as_bytes(), now)),
                Err(error) => tracing::warn!(%error, "a fence's events for an expiry were dropped"),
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
