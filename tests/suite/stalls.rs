//! A client that stops reading or sending costs only itself.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::Bytes;
use fourfold::api::SetBytesRequest;
use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, copy};
use tonic::transport::Channel;
use tower::ServiceExt;

use crate::support::{Client, Embedded, Resp, Standalone, soon, until};

const BUDGET_BYTES: u64 = 2 << 20;

/// With a stream "s" of `pages` entries of 900 KB, and a budget for two of them.
async fn server(pages: usize) -> Embedded {
    let server = Embedded::with(|it| it.reply_bytes = BUDGET_BYTES).await;
    append(&server, pages).await;
    server
}

async fn append(client: &Client, pages: usize) {
    let entry = json!({"fields": [{"text": "v".repeat(900_000)}]});
    if pages > 0 {
        client.call("Stream/Add", json!({"key": "s", "entries": vec![entry; pages]})).await;
    }
}

async fn with_window(address: SocketAddr, window_bytes: u32) -> Client {
    let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
    let endpoint = endpoint.initial_stream_window_size(window_bytes);
    Client::over(endpoint.initial_connection_window_size(1 << 30).connect().await.unwrap())
}

async fn in_flight(client: &Client) -> u64 {
    let status = client.call("Admin/Status", json!({})).await;
    status["in_flight_bytes"].as_str().unwrap().parse().unwrap()
}

async fn until_spent(client: &Client) {
    until("spent budget", async || in_flight(client).await > BUDGET_BYTES).await;
}

fn whole_entry(page: &Value) -> bool {
    page["entries"][0]["fields"][0]["text"].as_str().unwrap().len() == 900_000
}

