//! The binary, as a child process that can be killed.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use super::Client;

pub fn fourfold() -> Command {
    Command::new(env!("CARGO_BIN_EXE_fourfold"))
}

/// Dropping this is a `kill -9`.
pub struct Process {
    child: Child,
    /// The line with which the server said that it was ready.
    ready: String,
}

impl Process {
    pub fn serve(directory: &Path, flags: &[&str]) -> Self {
        Self::try_serve(directory, flags).unwrap()
    }

    /// The error is what a server that did not start wrote.
    pub fn try_serve(directory: &Path, flags: &[&str]) -> Result<Self, String> {
        let mut command = fourfold();
        command.arg("serve").env("FOURFOLD_LISTEN", "127.0.0.1:0").arg("--data-dir").arg(directory);
        let mut child = command.args(flags).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut said = String::new();
        while let Some(line) = lines.next() {
            if line.contains(" ready ") {
                std::thread::spawn(move || lines.for_each(|line| eprintln!("{line}")));
                return Ok(Self { child, ready: line });
            }
            said += &line;
        }
        assert!(!child.wait().unwrap().success());
        Err(said)
    }

    /// The address of the listener with this name, such as "grpc".
    pub fn address(&self, listener: &str) -> SocketAddr {
        let mut fields = self.ready.split(' ').filter_map(|field| field.split_once('='));
        fields.find(|(name, _)| *name == listener).unwrap().1.parse().unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub async fn client(&self) -> Client {
        Client::connect(self.address("grpc")).await
    }

    pub async fn terminate(mut self) -> ExitStatus {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        super::soon("exit", tokio::task::spawn_blocking(move || self.child.wait().unwrap()))
            .await
            .unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
