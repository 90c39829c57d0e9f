//! Compiles the protos with protox, so that building needs no `protoc`. Beside tonic's stubs, it
//! writes a wrapper for each service that sends every call through the `Client`.

use std::collections::HashSet;
use std::error::Error;
use std::path::Path;
use std::{env, fs, io};

use heck::{ToSnakeCase, ToUpperCamelCase};
use prost_build::{Method, Service, ServiceGenerator};
use prost_types::DescriptorProto;
use prost_types::field_descriptor_proto::Type;

/// These hold a request's keys, or messages that do. The first that is set counts.
const KEY_FIELDS: [&str; 5] = ["key", "destination", "keys", "streams", "commands"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = fs::read_dir("proto/fourfold/v1")?.map(|file| Ok(file?.path()));
    let mut files = files.collect::<io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["proto"])?;

    let messages = || descriptors.file.iter().flat_map(|file| &file.message_type);
    let with_request_id = messages()
        .filter(|message| message.field.iter().any(|field| field.name() == "request_id"))
        .map(|message| format!(".fourfold.v1.{}", message.name()))
        .collect();
    let command = messages().find(|it| it.name() == "Command").ok_or("no Command message")?;
    let path = Path::new(&env::var("OUT_DIR")?).join("command_only_reads.rs");
    fs::write(path, command_only_reads(command, &with_request_id))?;
    let reply = messages().find(|it| it.name() == "Reply").ok_or("no Reply message")?;
    let path = Path::new(&env::var("OUT_DIR")?).join("as_command.rs");
    fs::write(path, as_command(command, reply)?)?;
    let ours = descriptors.file.iter().filter(|file| file.package() == "fourfold.v1");
    let first_keys: String = ours.flat_map(|file| &file.message_type).map(first_key).collect();
    fs::write(Path::new(&env::var("OUT_DIR")?).join("first_key.rs"), first_keys)?;
    let commands = command.field.iter().map(|field| field.type_name().to_owned()).collect();

    let stubs = tonic_prost_build::configure().build_server(false).build_transport(false);
    prost_build::Config::new()
        .service_generator(Box::new(Wrappers {
            stubs: stubs.service_generator(),
            with_request_id,
            commands,
        }))
        .compile_fds(descriptors)?;
    Ok(())
}

/// A function that tells whether a batch's command only reads. One with no `request_id` always does.
fn command_only_reads(command: &DescriptorProto, with_request_id: &HashSet<String>) -> String {
    let mut arms = String::new();
    for field in command.field.iter().filter(|field| with_request_id.contains(field.type_name())) {
        let variant = field.name().to_upper_camel_case();
        arms += &format!("Request::{variant}(request) => only_reads(request),\n");
    }
    format!(
        "fn command_only_reads(request: &Request) -> bool {{ match request {{ {arms} _ => true }} }}"
    )
}

/// An `AsCommand` for each request in `Command`.
fn as_command(command: &DescriptorProto, reply: &DescriptorProto) -> Result<String, String> {
    let short = |name: &str| name.trim_start_matches(".fourfold.v1.").to_upper_camel_case();
    let mut code = String::new();
    for field in &command.field {
        let result = reply.field.iter().find(|it| it.name() == field.name());
        let response = short(result.ok_or(format!("Reply has no {}", field.name()))?.type_name());
        let request = short(field.type_name());
        let number = field.number();
        let variant = field.name().to_upper_camel_case();
        let may_block = ["FetchRequest", "FetchGroupRequest"].contains(&request.as_str());
        let blocks = if may_block { "self.block.is_some()" } else { "false" };
        code += &format!(
            "impl AsCommand for crate::proto::{request} {{
                const FIELD: u32 = {number};
                type Response = crate::proto::{response};

                fn response(reply: Response) -> Option<Self::Response> {{
                    if let Response::{variant}(response) = reply {{ Some(response) }} else {{ None }}
                }}

                fn blocks(&self) -> bool {{ {blocks} }}
            }}\n"
        );
    }
    Ok(code)
}

