//! What rows become, in each family.

use std::collections::{BTreeMap, BTreeSet};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::bench::Bench;

#[tokio::test(flavor = "multi_thread")]
async fn a_year_of_sign_ins_in_any_order_is_one_command() {
    let bench = Bench::start();
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut model: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let mut file = String::from("user,at\n");
    for _ in 0..12_000 {
        let day =
            format!("2025-{:02}-{:02}", random.random_range(1..=12), random.random_range(1..=28));
        // As floats, these would all be the same few numbers.
        let user = (1_234_567_890_123_456_001_u64 + random.random_range(0..500)).to_string();
        file += &format!("{user},{day} 23:59:59\n");
        model.entry(day).or_default().insert(user);
    }
    bench.write("year.csv", file);
    let out = bench.ok("load bits in:{day} year.csv --id-map users --id user --date at", "");
    assert_eq!(out, "12000 rows loaded\n");

    let client = bench.server.client().await;
    for (day, users) in &model {
        let page = client
            .call("Bitmap/ListBits", json!({"key": format!("in:{day}"), "id_map": "users"}))
            .await;
        assert_eq!(
            &serde_json::from_value::<BTreeSet<String>>(page["ids"].clone()).unwrap(),
            users
        );
    }
    assert_eq!(bench.ask("DBSIZE"), model.len() + 1);
}

#[test]
fn a_key_takes_the_day_of_the_stated_zone_and_format() {
    let bench = Bench::start();
    let key_of = |date: &str, flags: &str| {
        bench.ok(format!("load bits {flags}").trim(), format!("offset;date;shop\n1;{date};eu\n"));
        let keys = bench.ask("SCAN 0 COUNT 1000");
        bench.ask("FLUSHALL");
        keys[1][0].as_str().unwrap().to_owned()
    };
    assert_eq!(key_of("2024-03-01T02:00:00Z", "{day}"), "2024-03-01");
    assert_eq!(key_of("2024-03-01T02:00:00Z", "{day} --time-zone America/New_York"), "2024-02-29");
    assert_eq!(key_of("2024-03-01 02:00:00", "{day} --time-zone America/New_York"), "2024-03-01");
    assert_eq!(
        key_of("2024-03-01 02:00", "{hour} --key-time-zone America/New_York"),
        "2024-02-29T21"
    );
    assert_eq!(key_of("2024-03-01", "{day} --key-time-zone America/New_York"), "2024-03-01");
    assert_eq!(key_of("2024/03/01 00:30:00 +0100", "{month}"), "2024-02");
    assert_eq!(key_of("2024-12-30 10:00:00 UTC", "{{a}}:{column:shop}:{week}"), "{a}:eu:2025-W01");
    assert_eq!(key_of("01/02/2024", "{day} --time-format %d/%m/%Y"), "2024-02-01");
    assert_eq!(key_of("01/02/2024", "{%m%d} --time-format %m/%d/%Y"), "0102");
    assert_eq!(key_of("1709251199.9", "{day} --time-format unix"), "2024-02-29");
    assert_eq!(key_of("1709251200000", "{day} --time-format unix-ms"), "2024-03-01");

    let refused = |date: &str, flags: &str, message: &str| {
        bench.fails(
            &format!("load bits {{day}}{flags}"),
            format!("offset,date\n1,{date}"),
            message,
        );
    };
    refused(
        "01/02/2024",
        "",
        "line 2, column 2 (\"date\"): \"01/02/2024\" does not begin as 2026-01-31",
    );
    refused("45352", "", "is a number");
    refused("2023-02-29", "", "is no time in ISO 8601");
    refused("01/02/24", " --time-format %d/%m/%Y", "use %y");
    refused("1709251200000", " --time-format unix", "smaller unit");
    refused("2024-10-27 02:30", " --time-zone Europe/Berlin --key-time-zone UTC", "twice or never");
    bench.fails("load bits plain --date at", "", "--date needs a key with a place for it");
    assert_eq!(bench.ask("DBSIZE"), 0);
}

