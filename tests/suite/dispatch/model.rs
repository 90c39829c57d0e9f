//! A geo set as plain maps, in which every fence looks at every member after each step.

use std::collections::BTreeMap;

use fourfold::api::*;
use fourfold::structures::geo::Point;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::timestamp;
use crate::support::{Bare, setting};

const REMEMBERED_MS: u64 = 15 * 60_000;

#[derive(Clone)]
struct Car {
    point: Point,
    attributes: BTreeMap<String, String>,
    observed_ms: Option<u64>,
    expires_ms: Option<u64>,
}

#[derive(Clone)]
struct Zone {
    center: Point,
    radius: f64,
    margin: f64,
    dwell_ms: Option<u64>,
    filter: Value,
}

/// Since when a member's time in a fence counts, and whether that has been reported.
type Visit = (u64, bool);

/// By fence and member.
type Events = BTreeMap<(String, String), Vec<String>>;

#[derive(Default)]
struct Model {
    cars: BTreeMap<String, Car>,
    /// When each was last observed, and until when that is remembered.
    gone: BTreeMap<String, (u64, u64)>,
    zones: BTreeMap<String, Zone>,
    inside: BTreeMap<(String, String), Visit>,
    events: Events,
}

fn passes(filter: &Value, car: &Car) -> bool {
    filter.as_array().unwrap().iter().all(|test| {
        let Some(value) = car.attributes.get(test["attribute"].as_str().unwrap()) else {
            return false;
        };
        let range = &test["range"];
        match (test["equals"].as_str(), test["one_of"]["values"].as_array()) {
            (Some(wanted), _) => value == wanted,
            (_, Some(wanted)) => wanted.contains(&json!(value)),
            _ => value.parse().is_ok_and(|it: f64| {
                it > range["min"].as_f64().unwrap() && it <= range["max"].as_f64().unwrap()
            }),
        }
    })
}

impl Model {
    fn review(&mut self, now_ms: u64) {
        let pairs = self
            .zones
            .keys()
            .flat_map(|zone| self.cars.keys().map(|car| (zone.clone(), car.clone())));
        for pair in std::collections::BTreeSet::from_iter(pairs.chain(self.inside.keys().cloned()))
        {
            let was_inside = self.inside.contains_key(&pair);
            let is_inside =
                self.zones.get(&pair.0).zip(self.cars.get(&pair.1)).is_some_and(|(zone, car)| {
                    let reach = zone.radius + if was_inside { zone.margin } else { 0.0 };
                    passes(&zone.filter, car) && zone.center.distance_m(car.point) <= reach
                });
            let mut report =
                |event: &str| self.events.entry(pair.clone()).or_default().push(event.into());
            if is_inside && !was_inside {
                report("enter");
                self.inside.insert(pair, (now_ms, false));
            } else if was_inside && !is_inside {
                report("exit");
                self.inside.remove(&pair);
            }
        }
        self.report_dwellers(now_ms);
    }

    fn report_dwellers(&mut self, now_ms: u64) {
        for (pair, (since_ms, is_reported)) in &mut self.inside {
            match self.zones[&pair.0].dwell_ms {
                None => (*since_ms, *is_reported) = (now_ms, false),
                Some(ms) if !*is_reported && *since_ms + ms <= now_ms => {
                    *is_reported = true;
                    self.events.entry(pair.clone()).or_default().push("dwell".into());
                }
                Some(_) => {}
            }
        }
    }

    fn remove(&mut self, name: &str, observed_ms: Option<u64>, now_ms: u64) {
        let observed_ms = observed_ms.max(self.cars.remove(name).and_then(|car| car.observed_ms));
        let until_ms = (now_ms + REMEMBERED_MS).next_multiple_of(10_000);
        self.gone.extend(observed_ms.map(|ms| (name.into(), (ms, until_ms))));
    }

    fn pass_time(&mut self, now_ms: u64) {
        while let Some((expires_ms, name)) =
            self.cars.iter().filter_map(|(name, car)| Some((car.expires_ms?, name.clone()))).min()
            && expires_ms <= now_ms
        {
            self.report_dwellers(expires_ms);
            self.remove(&name, None, now_ms);
            self.review(expires_ms);
        }
        self.report_dwellers(now_ms);
        self.gone.retain(|_, it| it.1 > now_ms);
    }

    fn is_stale(&self, name: &str, observed_ms: Option<u64>) -> bool {
        observed_ms.is_some()
            && (observed_ms < self.cars.get(name).and_then(|car| car.observed_ms)
                || observed_ms <= self.gone.get(name).map(|it| it.0))
    }
}

