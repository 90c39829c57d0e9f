//! Who may use the console. Whoever can acts with the operator's token.
//!
//! - Other users of the machine lack the secret that begins every path. It is not in a cookie, which
//!   a browser would send to every port of the host.
//! - A site whose name has been pointed at loopback sends that name as `Host`.
//! - A site that has learnt the link sends its own `Origin` with a form.

use std::io;
use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{Method, Request};

use crate::access::{Credential, new_secret};

pub struct Guard {
    secret: String,
}

impl Guard {
    pub fn new() -> io::Result<Self> {
        Ok(Self { secret: new_secret()? })
    }

    /// The path under which all pages are.
    pub fn root(&self) -> String {
        format!("/{}/", self.secret)
    }

    /// Gives the page's name, or why the request is refused.
    pub fn check<'a, B>(&self, request: &'a Request<B>) -> Result<&'a str, &'static str> {
        let header = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        let host = header(HOST).unwrap_or_default();
        if !is_loopback(host) {
            return Err("The console answers only as localhost, or at a loopback address.");
        }
        let is_own = match header(ORIGIN) {
            Some(origin) => origin.strip_prefix("http://") == Some(host),
            None => request.method() == Method::GET,
        };
        if !is_own {
            return Err("The console takes requests only from its own pages.");
        }
        let path = request.uri().path().strip_prefix('/').and_then(|it| it.split_once('/'));
        match path {
            // The time to compare hashes says nothing of the secret.
            Some((shown, page))
                if Credential::of(shown.as_bytes()) == Credential::of(self.secret.as_bytes()) =>
            {
                Ok(page)
            }
            _ => Err("Open the whole link that `fourfold console` printed. Each run has its own."),
        }
    }
}

/// Any port will do, since a tunnel may have changed it.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name == "localhost" || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}
