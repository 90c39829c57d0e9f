//! `fourfold cli`: Redis's syntax in, gRPC on the wire.

mod backend;
mod follow;
mod output;
mod prompt;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use anyhow::ensure;
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::runtime::Runtime;

use super::target::Target;
use crate::api::REQUEST_BYTES_MAX;
use crate::grpc::Remote;
use crate::redis::{Client, Session, Value, split_line};
use output::Style;

/// Room for the largest request with every byte written as `\xNN`.
const LINE_BYTES_MAX: usize = 4 * REQUEST_BYTES_MAX;

/// A script's commands that are read together are sent together.
const READ_AHEAD_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// Print each reply as one line of JSON
    #[arg(long, group = "style")]
    json: bool,

    /// Print bare values, as is done when the output is not a terminal
    #[arg(long, group = "style")]
    raw: bool,

    /// Print types and quotes, as is done on a terminal
    #[arg(long, group = "style")]
    no_raw: bool,

    /// Keep XREAD and XREADGROUP streaming. BLOCK then ends them after that long without an entry
    #[arg(long)]
    follow: bool,

    /// One command. Without it, a script is read from standard input, or a prompt opens
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

struct Shell {
    remote: Remote,
    session: Session<Remote>,
    style: Style,
    follows: bool,
    has_failed: bool,
}

pub fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let runtime = Runtime::new()?;
    let remote = runtime.block_on(flags.target.connect())?;
    let style = match flags {
        Flags { json: true, .. } => Style::Json,
        Flags { raw: false, no_raw, .. } if no_raw || io::stdout().is_terminal() => Style::Typed,
        _ => Style::Raw,
    };
    let session = Session::new(remote.clone(), Client::default(), Default::default());
    let mut shell = Shell { remote, session, style, follows: flags.follow, has_failed: false };

    let words: Vec<Vec<u8>> = flags.command.into_iter().map(OsString::into_vec).collect();
    if words.is_empty() && io::stdin().is_terminal() {
        let address = shell.remote.address().to_owned();
        prompt::run(&mut shell, &runtime, &address)?;
        return Ok(ExitCode::SUCCESS);
    }
    let ran = if words.is_empty() {
        shell.run_script(&runtime)
    } else {
        Ok(runtime.block_on(shell.run(&words))?)
    };
    ran?;
    ensure!(!shell.session.is_in_transaction(), "MULTI had no EXEC, so its commands did not run");
    Ok(if shell.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Shell {
    fn run_script(&mut self, runtime: &Runtime) -> anyhow::Result<()> {
        // Windows editors start a file with a byte-order mark, and some write UTF-16.
        let mut decoder = DecodeReaderBytesBuilder::new();
        let decoded = decoder.utf8_passthru(true).strip_bom(true).build(io::stdin());
        let mut script = BufReader::with_capacity(READ_AHEAD_BYTES, decoded);
        let mut text = Vec::new();
        while script.by_ref().take(LINE_BYTES_MAX as u64).read_until(b'\n', &mut text)? > 0 {
            ensure!(text.len() < LINE_BYTES_MAX, "a line has more than {LINE_BYTES_MAX} bytes");
            for line in text.split(|&byte| byte == b'\r') {
                runtime.block_on(self.take_line(line))?;
                if self.session.has_ended() {
                    return Ok(());
                }
            }
            text.clear();
            // A program may be waiting for these replies before it writes more.
            if !script.buffer().contains(&b'\n') {
                runtime.block_on(self.show_replies())?;
            }
        }
        Ok(())
    }

    async fn run_line(&mut self, line: &[u8]) -> io::Result<()> {
        self.take_line(line).await?;
        self.show_replies().await
    }

    /// Only a whole line can be a comment, since BITFIELD's offsets start with "#" too.
    async fn take_line(&mut self, line: &[u8]) -> io::Result<()> {
        if line.trim_ascii_start().starts_with(b"#") {
            return Ok(());
        }
        match split_line(line) {
            Ok(words) => self.take(&words).await,
            Err(fault) => {
                self.session.refuse(fault);
                self.show_replies().await
            }
        }
    }

    async fn run(&mut self, words: &[Vec<u8>]) -> io::Result<()> {
        self.take(words).await?;
        self.show_replies().await
    }

    /// The command may wait for `show_replies`, to go with those after it.
    async fn take(&mut self, words: &[Vec<u8>]) -> io::Result<()> {
        let words: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
        let was_in_transaction = self.session.is_in_transaction();
        if self.follows && !was_in_transaction && self.follow(&words).await? {
            return Ok(());
        }
        self.session.accept(&words);
        // A transaction goes alone, since the server may refuse it as a whole.
        let is_of_transaction = was_in_transaction || self.session.is_in_transaction();
        if is_of_transaction || self.follows || !self.session.has_room() {
            self.show_replies().await?;
        }
        Ok(())
    }

    async fn show_replies(&mut self) -> io::Result<()> {
        while !self.session.is_idle() {
            self.session.advance().await.try_for_each(|(value, _)| self.show(value))?;
        }
        Ok(())
    }

    fn show(&mut self, value: Value) -> io::Result<()> {
        self.has_failed |= value.has_error();
        self.style.print(value)
    }
}
