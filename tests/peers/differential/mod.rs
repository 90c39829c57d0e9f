//! Random commands, sent both to Fourfold and to Redis, whose replies must agree.
//!
//! `DIFFERENTIAL_COMMANDS` and `DIFFERENTIAL_SEED` give a longer run, or another one.

mod compare;
mod grammar;
mod phrases;
mod script;

use fourfold::redis::{COMMANDS, quote};

use crate::redis::Redis;
use crate::support::{Frame, Nodes, Resp, Standalone, setting};
use script::{Command, Script};

/// An episode starts from an empty server, and has its own seed.
const EPISODE_COMMANDS: u64 = 2000;

/// Redis 8.8 lacks it, so `tests/suite/resp` compares it with a model.
const TOO_NEW: &str = "BITRANGEINTARRAY";

fn shown(command: &Command) -> String {
    command.words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn random_commands_get_the_replies_that_redis_gives() {
    let mut server = Some(Standalone::start(&["--fsync", "1s"]));
    let connect = async |restart| {
        let running = server.take().unwrap();
        let running = match restart {
            Restart::No => running,
            Restart::Killed => running.restart(),
            Restart::Cleanly => running.restart_cleanly().await,
        };
        server.insert(running).resp()
    };
    compare_with_redis(setting("DIFFERENTIAL_COMMANDS", 120_000), connect).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_they_do_on_partitions_that_split_and_move() {
    let compare = |address| {
        let commands = setting("DIFFERENTIAL_COMMANDS", 2000);
        let comparing = compare_with_redis(commands, async |_| Resp::connect(address));
        tokio::runtime::Handle::current().block_on(comparing);
    };
    Nodes::three_patient(&[]).await.reshuffle_during(compare).await;
}

enum Restart {
    No,
    Killed,
    Cleanly,
}

async fn compare_with_redis(commands: u64, mut connect: impl AsyncFnMut(Restart) -> Resp) {
    let redis = Redis::start();
    let first_seed = setting("DIFFERENTIAL_SEED", 0);
    let episodes = commands.div_ceil(EPISODE_COMMANDS);
    let mut faults = Vec::new();
    let mut successes = 0;
    for seed in first_seed..first_seed + episodes {
        let mut script = Script::new(seed);
        let mut history = Vec::new();
        let hello = format!("HELLO {}", 2 + seed % 2);
        let mut theirs = redis.resp();
        let mut ours = connect(Restart::No).await;
        for resp in [&mut theirs, &mut ours] {
            resp.pipeline(&format!("{hello}\nFLUSHALL"));
        }
        'episode: while (history.len() as u64) < EPISODE_COMMANDS {
            if script.one_in(25) {
                ours = connect(if script.one_in(2) { Restart::Killed } else { Restart::Cleanly })
                    .await;
                ours.ask(&hello);
            }
            let commands = script.pipeline();
            for resp in [&mut theirs, &mut ours] {
                resp.send_all(commands.iter().map(|command| &command.words));
            }
            for command in commands {
                let expected = theirs.read();
                let found = ours.read();
                history.push(shown(&command));
                successes += u64::from(!matches!(expected, Frame::Line('-', _)));
                if !compare::agree(&command, expected.clone(), found.clone()) {
                    let file = format!("{}/differential-{seed}.txt", env!("CARGO_TARGET_TMPDIR"));
                    std::fs::write(&file, history.join("\n")).unwrap();
                    faults.push(format!(
                        "{}\n   Redis: {expected:?}\nFourfold: {found:?}\n{file}",
                        shown(&command)
                    ));
                    // Redis must not be left running the rest when the next episode starts.
                    theirs.send("ECHO end");
                    ours.send("ECHO end");
                    for resp in [&mut theirs, &mut ours] {
                        while resp.read().json() != "end" {}
                    }
                    break 'episode;
                }
            }
        }
        assert!(faults.len() < 20, "{}", faults.join("\n\n"));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    assert!(successes > episodes * EPISODE_COMMANDS / 2, "most commands were refused");
}

#[test]
fn every_data_command_is_in_the_scripts() {
    let is_data = |family| !["connection", "server", "transactions"].contains(&family);
    let specs = COMMANDS.iter().filter(|it| is_data(it.family) && it.subcommand() != Some("HELP"));
    for spec in specs.filter(|it| it.name != TOO_NEW) {
        let mut words =
            script::FAMILIES.iter().copied().flatten().flat_map(|it| it.1.split([' ', '|']));
        assert!(words.any(|word| word == spec.subcommand().unwrap_or(spec.name)), "{}", spec.name);
    }
}

#[test]
fn every_command_has_the_arity_and_keys_that_redis_gives_it() {
    let redis = Redis::start();
    let server = Standalone::start(&[]);
    let mut theirs = redis.resp();
    let mut ours = server.resp();
    for family in ["bitmap", "hyperloglog", "geo", "stream"] {
        let names = theirs.ask(&format!("COMMAND LIST FILTERBY ACLCAT {family}"));
        for name in names.as_array().unwrap().iter().map(|name| name.as_str().unwrap()) {
            let is_offered = ours.ask("COMMAND LIST").as_array().unwrap().contains(&name.into());
            assert_eq!(
                is_offered,
                !["pfdebug", "pfselftest", "xidmprecord"].contains(&name),
                "{name}"
            );
        }
    }
    for spec in COMMANDS.iter().filter(|it| it.name != TOO_NEW) {
        let ask = format!("COMMAND INFO {}", spec.parent());
        let expected = theirs.ask(&ask);
        let found = ours.ask(&ask);
        for field in [0, 1, 3, 4, 5] {
            assert_eq!(found[0][field], expected[0][field], "{} {field}", spec.name);
        }
    }
}

/// One of each kind of bad option, number and key, most of which random commands seldom meet.
#[test]
fn refusals_have_the_phrases_that_redis_gives() {
    let redis = Redis::start();
    let server = Standalone::start(&[]);
    let mut connections = [redis.resp(), server.resp()];
    let differs = |line: &str| {
        let [expected, found] = connections.each_mut().map(|resp| {
            resp.send(line);
            resp.read()
        });
        let is_alike = match (&expected, &found) {
            (Frame::Line('-', theirs), Frame::Line('-', ours)) => phrases::are_alike(theirs, ours),
            _ => expected == found,
        };
        (!is_alike).then(|| format!("{line}\n   Redis: {expected:?}\nFourfold: {found:?}"))
    };
    let faults = Vec::from_iter(include_str!("refusals.txt").lines().filter_map(differs));
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

/// Cases that only a long run meets.
#[test]
fn rare_sequences_get_the_replies_that_redis_gives() {
    let script = "XADD s 1 a b\nXADD s 3 a b\nXGROUP CREATE s g 2 ENTRIESREAD 2\nXREADGROUP GROUP g c STREAMS s >
        XCLAIM s g c 0 3 LASTID 9\nXSETID s 10\nXNACK s g FATAL IDS 1 3\nXNACK s g SILENT IDS 1 3";
    let redis = Redis::start();
    let server = Standalone::start(&[]);
    let [theirs, ours] = [redis.resp(), server.resp()].map(|mut resp| {
        resp.pipeline(script);
        let claimed = resp.ask("XREADGROUP GROUP g c CLAIM 0 STREAMS s >");
        (resp.ask("XINFO GROUPS s")[0][9].clone(), claimed[0][1][0][3].clone())
    });
    assert_eq!(ours, theirs);
}

/// Each command runs under a WATCH of all its words, so that its keys are among them.
#[test]
fn watch_sees_the_changes_that_redis_sees() {
    let redis = Redis::start();
    let server = Standalone::start(&["--fsync", "1s"]);
    let mut faults = std::collections::BTreeMap::new();
    let mut aborts = 0;
    for seed in 0..setting("WATCH_SEEDS", 4) {
        let mut script = Script::new(seed);
        let mut connections = [redis.resp(), server.resp()];
        connections.iter_mut().for_each(|resp| _ = resp.ask("FLUSHALL"));
        let is_plain = |it: &Vec<Command>| it.iter().all(|it| it.words[0] != b"MULTI");
        let pipelines = std::iter::repeat_with(|| script.pipeline()).filter(is_plain);
        for command in pipelines.flatten().take(EPISODE_COMMANDS as usize) {
            let is_name = |word: &&Vec<u8>| word.len() < 100;
            let names = command.words.iter().filter(is_name).cloned();
            let watch = Vec::from_iter([b"WATCH".into()].into_iter().chain(names));
            let [expected, found] = connections.each_mut().map(|resp| {
                resp.send_all([&watch, &command.words]);
                resp.send("MULTI\nEXEC");
                let [_, reply, _, exec] = [(); 4].map(|()| resp.read());
                (exec.json().is_null(), reply)
            });
            aborts += usize::from(expected.0);
            // Redis takes some of the first for changes although they make none, and overlooks the others.
            let differing = match expected.0 {
                true => ["APPEND", "SETRANGE", "PFCOUNT"],
                false => ["BITFIELD", "XCFGSET", "XSETID"],
            };
            let name = String::from_utf8_lossy(&command.words[0]).to_uppercase();
            if expected.0 != found.0 && !differing.contains(&name.as_str()) {
                faults.insert(
                    (name, expected.0),
                    format!("{:.200} gave {:?}", shown(&command), expected.1),
                );
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(aborts > 1000);
}
