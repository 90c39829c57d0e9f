//! The `fourfold` command.

mod backup;
mod cluster;
mod completions;
mod console;
mod dead_letters;
mod files;
mod import;
mod latency;
mod lists;
mod partitions;
mod report;
mod serve;
mod shell;
mod stream;
mod table;
mod target;
mod times;
mod token;
mod top;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Bitmaps, HyperLogLogs, geo sets and streams over gRPC, with Redis's answers and no lost writes.
#[derive(Parser)]
#[command(name = "fourfold", version)]
enum Command {
    /// Run the server
    Serve(Box<serve::Flags>),
    /// Run Redis commands on a server: one, a script, or at a prompt
    Cli(shell::Flags),
    /// Copy strings, sorted sets and streams from a running Redis
    Import(import::Flags),
    /// Fill keys from a CSV, JSON Lines or GeoJSON file
    Load(Box<files::load::Flags>),
    /// Write a key to a file that `load` reads back
    Export(files::export::Flags),
    /// Serve web pages that show a server's keys and queues, and mend them
    Console(console::Flags),
    /// Watch a server's throughput, largest keys and groups
    Top(top::Flags),
    /// Look at streams, groups and dead letters, and change, replay or redrive them
    Stream(Box<stream::Flags>),
    /// Show or change the nodes of a cluster
    Cluster(cluster::Flags),
    /// Make a token, print it, and add its hash to a tokens file
    Token(token::Flags),
    /// Copy a running server's data, as of one moment
    Backup(backup::Backup),
    /// Build a data directory from a backup
    Restore(backup::Restore),
    /// Check every checksum of a backup or a data directory
    Verify(backup::Verify),
    /// Build a data directory from the sound parts of a damaged one
    Salvage(backup::Salvage),
    /// Print a script with which a shell completes these commands and their flags
    Completions(completions::Flags),
}

pub fn main() -> ExitCode {
    crate::storage::create_files_private();
    let outcome = match Command::parse() {
        Command::Serve(flags) => serve::run(*flags),
        Command::Cli(flags) => shell::run(flags),
        Command::Import(flags) => import::run(flags),
        Command::Load(flags) => files::load::run(*flags),
        Command::Export(flags) => files::export::run(flags),
        Command::Console(flags) => console::run(flags),
        Command::Top(flags) => top::run(flags),
        Command::Stream(flags) => stream::run(*flags),
        Command::Cluster(flags) => cluster::run(flags),
        Command::Token(flags) => token::run(flags),
        Command::Backup(flags) => backup::backup(flags),
        Command::Restore(flags) => backup::restore(flags),
        Command::Verify(flags) => backup::verify(flags),
        Command::Salvage(flags) => backup::salvage(flags),
        Command::Completions(flags) => completions::run(flags, Command::command()),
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
