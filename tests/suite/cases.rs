//! The transcripts in `tests/cases`, through both fronts. Their README gives the format.

use serde_json::Value;

use crate::support::{Nodes, Resp, Standalone};

struct Step {
    command: String,
    expected: Value,
}

fn transcripts() -> Vec<(String, Vec<Step>)> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    let read = |path: std::path::PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        let step = |(line, reply): (&str, &str)| {
            let command = line.strip_prefix("> ")?.into();
            Some(Step { command, expected: serde_json::from_str(reply).unwrap() })
        };
        let steps: Vec<Step> = text.lines().zip(text.lines().skip(1)).filter_map(step).collect();
        assert!(!steps.is_empty(), "{path:?}");
        (path.file_name().unwrap().to_string_lossy().into(), steps)
    };
    let transcripts: Vec<_> =
        paths.filter(|it| it.extension().unwrap() == "txt").map(read).collect();
    assert!(transcripts.len() >= 43);
    transcripts
}

fn agrees(found: &Value, expected: &Value, is_ordered: bool) -> bool {
    let decimal = |text: &str| text.parse::<f64>().ok().filter(|_| text.contains('.'));
    match (found, expected) {
        (_, Value::String(any)) if any == "*" => found.get("error").is_none(),
        (_, Value::Object(error)) if error.contains_key("error") => {
            found["error"].as_str().and_then(|text| text.split(' ').next())
                == error["error"].as_str()
        }
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            let is_anywhere = |it: &Value| found.iter().any(|found| agrees(found, it, true));
            let mut pairs = found.iter().zip(expected);
            if is_ordered {
                pairs.all(|(a, b)| agrees(a, b, true))
            } else {
                expected.iter().all(is_anywhere)
            }
        }
        (Value::String(a), Value::String(b)) if let Some((a, b)) = decimal(a).zip(decimal(b)) => {
            (a - b).abs() < 1e-9
        }
        _ => found == expected,
    }
}

/// `run` gets a script, and returns a reply for each line.
fn check_all(mut run: impl FnMut(&str) -> Vec<Value>) {
    let mut faults = Vec::new();
    for (name, steps) in transcripts() {
        let lines = ["FLUSHALL"].into_iter().chain(steps.iter().map(|step| step.command.as_str()));
        let replies = run(&lines.collect::<Vec<_>>().join("\n"));
        assert_eq!(replies.len(), 1 + steps.len(), "{name}");
        for (Step { command, expected }, found) in steps.iter().zip(&replies[1..]) {
            let has =
                |words: &[&str]| words.iter().any(|word| command.to_uppercase().contains(word));
            let is_ordered =
                !has(&["GEOSEARCH ", "GEORADIUS"]) || has(&[" ASC", " DESC", " COUNT"]);
            if !agrees(found, expected, is_ordered) {
                faults.push(format!("{name}: {command}\n   found: {found}\nexpected: {expected}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_transcript_passes_through_grpc() {
    let server = Standalone::start(&[]);
    check_all(|script| server.cli_json(script));
}

#[test]
fn every_transcript_passes_through_resp() {
    let server = Standalone::start(&[]);
    let mut resp = Resp::connect(server.address("resp"));
    check_all(|script| script.lines().map(|line| resp.ask(line)).collect());
}

#[test]
fn every_transcript_passes_as_a_pipeline() {
    let server = Standalone::start(&[]);
    check_all(|script| server.resp().pipeline(script));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_transcript_passes_on_partitions_that_split_and_move() {
    let check = |address| {
        let mut resp = Resp::connect(address);
        let mut is_pipelined = false;
        check_all(|script| {
            is_pipelined = !is_pipelined;
            match is_pipelined {
                true => resp.pipeline(script),
                false => script.lines().map(|line| resp.ask(line)).collect(),
            }
        });
    };
    Nodes::three_patient(&[]).await.reshuffle_during(check).await;
}
