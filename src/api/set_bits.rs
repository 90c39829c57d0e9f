//! The request of SetBits. It is written out because generated code would allocate for every ID,
//! which takes as long as looking it up.

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message, Name};
use prost_types::Duration;

use super::elements::Elements;

const KEY_TAG: u32 = 1;
const OFFSETS_TAG: u32 = 2;
const VALUE_TAG: u32 = 3;
const ID_MAP_TAG: u32 = 4;
const IDS_TAG: u32 = 5;
const TTL_TAG: u32 = 14;
const REQUEST_ID_TAG: u32 = 15;

/// `ids`, as they are on the wire. Each is UTF-8.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ids {
    wire: Elements,
    len: usize,
}

impl Ids {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.wire.iter()
    }

    pub fn to_strings(&self) -> Vec<String> {
        self.iter().map(|id| String::from_utf8_lossy(id).into()).collect()
    }

    pub fn push(&mut self, id: &str) {
        self.wire.push(IDS_TAG, id.as_bytes());
        self.len += 1;
    }
}

impl<T: AsRef<str>> FromIterator<T> for Ids {
    fn from_iter<I: IntoIterator<Item = T>>(ids: I) -> Self {
        let mut all = Self::default();
        ids.into_iter().for_each(|id| all.push(id.as_ref()));
        all
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SetBitsRequest {
    pub key: String,
    pub offsets: Vec<u64>,
    pub value: bool,
    pub id_map: String,
    pub ids: Ids,
    pub ttl: Option<Duration>,
    pub request_id: String,
}

impl Name for SetBitsRequest {
    const NAME: &str = "SetBitsRequest";
    const PACKAGE: &str = "fourfold.v1";
}

fn put_text(tag: u32, text: &String, to: &mut impl BufMut) {
    if !text.is_empty() {
        encoding::string::encode(tag, text, to);
    }
}

fn text_len(tag: u32, text: &String) -> usize {
    if text.is_empty() { 0 } else { encoding::string::encoded_len(tag, text) }
}

impl SetBitsRequest {
    /// The same request, for the offsets that its IDs stand for.
    pub fn by_offsets(&self, offsets: Vec<u64>) -> Self {
        Self { key: self.key.clone(), offsets, value: self.value, ttl: self.ttl, ..Self::default() }
    }
}

impl Message for SetBitsRequest {
    /// The fields go in order of number, as in generated code, since the fingerprints of requests
    /// that earlier releases have answered are hashes of these bytes.
    fn encode_raw(&self, to: &mut impl BufMut) {
        put_text(KEY_TAG, &self.key, to);
        encoding::uint64::encode_packed(OFFSETS_TAG, &self.offsets, to);
        if self.value {
            encoding::bool::encode(VALUE_TAG, &true, to);
        }
        put_text(ID_MAP_TAG, &self.id_map, to);
        to.put_slice(self.ids.wire.encoded());
        self.ttl.iter().for_each(|ttl| encoding::message::encode(TTL_TAG, ttl, to));
        put_text(REQUEST_ID_TAG, &self.request_id, to);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire: WireType,
        from: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let (field, merged) = match tag {
            KEY_TAG => ("key", encoding::string::merge(wire, &mut self.key, from, context)),
            OFFSETS_TAG => (
                "offsets",
                encoding::uint64::merge_repeated(wire, &mut self.offsets, from, context),
            ),
            VALUE_TAG => ("value", encoding::bool::merge(wire, &mut self.value, from, context)),
            ID_MAP_TAG => {
                ("id_map", encoding::string::merge(wire, &mut self.id_map, from, context))
            }
            IDS_TAG => {
                self.ids.len += 1;
                ("ids", self.ids.wire.merge(tag, wire, from, context))
            }
            TTL_TAG => (
                "ttl",
                encoding::message::merge(wire, self.ttl.get_or_insert_default(), from, context),
            ),
            REQUEST_ID_TAG => {
                ("request_id", encoding::string::merge(wire, &mut self.request_id, from, context))
            }
            _ => return encoding::skip_field(wire, tag, from, context),
        };
        merged.map_err(|mut error| {
            error.push(Self::NAME, field);
            error
        })
    }

    fn encoded_len(&self) -> usize {
        text_len(KEY_TAG, &self.key)
            + encoding::uint64::encoded_len_packed(OFFSETS_TAG, &self.offsets)
            + if self.value { encoding::bool::encoded_len(VALUE_TAG, &true) } else { 0 }
            + text_len(ID_MAP_TAG, &self.id_map)
            + self.ids.wire.encoded().len()
            + self.ttl.map_or(0, |ttl| encoding::message::encoded_len(TTL_TAG, &ttl))
            + text_len(REQUEST_ID_TAG, &self.request_id)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use prost_reflect::{DescriptorPool, DynamicMessage};
    use serde_json::json;

    use super::*;

    #[test]
    fn it_has_every_field_of_the_proto_and_the_bytes_of_generated_code() {
        let pool = DescriptorPool::decode(crate::api::DESCRIPTORS).unwrap();
        let message = pool.get_message_by_name(&SetBitsRequest::full_name()).unwrap();
        let ids = ["a", "", &"车".repeat(50)];
        let full = json!({"key": "k", "offsets": [0, 300], "value": true, "id_map": "m", "ids": ids, "ttl": "1s", "request_id": "r"});
        assert_eq!(message.fields().len(), full.as_object().unwrap().len());
        for (json, ids) in [(full, &ids[..]), (json!({}), &[])] {
            let wire = DynamicMessage::deserialize(message.clone(), json).unwrap().encode_to_vec();
            let request = SetBitsRequest::decode(&wire[..]).unwrap();
            assert_eq!(request.ids, Ids::from_iter(ids));
            assert!(request.ids.iter().eq(ids.iter().map(|id| id.as_bytes())));
            assert_eq!(request.encode_to_vec(), wire);
            assert_eq!(request.encoded_len(), wire.len());
        }
        for bad in [&b"\x2a\x01\xff"[..], b"\x2a\x02a", b"\x28\x01"] {
            assert!(SetBitsRequest::decode(bad).unwrap_err().to_string().contains(".ids"));
        }
    }
}
