//! What the server tells Redis's tools about itself and its clients.

use serde_json::json;

use super::error;
use crate::support::{Embedded, Nodes, Resp, START_MS, Standalone, until};

fn info(resp: &mut Resp, name: &str) -> u64 {
    let info = resp.ask("INFO");
    let mut lines = info.as_str().unwrap().lines();
    lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn info_counts_clients_and_every_command_of_a_pipeline() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    let mut other = server.resp();
    other.pipeline(&"PFADD h a\n".repeat(100));
    other.pipeline(&"SETBIT b 0 1\n".repeat(50));
    assert_eq!(info(&mut resp, "total_commands_processed"), 151);
    assert_eq!(info(&mut resp, "connected_clients"), 2);
    drop(other);
    let mut asked = 0;
    until("the other client goes", async || {
        asked += 1;
        info(&mut resp, "connected_clients") == 1
    })
    .await;
    assert_eq!(info(&mut resp, "total_commands_processed"), 153 + asked);
    assert_eq!(info(&mut resp, "total_connections_received"), 2);
    assert_eq!(info(&mut resp, "arch_bits"), 64);
}

#[test]
fn client_list_shows_what_each_is_doing() {
    let server = Standalone::start(&[]);
    let mut worker = server.resp();
    worker.pipeline("CLIENT SETNAME worker\nCLIENT SETINFO LIB-NAME lib\nHELLO 3");
    worker.send("XREAD BLOCK 0 STREAMS s $");
    let mut queuer = server.resp();
    queuer.pipeline("MULTI\nPING");
    let mut resp = server.resp();
    resp.until_blocked(1);
    let list = resp.ask("CLIENT LIST");
    let lines = Vec::from_iter(list.as_str().unwrap().lines());
    assert_eq!(lines.len(), 3);
    for (line, fields) in lines.iter().zip([
        "id=1 name=worker flags=b cmd=xread resp=3 lib-name=lib user=default tot-cmds=4",
        "id=2 name= flags=x multi=1",
        &format!("id=3 flags=N multi=-1 cmd=client|list laddr={}", server.address("resp")),
    ]) {
        assert!(fields.split(' ').all(|it| line.split(' ').any(|field| field == it)), "{line}");
    }
    let mut ids = |command: &str| {
        let list = resp.ask(command);
        Vec::from_iter(list.as_str().unwrap().lines().map(|line| &line[..4])).join(" ")
    };
    assert_eq!(ids("CLIENT LIST ID 3 1 9"), "id=1 id=3");
    assert_eq!(ids("CLIENT LIST TYPE pubsub"), "");
    assert_eq!(ids("CLIENT INFO"), "id=3");
    assert!(error(&server.cli_json("CLIENT LIST")[0]).contains("only the RESP listener"));
}

#[tokio::test(flavor = "multi_thread")]
async fn time_is_the_logs_and_wait_does_not() {
    let server = Embedded::with(|_| {}).await;
    let mut resp = Resp::connect(server.resp);
    let time = json!([(START_MS / 1000).to_string(), (START_MS % 1000 * 1000).to_string()]);
    assert_eq!(resp.ask("TIME"), time);
    assert_eq!(resp.pipeline("MULTI\nSET a 1\nTIME\nWAIT 1 0\nEXEC")[4], json!(["OK", time, 0]));
}

#[tokio::test(flavor = "multi_thread")]
async fn wait_counts_the_others_of_a_majority_at_any_node() {
    let nodes = Nodes::three(&[]).await;
    nodes.settle().await;
    for (count, node) in (1..).zip(nodes.running.values()) {
        let replies = Resp::connect(node.address("resp")).pipeline("INCR n\nWAIT 1 0");
        assert_eq!(replies, [count, 1]);
    }
}
