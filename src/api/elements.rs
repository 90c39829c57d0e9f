//! PFADD's request. It is written out because generated code would allocate for every element,
//! which takes several times as long as hashing it.

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message, Name};
use prost_types::Duration;

use super::fields::{checked_len, put_delimited, put_header};

const KEY_TAG: u32 = 1;
const TEXT_TAG: u32 = 2;
const BINARY_TAG: u32 = 3;
const LIST_CHANGES_TAG: u32 = 4;
const TTL_TAG: u32 = 14;
const REQUEST_ID_TAG: u32 = 15;

/// `elements` and `binary_elements` together, as they are on the wire.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Elements(Vec<u8>);

impl Elements {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            rest.split_off_first()?;
            let len = match rest.first()? {
                0..128 => usize::from(*rest.split_off_first()?),
                _ => prost::decode_length_delimiter(&mut rest).ok()?,
            };
            rest.split_off(..len)
        })
    }

    pub fn push_binary(&mut self, element: &[u8]) {
        self.push(BINARY_TAG, element);
    }

    pub(super) fn encoded(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn push(&mut self, tag: u32, element: &[u8]) {
        put_delimited(tag, element, &mut self.0);
    }

    /// An element is text unless it has the tag of `binary_elements`.
    pub(super) fn merge(
        &mut self,
        tag: u32,
        wire: WireType,
        from: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let len = checked_len(wire, from)?;
        let start = self.0.len();
        put_header(tag, len, &mut self.0);
        self.0.put(from.take(len));
        let element = &self.0[self.0.len() - len..];
        if tag != BINARY_TAG && !element.is_ascii() && str::from_utf8(element).is_err() {
            // Has prost report it.
            return encoding::string::merge(
                wire,
                &mut String::new(),
                &mut &self.0[start + 1..],
                context,
            );
        }
        Ok(())
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Elements {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        let mut wire = Vec::new();
        for element in elements {
            let bytes = element.as_ref();
            put_delimited(if bytes.is_ascii() { TEXT_TAG } else { BINARY_TAG }, bytes, &mut wire);
        }
        Self(wire)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HyperLogLogServiceAddRequest {
    pub key: String,
    pub elements: Elements,
    pub list_changes: bool,
    pub ttl: Option<Duration>,
    pub request_id: String,
}

impl HyperLogLogServiceAddRequest {
    fn texts(&self) -> impl Iterator<Item = (u32, &String)> {
        [(KEY_TAG, &self.key), (REQUEST_ID_TAG, &self.request_id)]
            .into_iter()
            .filter(|it| !it.1.is_empty())
    }
}

impl Name for HyperLogLogServiceAddRequest {
    const NAME: &str = "HyperLogLogServiceAddRequest";
    const PACKAGE: &str = "fourfold.v1";
}

impl Message for HyperLogLogServiceAddRequest {
    fn encode_raw(&self, to: &mut impl BufMut) {
        self.texts().for_each(|(tag, text)| encoding::string::encode(tag, text, to));
        to.put_slice(&self.elements.0);
        if self.list_changes {
            encoding::bool::encode(LIST_CHANGES_TAG, &true, to);
        }
        self.ttl.iter().for_each(|ttl| encoding::message::encode(TTL_TAG, ttl, to));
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
            TEXT_TAG | BINARY_TAG => ("elements", self.elements.merge(tag, wire, from, context)),
            LIST_CHANGES_TAG => {
                ("list_changes", encoding::bool::merge(wire, &mut self.list_changes, from, context))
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
        let texts: usize =
            self.texts().map(|(tag, text)| encoding::string::encoded_len(tag, text)).sum();
        texts
            + self.elements.0.len()
            + usize::from(self.list_changes) * encoding::bool::encoded_len(LIST_CHANGES_TAG, &true)
            + self.ttl.map_or(0, |ttl| encoding::message::encoded_len(TTL_TAG, &ttl))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use proptest::collection::vec;
    use proptest::sample::select;
    use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
    use serde_json::json;

    use super::*;

    static MESSAGE: LazyLock<MessageDescriptor> = LazyLock::new(|| {
        let pool = DescriptorPool::decode(crate::api::DESCRIPTORS).unwrap();
        pool.get_message_by_name(&HyperLogLogServiceAddRequest::full_name()).unwrap()
    });

    #[test]
    fn it_has_every_field_of_the_proto_and_refuses_what_generated_code_would() {
        let message = MESSAGE.clone();
        let long = "车".repeat(50);
        let json = json!({"key": "k", "elements": ["", long], "binary_elements": ["/w=="], "list_changes": true, "ttl": "1s", "request_id": "r"});
        assert_eq!(message.fields().len(), json.as_object().unwrap().len());
        let sent = DynamicMessage::deserialize(message.clone(), json).unwrap();
        let wire = sent.encode_to_vec();

        let request = HyperLogLogServiceAddRequest::decode(&wire[..]).unwrap();
        assert!(request.elements.iter().eq([&b""[..], long.as_bytes(), b"\xff"]));
        assert_eq!(DynamicMessage::decode(message, &request.encode_to_vec()[..]).unwrap(), sent);
        assert_eq!(request.encoded_len(), wire.len());
        for bad in [&b"\x12\x01\xff"[..], b"\x12\x02a", b"\x10\x01"] {
            assert!(
                HyperLogLogServiceAddRequest::decode(bad)
                    .unwrap_err()
                    .to_string()
                    .contains("elements")
            );
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn any_bytes_decode_as_they_do_by_the_descriptor(wire in vec(select(&b"\x0a\x12\x1a\x00\x01\x02a\xc3\xa9\x80"[..]), 0..9)) {
            let ours = HyperLogLogServiceAddRequest::decode(&wire[..]).ok();
            let reflect = |wire: &[u8]| DynamicMessage::decode(MESSAGE.clone(), wire).ok().map(|it| serde_json::to_value(it).unwrap());
            assert_eq!(ours.and_then(|it| reflect(&it.encode_to_vec())), reflect(&wire));
        }
    }
}