#[test]
fn ids_keep_every_digit_and_ruined_ones_are_refused() {
    let bench = Bench::start();
    let ids = "{\"user\":{\"id\":1234567890123456789}}\n{\"user\":{\"id\":123456789012345678901}}";
    bench.ok("load ids users --format jsonl --id user.id", ids);
    let exported = "id,offset\n1234567890123456789,0\n123456789012345678901,1\n";
    assert_eq!(bench.ok("export users", ""), exported);

    for family in ["ids users", "bits b --id-map users", "sketch s", "bits b --offset id"] {
        bench.fails(
            &format!("load {family}"),
            "id\n1.23457E+18",
            "a spreadsheet has rounded the ID",
        );
    }
    bench.fails("load ids users --format jsonl", "{\"id\":1.2e18}", "floating-point");
    bench.fails("load bits b", "offset\n1234567890123456789", "give --id-map");
    bench.fails("load bits b", "offset\n1.000", "digits alone");
    assert_eq!(bench.ok("export users", ""), exported);

    bench.fails(
        "load ids users",
        "id,offset\nnew,0",
        "line 2: the ID has offset 2 in the map, and 0",
    );
    bench.ok("load ids odd --verbatim", "id\n1.5E+3");
    assert_eq!(bench.ok("export odd", ""), "id,offset\n'1.5E+3,0\n");
}

#[test]
fn bits_are_set_and_cleared_in_order_and_sketches_add_up() {
    let bench = Bench::start();
    bench.ok(
        "load bits b --columns n,on --offset n --bit on --key-ttl 1h",
        "1,1\n2,TRUE\n1,0\n3,0\n3,1",
    );
    assert_eq!(bench.ok("export b", ""), "offset\n2\n3\n");
    assert!(bench.ask("TTL b").as_i64().unwrap() > 3000);

    bench.ok("load sketch uv --element who", "who\nann\nbo\nann\n");
    bench.ask("PFADD other ann cy");
    bench.ok("load sketch other", bench.ok("export uv", ""));
    assert_eq!(
        [bench.ask("PFCOUNT uv"), bench.ask("PFCOUNT other"), bench.ask("DBSIZE")],
        [2, 3, 3]
    );
    bench.fails("load sketch b", "id\nx", "line 2: ");
}

