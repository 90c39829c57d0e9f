//! The two messages that carry [`Fields`]. They are written out because generated code would turn
//! every field into two strings, on the way in and again on the way out.

use bytes::{Buf, BufMut};
use compact_str::CompactString;
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};
use prost_types::Duration;

use super::fields::{FIELDS_TAG, Fields, delimited_len, put_delimited};

const ID_TAG: u32 = 1;
const DELIVERIES_TAG: u32 = 3;
const DELETED_TAG: u32 = 4;
const IDLE_TAG: u32 = 5;

/// `fourfold.v1.NewEntry`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NewEntry {
    pub id: String,
    pub fields: Fields,
}

impl Message for NewEntry {
    fn encode_raw(&self, to: &mut impl BufMut) {
        put_id_and_fields(&self.id, &self.fields, to);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire: WireType,
        from: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            ID_TAG => encoding::string::merge(wire, &mut self.id, from, context),
            FIELDS_TAG => self.fields.merge(wire, from),
            _ => encoding::skip_field(wire, tag, from, context),
        }
    }

    fn encoded_len(&self) -> usize {
        id_and_fields_len(&self.id, &self.fields)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// `fourfold.v1.Entry`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub id: CompactString,
    pub fields: Fields,
    pub deliveries: u64,
    pub deleted: bool,
    pub idle: Option<Duration>,
}

impl Message for Entry {
    fn encode_raw(&self, to: &mut impl BufMut) {
        put_id_and_fields(&self.id, &self.fields, to);
        if self.deliveries != 0 {
            encoding::uint64::encode(DELIVERIES_TAG, &self.deliveries, to);
        }
        if self.deleted {
            encoding::bool::encode(DELETED_TAG, &true, to);
        }
        if let Some(idle) = &self.idle {
            encoding::message::encode(IDLE_TAG, idle, to);
        }
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire: WireType,
        from: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            ID_TAG => {
                let mut id = String::new();
                encoding::string::merge(wire, &mut id, from, context)?;
                self.id = id.into();
                Ok(())
            }
            FIELDS_TAG => self.fields.merge(wire, from),
            DELIVERIES_TAG => encoding::uint64::merge(wire, &mut self.deliveries, from, context),
            DELETED_TAG => encoding::bool::merge(wire, &mut self.deleted, from, context),
            IDLE_TAG => {
                encoding::message::merge(wire, self.idle.get_or_insert_default(), from, context)
            }
            _ => encoding::skip_field(wire, tag, from, context),
        }
    }

    fn encoded_len(&self) -> usize {
        let mut len = id_and_fields_len(&self.id, &self.fields);
        if self.deliveries != 0 {
            len += encoding::uint64::encoded_len(DELIVERIES_TAG, &self.deliveries);
        }
        if self.deleted {
            len += encoding::bool::encoded_len(DELETED_TAG, &true);
        }
        if let Some(idle) = &self.idle {
            len += encoding::message::encoded_len(IDLE_TAG, idle);
        }
        len
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

fn put_id_and_fields(id: &str, fields: &Fields, to: &mut impl BufMut) {
    if !id.is_empty() {
        put_delimited(ID_TAG, id.as_bytes(), to);
    }
    to.put_slice(fields.as_bytes());
}

fn id_and_fields_len(id: &str, fields: &Fields) -> usize {
    let id_len = if id.is_empty() { 0 } else { delimited_len(id.len()) };
    id_len + fields.as_bytes().len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost_reflect::{DescriptorPool, DynamicMessage};

    use super::*;
    use crate::api::{DESCRIPTORS, Field, FieldValue};

    fn as_declared(name: &str, encoded: &[u8]) -> Result<DynamicMessage, DecodeError> {
        static POOL: std::sync::LazyLock<DescriptorPool> =
            std::sync::LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).unwrap());
        DynamicMessage::decode(POOL.get_message_by_name(name).unwrap(), encoded)
    }

    #[test]
    fn an_entry_has_the_declared_wire_form() {
        let value = FieldValue::Binary(&[0xff]);
        let entry = Entry {
            id: "1-2".into(),
            fields: Fields::from_iter([Field::text("a", ""), Field { name: "b", value }]),
            deliveries: 300,
            deleted: true,
            idle: Some(crate::api::time::duration(1500)),
        };
        let declared = as_declared("fourfold.v1.Entry", &entry.encode_to_vec()).unwrap();
        let expected = serde_json::json!({
            "id": "1-2",
            "fields": [{"name": "a", "text": ""}, {"name": "b", "binary": "/w=="}],
            "deliveries": "300",
            "deleted": true,
            "idle": "1.500s",
        });
        assert_eq!(serde_json::to_value(&declared).unwrap(), expected);
        let declared_fields = prost_reflect::ReflectMessage::descriptor(&declared).fields().len();
        assert_eq!(declared_fields, expected.as_object().unwrap().len());
        assert_eq!(entry.encoded_len(), declared.encoded_len());
        assert_eq!(declared.transcode_to::<Entry>().unwrap(), entry);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(3000))]

        /// Otherwise one producer could store bytes that break every reader's decoder.
        #[test]
        fn what_passes_the_check_is_valid_protobuf(
            field in prop::collection::vec(prop::sample::select(&[0u8, 1, 2, 10, 18, 26, 0xff][..]), 0..8),
            claimed_extra in 0u8..2,
        ) {
            let encoded = [&[18, field.len() as u8 + claimed_extra], &field[..]].concat();
            let decoded = NewEntry::decode(&encoded[..]);
            prop_assert_eq!(decoded.is_ok(), claimed_extra == 0);
            if decoded.is_ok_and(|entry| entry.fields.checked().all(|field| field.is_ok())) {
                prop_assert!(as_declared("fourfold.v1.NewEntry", &encoded).is_ok());
            }
        }
    }
}
