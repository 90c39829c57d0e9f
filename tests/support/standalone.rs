//! The binary with a directory of its own and both listeners, and its other subcommands.

use std::io::Write;
use std::ops::Deref;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{Process, Resp, fourfold};

pub struct Standalone {
    process: Process,
    flags: Vec<String>,
    pub directory: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub is_success: bool,
    pub out: String,
    pub err: String,
}

/// Runs a program to its end, with this as its input.
pub fn run(command: &mut Command, input: impl AsRef<[u8]> + Send) -> Ran {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || _ = stdin.write_all(input.as_ref()));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8_lossy(bytes).into();
    Ran {
        is_success: output.status.success(),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

impl Standalone {
    pub fn start(flags: &[&str]) -> Self {
        let flags = ["--resp-listen", "127.0.0.1:0"].iter().chain(flags).map(|&it| it.into());
        Self::launch(flags.collect(), TempDir::new().unwrap())
    }

    /// After a `kill -9`. The ports change.
    pub fn restart(self) -> Self {
        drop(self.process);
        Self::launch(self.flags, self.directory)
    }

    /// After SIGTERM, and so from a checkpoint.
    pub async fn restart_cleanly(self) -> Self {
        assert!(self.process.terminate().await.success());
        Self::launch(self.flags, self.directory)
    }

    /// Stops the server cleanly, and gives its log.
    pub async fn stop(self) -> String {
        self.process.signal(rustix::process::Signal::TERM);
        let (status, log) = self.process.exit().await;
        assert!(status.success());
        log
    }

    pub fn resp(&self) -> Resp {
        Resp::connect(self.address("resp"))
    }

    /// A subcommand that talks to this server.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = fourfold();
        command.args([subcommand, "--addr", &self.address("grpc").to_string()]);
        command
    }

    pub fn cli(&self, arguments: &[&str], script: impl AsRef<[u8]> + Send) -> Ran {
        run(self.command("cli").args(arguments), script)
    }

    pub fn cli_json(&self, script: impl AsRef<[u8]> + Send) -> Vec<Value> {
        self.cli(&["--json"], script)
            .out
            .lines()
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    }

    fn launch(flags: Vec<String>, directory: TempDir) -> Self {
        let borrowed: Vec<&str> = flags.iter().map(String::as_str).collect();
        Self { process: Process::serve(directory.path(), &borrowed), flags, directory }
    }
}

impl Deref for Standalone {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
