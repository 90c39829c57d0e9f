//! TLS and mutual TLS, with certificates that rotate.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Authority, Process, Standalone, soon};

fn is_served(server: &Standalone, trusted: Option<&Authority>, own: Option<&Authority>) -> bool {
    let trust = trusted.into_iter().flat_map(|it| ["--cacert".into(), it.path("ca")]);
    let show = own
        .into_iter()
        .flat_map(|it| ["--cert".into(), it.path("cert"), "--key".into(), it.path("key")]);
    let flags: Vec<String> = trust.chain(show).collect();
    server.cli(&Vec::from_iter(flags.iter().map(String::as_str).chain(["DBSIZE"])), "").out == "0\n"
}

#[tokio::test]
async fn only_signed_clients_get_in_and_certificates_rotate() {
    let old = Authority::new();
    let new = Authority::new();
    let live = Authority::new();
    let install = |from: &Authority, names: &[&str]| {
        for name in names {
            // As an editor on Windows would save it.
            let pem = std::fs::read_to_string(from.path(name)).unwrap().replace('\n', "\r\n");
            std::fs::write(live.path(name), format!("\u{feff}{pem}")).unwrap();
        }
    };
    install(&old, &["ca", "cert", "key"]);
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| live.path(name));
    let server =
        Standalone::start(&["--tls-cert", &cert, "--tls-key", &key, "--tls-client-ca", &ca]);
    let tries = [
        (Some(&old), Some(&old)),
        (None, None),
        (Some(&old), None),
        (Some(&old), Some(&new)),
        (Some(&new), Some(&new)),
    ];
    assert_eq!(
        tries.map(|(trusted, own)| is_served(&server, trusted, own)),
        [true, false, false, false, false]
    );

    install(&new, &["cert"]);
    server.logged("cannot reload", 1).await;
    assert!(is_served(&server, Some(&old), Some(&old)));
    install(&new, &["ca", "key"]);
    server.logged("reloaded", 1).await;
    assert_eq!(
        tries.map(|(trusted, own)| is_served(&server, trusted, own)),
        [false, false, false, false, true]
    );
}

#[tokio::test]
async fn a_large_resp_reply_arrives_whole_over_tls() {
    let authority = Authority::new();
    let server = Standalone::start(&[
        "--tls-cert",
        &authority.path("cert"),
        "--tls-key",
        &authority.path("key"),
    ]);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority.path("ca")).unwrap()).unwrap();
    #[expect(deprecated, reason = "it is the server's provider")]
    let config = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    );
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let socket = tokio::net::TcpStream::connect(server.address("resp")).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let mut socket = connector.connect("127.0.0.1".try_into().unwrap(), socket).await.unwrap();

    socket.write_all(b"SETRANGE k 19999999 x\r\nGET k\r\n").await.unwrap();
    let mut replies = vec![0; ":20000000\r\n$20000000\r\n".len() + 20_000_002];
    soon("reply", socket.read_exact(&mut replies)).await.unwrap();
    assert!(replies.ends_with(b"\0x\r\n"));
}

#[test]
fn a_file_that_is_not_a_key_is_named_and_not_shown() {
    let authority = Authority::new();
    std::fs::write(authority.path("key"), "-----BEGIN secret\n").unwrap();
    let flags = ["--tls-cert", &authority.path("cert"), "--tls-key", &authority.path("key")];
    let said = Process::try_serve(TempDir::new().unwrap().path(), &flags).err().unwrap();
    assert!(
        said.contains("key.pem") && said.contains("private key") && !said.contains("secret"),
        "{said}"
    );
}
