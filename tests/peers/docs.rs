//! The examples in the README and the docs do what they say.
//!
//! A shell block that uses `call` is an example. Each "# → " in it shows part of a reply, in order.
//! Where the text before a block says `kill -9`, the server is killed and started again.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Process, matches};

const ADDRESS: &str = "127.0.0.1:50051";

fn read(page: &str) -> String {
    std::fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn run_example(example: &str, server: &Process) {
    let readme = read("README.md");
    let function = readme.lines().find(|line| line.starts_with("call()")).unwrap();
    let script =
        format!("{function}\n{example}").replace(ADDRESS, &server.address("grpc").to_string());
    let output = Command::new("timeout").args(["60", "bash", "-ec", &script]).output().unwrap();
    assert!(output.status.success(), "{example}\n{}", String::from_utf8_lossy(&output.stderr));

    let mut replies = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    for (_, shown) in example.lines().filter_map(|line| line.split_once("# → ")) {
        let expected = serde_json::from_str(shown).unwrap();
        let is_found = replies.any(|reply| matches(&reply.unwrap(), &expected));
        assert!(is_found, "no {shown} in\n{}", String::from_utf8_lossy(&output.stdout));
    }
}

fn run_examples(page: &str) {
    let text = read(page);
    let directory = TempDir::new().unwrap();
    let mut server = Process::serve(directory.path(), &[]);
    let mut examples = 0;
    let parts: Vec<&str> = text.split("```").collect();
    for [prose, block] in parts.as_chunks().0 {
        let Some(example) = block.strip_prefix("sh\n").filter(|it| it.contains("call ")) else {
            continue;
        };
        if prose.contains("`kill -9`") {
            drop(server);
            server = Process::serve(directory.path(), &[]);
        }
        run_example(example, &server);
        examples += 1;
    }
    assert!(examples > 0, "{page} has no example");
}

#[test]
fn the_readme() {
    run_examples("README.md");
}

#[test]
fn the_pages_of_the_families() {
    for family in ["bitmaps", "hyperloglog", "geo", "zones", "fences", "streams", "transactions"] {
        run_examples(&format!("docs/{family}.md"));
    }
}

#[test]
fn every_reason_is_documented_with_its_code() {
    let page = read("docs/api.md");
    for reason in fourfold::api::Reason::ALL.iter().filter(|it| !it.is_internal()) {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{}` |", reason.name())));
        let code = row.and_then(|row| row.split('`').nth(3)).unwrap_or_default().replace('_', "");
        assert_eq!(code, format!("{:?}", reason.code()).to_uppercase(), "{reason:?}");
    }
}

#[test]
fn every_guarantee_names_tests_that_exist() {
    let files = ["src", "tests"].into_iter().flat_map(walkdir::WalkDir::new).flatten();
    let is_rust = |file: &walkdir::DirEntry| file.path().extension().is_some_and(|it| it == "rs");
    let code: String = files.filter(is_rust).map(|it| read(it.path().to_str().unwrap())).collect();
    let page = read("docs/guarantees.md");
    let rows =
        page.lines().take_while(|line| !line.starts_with("## ")).filter(|it| it.ends_with("` |"));
    let tests = Vec::from_iter(
        rows.flat_map(|row| row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2)),
    );
    assert!(tests.len() > 10);
    for test in tests {
        assert!(code.contains(&format!("fn {test}(")), "there is no test {test}");
    }
}
