//! `fourfold console`: web pages for someone on call, from the public API and the operator's token.
//!
//! - `http`: requests and replies. `guard`: who may make them.
//! - `link`: a page's address, which is all the state that a page has.
//! - `pages`: what a GET shows. `actions`: what a form changes.
//! - `view`: the parts that pages share. `assets`: the style sheet and the script.
//! - `history`: the samples behind the charts, since a server knows only the present.

mod actions;
mod guard;
mod history;
mod http;
mod link;
mod pages;
mod state;
mod tiles;
mod typed;
mod view;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::ensure;
use tokio_util::sync::CancellationToken;

use self::guard::Guard;
use self::history::History;
use self::state::Console;
use self::tiles::Tiles;
use super::target::Target;
use crate::server::{ConnectionLimit, Listener};

const CONNECTIONS_MAX: usize = 256;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// Where to serve the pages. It must be on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,

    /// A tile server for maps, such as 'https://tiles.example.com/{z}/{x}/{y}.png'
    #[arg(long, value_name = "URL")]
    tiles: Option<Tiles>,

    /// The credit that the tiles' owner asks for
    #[arg(long, value_name = "TEXT", requires = "tiles")]
    tile_credit: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let listener =
        Listener::bind(&flags.listen, None, ConnectionLimit::new(CONNECTIONS_MAX)).await?;
    let address = listener.address()?;
    ensure!(
        address.ip().is_loopback(),
        "--listen must be on loopback, since the console acts with your token and has no TLS; \
         from another machine, forward its port with ssh -L or kubectl port-forward"
    );
    let remote = flags.target.connect().await?;
    let console = Arc::new(Console {
        history: History::start(remote.clone()).await?,
        remote,
        guard: Guard::new()?,
        tiles: flags.tiles,
        tile_credit: flags.tile_credit,
    });
    writeln!(io::stdout(), "http://{address}{}", console.guard.root())?;
    let serve = move |connection, admission| http::serve(console.clone(), connection, admission);
    listener.serve(CancellationToken::new(), serve).await;
    Ok(ExitCode::SUCCESS)
}
