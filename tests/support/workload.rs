//! Random commands of every family on a few keys, and the reads that show all that they did.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

const BITMAPS: &[&str] = &["b1", "b2", "b3"];
const ID_MAPS: &[&str] = &["m1", "m2"];
const SKETCHES: &[&str] = &["h1", "h2"];
const SETS: &[&str] = &["g1", "g2"];
const STREAMS: &[&str] = &["s1", "s2", "s3"];
const COUNTER: &str = "n";
const GROUPS: &[&str] = &["x", "y"];

pub struct Workload {
    random: ChaCha8Rng,
    /// Entry IDs are chosen here, so that later commands can name them.
    last_id: u32,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self { random: ChaCha8Rng::seed_from_u64(seed), last_id: 0 }
    }

    /// A `Command`.
    pub fn next(&mut self) -> Value {
        match self.below(100) {
            0..4 => self.key_command(),
            4..16 => self.string_command(),
            16..26 => self.geo_command(),
            26..34 => self.queue_command(),
            _ => self.stream_command(),
        }
    }

    /// As `next`, and at times a command that the others would not outlast, or that is seldom used.
    pub fn any(&mut self) -> Value {
        match self.below(1000) {
            0 => json!({"key_flush": {}}),
            1..80 => self.rare_command(),
            950.. => self.id_map_command(),
            930..950 => self.zone_command(),
            840..860 => self.sweep_command(),
            860..930 => self.dispatch_command(),
            _ => self.next(),
        }
    }

    /// A `TransactRequest`. Many fail at their last command.
    pub fn transaction(&mut self) -> Value {
        let commands = (0..=self.below(5)).map(|_| self.any());
        let mut commands = Vec::from_iter(commands.filter(|it| it["key_flush"].is_null()));
        commands.push(json!({"stream_info": {"key": self.pick(&["s1", "s2", "b1"])}}));
        let conditions =
            [json!({"bit": {"key": self.pick(BITMAPS), "offset": self.below(300_000)}})];
        json!({"conditions": conditions, "commands": commands})
    }

    /// A `FetchGroupRequest`.
    pub fn fetch_of_new_entries(&mut self) -> Value {
        let streams = [json!({"key": self.pick(STREAMS), "after": ">"})];
        json!({"streams": streams, "group": self.pick(GROUPS), "consumer": self.pick(&["a", "w"]), "limit": 20})
    }

    pub fn below(&mut self, end: u32) -> u32 {
        self.random.random_range(0..end)
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.random).unwrap()
    }

    fn several(&mut self, most: u32, mut item: impl FnMut(&mut Self) -> Value) -> Value {
        (0..=self.below(most)).map(|_| item(self)).collect()
    }

    fn id(&mut self) -> Value {
        let back_max = [20, 300, 5000][self.below(3) as usize];
        self.last_id.saturating_sub(self.below(back_max)).to_string().into()
    }

    fn rare_command(&mut self) -> Value {
        let bitmap = self.pick(BITMAPS);
        let set = self.pick(SETS);
        let stream = self.pick(STREAMS);
        let group = self.pick(GROUPS);
        let offset = self.below(300_000);
        let name = self.below(9).to_string();
        match self.below(14) {
            10 => {
                json!({"stream_update_group_policy": {"key": self.pick(&STREAMS[1..]), "group": group, "policy": {"max_pending": 1 + offset % 300}, "clear": ["POLICY_FIELD_BACKOFF"]}})
            }
            11 => {
                json!({"stream_cancel_delayed": {"key": "timed", "handles": self.several(40, |it| format!("{}.{}", super::START_MS + u64::from(it.below(30_000)), it.below(99)).into())}})
            }
            12 => {
                json!({"stream_seek_group": {"key": stream, "group": group, "start_time": "2027-01-15T08:00:09Z"}})
            }
            13 => json!({"stream_configure": {"key": stream, "retention": {"max_age": "3s"}}}),
            0 => json!({"bitmap_set_bit": {"key": bitmap, "offset": offset, "value": true}}),
            1 => {
                json!({"bitmap_fields": {"key": bitmap, "operations": [{"bits": 9, "offset": offset, "increment": 300}]}})
            }
            2 => {
                json!({"bitmap_set_bytes": {"key": bitmap, "data": "AP+A", "return_previous": true}})
            }
            3 => {
                json!({"bitmap_write_bytes": {"key": bitmap, "offset": offset / 8, "data": "AP+A"}})
            }
            4 => {
                json!({"bitmap_set_bit_range": {"key": bitmap, "start": offset / 2, "end": offset, "value": offset.is_multiple_of(2)}})
            }
            5 => {
                json!({"geo_set_scores": {"key": set, "members": [{"name": name, "score": offset}]}})
            }
            6 => json!({"geo_delete_fences": {"key": set, "names": [name]}}),
            7 => {
                json!({"stream_set_last_id": {"key": stream, "last_id": self.last_id.to_string()}})
            }
            8 => {
                json!({"stream_create_consumer": {"key": stream, "group": group, "consumer": name}})
            }
            _ => json!({"stream_import_group": {
                "key": stream, "group": group, "consumers": [{"name": "i", "idle": "0.1s"}],
                "pending": [{"id": self.id(), "consumer": "i", "idle": "0.01s", "deliveries": 2}],
            }}),
        }
    }

    fn dispatch_command(&mut self) -> Value {
        let key = self.pick(SETS);
        let name = |it: &mut Self| Value::from(it.below(90).to_string());
        let class =
            |it: &mut Self| json!({"class": it.pick(&["s", "xl"]), it.pick(&["x", "y"]): name(it)});
        let seen = |it: &mut Self| format!("2027-01-01T00:00:0{}Z", it.below(9));
        match self.below(7) {
            0..3 => json!({"geo_add": {"key": key, "members": self.several(60, |it| json!({
                "name": name(it), "position": it.position(), "attributes": class(it), "observed_time": seen(it),
            }))}}),
            3 => {
                json!({"geo_set_attributes": {"key": key, "members": [{"name": name(self), "attributes": class(self)}]}})
            }
            4 => {
                json!({"geo_remove": {"key": key, "names": self.several(9, name), "observed_time": seen(self)}})
            }
            _ => json!({"geo_set_fences": {"key": key, "fences": [{
                "name": self.below(9).to_string(), "stream_key": "dead", "circle": {"center": self.position(), "radius": 30_000},
                "where": [{"attribute": "class", "equals": "xl"}], "margin": 10_000, "dwell": self.pick(&["0.05s", "2s"]),
            }]}}),
        }
    }

    /// Counters, totals, and the commands that take out or combine many members.
    fn sweep_command(&mut self) -> Value {
        let key = self.pick(SETS);
        let start = self.below(300);
        match self.below(6) {
            0 => json!({"bitmap_increment": {"key": COUNTER, "integer": start}}),
            1 => {
                let streams = [STREAMS[0], STREAMS[1]].map(|key| json!({"key": key, "after": ">"}));
                json!({"stream_fetch_group": {
                    "streams": streams, "group": self.pick(GROUPS), "consumer": "a", "total_limit": start, "total_bytes": 3000,
                }})
            }
            2 => {
                json!({"geo_remove": {"key": key, "range": {"ranks": {"start": start, "end": start + 20}}}})
            }
            3 => json!({"geo_combine": {
                "destination": SETS[1], "operation": "SET_OPERATION_UNION", "sources": [{"key": SETS[0]}],
            }}),
            _ => json!({"geo_combine": {
                "destination": key, "operation": 1 + self.below(2), "aggregate": "AGGREGATE_MAX",
                "sources": [{"key": SETS[0]}, {"key": SETS[1]}],
            }}),
        }
    }

    fn id_map_command(&mut self) -> Value {
        let bitmap = self.pick(BITMAPS);
        let map = self.pick(ID_MAPS);
        let ids = self.several(300, |it| format!("u{}", it.below(9000)).into());
        let inner = json!({"operation": 1 + self.below(3), "keys": BITMAPS[..2]});
        let not = json!({"operation": "BIT_OPERATION_NOT", "operands": [{"combination": inner}]});
        match self.below(12) {
            0..5 => {
                json!({"bitmap_set_bits": {"key": bitmap, "id_map": map, "ids": ids, "value": self.below(4) > 0}})
            }
            5..8 => json!({"bitmap_assign_offsets": {"key": map, "ids": ids}}),
            8 => {
                json!({"key_copy": {"key": ID_MAPS[0], "destination": ID_MAPS[1], "replace": true}})
            }
            9 => json!({"key_expire": {"key": ID_MAPS[1], "ttl": "0.2s"}}),
            10 => json!({"bitmap_list_bits": {"combination": not, "id_map": map, "limit": 50}}),
            _ => {
                json!({"bitmap_combine": {"operation": "BIT_OPERATION_AND", "operands": [{"key": BITMAPS[2]}, {"combination": not}], "destination": bitmap}})
            }
        }
    }

    fn key_command(&mut self) -> Value {
        let family = *[BITMAPS, SKETCHES, SETS, STREAMS].choose(&mut self.random).unwrap();
        let key = family[0];
        let destination = self.pick(&family[1..]);
        match self.below(8) {
            0 => json!({"key_delete": {"keys": [destination]}}),
            1 => {
                json!({"key_rename": {"key": destination, "destination": self.pick(&family[1..])}})
            }
            2..4 => json!({"key_copy": {"key": key, "destination": destination, "replace": true}}),
            4..6 => json!({"key_expire": {"key": destination, "ttl": "0.2s"}}),
            6 => json!({"key_persist": {"key": destination}}),
            _ => json!({"key_scan": {"limit": 4}}),
        }
    }

    fn string_command(&mut self) -> Value {
        let bitmap = self.pick(BITMAPS);
        let sketch = self.pick(SKETCHES);
        match self.below(6) {
            0..2 => json!({"bitmap_set_bits": {
                "key": bitmap, "value": self.below(4) > 0, "offsets": self.several(200, |it| it.below(300_000).into()),
            }}),
            2 => {
                json!({"bitmap_combine": {"operation": 1 + self.below(3), "keys": BITMAPS[..2], "destination": bitmap}})
            }
            3 => json!({"hyperloglog_merge": {"destination": sketch, "keys": SKETCHES}}),
            _ => {
                json!({"hyperloglog_add": {"key": sketch, "elements": self.several(90, |it| it.below(1 << 20).to_string().into())}})
            }
        }
    }

    fn position(&mut self) -> Value {
        json!({"longitude": f64::from(self.below(1000)) / 1000.0, "latitude": f64::from(self.below(1000)) / 1000.0})
    }

    /// About as large as a circular fence. Its ring often crosses itself.
    fn zone(&mut self) -> Value {
        let [west, south] = [(); 2].map(|()| f64::from(self.below(800)) / 1000.0);
        let corners =
            [(); 5].map(|()| [west, south].map(|it| it + f64::from(self.below(250)) / 1000.0));
        let positions = corners.map(|[x, y]| json!({"longitude": x, "latitude": y}));
        match self.below(3) {
            0 => {
                json!({"bounds": {"west": west, "south": south, "east": west + 0.15, "north": south + 0.15}})
            }
            1 => json!({"polygon": {"outer": {"positions": positions}}}),
            _ => {
                json!({"geojson": json!({"type": "Polygon", "coordinates": [corners]}).to_string()})
            }
        }
    }

    /// The first release has no such shapes, so `next` leaves these out.
    fn zone_command(&mut self) -> Value {
        let key = self.pick(SETS);
        let mut zone = self.zone();
        if self.below(2) == 0 {
            zone["key"] = key.into();
            return json!({"geo_search_store": {"destination": SETS[1], "search": zone}});
        }
        zone["name"] = self.below(9).to_string().into();
        zone["stream_key"] = self.pick(&["dead", "timed"]).into();
        json!({"geo_set_fences": {"key": key, "fences": [zone]}})
    }

    fn geo_command(&mut self) -> Value {
        let key = self.pick(SETS);
        let name = |it: &mut Self| Value::from(it.below(900).to_string());
        match self.below(7) {
            5 => json!({"geo_set_fences": {"key": key, "fences": [{
                "name": self.below(9).to_string(), "stream_key": self.pick(&["dead", "timed"]), "circle": {"center": self.position(), "radius": 9000},
            }]}}),
            6 => {
                json!({"geo_add": {"key": key, "members": self.several(60, |it| json!({"name": name(it), "position": it.position(), "ttl": "0.1s"}))}})
            }
            0 => json!({"geo_remove": {"key": key, "names": self.several(60, name)}}),
            1 => json!({"geo_search_store": {"destination": SETS[1], "search": {
                "key": key, "from_position": self.position(), "radius": 50_000, "limit": 300, "any": true,
            }}}),
            _ => {
                json!({"geo_add": {"key": key, "members": self.several(60, |it| json!({"name": name(it), "position": it.position()}))}})
            }
        }
    }

    fn entry(&mut self) -> Value {
        self.last_id += 1;
        let bytes = if self.below(50) == 0 { 30_000 } else { 60 };
        let text = "v".repeat(self.below(bytes) as usize);
        json!({"id": self.last_id.to_string(), "fields": [{"name": "order", "text": self.below(9).to_string()}, {"text": text}]})
    }

    /// The first stream is left to behave as in Redis.
    fn queue_command(&mut self) -> Value {
        let key = self.pick(&STREAMS[1..]);
        let group = self.pick(GROUPS);
        let ids = self.several(40, Self::id);
        let entries = json!([{"fields": [{"name": "order", "text": self.below(9).to_string()}]}]);
        match self.below(9) {
            0..2 => json!({"stream_set_group_policy": {"key": key, "group": group, "policy": {
                "ack_deadline": self.pick(&["0.03s", "0.3s"]), "backoff": {"initial": "0.01s"},
                "max_deliveries": 1 + self.below(3), "dead_letter_key": "dead", "max_pending": self.below(400),
                "order_by_field": self.pick(&["order", ""]), "idle_consumer_timeout": "1s",
            }}}),
            2 => json!({"stream_configure": {"key": key, "retention": {
                "max_bytes": 20_000 + self.below(900_000), "only_acknowledged": self.below(2) == 0, "refuse_when_full": self.below(4) == 0,
            }}}),
            3 => json!({"stream_extend": {"key": key, "group": group, "ids": ids}}),
            4 => {
                json!({"stream_nack": {"key": key, "group": group, "ids": ids, "delay": "0.05s", "reason": group}})
            }
            5 => {
                json!({"stream_redrive": {"key": key, "group": group, "dead_letter_key": "dead", "limit": 30}})
            }
            6 => {
                json!({"stream_add": {"key": "timed", "entries": entries, "deduplication": {"producer": group}}})
            }
            _ => {
                json!({"stream_add": {"key": "timed", "entries": entries, "delay": self.pick(&["0.02s", "0.4s"])}})
            }
        }
    }

    fn stream_command(&mut self) -> Value {
        let key = self.pick(STREAMS);
        let group = self.pick(GROUPS);
        let consumer = self.pick(&["a", "b", "c"]);
        let ids = self.several(40, Self::id);
        let references = self.below(4);
        let read = |after: &str, limit: u32, claim_idle: Option<&str>| {
            json!({"stream_fetch_group": {
                "streams": [{"key": key, "after": after}], "group": group, "consumer": consumer, "limit": limit, "claim_idle": claim_idle,
            }})
        };
        match self.below(32) {
            0..10 => json!({"stream_add": {"key": key, "entries": self.several(80, Self::entry)}}),
            10..15 => read(">", self.below(90), None),
            15 => read("0", 30, None),
            16 => read(">", 30, Some("0.05s")),
            17..20 => json!({"stream_ack": {"key": key, "group": group, "ids": ids}}),
            20 => {
                json!({"stream_ack_delete": {"key": key, "group": group, "ids": ids, "references": references}})
            }
            21 => {
                json!({"stream_nack": {"key": key, "group": group, "ids": ids, "mode": self.below(3)}})
            }
            22 => {
                json!({"stream_claim": {"key": key, "group": group, "consumer": consumer, "ids": ids}})
            }
            23 => {
                json!({"stream_auto_claim": {"key": key, "group": group, "consumer": consumer, "min_idle": "0.1s"}})
            }
            24..26 => json!({"stream_delete": {"key": key, "ids": ids, "references": references}}),
            26 => {
                json!({"stream_trim": {"key": key, "trim": {"max_length": self.below(3000), "limit": self.below(900), "references": references}}})
            }
            27..29 => {
                json!({"stream_create_group": {"key": key, "group": group, "start": self.id(), "create_stream": true}})
            }
            29 => json!({"stream_seek_group": {"key": key, "group": group, "start": self.id()}}),
            30 if self.below(4) == 0 => {
                json!({"stream_delete_group": {"key": key, "group": group}})
            }
            30 => {
                json!({"stream_delete_consumer": {"key": key, "group": group, "consumer": consumer}})
            }
            _ => json!({"stream_range": {"key": key, "start": self.id(), "limit": 20}}),
        }
    }
}

