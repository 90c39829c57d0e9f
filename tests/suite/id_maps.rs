//! Bits go by real IDs, which keep their offsets for good.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use fourfold::engine::{Effort, Engine};
use fourfold::format::proposal::Action;
use fourfold::format::{Audit, Proposal, Record, Version};
use itertools::Itertools;
use prost::Message;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Client, Embedded, Process, Resp, Standalone, fourfold, run, typed};

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().map(|it| it.as_str().unwrap().into()).collect()
}

fn set(key: &str, ids: impl Into<Value>, value: bool) -> Value {
    json!({"key": key, "id_map": "users", "ids": ids.into(), "value": value})
}

/// Every page of a listing.
async fn pages(client: &Client, method: &str, mut request: Value) -> Vec<Value> {
    let mut pages = Vec::new();
    loop {
        let page = client.call(method, request.clone()).await;
        request["start"] = page["next_start"].clone();
        pages.push(page);
        if request["start"].is_null() {
            return pages;
        }
    }
}

fn joined(pages: &[Value], field: &str) -> Vec<String> {
    pages.iter().flat_map(|page| texts(&page[field])).collect()
}

#[derive(Default)]
struct Model {
    ids: Vec<String>,
    bitmaps: BTreeMap<&'static str, BTreeSet<usize>>,
}

impl Model {
    fn offset(&self, id: &String) -> Option<usize> {
        self.ids.iter().position(|it| it == id)
    }

    fn assign(&mut self, id: &String) -> usize {
        self.offset(id).unwrap_or_else(|| {
            self.ids.push(id.clone());
            self.ids.len() - 1
        })
    }

    fn set(&mut self, key: &'static str, id: &String, value: bool) -> bool {
        let offset = if value { Some(self.assign(id)) } else { self.offset(id) };
        let bits = self.bitmaps.entry(key).or_default();
        offset.is_some_and(|it| if value { !bits.insert(it) } else { bits.remove(&it) })
    }
}

#[tokio::test]
async fn every_call_matches_a_plain_model_across_checkpoints_and_kills() {
    let mut server = Standalone::start(&[]);
    let mut client = server.client().await;
    let mut model = Model::default();
    let random = &mut ChaCha8Rng::seed_from_u64(15);
    for step in 1..=400 {
        let key = ["mon", "tue"][random.random_range(0..2)];
        let numbers: Vec<usize> =
            (0..random.random_range(1..80)).map(|_| random.random_range(0..3000)).collect();
        let spell = |&number: &usize| format!("{}{}", ["u", "U", "车 "][number % 3], number / 3);
        let ids = Vec::from_iter(numbers.iter().map(spell));
        let bits = model.bitmaps.get(key).cloned().unwrap_or_default();
        let limit = random.random_range(0..4) * 150;
        match random.random_range(0..10) {
            kind @ 0..3 => {
                let previous = Vec::from_iter(ids.iter().map(|id| model.set(key, id, kind > 0)));
                let request = set(key, ids, kind > 0);
                client.check("Bitmap/SetBits", request, json!({"previous": previous})).await;
            }
            3 => {
                let offsets = Vec::from_iter(ids.iter().map(|id| model.assign(id).to_string()));
                let request = json!({"key": "users", "ids": ids});
                client.check("Bitmap/AssignOffsets", request, json!({"offsets": offsets})).await;
            }
            4 => {
                model.bitmaps.entry(key).or_default().extend(&numbers);
                let request = json!({"key": key, "offsets": numbers, "value": true});
                client.call("Bitmap/SetBits", request).await;
            }
            5 => {
                let is_set = |id| model.offset(id).is_some_and(|it| bits.contains(&it));
                let expected = json!({"values": Vec::from_iter(ids.iter().map(is_set))});
                let request = json!({"key": key, "id_map": "users", "ids": ids});
                client.check("Bitmap/GetBits", request, expected).await;
            }
            6 => {
                let result = |id| json!({"offset": model.offset(id).map(|it| it.to_string())});
                let expected = json!({"results": Vec::from_iter(ids.iter().map(result))});
                client
                    .check("Bitmap/GetOffsets", json!({"key": "users", "ids": ids}), expected)
                    .await;
            }
            7 => {
                let result = |&offset: &usize| json!({"id": model.ids.get(offset)});
                let expected = json!({"results": Vec::from_iter(numbers.iter().map(result))});
                let request = json!({"key": "users", "offsets": numbers});
                client.check("Bitmap/GetIds", request, expected).await;
            }
            8 => {
                let request = json!({"key": key, "id_map": "users", "limit": limit});
                let pages = pages(&client, "Bitmap/ListBits", request).await;
                let named = bits.iter().filter_map(|&offset| model.ids.get(offset).cloned());
                let unnamed = bits.range(model.ids.len()..).map(usize::to_string);
                assert_eq!(joined(&pages, "ids"), Vec::from_iter(named));
                assert_eq!(joined(&pages, "offsets"), Vec::from_iter(unnamed));
            }
            _ => {
                let request = json!({"key": "users", "limit": limit});
                let pages = pages(&client, "Bitmap/ListIds", request).await;
                assert_eq!(joined(&pages, "ids"), model.ids);
                assert_eq!(pages[0]["count"], model.ids.len().to_string());
            }
        }
        if step % 30 == 0 {
            client.call("Admin/Checkpoint", json!({})).await;
        }
        if step % 110 == 0 {
            server = server.restart();
            client = server.client().await;
        }
    }
    assert!(model.ids.len() > 2048, "the map has several chunks");
}

