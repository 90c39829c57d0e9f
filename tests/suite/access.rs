//! Nobody reaches a key without the right to it.

use std::path::PathBuf;

use prost_reflect::{Kind, MessageDescriptor, MethodDescriptor};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{API, Client, Process, Standalone, fourfold, http_get, reason_of, run};

struct Guarded {
    server: Standalone,
    stranger: Client,
    /// For `admin=*`, `write=mine:* read=shared:*` and `read=*`.
    tokens: [String; 3],
    file: PathBuf,
    _directory: TempDir,
}

impl Guarded {
    async fn start(flags: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("tokens");
        let add = |line: &str| {
            run(fourfold().args(["token", "--tokens"]).arg(&file).args(line.split(' ')), "")
                .out
                .trim()
                .into()
        };
        let tokens = ["root admin=*", "team write=mine:* read=shared:*", "viewer read=*"].map(add);
        let server = Standalone::start(&[&["--tokens", file.to_str().unwrap()], flags].concat());
        Self { stranger: server.client().await, server, tokens, file, _directory: directory }
    }

    fn clients(&self) -> [Client; 3] {
        self.tokens.each_ref().map(|token| self.stranger.with_token(token))
    }
}

/// The paths to the fields that hold keys, and whether each is one choice among several. They stop at
/// `depth` messages, since combinations nest without end.
fn key_fields(message: &MessageDescriptor, depth: u32) -> Vec<(Vec<(String, bool)>, bool)> {
    let mut found = Vec::new();
    for field in message.fields() {
        let name = field.name();
        let step = (field.name().to_owned(), field.is_list());
        let is_choice = field.containing_oneof().is_some_and(|it| it.fields().len() > 1);
        match field.kind() {
            Kind::String
                if ["key", "keys", "destination", "id_map"].contains(&name)
                    || name.ends_with("_key") =>
            {
                found.push((vec![step], is_choice))
            }
            Kind::Message(inner) if inner.name() != "Command" && !field.is_map() && depth > 1 => {
                let prefixed =
                    |(path, choice)| ([vec![step.clone()], path].concat(), choice || is_choice);
                found.extend(key_fields(&inner, depth - 1).into_iter().map(prefixed));
            }
            _ => {}
        }
    }
    found
}

fn set(request: &mut Value, path: &[(String, bool)], key: &str) {
    let place = path.iter().fold(request, |value, (name, is_list)| {
        if *is_list && value[name].is_null() {
            value[name] = json!([null]);
        }
        if *is_list { &mut value[name][0] } else { &mut value[name] }
    });
    *place = key.into();
}

/// For each field that holds a key, a request in which that key alone is someone else's.
fn trespasses(method: &MethodDescriptor) -> Vec<Value> {
    let fields = key_fields(&method.input(), 8);
    let trespass = |(target, _): &(Vec<_>, bool)| {
        let mut request = json!({});
        fields.iter().filter(|it| !it.1).for_each(|(path, _)| set(&mut request, path, "mine:1"));
        set(&mut request, target, "theirs");
        request
    };
    fields.iter().map(trespass).collect()
}

async fn refusal(client: &Client, method: &str, request: &Value) -> String {
    let opened = client.try_subscribe(method, request.clone()).await;
    opened
        .err()
        .map(|status| format!("{} {}", reason_of(&status), status.message()))
        .unwrap_or_default()
}

