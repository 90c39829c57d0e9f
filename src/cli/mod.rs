//! The `fourfold` command.

mod serve;

use std::process::ExitCode;

use clap::Parser;

/// Bitmaps, HyperLogLogs, geo sets and streams over gRPC, with Redis's answers and no lost writes.
#[derive(Parser)]
#[command(name = "fourfold", version)]
enum Command {
    /// Run the server
    Serve(serve::Flags),
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(flags) => serve::run(flags),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
