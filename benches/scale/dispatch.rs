//! What attributes, filters, zones and transactions cost, each beside the same work without them.

use std::f64::consts::TAU;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fourfold::api::*;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::Subject;
use crate::support::{Standalone, typed};

const CARS: usize = 1_000_000;
const CALLS: usize = 3000;
/// Searches go this many to a call too, so that the engine's time shows and not the transport's.
const BATCH: usize = 20;

/// In a square of about 100 km.
fn position(random: &mut impl Rng) -> Position {
    let [longitude, latitude] = [13.0, 52.0].map(|corner| Some(corner + random.random::<f64>()));
    Position { longitude, latitude }
}

/// One in a hundred is an XL, one in ten a van, and one in ten is free. Ratings have 10,000 values.
fn attributes(random: &mut impl Rng) -> [(&'static str, String); 3] {
    let class = match random.random_range(0..100) {
        0 => "xl",
        1..=10 => "van",
        _ => "standard",
    };
    let status = if random.random_ratio(1, 10) { "free" } else { "busy" };
    let rating = random.random_range(0..10_000).to_string();
    [("class", class.into()), ("status", status.into()), ("rating", rating)]
}

async fn add_cars(subject: &Subject, key: &str, count: usize, with_attributes: bool) -> Result<()> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut car = |number: usize| {
        let position = Some(position(&mut random));
        let attributes = attributes(&mut random).into_iter().filter(|_| with_attributes);
        let attributes = attributes.map(|(name, value)| (name.into(), value)).collect();
        NewMember { name: number.to_string(), position, attributes, ..Default::default() }
    };
    let add = |first: usize| {
        let members = (first..count.min(first + 1000)).map(&mut car).collect();
        subject.remote.call(GeoServiceAddRequest { key: key.into(), members, ..Default::default() })
    };
    let calls = stream::iter((0..count).step_by(1000)).map(add);
    Ok(calls.buffered(4).try_for_each(async |_| Ok(())).await?)
}

/// Makes each kind of call in turn, one at a time, and gives each kind's median.
async fn medians(
    kinds: usize,
    calls: usize,
    mut call: impl AsyncFnMut(usize) -> Result<()>,
) -> Result<Vec<Duration>> {
    let mut times = vec![Vec::new(); kinds];
    for turn in 0..kinds * calls {
        let started = Instant::now();
        call(turn % kinds).await?;
        times[turn % kinds].push(started.elapsed());
    }
    times.iter_mut().for_each(|times| times.sort());
    Ok(times.iter().map(|times| times[calls / 2]).collect())
}

fn report(names: &[&str], times: &[Duration]) {
    for (name, time) in names.iter().zip(times) {
        println!("  {name}: {time:.1?}, {:.2} times the first", time.div_duration_f64(times[0]));
    }
}

async fn filters(subject: &Subject) -> Result<()> {
    let equals = |attribute: &str, value: &str| json!({"attribute": attribute, "equals": value});
    let searches = [
        json!([]),
        json!([equals("class", "xl")]),
        json!([equals("class", "van"), equals("status", "free")]),
        json!([{"attribute": "rating", "range": {"min": 9900}}]),
    ]
    .map(|filters| {
        typed::<SearchRequest>(
            "SearchRequest",
            json!({"key": "cars", "limit": 10, "where": filters}),
        )
    });
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for each in [1, BATCH] {
        let times = medians(searches.len(), CALLS / each, async |kind| {
            let mut search = || {
                let center = Some(search_request::Center::FromPosition(position(&mut random)));
                SearchRequest { center, ..searches[kind].clone() }
            };
            if each == 1 {
                ensure!(subject.remote.call(search()).await?.matches.len() == 10);
            } else {
                subject.remote.execute_batch((0..each).map(|_| search().into()).collect()).await?;
            }
            Ok(())
        });
        println!("The nearest 10, of which 1% match, {each} to a call:");
        report(&["no filter", "one value", "two values", "a range"], &times.await?);
    }
    Ok(())
}

/// A wavy outline around the middle of the cars.
fn outline(positions: u32) -> String {
    let corner = |number: u32| {
        let angle = TAU * f64::from(number % positions) / f64::from(positions);
        let radius = 0.3 + 0.05 * (7.0 * angle).sin();
        [13.5 + radius * angle.cos(), 52.5 + radius * angle.sin()]
            .map(|it| (it * 1e7).round() / 1e7)
    };
    json!({"type": "Polygon", "coordinates": [Vec::from_iter((1..=positions).map(corner))]})
        .to_string()
}