/// As `reads`, for what only `any` writes and the first release lacks.
pub fn later_reads() -> Vec<Value> {
    let reads = |key| [json!({"key_ttl": {"key": key}}), json!({"bitmap_list_ids": {"key": key}})];
    let details = |key| json!({"geo_scan": {"key": key, "limit": 10_000, "with_details": true}});
    let keys = [BITMAPS, SKETCHES, SETS, STREAMS, ID_MAPS].concat();
    let revisions = json!({"key_revisions": {"keys": keys}});
    let others = [revisions, json!({"bitmap_get_bytes": {"key": COUNTER}})];
    ID_MAPS.iter().flat_map(reads).chain(SETS.iter().map(details)).chain(others).collect()
}

/// The commands whose replies, unpaged, are the whole state.
pub fn reads() -> Vec<Value> {
    let ttls = [BITMAPS, SKETCHES, SETS, STREAMS]
        .concat()
        .into_iter()
        .map(|key| json!({"key_ttl": {"key": key}}));
    let strings =
        BITMAPS.iter().chain(SKETCHES).map(|key| json!({"bitmap_get_bytes": {"key": key}}));
    let sets = SETS.iter().map(|key| json!({"geo_scan": {"key": key, "limit": 10_000}}));
    let streams = STREAMS
        .iter()
        .chain(&["dead", "timed"])
        .map(|key| json!({"stream_info": {"key": key, "full": true, "limit": 0}}));
    ttls.chain(strings).chain(sets).chain(streams).collect()
}
