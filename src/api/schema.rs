//! Checking an encoded message against its descriptors, without decoding it.
//!
//! A decoder drops the fields that it does not know, and can spend hundreds of bytes on two. So a
//! request is scanned first: for such fields, and for how many items its lists have.
//!
//! **Costs.** A scan takes a few nanoseconds for each field, and allocates only for an error.

use std::fmt;
use std::sync::LazyLock;

use foldhash::HashMap;
use itertools::Itertools;
use prost::encoding::{WireType, decode_key, decode_varint};
use prost::{Message, Name};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet};

use super::commands::CommandDecoder;
use super::{Command, Reason, Result};

/// The public API as an encoded `FileDescriptorSet`, comments included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.binpb"));

/// This build's release, such as "0.2.0".
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The most items in all the lists of a request.
pub const ITEMS_MAX: usize = 1 << 18;
/// A command is so much larger than other items that it counts as this many.
const COMMAND_ITEMS: usize = 8;
/// About what an item takes once it is decoded: a number, and a name or a message.
const PACKED_ITEM_BYTES: usize = 8;
const ITEM_BYTES: usize = 96;
/// The decoder refuses what is nested deeper.
const DEPTH_MAX: usize = 100;

static API: LazyLock<Schema> = LazyLock::new(|| Schema::new(DESCRIPTORS));

pub struct Schema {
    messages: Vec<MessageShape>,
    /// Places in `messages`, by name without the package.
    by_name: HashMap<String, usize>,
    /// By path.
    rpcs: HashMap<String, Rpc>,
}

pub struct Rpc {
    /// Such as "BitmapService/SetBit".
    pub name: String,
    /// Such as "fourfold.v1.BitmapService".
    service: String,
    pub request: RequestShape,
    /// Set if its request is a command.
    pub decode_command: Option<CommandDecoder>,
}

/// A message's place in `Schema::messages`.
#[derive(Clone, Copy)]
pub struct RequestShape(usize);

struct MessageShape {
    name: String,
    /// By number.
    fields: Vec<Option<FieldShape>>,
}

struct FieldShape {
    name: String,
    /// What each occurrence counts for.
    items: usize,
    is_packed: bool,
    /// The place of its type in `Schema::messages`.
    message: Option<usize>,
    enum_values: Option<Vec<i32>>,
}

/// What a scan looks for besides unknown fields.
#[derive(Clone, Copy)]
pub struct Rules {
    pub items_max: usize,
    pub checks_enums: bool,
}

#[derive(Debug, PartialEq)]
pub enum Violation {
    Unknown(Unknown),
    TooManyItems,
    /// With the name of the message that is one too deep.
    TooDeep(String),
}

/// It shows as "field number 9 of GetBitRequest, at commands.bitmap_get_bit".
#[derive(Debug, PartialEq)]
pub struct Unknown {
    what: String,
    /// The fields that lead to it, innermost first.
    path: Vec<String>,
}

impl fmt::Display for Unknown {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.what)?;
        for (depth, field) in self.path.iter().rev().enumerate() {
            write!(formatter, "{}{field}", if depth == 0 { ", at " } else { "." })?;
        }
        Ok(())
    }
}

impl Violation {
    fn unknown(what: String) -> Self {
        Self::Unknown(Unknown { what, path: Vec::new() })
    }

    fn within(mut self, field: &FieldShape) -> Self {
        if let Self::Unknown(unknown) = &mut self {
            unknown.path.push(field.name.clone());
        }
        self
    }
}

/// The types of a descriptor set, by full name with a leading dot.
#[derive(Default)]
struct Types<'a> {
    messages: Vec<&'a DescriptorProto>,
    places: HashMap<String, usize>,
    enums: HashMap<String, &'a EnumDescriptorProto>,
}

impl<'a> Types<'a> {
    fn add(
        &mut self,
        scope: &str,
        messages: &'a [DescriptorProto],
        enums: &'a [EnumDescriptorProto],
    ) {
        self.enums.extend(enums.iter().map(|it| (format!("{scope}.{}", it.name()), it)));
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type, &message.enum_type);
            self.places.insert(name, self.messages.len());
            self.messages.push(message);
        }
    }

    fn message_shape(&self, message: &DescriptorProto) -> MessageShape {
        let mut fields = Vec::new();
        for field in &message.field {
            let number = field.number() as usize;
            fields.resize_with(fields.len().max(number + 1), || None);
            fields[number] = Some(self.field_shape(field));
        }
        MessageShape { name: message.name().into(), fields }
    }

    fn field_shape(&self, field: &FieldDescriptorProto) -> FieldShape {
        let is_list = field.label() == Label::Repeated;
        let message = self.places.get(field.type_name()).copied();
        let (weight, message) = match field.type_name() {
            ".fourfold.v1.Command" => (COMMAND_ITEMS, message),
            // An entry's fields stay encoded, and `Fields::checked` looks inside them.
            ".fourfold.v1.Field" => (0, None),
            _ => (1, message),
        };
        let values = self.enums.get(field.type_name()).map(|it| &it.value);
        FieldShape {
            name: field.name().into(),
            items: if is_list { weight } else { 0 },
            is_packed: is_list
                && ![Type::Message, Type::String, Type::Bytes].contains(&field.r#type()),
            message,
            enum_values: values.map(|values| values.iter().map(|it| it.number()).collect()),
        }
    }
}

