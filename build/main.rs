//! Compiles the protos with protox, so that building needs no `protoc`.

mod tables;

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use prost_build::{Config, Service, ServiceGenerator};
use protox::Compiler;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let mut compiler = Compiler::new(["proto"])?;
    compiler.include_source_info(true).include_imports(true);

    // Reflection serves the public API alone, comments included.
    compiler.open_files(protos_in("proto/fourfold/v1")?)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("api.binpb"), compiler.encode_file_descriptor_set())?;
    fs::write(out.join("tables.rs"), tables::generate(&compiler.file_descriptor_set())?)?;

    compiler.open_files(protos_in("proto/fourfold/internal/v1")?)?;
    let mut format = compiler.file_descriptor_set();
    format.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(out.join("format.binpb"), format.encode_to_vec())?;

    let mut config = Config::new();
    config.enable_type_names();
    // A request's encoding is hashed and logged, so it must not depend on a hash order.
    config.btree_map([".fourfold"]);
    // These are far larger than the other choices, and a small call moves its messages many times.
    config.boxed(".fourfold.internal.v1.Proposal.action.command");
    config.boxed(".fourfold.internal.v1.Proposal.action.delivery");
    config.boxed(".fourfold.internal.v1.Proposal.action.round");
    config.boxed(".fourfold.internal.v1.Proposal.action.relay");
    config.boxed(".fourfold.v1.Reply.response.stream_info");
    let shared_bytes = [
        "PeerRecord",
        "SubmitRequest",
        "Piece",
        "KeyCopy",
        "ObjectCopy",
        "Fragment",
        "PartitionReply",
    ];
    config.bytes(shared_bytes.map(|message| format!(".fourfold.internal.v1.{message}")));
    config
        .service_generator(Box::new(Stubs))
        .extern_path(".fourfold.v1.Entry", "crate::api::Entry")
        .extern_path(".fourfold.v1.NewEntry", "crate::api::NewEntry")
        .extern_path(
            ".fourfold.v1.HyperLogLogServiceAddRequest",
            "crate::api::HyperLogLogServiceAddRequest",
        )
        .extern_path(".fourfold.v1.SetBitsRequest", "crate::api::SetBitsRequest")
        .extern_path(".fourfold.v1.Field", "crate::api::Field")
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

/// Tonic's stubs. The edge answers the public services itself, so those need no servers.
struct Stubs;

impl ServiceGenerator for Stubs {
    fn generate(&mut self, service: Service, code: &mut String) {
        let stubs = tonic_prost_build::configure().codec_path("crate::api::Codec");
        let mut stubs = stubs.build_server(service.package != "fourfold.v1").service_generator();
        stubs.generate(service, code);
        stubs.finalize(code);
    }
}

fn protos_in(directory: &str) -> std::io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