pub fn texts(range: &RangeResponse, field: usize) -> Vec<String> {
    let text = |entry: &Entry| {
        String::from_utf8(entry.fields.iter().nth(field).unwrap().value.as_bytes().into()).unwrap()
    };
    range.entries.iter().map(text).collect()
}

struct Trial {
    random: ChaCha8Rng,
    engine: Bare,
    model: Model,
}

impl Trial {
    fn pick(&mut self, choices: &[&str]) -> String {
        (*choices.choose(&mut self.random).unwrap()).into()
    }

    /// Within about two kilometres, across the antimeridian.
    fn point(&mut self) -> (Point, Value) {
        let east: f64 = self.random.random_range(-0.01..0.01);
        let longitude = east - 180f64.copysign(east);
        let latitude = self.random.random_range(-0.01..0.01);
        (Point { longitude, latitude }, json!({"longitude": longitude, "latitude": latitude}))
    }

    fn attributes(&mut self) -> BTreeMap<String, String> {
        let all = [
            ("class", self.pick(&["s", "m", "xl"])),
            ("seats", self.pick(&["2", "4.0", "6", "many"])),
        ];
        all.into_iter()
            .filter(|_| self.random.random_bool(0.4))
            .map(|(name, it)| (name.into(), it))
            .collect()
    }

    fn filter(&mut self) -> Value {
        let tests = [
            json!({"attribute": "class", "equals": self.pick(&["m", "xl", "none"])}),
            json!({"attribute": "class", "one_of": {"values": ["xl", "unused", "s"]}}),
            json!({"attribute": "seats", "range": {"min": 2, "exclude_min": true, "max": self.random.random_range(4..7)}}),
        ];
        tests.into_iter().filter(|_| self.random.random_bool(0.25)).collect()
    }

    fn observed_ms(&mut self) -> Option<u64> {
        let age_ms = self.random.random_range(0..20) * 60_000;
        self.random.random_bool(0.6).then_some(self.engine.now_ms / 60_000 * 60_000 - age_ms)
    }

    fn add(&mut self, name: String) {
        let now_ms = self.engine.now_ms;
        let (point, position) = self.point();
        let given = self.attributes();
        let observed_ms = self.observed_ms();
        let ttl = self.random.random_bool(0.2).then(|| self.random.random_range(1..900u64));
        let member = json!({
            "name": name, "position": position, "attributes": given,
            "observed_time": observed_ms.map(timestamp), "ttl": ttl.map(|it| format!("{it}s")),
        });
        let reply =
            self.engine.call::<GeoServiceAddRequest>(json!({"key": "cars", "members": [member]}));
        let is_stale = self.model.is_stale(&name, observed_ms);
        assert_eq!(reply.unwrap().stale, Some(is_stale.into()));
        if !is_stale {
            let mut attributes =
                self.model.cars.remove(&name).map(|it| it.attributes).unwrap_or_default();
            attributes.extend(given);
            let point = Point::from_score(point.score());
            let expires_ms = ttl.map(|it| now_ms + it * 1000);
            self.model.gone.remove(&name);
            self.model.cars.insert(name, Car { point, attributes, observed_ms, expires_ms });
        }
    }

    fn remove(&mut self, name: &str) {
        let observed_ms = self.observed_ms();
        let request =
            json!({"key": "cars", "names": [name], "observed_time": observed_ms.map(timestamp)});
        let is_removed = !self.model.is_stale(name, observed_ms) && {
            let was_there = self.model.cars.contains_key(name);
            self.model.remove(name, observed_ms, self.engine.now_ms);
            was_there
        };
        assert_eq!(
            self.engine.call::<RemoveRequest>(request).unwrap().removed,
            Some(is_removed.into())
        );
    }

    fn set_attributes(&mut self, name: &str) {
        let given = self.attributes();
        let remove = ["class", "seats", "unused"].into_iter().filter(|it| !given.contains_key(*it));
        let member = json!({"name": name, "attributes": given, "remove": Vec::from_iter(remove)});
        let reply =
            self.engine.call::<SetAttributesRequest>(json!({"key": "cars", "members": [member]}));
        let changed = self
            .model
            .cars
            .get_mut(name)
            .map(|car| std::mem::replace(&mut car.attributes, given.clone()) != given);
        assert_eq!(reply.ok().map(|it| it.changed() == 1), changed);
    }