impl Schema {
    /// `descriptors` is an encoded `FileDescriptorSet` from the build.
    pub fn new(descriptors: &[u8]) -> Self {
        let files = FileDescriptorSet::decode(descriptors).expect("a compiler wrote them").file;
        let mut types = Types::default();
        let mut rpcs = HashMap::default();
        for file in &files {
            types.add(&format!(".{}", file.package()), &file.message_type, &file.enum_type);
            for service in &file.service {
                for method in &service.method {
                    let name = format!("{}/{}", service.name(), method.name());
                    let rpc = Rpc {
                        service: format!("{}.{}", file.package(), service.name()),
                        request: RequestShape(types.places[method.input_type()]),
                        decode_command: Command::decoder(&name),
                        name,
                    };
                    rpcs.insert(format!("/{}.{}", file.package(), rpc.name), rpc);
                }
            }
        }
        let messages: Vec<_> = types.messages.iter().map(|it| types.message_shape(it)).collect();
        let by_name = (0..).zip(&messages).map(|(place, it)| (it.name.clone(), place)).collect();
        Self { messages, by_name, rpcs }
    }

    /// The scan ends without a finding at bytes that make no sense, which decoding then reports.
    pub fn scan(&self, message: &str, bytes: &[u8], mut rules: Rules) -> Result<(), Violation> {
        self.scan_message(self.by_name[message], bytes, &mut rules, 0).map(drop)
    }

    /// Gives about what the items take once they are decoded, besides their bytes.
    fn scan_message(
        &self,
        place: usize,
        mut bytes: &[u8],
        rules: &mut Rules,
        depth: usize,
    ) -> Result<usize, Violation> {
        let mut item_bytes = 0;
        let message = &self.messages[place];
        while !bytes.is_empty()
            && let Ok((number, wire)) = decode_key(&mut bytes)
        {
            let Some(Some(field)) = message.fields.get(number as usize) else {
                return Err(Violation::unknown(format!(
                    "field number {number} of {}",
                    message.name
                )));
            };
            let Some(value) = take_value(wire, &mut bytes) else { break };
            // Each varint ends with its only byte below 128.
            let items = match field.is_packed {
                true => value.iter().filter(|byte| byte.is_ascii()).count(),
                false => field.items,
            };
            rules.items_max = rules.items_max.checked_sub(items).ok_or(Violation::TooManyItems)?;
            item_bytes += items * if field.is_packed { PACKED_ITEM_BYTES } else { ITEM_BYTES };
            if let Some(inner) = field.message {
                if depth == DEPTH_MAX {
                    return Err(Violation::TooDeep(self.messages[inner].name.clone()));
                }
                item_bytes += self
                    .scan_message(inner, value, rules, depth + 1)
                    .map_err(|it| it.within(field))?;
            } else if let Some(known) = field.enum_values.as_ref().filter(|_| rules.checks_enums) {
                check_enum(known, value).map_err(|it| it.within(field))?;
            }
        }
        Ok(item_bytes)
    }
}

/// The bytes of a field's value, without any length.
fn take_value<'a>(wire: WireType, bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match wire {
        WireType::Varint => 1 + bytes.iter().position(u8::is_ascii)?,
        WireType::LengthDelimited => decode_varint(bytes).ok()? as usize,
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    bytes.split_off(..len)
}

fn check_enum(known: &[i32], mut varints: &[u8]) -> Result<(), Violation> {
    while !varints.is_empty()
        && let Ok(value) = decode_varint(&mut varints)
    {
        if !known.contains(&(value as i32)) {
            return Err(Violation::unknown(format!("the value {}", value as i32)));
        }
    }
    Ok(())
}

impl Rpc {
    /// `None` unless this is the path of one of our own.
    pub fn at(path: &str) -> Option<&'static Self> {
        API.rpcs.get(path)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        API.rpcs.values().map(|rpc| rpc.name.as_str())
    }

    pub fn services() -> impl Iterator<Item = &'static str> {
        API.rpcs.values().map(|rpc| rpc.service.as_str()).unique()
    }
}

impl RequestShape {
    pub fn of<T: Name>() -> Self {
        Self(API.by_name[T::NAME])
    }

    /// Refuses a request that has an unknown field, too many items or too many levels. Otherwise it gives
    /// about what the items take once they are decoded.
    pub fn check(self, bytes: &[u8]) -> Result<usize> {
        let mut rules = Rules { items_max: ITEMS_MAX, checks_enums: false };
        API.scan_message(self.0, bytes, &mut rules, 0).map_err(|violation| match violation {
            Violation::Unknown(unknown) => Reason::InvalidArgument
                .error(format!("this server, {RELEASE}, does not know {unknown}; a newer one may")),
            Violation::TooManyItems => Reason::TooLarge
                .error(format!("the request's lists are over the limit of {ITEMS_MAX} items")),
            Violation::TooDeep(message) => Reason::TooLarge.error(format!(
                "the request's {message} messages are nested over {DEPTH_MAX} deep, more than any call takes"
            )),
        })
    }
}
