//! A tmpfs in a user namespace, which needs no root. It lasts as long as the process that holds it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::Process;

pub struct SmallDisk {
    holder: Child,
    mount_point: PathBuf,
    /// The way to it from outside the namespace.
    path: PathBuf,
    _own_directory: Option<TempDir>,
}

impl SmallDisk {
    pub fn new(mebibytes: u64) -> Self {
        let directory = TempDir::new().unwrap();
        let mut disk = Self::at(directory.path(), mebibytes);
        disk._own_directory = Some(directory);
        disk
    }

    pub fn at(mount_point: &Path, mebibytes: u64) -> Self {
        let script = format!("mount -t tmpfs -o size={mebibytes}m tmpfs \"$0\" && echo && read _");
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(mount_point);
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "a tmpfs cannot be mounted in a user namespace");
        let path = format!("/proc/{}/root{}", holder.id(), mount_point.display()).into();
        Self { holder, mount_point: mount_point.into(), path, _own_directory: None }
    }

    /// Makes commands for a binary that sees the disk.
    pub fn program(&self) -> impl Fn() -> Command + use<> {
        let holder = self.holder.id().to_string();
        move || {
            let mut nsenter = Command::new("nsenter");
            nsenter.args(["--user", "--mount", "--preserve-credentials", "--target", &holder]);
            nsenter.arg(env!("CARGO_BIN_EXE_fourfold"));
            nsenter
        }
    }

    pub fn serve(&self, flags: &[&str]) -> Process {
        Process::launch(self.program()(), &self.mount_point.join("data"), flags).unwrap()
    }

    pub fn free_bytes(&self) -> u64 {
        let space = rustix::fs::statvfs(&self.path).unwrap();
        space.f_bavail * space.f_frsize
    }

    /// Another program takes all that is left.
    pub fn fill(&self) {
        let path = self.path.join("filler");
        let mut filler = fs::File::options().create(true).append(true).open(path).unwrap();
        while filler.write_all(&[1; 4096]).is_ok() {}
    }

    /// That program gives it back.
    pub fn free(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = self.holder.kill();
        _ = self.holder.wait();
    }
}
