//! `fourfold completions`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "For bash, put this in ~/.bashrc:  source <(fourfold completions bash)")]
pub struct Flags {
    shell: Shell,
}

pub fn run(flags: Flags, mut command: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator panics if its output is closed.
    let mut script = Vec::new();
    clap_complete::generate(flags.shell, &mut command, "fourfold", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
