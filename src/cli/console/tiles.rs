//! A tile server's address. The browser fetches the tiles, and the console never does.

use std::str::FromStr;

use anyhow::{Context, ensure};
use http::Uri;

#[derive(Clone)]
pub struct Tiles {
    template: String,
    /// The only other site from which a page may load anything.
    pub origin: String,
}

impl Tiles {
    pub fn url(&self, zoom: u32, x: i64, y: i64) -> String {
        let url = self.template.replace("{z}", &zoom.to_string());
        url.replace("{x}", &x.to_string()).replace("{y}", &y.to_string())
    }
}

impl FromStr for Tiles {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        // Many published templates offer a choice of subdomains.
        let template = text.trim().replace("{s}", "a").replace("{r}", "");
        ensure!(
            ["{z}", "{x}", "{y}"].iter().all(|part| template.contains(part)),
            "it needs {{z}}, {{x}} and {{y}}"
        );
        let tiles = Self { template, origin: String::new() };
        let url: Uri = tiles.url(0, 0, 0).parse()?;
        let scheme = url.scheme_str().filter(|it| ["http", "https"].contains(it));
        let scheme = scheme.context("it must start with https:// or http://")?;
        let host = url.host().context("it needs a host")?;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        Ok(Self { origin: format!("{scheme}://{host}{port}"), ..tiles })
    }
}
