//! `fourfold import`, from a real Redis Cluster.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Command, Stdio};
use std::time::Instant;

use fourfold::engine::slot;
use serde_json::{Value, json};

use crate::redis::Redis;
use crate::support::{Authority, PATIENCE, Ran, Standalone, run};

/// Of the first three nodes.
const RANGES: [(u16, u16); 3] = [(0, 5000), (5001, 10_000), (10_001, 16_383)];
/// Hash tags in each of those.
const TAGS: [&str; 3] = ["{b}", "{c}", "{a}"];
/// Another in the second.
const OTHER_TAG: &str = "{g}";

/// Three primaries, and a fourth with no slots.
struct Cluster(Vec<Redis>);

fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

fn text(redis: &Redis, command: &str) -> String {
    let reply = redis.resp().ask(command);
    reply.as_str().unwrap_or_else(|| panic!("{command}: {reply}")).into()
}

fn setting(redis: &Redis, name: &str) -> String {
    redis.resp().ask(&format!("CONFIG GET {name}"))[1].as_str().unwrap().into()
}

/// Each question is a call to the server, which paces the loop.
fn until_reply(redis: &Redis, command: &str, is_done: impl Fn(&str) -> bool) {
    let started = Instant::now();
    let mut resp = redis.resp();
    while !is_done(&resp.ask(command).to_string()) {
        assert!(started.elapsed() < PATIENCE, "{command}: {}", resp.ask(command));
    }
}

impl Cluster {
    fn start(tls: Option<&Authority>) -> Self {
        let flags = || {
            let mut flags = format!(
                "--cluster-enabled yes --cluster-port {} --cluster-allow-replica-migration no --repl-diskless-sync-delay 0",
                free_port()
            );
            if let Some(authority) = tls {
                let [ca, cert, key] = ["ca", "cert", "key"].map(|name| authority.path(name));
                flags += &format!(
                    " --tls-port {} --tls-ca-cert-file {ca} --tls-cert-file {cert} --tls-key-file {key}",
                    free_port()
                );
            }
            flags.split(' ').map(String::from).collect()
        };
        let nodes = Vec::from_iter((0..4).map(|_| Redis::start_with(flags)));
        for (at, node) in nodes.iter().enumerate() {
            text(node, &format!("CLUSTER SET-CONFIG-EPOCH {}", at + 1));
        }
        for (node, (first, last)) in nodes.iter().zip(RANGES) {
            text(node, &format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
        }
        for (at, node) in nodes.iter().enumerate() {
            for other in &nodes[..at] {
                let bus = setting(other, "cluster-port");
                text(node, &format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.address.port()));
            }
        }
        for node in &nodes {
            until_reply(node, "CLUSTER INFO", |info| info.contains("cluster_state:ok"));
            until_reply(node, "CLUSTER NODES", |nodes| nodes.matches("master").count() == 4);
        }
        Self(nodes)
    }

    fn id(&self, node: usize) -> String {
        text(&self.0[node], "CLUSTER MYID")
    }

    /// 100 keys, each of which holds its own name.
    fn fill(&self, node: usize, tag: &str) {
        let lines = (0..100).map(|n| format!("SET \"{tag}\\xff{n}\" {tag}{n}\n"));
        let replies = self.0[node].resp().pipeline(&lines.collect::<String>());
        assert!(replies.iter().all(|it| it == "OK"), "{}", replies[0]);
    }

    fn fill_all(&self) {
        TAGS.iter().enumerate().for_each(|(node, tag)| self.fill(node, tag));
    }

    fn make_replica(&self, of: usize) {
        text(&self.0[3], &format!("CLUSTER REPLICATE {}", self.id(of)));
        until_reply(&self.0[3], "INFO replication", |it| it.contains("master_link_status:up"));
    }

