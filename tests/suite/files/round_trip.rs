//! Whatever a key holds, loading its export gives the same value, in every format.

use base64::prelude::*;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::bench::Bench;
use crate::support::{Client, setting};

/// What CSV, JSON, spreadsheets or the loader give a meaning to.
const PIECES: &[&str] = &[
    "",
    " ",
    "'",
    "\"",
    ",",
    ";",
    "|",
    "\t",
    "\r",
    "\n",
    "\\",
    "\0",
    "=",
    "+",
    "-",
    "@",
    "＝",
    "{",
    "[",
    "\u{feff}",
    "\u{a0}",
    "\u{1b}",
    "\u{1e}",
    "\u{202e}",
    "é",
    "😀",
    "a",
    "A",
    "1",
    "-5",
    "1.0",
    "1,234",
    "1.23457E+18",
    "NULL",
    "id",
    "name",
    "type",
    "Feature",
    "features",
    "geometry",
    "_id",
    "_fields",
    "sep=",
];

struct Dice(ChaCha8Rng);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    fn text(&mut self) -> String {
        self.some(3, |dice| *PIECES.choose(&mut dice.0).unwrap()).concat()
    }

    fn word(&mut self) -> String {
        std::iter::repeat_with(|| self.text()).find(|it| !it.is_empty()).unwrap()
    }

    /// From one to `most`.
    fn some<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..=self.below(most)).map(|_| make(self)).collect()
    }

    fn maybe(&mut self, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.0.random() { make(self) } else { Value::Null }
    }

    fn degrees(&mut self, limit: f64) -> f64 {
        [limit, -limit, self.0.random_range(-limit..limit)][self.below(8).min(2)]
    }

    fn position(&mut self, limit: f64) -> Value {
        json!({"longitude": self.degrees(limit), "latitude": self.degrees(limit.min(85.05112878))})
    }

    fn entries(&mut self) -> Value {
        let names = self.some(4, Self::text);
        let are_alike: bool = self.0.random();
        let mut id = 0;
        json!(self.some(12, |dice| {
            let own = dice.some(3, |dice| names.choose(&mut dice.0).unwrap().clone());
            let fields = if are_alike { &names } else { &own }.iter().map(|name| match dice.below(12) {
                0 if !are_alike => json!({"name": name, "binary": BASE64_STANDARD.encode([dice.0.random::<u8>()])}),
                _ => json!({"name": name, "text": dice.text()}),
            });
            let fields = Vec::from_iter(fields);
            id += 1 + dice.below(1 << 50);
            json!({"id": format!("{id}-{}", dice.0.random::<u64>()), "fields": fields})
        }))
    }

    fn members(&mut self) -> Value {
        let names = self.some(5, Self::word);
        json!(self.some(20, |dice| {
            let attribute = |dice: &mut Self| (names.choose(&mut dice.0).unwrap().clone(), dice.text());
            json!({
                "name": dice.text(),
                "position": dice.position(180.0),
                "attributes": dice.maybe(|dice| Value::from_iter(dice.some(3, attribute))),
                "observed_time": dice.maybe(|it| json!(format!("2025-06-01T00:00:00.{:03}Z", it.below(1000)))),
                "ttl": dice.maybe(|_| json!("86400s")),
            })
        }))
    }

    fn filter(&mut self) -> Value {
        let mut filter = match self.below(3) {
            0 => json!({"equals": self.text()}),
            1 => json!({"one_of": {"values": self.some(3, Self::text)}}),
            _ => {
                json!({"range": {"min": self.0.random::<f64>(), "exclude_min": self.0.random::<bool>()}})
            }
        };
        filter["attribute"] = self.word().into();
        filter
    }

    fn fence(&mut self) -> Value {
        let meters = |dice: &mut Self| json!((1 + dice.below(9999)) as f64 / 1000.0);
        let mut fence = match self.below(4) {
            0 => {
                json!({"circle": {"center": self.position(180.0), "radius": meters(self), "unit": self.below(5)}})
            }
            1 => {
                json!({"polygon": {"outer": {"positions": ([0; 3].map(|_| self.position(80.0)))}}})
            }
            2 => {
                json!({"bounds": {"west": self.degrees(180.0), "east": self.degrees(170.0), "south": -1.1, "north": 9}})
            }
            _ => {
                json!({"geojson": r#"{"type":"Polygon","coordinates":[[[0,0],[1.10,0],[0,1e0],[0,0]]]}"#})
            }
        };
        fence["name"] = self.text().into();
        fence["stream_key"] = self.word().into();
        fence["margin"] = self.maybe(meters);
        fence["dwell"] =
            self.maybe(|it| json!(format!("{}.{:03}s", 3600 + it.below(1 << 24), it.below(1000))));
        fence["where"] = self.maybe(|it| it.some(2, Self::filter).into());
        fence
    }
}

async fn fill(client: &Client, dice: &mut Dice, family: &str, key: &str) {
    match family {
        "bits" => {
            let bytes = dice.some(40, |dice| [0, dice.0.random::<u8>()][dice.below(2)]);
            client
                .call("Bitmap/SetBytes", json!({"key": key, "data": BASE64_STANDARD.encode(bytes)}))
                .await;
        }
        "bits --id-map users" => {
            let ids = dice.some(20, Dice::word);
            client
                .call(
                    "Bitmap/SetBits",
                    json!({"key": key, "id_map": "users", "ids": ids, "value": true}),
                )
                .await;
        }
        "ids" => {
            _ = client
                .call("Bitmap/AssignOffsets", json!({"key": key, "ids": dice.some(20, Dice::word)}))
                .await
        }
        "sketch" => {
            _ = client
                .call(
                    "HyperLogLog/Add",
                    json!({"key": key, "elements": dice.some(6000, Dice::text)}),
                )
                .await
        }
        "stream" => {
            _ = client.call("Stream/Add", json!({"key": key, "entries": dice.entries()})).await
        }
        "members" => {
            client.call("Geo/Add", json!({"key": key, "members": dice.members()})).await;
            let scores = [json!(-1.5), json!(0.1), json!(1e300), json!("Infinity")];
            let members =
                dice.some(3, |dice| json!({"name": dice.text(), "score": scores[dice.below(4)]}));
            client.call("Geo/SetScores", json!({"key": key, "members": members})).await;
        }
        _ => {
            for fence in dice.some(8, Dice::fence) {
                client.call("Geo/SetFences", json!({"key": key, "fences": [fence]})).await;
            }
        }
    }
}

async fn value(client: &Client, family: &str, key: &str) -> Value {
    let (method, mut request) = match family {
        "bits" | "sketch" | "bits --id-map users" => ("Bitmap/GetBytes", json!({})),
        "ids" => ("Bitmap/ListIds", json!({})),
        "stream" => ("Stream/Range", json!({})),
        "members" => ("Geo/List", json!({"with_details": true})),
        _ => ("Geo/ListFences", json!({})),
    };
    request["key"] = key.into();
    let mut value = client.call(method, request).await;
    // An expiry is sent as the time that is left, so it moves by the time that the call takes.
    for member in value.get_mut("members").and_then(Value::as_array_mut).into_iter().flatten() {
        let hours_left = |time: &str| {
            let left = jiff::Timestamp::now().duration_until(time.parse().unwrap());
            (left.as_secs() + 1800) / 3600
        };
        member["expire_time"] = json!(member["expire_time"].as_str().map(hours_left));
    }
    value
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_loads_back_to_the_same_value() {
    let bench = Bench::start();
    let client = bench.server.client().await;
    for seed in 0..setting("FILE_SEEDS", 12) {
        let mut dice = Dice(ChaCha8Rng::seed_from_u64(seed));
        for family in
            ["bits", "bits --id-map users", "ids", "sketch", "stream", "members", "fences"]
        {
            fill(&client, &mut dice, family, "original").await;
            let expected = value(&client, family, "original").await;
            let flags = match family {
                "fences" => " --fences",
                _ => family.find(' ').map_or("", |at| &family[at..]),
            };
            let is_geo = ["members", "fences"].contains(&family);
            for format in &["csv", "jsonl", "json", "geojson"][..3 + usize::from(is_geo)] {
                bench.ok(&format!("export original out.{format}{flags}"), "");
                bench.ok(&format!("load {family} copy out.{format}"), "");
                assert_eq!(
                    value(&client, family, "copy").await,
                    expected,
                    "seed {seed}, {family}, {format}"
                );
                bench.ask("DEL copy");
            }
            bench.ask("FLUSHALL");
        }
    }
}
