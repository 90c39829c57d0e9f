//! A server of the test's own.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use fourfold_client::Client;
use tempfile::TempDir;

pub struct Server {
    pub address: String,
    process: Child,
    data: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::with_flags(&[])
    }

    pub fn with_flags(flags: &[&str]) -> Self {
        let data = TempDir::new().unwrap();
        let (process, address) = spawn(&data, "127.0.0.1:0", flags);
        Self { address, process, data }
    }

    pub fn client(&self) -> Client {
        Client::new(&self.address).unwrap()
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(&self.data, &self.address, &[]).0;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(data: &TempDir, address: &str, flags: &[&str]) -> (Child, String) {
    let mut process =
        Command::new(env::var("FOURFOLD_BIN").expect("FOURFOLD_BIN names the server"))
            .args(["serve", "--listen", address, "--data-dir"])
            .arg(data.path())
            .args(flags)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap());
    let mut line = String::new();
    while !line.contains(" ready ") {
        eprint!("{line}");
        line.clear();
        assert_ne!(log.read_line(&mut line).unwrap(), 0, "the server ended before it was ready");
    }
    thread::spawn(move || io::copy(&mut log, &mut io::sink()));
    let address = line.split_whitespace().find_map(|word| word.strip_prefix("grpc=")).unwrap();
    (process, address.to_owned())
}