#[tokio::test]
async fn every_rpc_checks_the_token_and_every_key_in_its_request() {
    let guarded = Guarded::start(&[]).await;
    let [_, team, viewer] = guarded.clients();
    let wrong = guarded.stranger.with_token("guess");
    let commands = API.get_message_by_name("fourfold.v1.Command").unwrap();
    let mut unrestricted = Vec::new();
    let mut pipeline = team.pipeline().await;
    for method in API.services().flat_map(|service| service.methods().collect::<Vec<_>>()) {
        let name = format!(
            "{}/{}",
            method.parent_service().name().trim_end_matches("Service"),
            method.name()
        );
        for client in [&guarded.stranger, &wrong] {
            assert!(
                refusal(client, &name, &json!({})).await.starts_with("UNAUTHENTICATED"),
                "{name}"
            );
        }
        let requests = trespasses(&method);
        let in_batch = commands.fields().find(|it| it.kind() == Kind::Message(method.input()));
        if requests.is_empty()
            && !method.is_client_streaming()
            && !refusal(&team, &name, &json!({})).await.starts_with("PERMISSION_DENIED")
        {
            unrestricted.push(name.clone());
        }
        for request in &requests {
            let batch = in_batch.iter().flat_map(|field| {
                let batch = json!({"commands": [{field.name(): request}]});
                [("Batch/Execute", batch.clone()), ("Batch/Transact", batch)]
            });
            if let Some(field) = &in_batch {
                pipeline.send([json!({"command": {field.name(): request}})]);
                let error = &pipeline.replies(1).await[&0]["error"];
                assert_eq!(error["reason"], "PERMISSION_DENIED", "{request}");
            }
            for (method, request) in [(name.as_str(), request.clone())].into_iter().chain(batch) {
                let said = refusal(&team, method, &request).await;
                assert!(
                    said.starts_with("PERMISSION_DENIED") && said.contains("theirs"),
                    "{method} {request}: {said}"
                );
            }
        }
        let level = method
            .method_descriptor_proto()
            .options
            .as_ref()
            .map(|it| it.idempotency_level().as_str_name());
        if level != Some("NO_SIDE_EFFECTS") && !name.starts_with("Batch/") {
            let mut request = requests.first().cloned().unwrap_or(json!({}));
            if name == "Bitmap/Fields" {
                request["operations"] = json!([{"set": 1}]);
            }
            assert!(
                refusal(&viewer, &name, &request).await.starts_with("PERMISSION_DENIED"),
                "{name}"
            );
        }
    }
    // These name no key, and leave out what is not the caller's.
    unrestricted.sort();
    assert_eq!(
        unrestricted,
        [
            "Admin/Overview",
            "Admin/Status",
            "Cluster/GetCluster",
            "Cluster/ListPartitions",
            "Key/Scan"
        ]
    );
}

#[tokio::test]
async fn sources_need_only_read_and_scans_show_only_what_can_be_read() {
    let guarded = Guarded::start(&[]).await;
    let [root, team, _] = guarded.clients();
    for key in ["shared:a", "theirs"] {
        root.call("Bitmap/SetBit", json!({"key": key, "value": true})).await;
    }
    let not =
        json!({"operation": "BIT_OPERATION_NOT", "keys": ["shared:a"], "destination": "mine:a"});
    team.check("Bitmap/Combine", not, json!({"count": "7"})).await;
    team.refused(
        "Key/Rename",
        json!({"key": "shared:a", "destination": "mine:b"}),
        "PERMISSION_DENIED",
    )
    .await;

    let alone = team.call("Key/Scan", json!({})).await;
    let logged = team
        .call("Batch/Execute", json!({"commands": [{"key_scan": {}}], "request_id": "r"}))
        .await;
    for keys in [&alone["keys"], &logged["results"][0]["key_scan"]["keys"]] {
        let mut keys: Vec<String> = serde_json::from_value(keys.clone()).unwrap();
        keys.sort();
        assert_eq!(keys, ["mine:a", "shared:a"]);
    }
    team.check("Admin/Overview", json!({"keys": 10}), json!({"keys": null})).await;
    root.check("Admin/Overview", json!({"keys": 10}), json!({"keys": [{}, {}, {}]})).await;
}

#[tokio::test]
async fn only_setting_bits_needs_the_right_to_write_their_id_map() {
    let guarded = Guarded::start(&[]).await;
    let [root, team, _] = guarded.clients();
    let bits =
        |value| json!({"key": "mine:a", "id_map": "shared:ids", "ids": ["a"], "value": value});
    root.call("Bitmap/SetBits", bits(true)).await;
    team.refused("Bitmap/SetBits", bits(true), "PERMISSION_DENIED").await;
    let list = json!({"key": "mine:a", "id_map": "shared:ids"});
    team.check("Bitmap/ListBits", list, json!({"ids": ["a"]})).await;
    team.check("Bitmap/SetBits", bits(false), json!({"previous": [true]})).await;
}