#[tokio::test]
async fn a_write_that_fails_or_only_clears_creates_nothing() {
    let server = Embedded::start().await;
    server.append("stream", ["1"]).await;
    server.refused("Bitmap/SetBits", set("stream", ["ann"], true), "WRONGTYPE").await;
    let on_a_stream = json!({"key": "mon", "id_map": "stream", "ids": ["ann"], "value": true});
    let status = server.refused("Bitmap/SetBits", on_a_stream, "WRONGTYPE").await;
    assert_eq!(status.message(), "key \"stream\" holds a stream, not an ID map");
    server.check("Bitmap/SetBits", set("mon", ["ann"], false), json!({"previous": [false]})).await;
    server.check("Key/Scan", json!({}), json!({"keys": ["stream"]})).await;

    server.call("Bitmap/SetBits", set("mon", ["ann"], true)).await;
    server.refused("Bitmap/SetBits", set("stream", ["bob"], true), "WRONGTYPE").await;
    server.check("Bitmap/ListIds", json!({"key": "users"}), json!({"ids": ["ann"]})).await;
    server.refused("Bitmap/Count", json!({"key": "users"}), "WRONGTYPE").await;
    server.refused("Bitmap/ListBits", json!({"key": "tue", "id_map": "mon"}), "WRONGTYPE").await;
}

#[tokio::test]
async fn bad_requests_name_their_field() {
    let server = Embedded::start().await;
    let both = json!({"key": "b", "id_map": "m", "ids": ["a"], "offsets": [1]});
    let combination = json!({"operation": "BIT_OPERATION_OR", "operands": [{"key": "m"}]});
    let invalid = [
        ("SetBits", json!({"key": "b", "ids": ["a"]}), "id_map is required with ids"),
        ("GetBits", json!({"key": "b", "ids": ["a"]}), "id_map is required with ids"),
        ("SetBits", both.clone(), "offsets cannot go with id_map"),
        ("GetBits", both, "offsets cannot go with id_map"),
        ("SetBits", json!({"key": "b", "id_map": "m"}), "ids is empty"),
        ("SetBits", set("users", ["a"], true), "id_map is the key of a bitmap"),
        ("ListBits", json!({"combination": combination, "id_map": "m"}), "id_map is the key"),
        ("SetBits", set("b", ["a", ""], true), "ids[1] is empty"),
        ("AssignOffsets", json!({"key": "m"}), "ids is empty"),
        ("GetOffsets", json!({"key": "m", "ids": [""]}), "ids[0] is empty"),
        ("GetIds", json!({"key": "m", "offsets": [1_u64 << 32]}), "offsets[0] is 4294967296"),
        ("ListIds", json!({"key": "m", "start": 1_u64 << 32}), "start is 4294967296"),
    ];
    let too_large = [
        ("AssignOffsets", json!({"key": "m", "ids": ["x".repeat(257)]}), "ids[0] has 257 bytes"),
        ("GetIds", json!({"key": "m", "offsets": vec![0; 4097]}), "offsets has 4097 items"),
        ("GetOffsets", json!({"key": "m", "ids": vec!["a"; 131_073]}), "ids has 131073 items"),
    ];
    for (cases, reason) in [(&invalid[..], "INVALID_ARGUMENT"), (&too_large, "TOO_LARGE")] {
        for (method, request, start) in cases {
            let status = server.refused(&format!("Bitmap/{method}"), request.clone(), reason).await;
            assert!(status.message().starts_with(start), "{method}: {status}");
        }
    }
    server.check("Admin/Status", json!({}), json!({"applied_index": "0"})).await;
}