    /// Opens the tag's slot, and moves so many of its keys.
    fn begin_move(&self, tag: &str, from: usize, to: usize, keys: usize) {
        let slot = slot(tag);
        text(&self.0[to], &format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        text(&self.0[from], &format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
        let keys = (0..keys).map(|n| format!(" \"{tag}\\xff{n}\"")).collect::<String>();
        let port = self.0[to].address.port();
        text(&self.0[from], &format!("MIGRATE 127.0.0.1 {port} \"\" 0 60000 KEYS{keys}"));
    }

    fn move_slot(&self, tag: &str, from: usize, to: usize) {
        self.begin_move(tag, from, to, 100);
        for node in [to, from] {
            text(&self.0[node], &format!("CLUSTER SETSLOT {} NODE {}", slot(tag), self.id(to)));
        }
    }

    fn command(&self, server: &Standalone, node: usize) -> Command {
        let mut command = server.command("import");
        command.args(["--from", &self.0[node].address.to_string()]);
        command
    }

    fn import(&self, server: &Standalone, node: usize) -> Ran {
        run(&mut self.command(server, node), "")
    }

    /// Runs `change` once the first primary has been read, and while the second is. The import waits
    /// meanwhile, since its list of skipped keys is far longer than a pipe holds.
    fn import_during(&self, server: &Standalone, change: impl FnOnce()) {
        let long = "x".repeat(2000);
        let lists = (0..500).map(|n| format!("LPUSH {{k}}{n}{long} a\n"));
        assert_eq!(self.0[1].resp().pipeline(&lists.collect::<String>())[0], 1);
        let mut import = self.command(server, 0).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(import.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.next().unwrap().starts_with("skipped"));
        change();
        let said = Vec::from_iter(lines.filter(|line| !line.starts_with("skipped")));
        assert!(import.wait().unwrap().success(), "{said:?}");
    }
}

#[track_caller]
fn assert_holds(server: &Standalone, tags: &[&str]) {
    for tag in tags {
        let reads = (0..100).map(|n| format!("GET \"{tag}\\xff{n}\"\n")).collect::<String>();
        let expected: Vec<Value> = (0..100).map(|n| json!(format!("{tag}{n}"))).collect();
        assert!(server.resp().pipeline(&reads) == expected, "keys of {tag} are missing");
    }
    assert_eq!(server.resp().ask("DBSIZE"), 100 * tags.len());
}

#[test]
fn any_node_leads_to_every_key_until_a_primary_is_lost() {
    let mut cluster = Cluster::start(None);
    cluster.fill_all();
    cluster.make_replica(0);
    let server = Standalone::start(&[]);
    for node in [1, 3] {
        server.resp().ask("FLUSHALL");
        let ran = cluster.import(&server, node);
        assert!(ran.is_success && ran.out.starts_with("300 keys copied"), "{ran:?}");
        assert_holds(&server, &TAGS);
    }

    // One run for each primary, all at once.
    server.resp().ask("FLUSHALL");
    let runs = [0, 1, 2].map(|node| cluster.command(&server, node).spawn().unwrap());
    assert_eq!(runs.map(|mut run| run.wait().unwrap().success()), [true; 3]);
    assert_holds(&server, &TAGS);

    let lost = cluster.0.remove(2).address;
    server.resp().ask("FLUSHALL");
    let ran = cluster.import(&server, 0);
    let is_named = ran.err.contains("6383 slots") && ran.err.contains(&lost.to_string());
    assert!(!ran.is_success && is_named, "{ran:?}");
    assert!(run(cluster.command(&server, 1).arg("--one-node"), "").is_success);
    assert_holds(&server, &TAGS[1..2]);
}

#[test]
fn a_slot_that_is_half_moved_is_read_from_both_nodes() {
    let cluster = Cluster::start(None);
    cluster.fill_all();
    cluster.begin_move(TAGS[2], 2, 0, 40);
    cluster.begin_move(TAGS[1], 1, 3, 60);
    let server = Standalone::start(&[]);
    let ran = cluster.import(&server, 0);
    assert!(ran.is_success && ran.out.starts_with("300 keys copied"), "{ran:?}");
    assert_holds(&server, &TAGS);

    // The keys that have moved are now where no client can read them.
    text(&cluster.0[3], &format!("CLUSTER SETSLOT {} STABLE", slot(TAGS[1])));
    let ran = cluster.import(&server, 0);
    assert!(!ran.is_success && ran.err.contains(&format!("such as {}", slot(TAGS[1]))), "{ran:?}");
}

#[test]
fn slots_that_move_to_a_node_that_was_read_already_are_not_missed() {
    let cluster = Cluster::start(None);
    cluster.fill_all();
    cluster.fill(1, OTHER_TAG);
    let server = Standalone::start(&[]);
    cluster.import_during(&server, || {
        cluster.move_slot(TAGS[2], 2, 0);
        cluster.move_slot(TAGS[1], 1, 0);
        cluster.begin_move(OTHER_TAG, 1, 0, 70);
    });
    assert_holds(&server, &[&TAGS[..], &[OTHER_TAG]].concat());
}

#[test]
fn a_slot_that_migrates_atomically_is_not_missed() {
    let cluster = Cluster::start(None);
    cluster.fill_all();
    let server = Standalone::start(&[]);
    cluster.import_during(&server, || {
        text(&cluster.0[0], &format!("CLUSTER MIGRATION IMPORT {0} {0}", slot(TAGS[2])));
        until_reply(&cluster.0[2], "DBSIZE", |keys| keys == "0");
    });
    assert_holds(&server, &TAGS);
}

#[test]
fn a_replica_that_takes_over_is_read_in_place_of_its_primary() {
    let cluster = Cluster::start(None);
    cluster.fill_all();
    cluster.make_replica(2);
    let server = Standalone::start(&[]);
    cluster.import_during(&server, || {
        text(&cluster.0[3], "CLUSTER FAILOVER TAKEOVER");
        until_reply(&cluster.0[2], "ROLE", |role| role.contains("slave"));
    });
    assert_holds(&server, &TAGS);
}

#[test]
fn every_node_is_shown_the_certificate_and_the_password() {
    let authority = Authority::new();
    let cluster = Cluster::start(Some(&authority));
    cluster.fill_all();
    let grant = |rights: &str| {
        for node in &cluster.0 {
            text(node, &format!("ACL SETUSER reader on >hunter2 ~* {rights}"));
        }
    };
    let server = Standalone::start(&[]);
    let address = format!("reader:hunter2@127.0.0.1:{}", setting(&cluster.0[0], "tls-port"));
    let import = |scheme: &str, flags: &[&str]| {
        let from = format!("{scheme}{address}");
        let ran = run(server.command("import").args(["--from", &from]).args(flags), "");
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
        ran
    };
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| authority.path(name));
    let flags = ["--from-cacert", &ca, "--from-cert", &cert, "--from-key", &key];

    grant("+@read");
    let stranger = Authority::new();
    let other_ca = stranger.path("ca");
    let refusals = [
        (import("rediss://", &flags), "CLUSTER NODES failed"),
        (import("rediss://", &flags[..2]), "cannot reach Redis"),
        (
            import("rediss://", &[&["--from-cacert", &other_ca], &flags[2..]].concat()),
            "certificate",
        ),
        (import("rediss://", &["--from-cacert", "Cargo.toml"]), "Cargo.toml is not in PEM"),
        (import("redis://", &flags), "rediss://"),
    ];
    for (ran, cause) in refusals {
        assert!(!ran.is_success && ran.err.contains(cause), "{cause}: {ran:?}");
    }

    grant("+cluster|nodes +cluster|slots +asking");
    cluster.begin_move(TAGS[1], 1, 3, 60);
    for scheme in ["rediss://", ""] {
        let ran = import(scheme, &flags);
        assert!(ran.is_success, "{ran:?}");
        assert_holds(&server, &TAGS);
    }
}
