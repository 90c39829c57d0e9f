//! The list of commands, as a macro that passes its rows to another macro.

use std::fmt::Write;

use heck::ToUpperCamelCase;
use prost_types::{DescriptorProto, FileDescriptorSet, MethodDescriptorProto};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PACKAGE: &str = "fourfold.v1";

/// The unary calls of every other service are commands.
const OTHER_SERVICES: [&str; 3] = ["AdminService", "BatchService", "ClusterService"];

pub fn generate(descriptors: &FileDescriptorSet) -> Result<String> {
    let files = || descriptors.file.iter().filter(|file| file.package() == PACKAGE);
    let messages: Vec<&DescriptorProto> = files().flat_map(|file| &file.message_type).collect();
    let mut commands = String::new();
    for service in files().flat_map(|file| &file.service) {
        let name = service.name();
        if OTHER_SERVICES.contains(&name) {
            continue;
        }
        for method in service.method.iter().filter(|method| !method.server_streaming()) {
            writeln!(commands, "{}", command_row(&messages, name, method)?)?;
        }
    }
    Ok(format!(
        "macro_rules! with_commands {{ ($callback:ident) => {{ $callback! {{\n{commands}}} }}; }}\n\
         pub(crate) use with_commands;\n"
    ))
}

fn command_row(
    messages: &[&DescriptorProto],
    service: &str,
    method: &MethodDescriptorProto,
) -> Result<String> {
    let rpc = format!("{service}/{}", method.name());
    let fields_of = |name: &str| {
        let named = messages.iter().find(|message| message.name() == name);
        named.map_or(&[][..], |message| &message.field)
    };
    let field_in = |oneof: &str, type_name: &str| {
        let field = fields_of(oneof).iter().find(|field| field.type_name() == type_name);
        field.ok_or(format!("{rpc} needs a field of type {type_name} in {oneof}, in batch.proto"))
    };
    let variant = field_in("Command", method.input_type())?.name();
    if field_in("Reply", method.output_type())?.name() != variant {
        return Err(format!("{rpc} has different names in Command and Reply").into());
    }
    let variant = variant.to_upper_camel_case();
    let request = short(method.input_type());
    let response = short(method.output_type());
    let id_field = fields_of(request).iter().find(|field| field.name() == "request_id");
    let id_field = id_field.map_or("", |field| field.name());
    Ok(format!("{rpc:?} {variant}({request}) -> {response} [{id_field}];"))
}

fn short(type_name: &str) -> &str {
    type_name.rsplit('.').next().unwrap_or(type_name)
}
