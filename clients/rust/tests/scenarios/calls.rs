//! Unary calls: what they carry, their errors and their request IDs.

use std::process::Command;
use std::time::Duration;

use fourfold_client::proto::{self, *};
use fourfold_client::{Client, Code};

use crate::proxy::Proxy;
use crate::server::Server;
use crate::support::{add, scenario, stored, stored_numbers, until};

fn set_bit(key: &str, offset: u64) -> SetBitRequest {
    SetBitRequest { key: key.into(), offset, value: true, ..Default::default() }
}

fn batch(requests: impl IntoIterator<Item = command::Request>) -> ExecuteRequest {
    let commands = requests.into_iter().map(|it| proto::Command { request: Some(it) }).collect();
    ExecuteRequest { commands, ..Default::default() }
}

#[test]
fn the_tour_covers_the_four_families() {
    let server = Server::start();
    let tour = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples/tour");
    let output = Command::new("timeout").arg("60").arg(tour).arg(&server.address).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        "signed in on both days: 1\nvisitors: 2\ncar 33 is 1.7 km away\n\
         order A was created\norder A was paid\norder A was shipped\n"
    );
}

#[test]
fn text_bytes_and_large_numbers_come_back_whole() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let id = format!("{}-{}", (1_u64 << 53) + 1, u64::MAX);
        let fields = vec![Field::text("状态", "已支付"), Field::binary("raw", [0x00, 0xff, 0x80])];
        let entries = vec![NewEntry { id: id.clone(), fields: fields.clone() }];
        let request =
            StreamServiceAddRequest { key: "订单".into(), entries, ..Default::default() };
        client.stream().add(request).await.unwrap();
        let entries = stored(&client, "订单").await;
        assert_eq!(entries, [Entry { id, fields, ..Default::default() }]);
        assert_eq!((entries[0].text("状态"), entries[0].text("raw")), (Some("已支付"), None));

        let offset = (1 << 31) + 5;
        client.bitmap().set_bit(set_bit("bits", offset)).await.unwrap();
        let find = FindRequest { key: "bits".into(), value: true, ..Default::default() };
        assert_eq!(client.bitmap().find(find).await.unwrap().offset, Some(offset));
    });
}

#[test]
fn an_error_has_its_code_reason_and_message() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        add(&client, "orders", 0..1).await;
        let error = client.bitmap().set_bit(set_bit("orders", 1)).await.unwrap_err();
        assert_eq!((error.code(), error.reason()), (Code::FailedPrecondition, Some("WRONGTYPE")));
        assert!(error.message().contains("orders"), "{error}");
    });
}

#[test]
fn a_write_whose_reply_is_lost_is_stored_once() {
    scenario(async {
        let server = Server::start();
        let proxy = Proxy::to(&server).await;
        let client = proxy.builder().build().unwrap();
        let direct = server.client();
        add(&client, "orders", 0..1).await;
        proxy.mute();
        let (ids, ()) = tokio::join!(add(&client, "orders", 1..2), async {
            until(async || stored(&direct, "orders").await.len() == 2).await;
            proxy.cut();
        });
        assert_eq!(stored_numbers(&direct, "orders").await, [0, 1]);
        assert_eq!(ids, [stored(&direct, "orders").await.remove(1).id]);
    });
}

#[test]
fn a_callers_request_id_is_kept() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let own = SetBitRequest { request_id: "mine".into(), ..set_bit("bits", 1) };
        for (request, previous) in [(own.clone(), false), (own, false), (set_bit("bits", 1), true)]
        {
            assert_eq!(client.bitmap().set_bit(request).await.unwrap().previous, Some(previous));
        }
    });
}

#[test]
fn requests_that_only_read_stay_out_of_the_log() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let logged =
            async || client.admin().status(StatusRequest {}).await.unwrap().applied_index();
        let keys = vec!["bits".to_owned()];
        let combine =
            CombineRequest { operation: BitOperation::Or.into(), keys, ..Default::default() };
        let operations = vec![FieldOperation { bits: 8, ..Default::default() }];
        let fields = FieldsRequest { key: "bits".into(), operations, ..Default::default() };
        let count = command::Request::KeyCount(KeyServiceCountRequest {});

        let write = command::Request::BitmapSetBit(set_bit("bits", 7));
        client.batch().execute(batch([write, count.clone()])).await.unwrap();
        let before = logged().await;
        assert!(before > 0);
        assert_eq!(client.bitmap().combine(combine.clone()).await.unwrap().count, Some(1));
        assert_eq!(client.bitmap().fields(fields).await.unwrap().results[0].value, Some(1));
        let reads = batch([command::Request::BitmapCombine(combine), count]);
        let transaction =
            TransactRequest { commands: reads.commands.clone(), ..Default::default() };
        assert_eq!(client.batch().execute(reads).await.unwrap().results.len(), 2);
        assert_eq!(client.batch().transact(transaction).await.unwrap().results.len(), 2);
        assert_eq!(logged().await, before);
    });
}

#[test]
fn a_timeout_ends_a_blocked_call() {
    scenario(async {
        let server = Server::start();
        let client = server.client().with_timeout(Duration::from_millis(100));
        let streams = vec![Cursor { key: "orders".into(), after: "$".into() }];
        let for_ever =
            FetchRequest { streams, block: Some(Default::default()), ..Default::default() };
        let error = client.stream().fetch(for_ever).await.unwrap_err();
        assert_eq!(error.code(), Code::DeadlineExceeded);
    });
}

#[test]
fn a_blocked_call_is_not_taken_for_a_frozen_node() {
    scenario(async {
        let server = Server::start();
        let client =
            Client::builder([&server.address]).retry_budget(Duration::ZERO).build().unwrap();
        let streams = vec![Cursor { key: "orders".into(), after: "$".into() }];
        let block = Duration::from_secs(6).try_into().ok();
        let reply =
            client.stream().fetch(FetchRequest { streams, block, ..Default::default() }).await;
        assert_eq!(reply.unwrap().batches, []);
    });
}
