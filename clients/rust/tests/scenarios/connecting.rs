//! Addresses, TLS and tokens.

use std::time::{Duration, Instant};

use fourfold_client::proto::{CreateGroupRequest, ExportRequest, SetBitRequest, StatusRequest};
use fourfold_client::{Client, Code, Consumer, Producer, Reader};
use tokio::net::TcpSocket;
use tokio_util::sync::CancellationToken;

use crate::minority::Minority;
use crate::server::Server;
use crate::support::{add, next_entry, number, numbered, pending, scenario, stored_numbers};

/// A port that is ours, and refuses connections.
fn dead_address() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

#[test]
fn every_part_passes_over_a_node_with_no_majority_and_a_dead_one() {
    scenario(async {
        let server = Server::start();
        let minority = Minority::start().await;
        let (_socket, dead) = dead_address();
        let builder = Client::builder([&minority.address, &dead, &server.address]);
        let fresh = |local| builder.clone().local_reads(local).build().unwrap();

        let bit = SetBitRequest { key: "b".into(), offset: 7, value: true, ..Default::default() };
        fresh(false).bitmap().set_bit(bit).await.unwrap();
        let mut frames =
            fresh(true).bitmap().export(ExportRequest { key: "b".into() }).await.unwrap();
        assert_eq!(frames.message().await.unwrap().unwrap().data, [1]);

        let id = Producer::new(&fresh(false)).send("orders", numbered(0)).await.unwrap();
        let mut reader = Reader::open(&fresh(true), [("orders", "0")]).await.unwrap();
        assert_eq!(next_entry(&mut reader).await.id, id);

        let key = "orders".into();
        let group = "workers".into();
        let start = "0".into();
        let request = CreateGroupRequest { key, group, start, ..Default::default() };
        server.client().stream().create_group(request).await.unwrap();
        let handled = CancellationToken::new();
        let consumer = Consumer::new(&fresh(false), "orders", "workers", "c1");
        let handler = |_| {
            handled.cancel();
            async { Ok(()) }
        };
        consumer.run_until(handled.cancelled(), handler).await.unwrap();
        assert_eq!(pending(&server.client()).await, []);
        assert_eq!(minority.calls(), ["SetBit", "Export local", "Add", "Read local", "ListGroups"]);
    });
}

#[test]
fn a_client_stays_with_an_address_until_it_fails() {
    scenario(async {
        let mut first = Server::start();
        let second = Server::start();
        let client = Client::builder([&first.address, &second.address]).build().unwrap();
        add(&client, "orders", 0..1).await;
        add(&client, "orders", 1..2).await;
        first.kill();
        add(&client, "orders", 2..3).await;
        assert_eq!(stored_numbers(&second.client(), "orders").await, [2]);
    });
}

#[test]
fn retries_end_with_the_budget() {
    scenario(async {
        let (_socket, dead) = dead_address();
        let budget = Duration::from_millis(200);
        let client = Client::builder([dead]).retry_budget(budget).build().unwrap();
        let start = Instant::now();
        let error = client.admin().status(StatusRequest {}).await.unwrap_err();
        assert!(start.elapsed() >= budget);
        assert_eq!((error.code(), error.reason()), (Code::Unavailable, None));
        assert!(error.to_string().contains("refused"), "{error}");
        let error = Reader::open(&client, [("orders", "0")]).await.unwrap_err();
        assert_eq!(error.code(), Code::Unavailable);
    });
}

#[test]
fn bad_settings_are_refused() {
    let (_socket, address) = dead_address();
    for builder in [
        Client::builder(Vec::<String>::new()),
        Client::builder([""]),
        Client::builder([format!("redis://{address}")]),
        Client::builder([&address]).token("two\nlines"),
        Client::builder([&address]).heartbeat_timeout(Duration::ZERO),
        #[cfg(feature = "tls")]
        Client::builder([format!("http://{address}")]).tls(Default::default()),
    ] {
        assert_eq!(builder.build().unwrap_err().code(), Code::InvalidArgument);
    }
}

#[cfg(feature = "tls")]
#[test]
fn tls_with_a_token() {
    use fourfold_client::{Certificate, ClientTlsConfig};

    scenario(async {
        let fixtures = std::env::var("FOURFOLD_FIXTURES").unwrap();
        let server = Server::with_flags(&[
            &format!("--tls-cert={fixtures}/server.pem"),
            &format!("--tls-key={fixtures}/server.key"),
            &format!("--tokens={fixtures}/tokens"),
        ]);
        let ca = Certificate::from_pem(std::fs::read(format!("{fixtures}/ca.pem")).unwrap());
        let trusting =
            Client::builder([&server.address]).tls(ClientTlsConfig::new().ca_certificate(ca));

        let client = trusting.clone().token("secret").build().unwrap();
        add(&client, "orders", 7..8).await;
        let mut reader = Reader::open(&client, [("orders", "0")]).await.unwrap();
        assert_eq!(number(&next_entry(&mut reader).await), 7);

        let impostor = trusting.clone().token("wrong").build().unwrap();
        let error = impostor.admin().status(StatusRequest {}).await.unwrap_err();
        assert_eq!(
            (error.code(), error.reason()),
            (Code::Unauthenticated, Some("UNAUTHENTICATED"))
        );

        let wary =
            trusting.tls(ClientTlsConfig::new()).token("secret").retry_budget(Duration::ZERO);
        let error = wary.build().unwrap().admin().status(StatusRequest {}).await.unwrap_err();
        assert!(error.to_string().contains("certificate"), "{error}");
    });
}

#[cfg(feature = "tls")]
#[test]
fn a_tls_handshake_that_is_never_answered_fails() {
    scenario(async {
        // The kernel accepts connections, as it does for a frozen node.
        let frozen = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let builder = Client::builder([frozen.local_addr().unwrap().to_string()]);
        let client = builder.tls(Default::default()).retry_budget(Duration::ZERO).build().unwrap();
        let error = client.admin().status(StatusRequest {}).await.unwrap_err();
        assert_eq!(error.code(), Code::Unavailable);
        assert!(error.to_string().contains("handshake"), "{error}");
    });
}
