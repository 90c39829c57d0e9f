//! A server, and a directory in which the two subcommands run.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Ran, Standalone, run};

pub struct Bench {
    pub server: Standalone,
    pub directory: TempDir,
}

impl Bench {
    pub fn start() -> Self {
        Self { server: Standalone::start(&[]), directory: TempDir::new().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// `words` start with the subcommand.
    pub fn command(&self, words: &str) -> Command {
        let mut words = words.split(' ');
        let mut command = self.server.command(words.next().unwrap());
        command.args(words).current_dir(self.directory.path());
        command
    }

    pub fn run(&self, words: &str, input: impl AsRef<[u8]> + Send) -> Ran {
        run(&mut self.command(words), input)
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, words: &str, input: impl AsRef<[u8]> + Send) -> String {
        let ran = self.run(words, input);
        assert!(ran.is_success, "{words}: {ran:?}");
        ran.out
    }

    #[track_caller]
    pub fn fails(&self, words: &str, input: impl AsRef<[u8]> + Send, message: &str) {
        let ran = self.run(words, input);
        assert!(!ran.is_success && ran.err.contains(message), "{words}: no {message:?} in {ran:?}");
    }

    pub fn ask(&self, line: &str) -> Value {
        self.server.resp().ask(line)
    }

    /// Each entry's names and values, with spaces between them.
    pub fn entries(&self, key: &str) -> Vec<String> {
        let words = |entry: &Value| {
            Vec::from_iter(entry[1].as_array().unwrap().iter().map(|it| it.as_str().unwrap()))
                .join(" ")
        };
        self.ask(&format!("XRANGE {key} - +")).as_array().unwrap().iter().map(words).collect()
    }
}
