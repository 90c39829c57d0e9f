//! What the server needs of its own descriptors: the RPCs, and the lists in a request.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorSet};

use super::{DESCRIPTORS, Reason, Result};

/// The most items in all the lists of a request. Decoded, two bytes can take hundreds.
pub const ITEMS_MAX: usize = 1 << 18;
/// A command is so much larger than other items that it counts as this many.
const COMMAND_ITEMS: usize = 8;

static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::new);

#[derive(Default)]
struct Schema {
    /// By path, each as "BitmapService/SetBit".
    rpcs: HashMap<String, String, foldhash::fast::RandomState>,
    /// By full name, with a leading dot, and then by field number.
    messages: HashMap<String, HashMap<u32, Shape>>,
}

struct Shape {
    /// What each occurrence counts for.
    items: usize,
    is_packed: bool,
    message: String,
}

impl Schema {
    fn new() -> Self {
        let mut schema = Self::default();
        for file in FileDescriptorSet::decode(DESCRIPTORS).expect("the build wrote them").file {
            for service in &file.service {
                let names =
                    service.method.iter().map(|it| format!("{}/{}", service.name(), it.name()));
                schema.rpcs.extend(names.map(|name| (format!("/{}.{name}", file.package()), name)));
            }
            file.message_type.iter().for_each(|it| schema.add(&format!(".{}", file.package()), it));
        }
        // An entry's fields are never decoded into a list.
        schema.messages.remove(".fourfold.v1.NewEntry");
        schema
    }

    fn add(&mut self, scope: &str, message: &DescriptorProto) {
        let name = format!("{scope}.{}", message.name());
        message.nested_type.iter().for_each(|nested| self.add(&name, nested));
        let fields = message.field.iter().map(|field| {
            let is_list = field.label() == Label::Repeated;
            let weight =
                if field.type_name() == ".fourfold.v1.Command" { COMMAND_ITEMS } else { 1 };
            let is_packed =
                is_list && ![Type::Message, Type::String, Type::Bytes].contains(&field.r#type());
            (
                field.number() as u32,
                Shape {
                    items: weight * usize::from(is_list),
                    is_packed,
                    message: field.type_name().into(),
                },
            )
        });
        self.messages.insert(name.clone(), fields.collect());
    }

    /// Stops at bytes that make no sense, which decoding then reports.
    fn count(&self, message: &str, mut bytes: &[u8], items: &mut usize) -> Option<()> {
        let fields = self.messages.get(message)?;
        while *items <= ITEMS_MAX {
            let (number, wire) = decode_key(&mut bytes).ok()?;
            let len = match wire {
                WireType::Varint => decode_varint(&mut bytes).map(|_| 0).ok()?,
                WireType::LengthDelimited => decode_varint(&mut bytes).ok()? as usize,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::StartGroup | WireType::EndGroup => continue,
            };
            let body = bytes.split_off(..len)?;
            match fields.get(&number) {
                Some(shape) if shape.is_packed => {
                    *items += body.iter().filter(|it| it.is_ascii()).count().max(1)
                }
                Some(shape) => {
                    *items += shape.items;
                    self.count(&shape.message, body, items);
                }
                None => {}
            }
        }
        None
    }
}

/// For the path of one of our RPCs, a name such as "BitmapService/SetBit".
pub fn rpc_name(path: &str) -> Option<&'static str> {
    SCHEMA.rpcs.get(path).map(String::as_str)
}

/// Refuses an encoded request that has too many items, without decoding it.
pub fn check_items<M: prost::Name>(bytes: &[u8]) -> Result<()> {
    let mut items = 0;
    // No item takes less than a byte, and no command less than two.
    if bytes.len() * COMMAND_ITEMS / 2 > ITEMS_MAX && M::NAME.ends_with("Request") {
        SCHEMA.count(&format!(".{}", M::full_name()), bytes, &mut items);
    }
    if items > ITEMS_MAX {
        return Err(Reason::TooLarge
            .error(format!("the request's lists are over the limit of {ITEMS_MAX} items")));
    }
    Ok(())
}