async fn zones(subject: &Subject) -> Result<()> {
    let keys = ["unfenced", "small fence", "large fence"];
    for (key, positions) in keys.into_iter().zip([None, Some(250), Some(250_000)]) {
        add_cars(subject, key, 100_000, false).await?;
        let Some(geojson) = positions.map(outline) else { continue };
        let fences = [json!({"name": "city", "stream_key": "events", "geojson": geojson})];
        let request =
            typed::<SetFencesRequest>("SetFencesRequest", json!({"key": key, "fences": fences}));
        subject.remote.call(request).await?;
    }
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let times = medians(keys.len(), 200, async |kind| {
        let car = |_| NewMember {
            name: random.random_range(0..100_000).to_string(),
            position: Some(position(&mut random)),
            ..Default::default()
        };
        let members = (0..1000).map(car).collect();
        let request =
            GeoServiceAddRequest { key: keys[kind].into(), members, ..Default::default() };
        Ok(subject.remote.call(request).await.map(drop)?)
    });
    println!("1,000 moves, of which 4 in 10 would cross the fence:");
    report(&["no fence", "250 positions", "250,000 positions"], &times.await?);

    let everywhere =
        typed::<CountCellsRequest>("CountCellsRequest", json!({"key": "cars", "precision": 5}));
    let times =
        medians(1, 9, async |_| Ok(subject.remote.call(everywhere.clone()).await.map(drop)?));
    println!("A heat map of all the cars: {:.1?}", times.await?[0]);
    Ok(())
}

/// A write to each of a geo set, a bitmap and a stream, and then perhaps a command that fails.
fn transaction([set, bitmap, stream]: [&str; 3], fails: bool) -> Value {
    let member = json!({"name": "7", "position": {"longitude": 13.5, "latitude": 52.5}});
    json!({"commands": [
        {"geo_remove": {"key": set, "names": ["7"]}},
        {"geo_add": {"key": set, "members": [member]}},
        {"bitmap_fields": {"key": bitmap, "operations": [{"bits": 8, "offset": 70_000, "increment": 1}]}},
        {"stream_add": {"key": stream, "entries": [{"fields": [{"name": "n", "text": "1"}]}]}},
        {"stream_length": {"key": if fails { set } else { stream }}},
    ]})
}

async fn transactions(subject: &Subject) -> Result<()> {
    let small = ["few cars", "few bits", "few orders"];
    let large = ["cars", "bits", "orders"];
    add_cars(subject, small[0], 10, true).await?;
    let offsets = (0..1 << 16).map(|page| page << 16).collect();
    let bits = SetBitsRequest { key: large[1].into(), offsets, value: true, ..Default::default() };
    subject.remote.call(bits).await?;
    subject.append(|_| large[2].into(), 4000, 256).await?;
    subject.checkpoint().await?;

    let batch: ExecuteRequest = typed("ExecuteRequest", transaction(small, false));
    let requests = [(small, false), (large, false), (large, true)]
        .map(|(keys, fails)| typed::<TransactRequest>("TransactRequest", transaction(keys, fails)));
    let times = medians(1 + requests.len(), CALLS, async |kind| {
        let Some(request) = kind.checked_sub(1).map(|it| requests[it].clone()) else {
            return Ok(subject.remote.execute_batch(batch.commands.clone()).await.map(drop)?);
        };
        let reply = subject.remote.unary::<_, TransactResponse>("BatchService/Transact", request);
        ensure!(reply.await.is_err() == (kind == 3));
        Ok(())
    });
    println!("Four writes, with no wait for a sync:");
    let names = ["Execute", "Transact", "on keys of a million items", "undone on those"];
    report(&names, &times.await?);
    Ok(())
}

pub async fn run() -> Result<()> {
    let subject = Subject::of(Standalone::start(&["--fsync", "1s"])).await?;
    let count = CARS as u64;
    subject.cost("members", count, add_cars(&subject, "plain", CARS, false)).await?;
    subject
        .cost("members with three attributes", count, add_cars(&subject, "cars", CARS, true))
        .await?;
    filters(&subject).await?;
    zones(&subject).await?;
    transactions(&subject).await
}
