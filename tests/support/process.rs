//! The binary, as a child process that can be killed.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::watch;

use super::{Client, soon};

/// `FOURFOLD_BIN` names another build, such as an optimised one for a long run.
pub fn fourfold() -> Command {
    Command::new(std::env::var("FOURFOLD_BIN").unwrap_or(env!("CARGO_BIN_EXE_fourfold").into()))
}

/// Dropping this is a `kill -9`.
pub struct Process {
    child: Child,
    /// The line with which the server said that it was ready.
    ready: String,
    log: watch::Receiver<String>,
}

impl Process {
    pub fn serve(directory: &Path, flags: &[&str]) -> Self {
        Self::try_serve(directory, flags).unwrap()
    }

    /// The error is what a server that did not start wrote.
    pub fn try_serve(directory: &Path, flags: &[&str]) -> Result<Self, String> {
        Self::launch(fourfold(), directory, flags)
    }

    /// `command` is the binary, or a program that turns into it.
    pub fn launch(mut command: Command, directory: &Path, flags: &[&str]) -> Result<Self, String> {
        command.arg("serve").env("FOURFOLD_LISTEN", "127.0.0.1:0").arg("--data-dir").arg(directory);
        let mut child = command.args(flags).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut said = String::new();
        while let Some(line) = lines.next() {
            said += &format!("{line}\n");
            if line.contains(" ready ") || line.contains("\"ready\"") {
                let (sender, log) = watch::channel(said);
                std::thread::spawn(move || {
                    for line in lines {
                        eprintln!("{line}");
                        sender.send_modify(|log| *log += &format!("{line}\n"));
                    }
                });
                let ready = line.replace("\":\"", "=").replace(['"', ','], " ");
                return Ok(Self { child, ready, log });
            }
        }
        assert!(!child.wait().unwrap().success());
        Err(said)
    }

    /// Waits until the log has this text so many times.
    pub async fn logged(&self, text: &str, times: usize) {
        let mut log = self.log.clone();
        soon(text, log.wait_for(|log| log.matches(text).count() >= times)).await.unwrap();
    }

    pub fn times_logged(&self, text: &str) -> usize {
        self.log.borrow().matches(text).count()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the end, and gives the whole log too.
    pub async fn exit(mut self) -> (ExitStatus, String) {
        soon("exit", async { while self.log.changed().await.is_ok() {} }).await;
        (self.child.wait().unwrap(), self.log.borrow().clone())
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

    pub async fn terminate(self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exit().await.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