#[tokio::test]
async fn fence_and_dead_letter_streams_cannot_be_reached_through_another_key() {
    let guarded = Guarded::start(&[]).await;
    let [root, team, _] = guarded.clients();
    let origin = json!({"longitude": 0, "latitude": 0});
    let fence =
        json!({"name": "f", "stream_key": "theirs", "circle": {"center": origin, "radius": 1000}});
    root.call("Geo/SetFences", json!({"key": "mine:cars", "fences": [fence]})).await;
    let policy = json!({"max_deliveries": 1, "dead_letter_key": "theirs"});
    root.call(
        "Stream/CreateGroup",
        json!({"key": "mine:s", "group": "g", "create_stream": true, "policy": policy}),
    )
    .await;
    team.append("mine:s", [1]).await;
    team.call("Stream/FetchGroup", json!({"streams": [{"key": "mine:s"}], "group": "g"})).await;

    for (method, request) in [
        ("Geo/Add", json!({"key": "mine:cars", "members": [{"name": "a", "position": origin}]})),
        ("Stream/Nack", json!({"key": "mine:s", "group": "g", "ids": ["1"]})),
        (
            "Stream/UpdateGroupPolicy",
            json!({"key": "mine:s", "group": "g", "policy": {"ack_deadline": "1s"}}),
        ),
        ("Stream/Redrive", json!({"key": "mine:s", "group": "g"})),
        ("Key/Copy", json!({"key": "mine:s", "destination": "mine:copy"})),
        ("Key/Rename", json!({"key": "mine:cars", "destination": "mine:moved"})),
    ] {
        assert!(
            team.refused(method, request, "PERMISSION_DENIED").await.message().contains("theirs")
        );
    }
    root.check("Key/Exists", json!({"keys": ["theirs"]}), json!({"count": "0"})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revocation_ends_what_is_open_and_a_bad_file_changes_nothing() {
    let guarded = Guarded::start(&[]).await;
    let [root, team, viewer] = guarded.clients();
    root.call("Stream/CreateGroup", json!({"key": "mine:s", "group": "g", "create_stream": true}))
        .await;
    let read = json!({"streams": [{"key": "mine:s"}]});
    let of_group =
        team.subscribe("Stream/ReadGroup", json!({"keys": ["mine:s"], "group": "g"})).await;
    let mut kept = team.subscribe("Stream/Read", read.clone()).await;
    let revoked = viewer.subscribe("Stream/Read", read).await;
    let mut resp = guarded.server.resp();
    resp.ask(&format!("AUTH {}", guarded.tokens[2]));
    resp.send("XREAD BLOCK 0 STREAMS mine:s $");
    let revoked_pipeline = viewer.pipeline().await;
    let mut kept_pipeline = team.pipeline().await;
    root.until_subscriptions(6).await;

    let lines = std::fs::read_to_string(&guarded.file).unwrap();
    std::fs::write(&guarded.file, "half a line").unwrap();
    guarded.server.logged("cannot reload", 1).await;
    root.until_subscriptions(6).await;
    std::fs::write(
        &guarded.file,
        lines.replace("write=mine", "read=mine").replace("viewer", "# viewer"),
    )
    .unwrap();
    assert_eq!(of_group.end().await, "PermissionDenied PERMISSION_DENIED");
    assert_eq!(revoked.end().await, "Unauthenticated UNAUTHENTICATED");
    assert_eq!(revoked_pipeline.frames.end().await, "Unauthenticated UNAUTHENTICATED");
    kept_pipeline.send([json!({"command": {"key_delete": {"keys": ["mine:s"]}}})]);
    assert_eq!(kept_pipeline.replies(1).await[&0]["error"]["reason"], "PERMISSION_DENIED");
    assert!(format!("{:?}", resp.read()).starts_with("-NOAUTH"));
    root.append("mine:s", [1]).await;
    assert_eq!(kept.ids(1).await, ["1-0"]);
}

#[tokio::test]
async fn resp_and_metrics_take_the_same_tokens_and_no_log_shows_one() {
    let guarded = Guarded::start(&["--log", "trace", "--metrics-listen", "127.0.0.1:0"]).await;
    let mut resp = guarded.server.resp();
    let [root, team, _] = &guarded.tokens;
    let script = format!(
        "PING\nHELLO 3\nAUTH guess\nAUTH anyone {team}\nAUTH team {team}\nSETBIT mine:a 1 1\nGET theirs\nFLUSHALL\n\
         INFO cluster\nMULTI\nDEL mine:a\nDEL theirs\nEXEC\nSCAN 0\nHELLO 2 AUTH default {root}\nDBSIZE"
    );
    let code = |reply: &Value| {
        reply["error"].as_str().map_or("ok", |it| it.split(' ').next().unwrap()).to_owned()
    };
    let codes: Vec<String> = script.lines().map(|line| code(&resp.ask(line))).collect();
    assert_eq!(
        codes.join(" "),
        "NOAUTH NOAUTH WRONGPASS ok ok ok NOPERM NOPERM ok ok ok NOPERM EXECABORT ok ok ok"
    );

    let mut member = guarded.server.resp();
    assert_eq!(code(&member.ask("AUTH team guess")), "WRONGPASS");
    member.ask(&format!("AUTH root {team}"));
    resp.ask("SET theirs 1");
    assert_eq!(member.ask("KEYS *"), json!(["mine:a"]));
    assert_eq!(code(&member.ask("MGET mine:a theirs")), "NOPERM");
    assert_eq!(code(&member.ask("MSET mine:b 1 theirs 2")), "NOPERM");
    assert_eq!(member.pipeline("EXISTS mine:b\nSETNX \"mine:\\xff\" 1"), [0, 1]);
    let users = |list: Value| {
        let fields = list.as_str().unwrap().split(' ');
        Vec::from_iter(fields.filter_map(|it| it.strip_prefix("user="))).join(" ")
    };
    assert_eq!(users(member.ask("CLIENT LIST")), "team");
    assert_eq!(users(resp.ask("CLIENT LIST")), "root team");

    let mut stranger = guarded.server.resp();
    stranger.send_bytes(&[b"*2\r\n$3\r\nGET\r\n$1000000\r\n".as_slice(), &[b'x'; 20_000]].concat());
    assert!(code(&stranger.read().json()) == "NOAUTH" && stranger.is_closed());

    let metrics = guarded.server.address("metrics");
    assert!(http_get(metrics, "/metrics", "guess").starts_with("HTTP/1.0 401"));
    assert!(http_get(metrics, "/metrics", root).contains("fourfold_data_bytes"));
    assert_eq!(guarded.server.cli(&["--token", team, "GETBIT", "mine:a", "1"], "").out, "1\n");
    let file = std::fs::read_to_string(&guarded.file).unwrap();
    let log = guarded.server.stop().await;
    assert!(
        log.contains("answered")
            && guarded.tokens.iter().all(|it| !log.contains(it) && !file.contains(it))
    );
}

#[test]
fn listening_beyond_loopback_with_no_check_is_refused() {
    for flag in ["--listen", "--resp-listen", "--metrics-listen"] {
        let said =
            Process::try_serve(TempDir::new().unwrap().path(), &[flag, "0.0.0.0:0"]).err().unwrap();
        assert!(said.contains("0.0.0.0:0") && said.contains("--allow-unauthenticated"), "{said}");
    }
}

#[tokio::test]
async fn each_token_has_request_ids_of_its_own() {
    let guarded = Guarded::start(&[]).await;
    let [root, team, _] = guarded.clients();
    let count = |by: u32| json!({"key": "mine:n", "operations": [{"bits": 32, "increment": by}], "request_id": "order-1"});
    let counted = |value: &str| json!({"results": [{"value": value}]});
    for _ in 0..2 {
        root.check("Bitmap/Fields", count(1), counted("1")).await;
        team.check("Bitmap/Fields", count(1), counted("2")).await;
        team.refused("Bitmap/Fields", count(5), "REQUEST_ID_REUSED").await;
        root.call("Admin/Checkpoint", json!({})).await;
    }
}
