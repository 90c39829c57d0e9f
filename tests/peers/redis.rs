//! A real Redis, which must be on the `PATH`.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::Resp;

pub struct Redis {
    pub address: SocketAddr,
    child: Child,
    _directory: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(Vec::new)
    }

    pub fn start_with(flags: impl Fn() -> Vec<String>) -> Self {
        // Redis cannot pick its own port, and another test may take a free one first.
        (0..5).find_map(|_| Self::try_start(flags())).expect("redis-server did not start")
    }

    pub fn resp(&self) -> Resp {
        Resp::connect(self.address)
    }

    fn try_start(flags: Vec<String>) -> Option<Self> {
        let directory = TempDir::new().unwrap();
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
        let child = command.args(flags).current_dir(&directory).stdout(Stdio::piped()).spawn();
        let child = child.expect("redis-server 8.8 must be on the PATH; .ci/run installs it");
        let mut redis = Self { address, child, _directory: directory };
        let mut log =
            BufReader::new(redis.child.stdout.take().unwrap()).lines().map_while(Result::ok);
        log.find(|line| line.contains("Ready to accept"))?;
        std::thread::spawn(move || log.for_each(drop));
        assert!(redis.resp().ask("INFO server").as_str().unwrap().contains("redis_version:8.8."));
        Some(redis)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