/// One worker, since each further one can take a frame past the budget, and this budget has only two.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn stalled_subscribers_are_reset_and_others_are_served_in_full() {
    let server = server(0).await;
    let deaf = with_window(server.grpc, 1000).await;
    let mut stalled = Vec::new();
    for group in (0..20).map(|it| it.to_string()) {
        server
            .call("Stream/CreateGroup", json!({"key": "s", "group": group, "create_stream": true}))
            .await;
        let member = json!({"keys": ["s"], "group": group, "consumer": "c"});
        stalled.push(deaf.subscribe("Stream/Read", json!({"streams": [{"key": "s"}]})).await);
        stalled.push(deaf.subscribe("Stream/ReadGroup", member).await);
    }
    append(&server, 1).await;
    until_spent(&server).await;
    // The line is served from its ends, so a read that came amid these would wait for most of them.
    until("every subscriber to hold its frame or wait for room", async || {
        let status = server.call("Admin/Status", json!({})).await;
        let open: u64 = status["subscriptions"].as_str().unwrap().parse().unwrap();
        server.replies.used() / 900_000 + server.replies.contenders() as u64 >= open
    })
    .await;

    server.call("Bitmap/GetBit", json!({"key": "b"})).await;
    assert!(whole_entry(&server.call("Stream/Range", json!({"key": "s"})).await));
    assert!(in_flight(&server).await < 4 * BUDGET_BYTES);
    // Their connection goes on, and so do those that start to read before their turn has passed.
    deaf.call("Bitmap/GetBit", json!({"key": "b"})).await;
    let frames = join_all(stalled.iter_mut().map(|it| it.try_next())).await;
    let resets = Vec::from_iter(frames.iter().flat_map(|it| it.as_ref().err()));
    assert!((1..20).contains(&resets.len()), "{resets:?}");
    assert!(resets.iter().all(|it| it.code() == tonic::Code::Cancelled), "{resets:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn unary_replies_that_nobody_reads_give_way() {
    let server = server(1).await;
    let deaf = with_window(server.grpc, 0).await;
    let _unread = join_all((0..3).map(|_| deaf.open("Stream/Range", json!({"key": "s"})))).await;
    until_spent(&server).await;
    assert!(whole_entry(&server.call("Stream/Range", json!({"key": "s"})).await));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grpc_client_whose_socket_is_not_read_is_disconnected() {
    let server = server(1).await;
    // A relay that stops passing replies on, as a frozen process would.
    let relay = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (relay_address, address) = (relay.local_addr().unwrap(), server.grpc);
    let (freeze, frozen) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        let (mut from_client, mut to_client) = relay.accept().await.unwrap().0.into_split();
        let upstream = tokio::net::TcpStream::connect(address).await.unwrap();
        let (mut from_server, mut to_server) = upstream.into_split();
        let replies = async {
            tokio::select! { _ = frozen => {}, _ = copy(&mut from_server, &mut to_client) => {} }
        };
        _ = tokio::join!(replies, copy(&mut from_client, &mut to_server));
        _ = to_client.shutdown().await;
    });
    let client = with_window(relay_address, 1 << 24).await;
    let mut readers = Vec::new();
    for _ in 0..20 {
        readers.push(client.subscribe("Stream/Read", json!({"streams": [{"key": "s"}]})).await);
    }
    drop(freeze);
    append(&server, 2).await;
    until_spent(&server).await;
    assert!(whole_entry(&server.call("Stream/Range", json!({"key": "s"})).await));
    server.until_subscriptions(0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resp_client_that_does_not_read_is_disconnected_once_others_wait() {
    let server = server(1).await;
    let mut deaf = [(); 2].map(|()| TcpStream::connect(server.resp).unwrap());
    for socket in &mut deaf {
        socket.write_all("XRANGE s - +\r\n".repeat(100).as_bytes()).unwrap();
    }
    until_spent(&server).await;
    assert_eq!(Resp::connect(server.resp).ask("GETBIT b 0"), 0);
    // Others find room for as long as the sockets' buffers take more.
    until("eviction", async || {
        assert!(whole_entry(&server.call("Stream/Range", json!({"key": "s"})).await));
        deaf.iter_mut().any(|socket| socket.write_all(b"\r\n").is_err())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn long_resp_replies_that_stall_give_up_their_turn() {
    let server = Embedded::start().await;
    append(&server, 20).await;
    let mut readers = [(); 5].map(|()| Resp::connect(server.resp));
    for reader in &mut readers {
        reader.send("XRANGE s - +");
        assert_eq!(reader.peek(), b'*');
    }
    assert_eq!(readers[4].read().json().as_array().unwrap().len(), 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_uploads_and_open_transactions_give_way() {
    let server = Embedded::with(|it| it.request_bytes = BUDGET_BYTES).await;
    let set = SetBytesRequest { data: vec![1; 1_500_000], ..Default::default() }.encode_to_vec();
    let until_taken = async || {
        until("holder", async || in_flight(&server).await > 1_000_000).await;
        let try_set = || server.try_raw("Bitmap/SetBytes", set.clone().into());
        assert!(try_set().await.unwrap_err().message().contains("requests in flight"));
        until("room", async || try_set().await.is_ok()).await;
    };

    let start = Bytes::from([&[0, 0, 32, 0, 0][..], &[0; 1_100_000]].concat());
    let pieces =
        stream::iter([Ok::<_, tonic::Status>(Frame::data(start))]).chain(stream::pending());
    let request = http::Request::post("/fourfold.v1.BitmapService/SetBytes");
    let request = request.body(tonic::body::Body::new(StreamBody::new(pieces))).unwrap();
    let upload = tokio::spawn(server.channel.clone().oneshot(request));
    until_taken().await;
    assert_eq!(soon("refusal", upload).await.unwrap().unwrap().headers()["grpc-status"], "8");

    let value = "v".repeat(1_100_000);
    for input in [
        format!("*2\r\n$4\r\nECHO\r\n$2000000\r\n{value}"),
        format!("MULTI\r\n*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1100000\r\n{value}\r\n"),
    ] {
        let mut stalled = TcpStream::connect(server.resp).unwrap();
        stalled.write_all(input.as_bytes()).unwrap();
        until_taken().await;
        _ = stalled.read_to_end(&mut Vec::new());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_clients_give_back_the_memory_of_what_they_read() {
    const READERS: usize = 150;
    let server = Standalone::start(&["--max-memory", "256MiB"]);
    let client = server.client().await;
    append(&client, 1).await;
    let resident_bytes = || {
        let process = procfs::process::Process::new(server.id() as i32).unwrap();
        process.status().unwrap().vmrss.unwrap() as usize * 1024
    };
    let before = resident_bytes();
    let mut idle = Vec::new();
    for _ in 0..READERS {
        let read = json!({"streams": [{"key": "s", "after": "0"}]});
        let mut frames = client.subscribe("Stream/Read", read).await;
        frames.entries(1).await;
        let mut resp = server.resp();
        resp.send("XRANGE s - +");
        resp.read();
        idle.push((frames, resp));
    }
    until("release", async || resident_bytes() < before + READERS * 900_000 / 2).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_pipeline_whose_results_are_not_read_stops_and_gives_way() {
    let server = server(1).await;
    let deaf = with_window(server.grpc, 1000).await;
    let read = |tag| json!({"tag": tag, "command": {"stream_range": {"key": "s"}}});
    let write = json!({"command": {"bitmap_set_bit": {"key": "late", "value": true}}});
    let mut stalled = Vec::new();
    for _ in 0..3 {
        let pipeline = deaf.pipeline().await;
        pipeline.send((1..2000).map(read).chain([write.clone()]));
        stalled.push(pipeline);
    }
    until_spent(&server).await;
    let mut pipeline = server.pipeline().await;
    pipeline.send((0..8).map(read));
    assert!(pipeline.replies(8).await.values().all(|reply| whole_entry(&reply["stream_range"])));
    server.check("Key/Exists", json!({"keys": ["late"]}), json!({"count": "0"})).await;
}