#[tokio::test(flavor = "multi_thread")]
async fn members_have_attributes_and_times() {
    let bench = Bench::start();
    let cars = "car,lng,lat,class,Last Seen,lasts\n\
                a,-73.98,40.75,xl,2026-01-01 10:00:05,\n\
                a,10,10,s,2026-01-01 10:00:01,\n\
                b,2.35,48.85,,,1h\n";
    let flags = "--name car --attributes class --observed-time last_seen --ttl-column lasts";
    bench.ok(&format!("load members cars {flags} --time-zone Europe/Paris"), cars);
    let points = r#"{"features":[{"type":"Feature","id":7,"properties":{"class":"m"},
        "geometry":{"coordinates":[13.4,52.5,34],"type":"Point"}}],"type":"FeatureCollection"}"#;
    bench.ok("load members cars --format geojson --name id --attributes class", points);

    let client = bench.server.client().await;
    let get = json!({"key": "cars", "names": ["a", "b", "7"], "with_attributes": true});
    let found = client.call("Geo/Get", get).await["locations"].take();
    let longitudes =
        [0, 1, 2].map(|it| format!("{:.2}", found[it]["position"]["longitude"].as_f64().unwrap()));
    assert_eq!(longitudes, ["-73.98", "2.35", "13.40"]);
    assert_eq!(
        [0, 1, 2].map(|it| found[it]["attributes"]["class"].as_str()),
        [Some("xl"), None, Some("m")]
    );
    assert_eq!([0, 1, 2].map(|it| found[it].to_string().contains("xpire")), [false, true, false]);
    assert!(found[0].to_string().contains("2026-01-01T09:00:05Z"));

    let gone = "name,lon,lat,expire_time\nc,1,1,2001-01-01T00:00:00Z";
    assert_eq!(bench.ok("load members cars", gone), "0 rows loaded, 1 expired already\n");
    bench.fails(
        "load members cars",
        "name,lon,lat\nc,35.6,139.7",
        "column 3 (\"lat\"): \"139.7\" is not a latitude",
    );
    bench.fails("load members cars --attributes clas", "name,lon,lat\nc,1,1", "no column \"clas\"");
    bench.write("typo.geojson", points);
    bench.fails(
        "load members m typo.geojson --name id --attributes clas",
        "",
        "no row has the column \"clas\"",
    );
    assert_eq!([bench.ask("ZCARD cars"), bench.ask("EXISTS m")], [3, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn fences_come_from_geojson_and_report_crossings() {
    let bench = Bench::start();
    let square = |x: i32| json!([[[x, 0], [x + 1, 0], [x + 1, 1], [x, 1], [x, 0]]]);
    let feature = |name: &str, geometry| json!({"type": "Feature", "properties": {"NAME": name}, "geometry": geometry});
    let islands =
        feature("islands", json!({"type": "MultiPolygon", "coordinates": [square(0), square(5)]}));
    let depot = feature("depot", json!({"type": "Point", "coordinates": [20, 20]}));
    let collection =
        |features| format!("{:#}", json!({"type": "FeatureCollection", "features": features}));
    bench.write("zones.geojson", collection([&islands, &depot]));
    bench.write("twice.geojson", collection([&islands, &islands]));

    bench.fails("load fences cars zones.geojson", "", "line 3, element 1: a fence needs a stream");
    bench.fails(
        "load fences cars zones.geojson --stream-key e",
        "",
        "element 2: a point needs a radius",
    );
    bench.fails("load fences cars twice.geojson --stream-key e", "", "also named \"islands\"");
    bench.ok(
        "load fences cars zones.geojson --stream-key e --radius 500 --margin 20 --dwell 5m",
        "",
    );
    let expected = json!({"fences": [
        {"name": "depot", "circle": {"radius": 500.0}, "margin": 20.0, "dwell": "300s"},
        {"name": "islands", "margin": 20.0, "dwell": "300s"},
    ]});
    bench.server.client().await.check("Geo/ListFences", json!({"key": "cars"}), expected).await;
    bench.ask("GEOADD cars 5.5 0.5 in 3 0.5 out");
    let events = bench.entries("e");
    assert!(events.len() == 1 && events[0].contains("fence islands member in "), "{events:?}");

    let circle = "name;lon;lat;radius\nx;1;1;1.500";
    bench.fails("load fences more --stream-key e", circle, "Give --decimal point or comma");
    bench.ok("load fences more --stream-key e --decimal comma", circle);
    assert!(bench.ok("export more --fences", "").ends_with(",1500\n"));
}

#[test]
fn columns_become_fields() {
    let bench = Bench::start();
    bench.ok("load stream a", "id,note,id\n7,,8\n9, x ,1.2E+5");
    assert_eq!(bench.entries("a"), ["id 7 note  id 8", "id 9 note  x  id 1.2E+5"]);
    bench.ok(
        "load stream b --format jsonl",
        r#"{"z":1.10,"a":null,"o":{"k": [1, "a \" b"]},"t":true}"#,
    );
    assert_eq!(bench.entries("b"), [r#"z 1.10 o {"k":[1,"a \" b"]} t true"#]);

    bench.ok("load stream c --id at --fields y,x", "at,x,y,z\n5,1,2,3\n5-1,4,5,6\n9-*,7,8,9");
    assert_eq!(bench.ok("export c", ""), "_id,y,x\n5-0,2,1\n5-1,5,4\n9-0,8,7\n");
    bench.fails("load stream c", "_id,x\n6-0,1", "give --new-ids");
    bench.ok("load stream c --new-ids", "_id,x\n6-0,1");
    assert_eq!(bench.entries("c")[3..], ["x 1"]);
    bench.fails("load stream d --id at", "at,x\n5,1\n4,1", "line 3: the entry ID 4-0 is not above");
    bench.fails("load stream e", "1001,paid\n1002,paid", "the header looks like a row of values");
    bench.fails("load stream e", format!("a\n{}", "x".repeat(2 << 20)), "line 2: fields has");
}
