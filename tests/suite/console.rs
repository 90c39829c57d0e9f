//! Who may use the console, and with what rights. `tests/peers/console` drives its pages.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::support::{Nodes, Standalone, fourfold, run};

struct Console {
    child: Child,
    host: String,
    root: String,
}

impl Console {
    fn start(command: &mut Command) -> Self {
        let mut child =
            command.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn().unwrap();
        let link = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (host, secret) = link.strip_prefix("http://").unwrap().split_once('/').unwrap();
        Self { child, host: host.into(), root: format!("/{secret}") }
    }

    /// The status, and the whole reply.
    fn send(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        let mut socket = TcpStream::connect(&self.host).unwrap();
        let headers =
            String::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let request = format!("{method} {path} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n");
        socket.write_all(request.as_bytes()).unwrap();
        let reply = std::io::read_to_string(socket).unwrap();
        (reply[9..12].parse().unwrap(), reply)
    }

    /// As its own pages do.
    fn ask(&self, method: &str, page: &str) -> (u16, String) {
        let origin = format!("http://{}", self.host);
        self.send(
            method,
            &format!("{}{page}", self.root),
            &[("Host", &self.host), ("Origin", &origin)],
        )
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

const DELETE: &str = "key?key=k&action=delete-key&confirmed=yes";

#[test]
fn only_the_console_s_own_pages_can_drive_it() {
    let server = Standalone::start(&[]);
    server.resp().ask("SET k 1");
    let console = Console::start(&mut server.command("console"));
    let other = Console::start(&mut server.command("console"));
    let host = ("Host", console.host.as_str());
    let own_origin = format!("http://{}", console.host);
    let origin = ("Origin", own_origin.as_str());
    let other_origin = format!("http://{}", other.host);
    for (root, headers) in [
        ("/", &[host, origin][..]),
        ("//", &[host, origin]),
        (&other.root, &[host, origin]),
        (&console.root, &[("Host", "shop.example"), ("Origin", "http://shop.example")]),
        (&console.root, &[("Host", "localhost.example"), ("Origin", "http://localhost.example")]),
        (&console.root, &[host, ("Origin", "http://shop.example")]),
        (&console.root, &[host, ("Origin", &other_origin)]),
        (&console.root, &[host, ("Origin", "null")]),
    ] {
        for method in ["GET", "POST"] {
            let (status, reply) = console.send(method, &format!("{root}{DELETE}"), headers);
            assert_eq!((status, reply.contains(&console.root)), (403, false), "{root} {headers:?}");
        }
    }
    assert_eq!(console.send("POST", &format!("{}{DELETE}", console.root), &[host]).0, 403);
    assert_eq!(console.ask("GET", DELETE).0, 200);
    assert_eq!(console.ask("POST", "key?key=k&action=delete-key").0, 200);
    assert_eq!(server.resp().ask("EXISTS k"), json!(1));

    assert_eq!(console.send("GET", &console.root, &[("Host", "localhost:9000")]).0, 200);
    assert_eq!(console.ask("POST", DELETE).0, 303);
    assert_eq!(server.resp().ask("EXISTS k"), json!(0));

    let open = run(server.command("console").args(["--listen", "0.0.0.0:0"]), "");
    assert!(!open.is_success && open.err.contains("must be on loopback"), "{open:?}");
}

#[test]
fn the_console_has_the_rights_of_its_token() {
    let directory = tempfile::tempdir().unwrap();
    let tokens = directory.path().join("tokens");
    let token =
        |name, grant| run(fourfold().args(["token", name, grant, "--tokens"]).arg(&tokens), "").out;
    let [admin, reader] = [token("admin", "admin=*"), token("reader", "read=k")];
    let server = Standalone::start(&["--tokens", tokens.to_str().unwrap()]);
    let script = "XADD k 1 a b\nXGROUP CREATE k g 0\nSET private 1";
    assert!(server.cli(&["--token", &admin], script).is_success);
    assert!(run(&mut server.command("console"), "").err.contains("needs a token"));

    let console = Console::start(server.command("console").env("FOURFOLD_TOKEN", &reader));
    for page in ["", "keys", "keys?view=largest", "key?key=k", "group?key=k&group=g"] {
        let (status, reply) = console.ask("GET", page);
        assert_eq!(status, 200, "{reply}");
        assert!(!reply.contains("private") && !reply.contains(reader.trim()));
    }
    assert_eq!(console.ask("GET", "key?key=private").0, 403);
    assert!(console.ask("POST", DELETE).1.contains("&error="));
    assert_eq!(console.ask("GET", "key?key=k").0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_console_and_the_status_show_partitions() {
    let mut nodes = Nodes::new(&[1], &[]);
    nodes.start_founders().await;
    let plan = nodes.manage(1, "rebalance --partitions 2").out;
    assert!(plan.contains("] split off 8192-16383"), "{plan}");
    assert!(nodes.manage(1, "status").out.contains("8192-16383  1*"));
    let address = nodes.running[&1].address("grpc").to_string();
    let page = Console::start(fourfold().args(["console", "--addr", &address])).ask("GET", "").1;
    assert!(page.contains("<td>8192-16383</td>") && page.contains("1 leads"), "{page}");
}

#[test]
fn odd_links_get_an_error_and_the_console_goes_on() {
    let server = Standalone::start(&[]);
    let last = u64::MAX;
    let script =
        format!("XADD s {last}-{last} a b\nXGROUP CREATE s g $\nGEOADD m 180 85 a\nSET b \"\"");
    assert!(server.cli(&[], script).is_success);
    let console = Console::start(&mut server.command("console"));
    for (page, expected) in [
        ("key?key=s", 200),
        ("key?key=s&since=end", 200),
        ("key?key=s&since=whenever", 400),
        ("group?key=s&group=g&start=99999", 200),
        ("group?key=s&group=none", 404),
        ("entry?key=s&id=1-1", 404),
        ("key?key=m", 200),
        ("key?key=m&at=1e300,-1e300,1e300&near=1e300,99&size=0,1e9", 200),
        ("key?key=m&at=NaN,0,1", 400),
        ("key?key=b", 200),
        ("key?key=b&view=bytes&start=4294967295", 200),
        ("key?key=b&from=9&to=18446744073709551615", 200),
        ("key?key=b&view=calendar&first_day=2199-12-31&year=1970", 200),
        ("key?key=b&view=calendar&first_day=9999-12-31", 400),
        ("keys?type=77", 400),
        ("keys?start=-1", 400),
        ("trends?pattern=[", 200),
        ("none%0d%0a", 404),
    ] {
        assert_eq!(console.ask("GET", page).0, expected, "{page}");
    }
}
