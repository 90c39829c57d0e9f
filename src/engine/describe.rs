//! A key's type and size, whatever its family.

use super::effort::Effort;
use super::handler::{Handler, Outcome, ready};
use super::key_set::Keys;
use super::object::Object;
use super::value::Value;
use super::{Context, check};
use crate::api::*;

fn describe(context: &Context, object: &Object) -> KeyDescription {
    let value = &object.value;
    let (length, hyperloglog, entry_bytes) = match value {
        Value::Bitmap(bitmap) => {
            let is_sketch =
                bitmap.read_bytes(0..4) == b"HYLL" && context.sketch(&object.key).is_ok();
            (bitmap.len(), is_sketch, None)
        }
        Value::Sketch(sketch) => (sketch.as_bytes().len() as u64, true, None),
        Value::Geo(set) => (set.len() as u64, false, None),
        Value::Stream(stream) => (stream.entries().len(), false, Some(stream.entries().bytes())),
        Value::IdMap(map) => (map.len(), false, None),
    };
    // What a value really takes depends on its history, and so differs between replicas.
    let memory_bytes = if context.is_logged() {
        object.key.len() as u64 + value.nominal_bytes(context.now())
    } else {
        object.bytes() as u64
    };
    KeyDescription {
        r#type: value.key_type().into(),
        memory_bytes: Some(memory_bytes),
        entry_bytes,
        length: Some(length),
        hyperloglog,
        expire_time: object.deadline_ms.map(time::timestamp),
    }
}

impl Handler for DescribeRequest {
    type Response = DescribeResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read_all("keys", &self.keys)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("keys", &self.keys)
    }

    fn items(&self) -> usize {
        2 * self.keys.len()
    }

    fn effort(&self, _: &Context) -> Effort {
        // Any of them may be a string that has to be read as a sketch.
        Effort::of(self.keys.len()) * 16
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let objects = self.keys.iter().map(|key| context.object(key));
        let keys = objects.map(|it| it.map(|it| describe(context, it)).unwrap_or_default());
        ready(DescribeResponse { keys: keys.collect() })
    }
}