/// A message's `FirstKey`. That of a `Command` is its request's.
fn first_key(message: &DescriptorProto) -> String {
    let named = |name| message.field.iter().find(|field| field.name() == name);
    let fields: Vec<_> = match message.name() {
        "Command" => message.field.iter().collect(),
        _ => KEY_FIELDS.into_iter().filter_map(named).collect(),
    };
    let mut code = String::new();
    for field in fields.iter().filter(|it| matches!(it.r#type(), Type::String | Type::Message)) {
        let place = match field.oneof_index.filter(|_| !field.proto3_optional()) {
            None => format!("let it = &self.{}", field.name()),
            Some(index) => {
                let oneof = message.oneof_decl[index as usize].name();
                let module = message.name().to_snake_case();
                let kind = oneof.to_upper_camel_case();
                let variant = field.name().to_upper_camel_case();
                format!("let Some(crate::proto::{module}::{kind}::{variant}(it)) = &self.{oneof}")
            }
        };
        code += &format!("if {place} && let Some(key) = it.first_key() {{ return Some(key); }}\n");
    }
    format!(
        "#[allow(irrefutable_let_patterns)]
        impl FirstKey for crate::proto::{} {{
            fn first_key(&self) -> Option<&str> {{ {code} None }}
        }}\n",
        message.name().to_upper_camel_case()
    )
}

struct Wrappers {
    stubs: Box<dyn ServiceGenerator>,
    /// The full names of the messages that have a `request_id`.
    with_request_id: HashSet<String>,
    /// Those of the requests that can be commands.
    commands: HashSet<String>,
}

impl Wrappers {
    fn method(&self, stub: &str, method: &Method) -> String {
        let Method { name, input_type, output_type, .. } = method;
        let mut docs = String::new();
        method.comments.append_with_indent(0, &mut docs);
        let output = if method.server_streaming {
            format!("tonic::Streaming<{output_type}>")
        } else {
            output_type.clone()
        };
        let identify = if self.with_request_id.contains(&method.input_proto_type) {
            "let mut request = request;
            if request.request_id.is_empty() && !crate::request_id::only_reads(&request) {
                request.request_id = crate::request_id::fresh();
            }"
        } else {
            ""
        };
        let call = if self.commands.contains(&method.input_proto_type) {
            "command("
        } else if method.server_streaming {
            // A bare stream cannot resume, so the loss of a leader would fail it.
            "call(None, "
        } else {
            "call(crate::keys::FirstKey::first_key(&request), "
        };
        format!(
            "{docs} pub async fn {name}(self, request: {input_type}) -> crate::Result<{output}> {{
                {identify}
                self.0.{call}&request, |channel, request| async move {{
                    {stub}::new(channel).{name}(request).await
                }}).await
            }}\n"
        )
    }
}

impl ServiceGenerator for Wrappers {
    fn generate(&mut self, service: Service, code: &mut String) {
        let name = &service.name;
        let accessor = name.trim_end_matches("Service").to_lowercase();
        let stub = format!("{}_client::{name}Client", name.to_snake_case());
        // `ClientBuilder::pipelining` stands for the one call that streams its requests.
        let methods = service.methods.iter().filter(|it| !it.client_streaming);
        let methods: String = methods.map(|it| self.method(&stub, it)).collect();
        service.comments.append_with_indent(0, code);
        code.push_str(&format!(
            "#[derive(Clone, Copy, Debug)]
            pub struct {name}<'a>(pub(crate) &'a crate::Client);

            impl {name}<'_> {{ {methods} }}

            impl crate::Client {{
                /// The calls of [`{name}`].
                pub fn {accessor}(&self) -> {name}<'_> {{ {name}(self) }}
            }}\n"
        ));
        self.stubs.generate(service, code);
    }

    fn finalize(&mut self, code: &mut String) {
        self.stubs.finalize(code);
    }
}
