//! Real servers whose wall clocks are wrong. `tests/suite/rewind.rs` has what follows if that lasts.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::support::{Nodes, Process, Resp, fourfold, quick_directory};

const YEAR_S: i64 = 365 * 86_400;

/// The wall clock is ahead by the seconds in a file beside the node's directory.
pub fn with_movable_clock(directory: &Path) -> Command {
    let file = directory.with_extension("clock");
    if !file.exists() {
        set_clock(directory, 0);
    }
    let library = std::env::var("LIBFAKETIME")
        .expect("LIBFAKETIME must name that library; .ci/run installs it");
    let mut command = fourfold();
    command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", file);
    command.envs([
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ("NO_FAKE_STAT", "1"),
    ]);
    command
}

pub fn set_clock(directory: &Path, ahead_s: i64) {
    let draft = directory.with_extension("draft");
    std::fs::write(&draft, format!("{ahead_s:+}")).unwrap();
    std::fs::rename(draft, directory.with_extension("clock")).unwrap();
}

fn serve(directory: &Path) -> Process {
    Process::launch(with_movable_clock(directory), directory, &["--resp-listen=127.0.0.1:0"])
        .unwrap()
}

fn set_for_a_month(server: &Process) {
    assert_eq!(Resp::connect(server.address("resp")).ask("SET month 1 EX 2592000"), "OK");
}

#[expect(clippy::disallowed_methods, reason = "the server is compared with the true time")]
fn assert_time_is_right(server: &Process) {
    let now_s = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
    let mut resp = Resp::connect(server.address("resp"));
    assert_eq!(resp.ask(&format!("SET hour 1 EXAT {}", now_s + 3600)), "OK");
    assert_eq!(resp.ask("EXISTS month hour"), 2);
    let id = resp.ask("XADD s * a b");
    let id_ms: u64 = id.as_str().unwrap().split('-').next().unwrap().parse().unwrap();
    assert!((id_ms / 1000).abs_diff(now_s) < 60, "{id}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_jump_that_does_not_last_does_no_harm_even_at_start_up() {
    let root = quick_directory();
    let directory = root.path().join("data");
    let server = serve(&directory);
    set_for_a_month(&server);
    set_clock(&directory, YEAR_S);
    server.logged("the wall clock has jumped", 1).await;
    assert_time_is_right(&server);
    set_clock(&directory, 0);
    server.logged("the wall clock is back", 1).await;
    assert_time_is_right(&server);
    drop(server);

    set_clock(&directory, YEAR_S);
    let server = std::thread::scope(|scope| {
        scope.spawn(|| {
            // The clock is wrong for so long.
            std::thread::sleep(Duration::from_secs(1));
            set_clock(&directory, 0);
        });
        serve(&directory)
    });
    assert_time_is_right(&server);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_cannot_move_the_time_by_its_clock_alone() {
    for wrong_s in [YEAR_S, -YEAR_S] {
        let mut nodes = Nodes::new(&[1, 2, 3], &[]);
        nodes.program = Box::new(with_movable_clock);
        set_clock(&nodes.directory(1), wrong_s);
        nodes.start_founders().await;
        set_for_a_month(&nodes.running[&2]);
        for leader in [2, 1] {
            assert_eq!(nodes.manage(2, &format!("transfer {leader}")).err, "");
            nodes.running.values().for_each(assert_time_is_right);
        }
        nodes.running[&1].logged("clock differs from the time in use", 1).await;

        // The two clocks that are left disagree.
        drop(nodes.take(3));
        nodes.running.values().for_each(assert_time_is_right);
    }
}
