//! Addresses, TLS and tokens.

use std::time::{Duration, Instant};

use fourfold_client::proto::StatusRequest;
use fourfold_client::{Client, Code, Reader};
use tokio::net::TcpSocket;

use crate::server::Server;
use crate::support::{add, next_entry, number, scenario, stored_numbers};

/// A port that is ours, and refuses connections.
fn dead_address() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

#[test]
fn a_dead_first_address_is_passed_over() {
    scenario(async {
        let (server, (_socket, dead)) = (Server::start(), dead_address());
        let client = || Client::builder([&dead, &server.address]).build().unwrap();
        add(&client(), "orders", 7..8).await;
        let mut reader = Reader::open(&client(), [("orders", "0")]).await.unwrap();
        assert_eq!(number(&next_entry(&mut reader).await), 7);
    });
}

#[test]
fn a_client_stays_with_an_address_until_it_fails() {
    scenario(async {
        let (mut first, second) = (Server::start(), Server::start());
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
        let ((_socket, dead), budget) = (dead_address(), Duration::from_millis(200));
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
        assert_eq!(error.code(), Code::Unauthenticated);

        let wary =
            trusting.tls(ClientTlsConfig::new()).token("secret").retry_budget(Duration::ZERO);
        let error = wary.build().unwrap().admin().status(StatusRequest {}).await.unwrap_err();
        assert!(error.to_string().contains("certificate"), "{error}");
    });
}
