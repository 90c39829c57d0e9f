//! `fourfold token`.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use fs_err::os::unix::fs::OpenOptionsExt;

use crate::access::{Grant, Tokens, new_token};

#[derive(clap::Args)]
pub struct Flags {
    /// The file that gets the token's hash. It is created if needed
    #[arg(long, env = "FOURFOLD_TOKENS", value_name = "FILE")]
    tokens: PathBuf,

    /// What errors call the token
    name: String,

    /// Such as read=cars, 'write=orders:*' or 'admin=*'
    #[arg(required = true)]
    grants: Vec<Grant>,
}

pub fn run(Flags { tokens, name, grants }: Flags) -> anyhow::Result<ExitCode> {
    let is_word = !name.is_empty() && !name.starts_with('#') && !name.contains(char::is_whitespace);
    ensure!(is_word, "a token's name is one word, and does not start with #");
    let mut file = fs_err::OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&tokens)?;
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    Tokens::parse(text.as_bytes()).with_context(|| format!("cannot use {}", tokens.display()))?;

    let (token, line) = new_token(&name, &grants)?;
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    file.write_all(format!("{gap}{line}\n").as_bytes())?;
    file.sync_all()?;
    writeln!(io::stdout(), "{token}")?;
    Ok(ExitCode::SUCCESS)
}
