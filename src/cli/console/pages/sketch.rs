//! A HyperLogLog's count, beside those of the keys like it.

use std::time::Duration;

use maud::{Markup, html};

use super::trends;
use crate::api::*;
use crate::grpc::Remote;

/// The page of trends looks for longer.
const SEARCH_TIME: Duration = Duration::from_secs(1);

pub async fn view(remote: &Remote, key: &str) -> Result<Markup> {
    let count = remote.call(HyperLogLogServiceCountRequest { keys: vec![key.into()] }).await?;
    let like = trends::of_like_keys(key);
    Ok(html! {
        dl.figures.card {
            (trends::estimate("Distinct elements", &count))
            @if let Some(like) = &like { (trends::offer(like)) }
        }
        @if let Some(like) = &like {
            (trends::charts(remote, like.text("pattern"), SEARCH_TIME).await?)
        } @else {
            p.quiet { "A HyperLogLog keeps no elements, so there are none to list." }
        }
    })
}