#[tokio::test]
async fn the_longest_ids_come_in_replies_of_about_a_mebibyte() {
    let server = Embedded::start().await;
    // The short ones make the average length a poor guide to the first page.
    let ids = (0..9000).map(|it| format!("{it:0256}")).chain((0..40_000).map(|it| it.to_string()));
    let ids = Vec::from_iter(ids);
    server.call("Bitmap/SetBits", set("mon", ids.clone(), true)).await;
    let listings = [
        ("Bitmap/ListBits", json!({"key": "mon", "id_map": "users"})),
        ("Bitmap/ListIds", json!({"key": "users"})),
    ];
    for (method, request) in listings {
        let pages = pages(&server, method, request).await;
        assert!(joined(&pages, "ids") == ids);
        for page in pages {
            let page: fourfold::api::ListIdsResponse = typed("ListIdsResponse", page);
            assert!(page.encoded_len() < (1 << 20) + 300, "{method}");
        }
    }
    let request = json!({"key": "users", "offsets": Vec::from_iter(0..4096)});
    assert_eq!(server.call("Bitmap/GetIds", request).await["results"][4095]["id"], ids[4095]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_map_is_a_key_like_any_other() {
    let server = Embedded::start().await;
    let ids = Vec::from_iter((0..1500).map(|it| format!("user-{it}")));
    let mut expiring = set("mon", ids.clone(), true);
    expiring["ttl"] = "1s".into();
    server.call("Bitmap/SetBits", expiring).await;
    server.call("Bitmap/AssignOffsets", json!({"key": "brief", "ids": ["a"], "ttl": "1s"})).await;
    server.check("Key/Type", json!({"key": "users"}), json!({"type": "KEY_TYPE_ID_MAP"})).await;
    server.call("Admin/Checkpoint", json!({})).await;

    server.call("Key/Copy", json!({"key": "users", "destination": "copy"})).await;
    server.call("Key/Rename", json!({"key": "users", "destination": "renamed"})).await;
    for key in ["copy", "renamed"] {
        let request = json!({"key": key, "ids": [key]});
        server.check("Bitmap/AssignOffsets", request, json!({"offsets": ["1500"]})).await;
    }
    server.advance_ms(1000);
    let server = server.restart().await;
    for key in ["copy", "renamed"] {
        let all = [&ids[..], &[key.into()]].concat();
        server.check("Bitmap/ListIds", json!({"key": key}), json!({"ids": all})).await;
    }
    let mut resp = Resp::connect(server.resp);
    assert_eq!(resp.ask("EXISTS mon brief users"), 0);
    assert_eq!(resp.ask("TYPE copy"), "idmap");
    resp.ask("SETBIT bits 0 1");
    let scanned = texts(&resp.ask("SCAN 0 TYPE idmap")[1]);
    assert_eq!(Vec::from_iter(scanned.iter().sorted()), ["copy", "renamed"]);
    assert_eq!(resp.ask("DEL copy"), 1);
    server.check("Bitmap/ListIds", json!({"key": "copy"}), json!({"count": "0"})).await;
}

#[tokio::test]
async fn a_map_counts_against_the_memory_limit() {
    let server = Embedded::with(|it| it.max_memory = 3 << 20).await;
    let ids = |batch: u32| Vec::from_iter((0..4000).map(|it| format!("{batch}{it:0250}")));
    for batch in 0..2 {
        server.call("Bitmap/SetBits", set("mon", ids(batch), true)).await;
    }
    server.refused("Key/Copy", json!({"key": "users", "destination": "copy"}), "OOM").await;
    server.call("Bitmap/SetBits", set("mon", ids(2), true)).await;
    server.refused("Bitmap/SetBits", set("mon", ids(3), true), "OOM").await;
    server.call("Key/Delete", json!({"keys": ["users"]})).await;
    server.call("Bitmap/SetBits", set("mon", ids(3), true)).await;
}

#[tokio::test]
async fn a_backup_has_the_map() {
    let server = Standalone::start(&[]);
    server.client().await.call("Bitmap/SetBits", set("mon", ["bob", "ann"], true)).await;
    let work = TempDir::new().unwrap();
    let backup = work.path().join("backup");
    let restored = work.path().join("restored");
    assert!(run(server.command("backup").arg(&backup), "").is_success);
    assert!(
        run(fourfold().args(["restore", "--data-dir"]).args([&restored, &backup]), "").is_success
    );
    let server = Process::serve(&restored, &[]);
    let request = json!({"key": "mon", "id_map": "users"});
    server.client().await.check("Bitmap/ListBits", request, json!({"ids": ["bob", "ann"]})).await;
}

/// The digests of a whole pass, in small parts, over a map of these IDs.
fn audit(ids: &[String]) -> Vec<u64> {
    let engine = Engine::new(NonZeroUsize::MIN, Effort(u64::MAX));
    let assign = typed("Command", json!({"bitmap_assign_offsets": {"key": "users", "ids": ids}}));
    let proposals =
        vec![Proposal { action: Some(Action::Command(Box::new(assign))), ..Proposal::default() }];
    let record = Record { version: Version::CURRENT.number(), proposals, ..Record::default() };
    engine.apply_to_the_end(record, None).unwrap();
    let digest = |from| engine.digest(&Audit { from, bytes: 4096 }).unwrap();
    let parts =
        std::iter::successors(Some(digest(None)), |part| Some(digest(Some(part.next.clone()?))));
    parts.map(|part| part.hash).collect()
}

#[test]
fn an_audit_finds_two_ids_that_have_changed_places() {
    let mut ids = Vec::from_iter((1000..2000).map(|it| it.to_string()));
    let digests = audit(&ids);
    assert!(digests.len() > 10);
    assert_eq!(audit(&ids), digests);
    ids.swap(0, 999);
    let differing = audit(&ids).into_iter().zip(&digests).positions(|(new, &old)| new != old);
    assert_eq!(Vec::from_iter(differing), [0, digests.len() - 1]);
}
