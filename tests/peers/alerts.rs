//! The alert rules are valid, fire when they should, name metrics that exist, and have advice.

use std::process::Command;

use serde_json::json;

use crate::support::{Nodes, http_get, run};

#[tokio::test(flavor = "multi_thread")]
async fn promtool_takes_the_rules_and_the_server_has_their_metrics() {
    for arguments in
        [["check", "rules", "deploy/alerts.yml"], ["test", "rules", "deploy/alerts.test.yml"]]
    {
        let ran = run(Command::new("promtool").args(arguments), "");
        assert!(ran.is_success, "{ran:?}");
    }
    let mut nodes = Nodes::new(&[1], &["--max-memory", "1GiB"]);
    nodes.start_founders().await;
    nodes.at(1).rebalance(2).await;
    let policy = json!({"dead_letter_key": "dead"});
    let create = json!({"key": "s", "group": "g", "create_stream": true, "policy": policy});
    nodes.at(1).call("Stream/CreateGroup", create).await;
    let page = http_get(nodes.running[&1].address("metrics"), "/metrics", "");
    let words = include_str!("../../deploy/alerts.yml")
        .split(|it: char| !it.is_alphanumeric() && it != '_');
    for name in words.filter(|word| word.starts_with("fourfold_")) {
        assert!(
            [' ', '{'].iter().any(|next| page.contains(&format!("\n{name}{next}"))),
            "no {name}"
        );
    }
}

#[test]
fn the_docs_say_what_to_do_for_each_alert() {
    let after = |text: &'static str, prefix| {
        Vec::from_iter(text.lines().filter_map(|line| line.trim().strip_prefix(prefix)))
    };
    let alerts = after(include_str!("../../deploy/alerts.yml"), "- alert: ");
    assert!(!alerts.is_empty());
    assert_eq!(after(include_str!("../../docs/on-call.md"), "### "), alerts);
}
