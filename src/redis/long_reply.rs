//! A reply that may be longer than a page, and then goes out as it is made.
//!
//! Redis's replies begin with their length, and come from one moment. So the keys are pinned, and
//! their pages are read twice: once to count, and once to send. A reply of any length takes the
//! memory of one page.

use std::io;
use std::pin::pin;
use std::time::Instant;

use super::Protocol;
use super::commands::{Plan, Render};
use super::link::Link;
use crate::api::reply::Response;
use crate::api::{Command, Reason, Result};
use crate::node::{Caller, PinnedRead, Stopwatch};

/// Other lists are no longer than what is stored, but one set bit can have billions of zeros before it.
/// Counting those would keep the pin from others for minutes, even after the client has gone.
const OFFSETS_MAX: usize = 1 << 24;

/// An error is one after which the reply cannot be finished, so the connection is lost.
pub async fn send(
    link: &mut Link<'_>,
    caller: &Caller,
    plan: Plan,
    protocol: Protocol,
) -> io::Result<()> {
    let Plan { command, render } = plan;
    let mut stopwatch = Stopwatch::since(Instant::now());
    let measured =
        link.while_sending(pin!(stopwatch.time(pin!(measure(caller, &command))))).await?;
    caller.node().meters.count_outcome("RESP", &stopwatch, &measured);
    let whole = match measured {
        Ok(Measured::Long(mut pinned, len)) => {
            return Box::pin(send_pages(link, &mut pinned, len, command, &render, protocol)).await;
        }
        Ok(Measured::Short(response)) => Ok(response),
        Err(error) => Err(error),
    };
    let bytes = whole.as_ref().map_or(0, Response::encoded_len);
    link.write(bytes, |output| render.value(whole).encode(protocol, output));
    Ok(())
}

enum Measured {
    Short(Response),
    /// With the number of its items.
    Long(PinnedRead, usize),
}

async fn measure(caller: &Caller, command: &Command) -> Result<Measured> {
    let mut page = caller.execute(command.clone()).await?;
    if command.turn(&mut page).is_none() {
        return Ok(Measured::Short(page));
    }
    drop(page);

    let mut pinned = caller.pin(command).await?;
    let mut len = 0;
    let mut next = Some(command.clone());
    while let Some(command) = next {
        let mut page = pinned.read(command.clone()).await?;
        next = command.turn(&mut page);
        if len == 0 && next.is_none() {
            // The key has shrunk or gone since the first look.
            return Ok(Measured::Short(page));
        }
        len += page.page_len();
        if matches!(page, Response::BitmapListBits(_)) && len > OFFSETS_MAX {
            let cause = format!(
                "the reply has over {OFFSETS_MAX} offsets: give a LIMIT or a shorter range"
            );
            return Err(Reason::TooLarge.error(cause));
        }
    }
    Ok(Measured::Long(pinned, len))
}

async fn send_pages(
    link: &mut Link<'_>,
    pinned: &mut PinnedRead,
    len: usize,
    command: Command,
    render: &Render,
    protocol: Protocol,
) -> io::Result<()> {
    let mut tail = None;
    let mut next = Some(command);
    while let Some(command) = next {
        link.drain().await?;
        let mut page = pinned.read(command.clone()).await.map_err(io::Error::other)?;
        next = command.turn(&mut page);
        link.write(page.encoded_len(), |output| {
            let page = render.value(Ok(page));
            tail.get_or_insert_with(|| page.encode_head(len, protocol, output));
            page.encode_page(protocol, output);
        });
    }
    link.write(0, |output| output.extend_from_slice(tail.unwrap_or_default()));
    Ok(())
}
