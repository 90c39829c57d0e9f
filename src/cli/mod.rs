//! The `fourfold` command.

mod import;
mod serve;
mod shell;
mod target;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Bitmaps, HyperLogLogs, geo sets and streams over gRPC, with Redis's answers and no lost writes.
#[derive(Parser)]
#[command(name = "fourfold", version)]
enum Command {
    /// Run the server
    Serve(serve::Flags),
    /// Run Redis commands on a server: one, a script, or at a prompt
    Cli(shell::Flags),
    /// Copy strings, sorted sets and streams from a running Redis
    Import(import::Flags),
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(flags) => serve::run(flags),
        Command::Cli(flags) => shell::run(flags),
        Command::Import(flags) => import::run(flags),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` that has had enough needs no explanation.
        if error.downcast_ref::<io::Error>().is_none_or(|it| it.kind() != io::ErrorKind::BrokenPipe)
        {
            eprintln!("error: {error:#}");
        }
        ExitCode::FAILURE
    })
}