    fn set_fence(&mut self, name: String) {
        let (mut center, mut position) = self.point();
        if let Some(old) = self.model.zones.get(&name).filter(|_| self.random.random()) {
            center = old.center;
            position = json!({"longitude": center.longitude, "latitude": center.latitude});
        }
        let zone = Zone {
            center,
            radius: self.random.random_range(300.0..1200.0),
            margin: *[0.0, 500.0].choose(&mut self.random).unwrap(),
            dwell_ms: self.random.random_bool(0.6).then(|| self.random.random_range(1..600) * 1000),
            filter: self.filter(),
        };
        let fence = json!({
            "name": name, "stream_key": "events", "circle": {"center": position, "radius": zone.radius},
            "margin": zone.margin, "dwell": zone.dwell_ms.map(|ms| format!("{}s", ms / 1000)), "where": zone.filter,
        });
        let is_new = self.model.zones.insert(name, zone).is_none();
        let request = json!({"key": "cars", "fences": [fence], "report_present": is_new || self.random.random()});
        self.engine.call::<SetFencesRequest>(request).unwrap();
    }

    fn check_reads(&mut self) {
        let (center, position) = self.point();
        let filter = self.filter();
        let radius = self.random.random_range(0.0..2000.0);
        let limit = self.random.random_range(1..12);
        let cars = self.model.cars.iter().filter(|it| passes(&filter, it.1));
        let mut found = Vec::from_iter(cars.filter(|it| center.distance_m(it.1.point) <= radius));
        found.sort_by(|a, b| center.distance_m(a.1.point).total_cmp(&center.distance_m(b.1.point)));

        let search = json!({
            "key": "cars", "from_position": position, "radius": radius, "limit": limit, "where": filter, "with_attributes": true,
        });
        let matches = self.engine.call::<SearchRequest>(search).unwrap().matches;
        let expected = found.iter().take(limit).map(|(name, car)| (*name, &car.attributes));
        assert!(matches.iter().map(|it| (&it.name, &it.attributes)).eq(expected));

        let mut expected = BTreeMap::<String, u64>::new();
        found
            .iter()
            .for_each(|it| *expected.entry(it.1.point.geohash()[..6].into()).or_default() += 1);
        let count = json!({"key": "cars", "circle": {"center": position, "radius": radius}, "precision": 6, "where": filter});
        let cells = self.engine.call::<CountCellsRequest>(count).unwrap().cells;
        assert!(cells.iter().map(|it| (it.geohash.clone(), it.count())).eq(expected));
    }

    fn step(&mut self, cars: u32) {
        self.engine.now_ms += self.random.random_range(0..20_000);
        self.model.pass_time(self.engine.now_ms);
        let car = self.random.random_range(0..cars).to_string();
        let fence = self.pick(&["a", "b", "c"]);
        match self.random.random_range(0..100) {
            0..55 => self.add(car),
            55..68 => self.remove(&car),
            68..80 => self.set_attributes(&car),
            80..85 => self.set_fence(fence),
            85..88 => {
                let request = json!({"key": "cars", "names": [fence], "report_present": true});
                self.engine.call::<DeleteFencesRequest>(request).unwrap();
                self.model.zones.remove(&fence);
            }
            _ => self.check_reads(),
        }
        self.model.review(self.engine.now_ms);
    }

    fn events(&self) -> Events {
        let range = self.engine.call::<RangeRequest>(json!({"key": "events"})).unwrap();
        let mut events = Events::new();
        for (event, fence, member) in
            itertools::izip!(texts(&range, 0), texts(&range, 2), texts(&range, 3))
        {
            events.entry((fence, member)).or_default().push(event);
        }
        events
    }
}

#[test]
fn searches_counts_and_events_are_those_of_the_model() {
    for seed in 0..setting("DISPATCH_SEEDS", 4) {
        let random = ChaCha8Rng::seed_from_u64(seed);
        let mut trial = Trial { random, engine: Bare::new(2), model: Model::default() };
        // With two members the key often goes, and with many the index has depth.
        let cars = [2, 20, 20, 600][seed as usize % 4];
        (0..1500).for_each(|_| trial.step(cars));
        let events = trial.events();
        assert_eq!(events, trial.model.events, "seed {seed}");
        assert!(events.values().flatten().any(|it| it == "dwell"));
        for events in events.values() {
            let crossings = events.iter().filter(|it| *it != "dwell");
            assert!(
                crossings.zip(["enter", "exit"].iter().cycle()).all(|(found, due)| found == due)
            );
        }
    }
}
