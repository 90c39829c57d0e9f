//! Bounds, wide and untidy polygons, and GeoJSON, in searches and as fences.

use std::f64::consts::TAU;

use base64::prelude::{BASE64_STANDARD, Engine};
use fourfold::api::{Fence, fence};
use prost::Message;
use serde_json::{Value, json};

use crate::support::{Client, Embedded, Standalone};

const PLACES: [(&str, f64, f64); 6] = [
    ("alaska", -170.0, 55.0),
    ("cairo", 31.0, 30.0),
    ("fiji", 179.0, -17.0),
    ("houston", -95.0, 30.0),
    ("samoa", -172.0, -14.0),
    ("tokyo", 140.0, 36.0),
];

fn position(longitude: f64, latitude: f64) -> Value {
    json!({"longitude": longitude, "latitude": latitude})
}

fn corners(west: f64, south: f64, east: f64, north: f64) -> Vec<[f64; 2]> {
    vec![[west, south], [east, south], [east, north], [west, north]]
}

fn ring(corners: &[[f64; 2]]) -> Value {
    json!({"positions": Vec::from_iter(corners.iter().map(|it| position(it[0], it[1])))})
}

fn polygon(corners: &[[f64; 2]]) -> Value {
    json!({"polygon": {"outer": ring(corners)}})
}

fn bounds(west: f64, south: f64, east: f64, north: f64) -> Value {
    json!({"bounds": {"west": west, "south": south, "east": east, "north": north}})
}

fn geojson(text: impl ToString) -> Value {
    json!({"geojson": text.to_string()})
}

fn with(mut shape: Value, fields: Value) -> Value {
    shape.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    shape
}

fn search(shape: &Value) -> Value {
    with(shape.clone(), json!({"key": "places"}))
}

fn set_fence(key: &str, shape: &Value) -> Value {
    let fence = with(shape.clone(), json!({"name": "zone", "stream_key": "events"}));
    json!({"key": key, "fences": [fence]})
}

async fn add_places(server: &Client, key: &str) {
    let members = PLACES.map(|(name, x, y)| json!({"name": name, "position": position(x, y)}));
    server.call("Geo/Add", json!({"key": key, "members": members})).await;
}

fn sorted(list: &Value, pointer: &str) -> String {
    let items = list.as_array().into_iter().flatten();
    let mut names = Vec::from_iter(items.map(|it| it.pointer(pointer).unwrap().as_str().unwrap()));
    names.sort_unstable();
    names.join(" ")
}

/// The places in each shape, by a search, by a stored one, and by a fence that has been saved and loaded.
async fn check_shapes(shapes: &[(Value, &str)]) {
    let server = Embedded::start().await;
    add_places(&server, "places").await;
    for (at, (shape, expected)) in shapes.iter().enumerate() {
        let found = server.call("Geo/Search", search(shape)).await;
        assert_eq!(sorted(&found["matches"], "/name"), *expected, "search {at}");
        server
            .call("Geo/SearchStore", json!({"destination": "kept", "search": search(shape)}))
            .await;
        let kept = server.call("Geo/List", json!({"key": "kept"})).await;
        assert_eq!(sorted(&kept["members"], "/name"), *expected, "stored search {at}");
        server.call("Geo/SetFences", set_fence(&at.to_string(), shape)).await;
    }
    let server = server.restart().await;
    for (at, (_, expected)) in shapes.iter().enumerate() {
        add_places(&server, &at.to_string()).await;
        let events = server.call("Stream/Range", json!({"key": "events"})).await;
        assert_eq!(sorted(&events["entries"], "/fields/3/text"), *expected, "fence {at}");
        server.call("Key/Delete", json!({"keys": ["events"]})).await;
    }
}

async fn check_refusals(reason: &str, shapes: &[(Value, &str)]) {
    let server = Embedded::start().await;
    for (shape, words) in shapes {
        for (method, request) in
            [("Geo/Search", search(shape)), ("Geo/SetFences", set_fence("places", shape))]
        {
            let status = server.refused(method, request, reason).await;
            assert!(status.message().contains(words), "{words}: {status}");
            assert!(status.message().len() < 500);
        }
    }
}

#[tokio::test]
async fn bounds_run_east_from_their_west() {
    check_shapes(&[
        (bounds(-100.0, 0.0, 100.0, 60.0), "cairo houston"),
        (bounds(100.0, 0.0, -100.0, 60.0), "alaska tokyo"),
        (bounds(170.0, -20.0, -171.0, 0.0), "fiji samoa"),
        (bounds(-180.0, -90.0, 180.0, 90.0), "alaska cairo fiji houston samoa tokyo"),
        (json!({"bounds": {"east": 40, "north": 40}}), "cairo"),
        (json!({"bounds": {}}), ""),
    ])
    .await;
}

#[tokio::test]
async fn an_edge_from_minus_180_to_180_spans_the_world() {
    let crossing_once = [
        [170.0, -20.0],
        [180.0, -20.0],
        [-180.0, -20.0],
        [-171.0, -20.0],
        [-171.0, 0.0],
        [170.0, 0.0],
    ];
    let world = corners(-180.0, -90.0, 180.0, 90.0);
    let holes = [corners(-180.0, 20.0, 180.0, 33.0), corners(170.0, -20.0, -171.0, 0.0)];
    check_shapes(&[
        (polygon(&world), "alaska cairo fiji houston samoa tokyo"),
        (polygon(&corners(180.0, 0.0, -180.0, 40.0)), "cairo houston tokyo"),
        (polygon(&[[-180.0, 0.0], [180.0, 60.0], [180.0, 70.0], [-180.0, 70.0]]), "alaska houston"),
        (
            json!({"polygon": {"outer": ring(&world), "holes": holes.map(|it| ring(&it))}}),
            "alaska tokyo",
        ),
        (polygon(&crossing_once), "fiji samoa"),
        (polygon(&corners(-135.5, 0.0, 135.0, 60.0)), "alaska tokyo"),
        (polygon(&corners(-96.0, 0.0, 83.9, 60.0)), "cairo houston"),
    ])
    .await;
}

#[tokio::test]
async fn rings_may_cross_and_stray() {
    let square = corners(20.0, 20.0, 40.0, 40.0);
    let stray = ring(&corners(130.0, 30.0, 150.0, 40.0));
    check_shapes(&[
        (polygon(&[[20.0, 20.0], [60.0, 40.0], [60.0, 20.0], [20.0, 40.0]]), "cairo"),
        (polygon(&[&square[..], &square[..]].concat()), ""),
        (polygon(&[[0.0, 0.0], [1.0, 1.0], [2.0, 2.0]]), ""),
        (json!({"polygon": {"outer": ring(&square), "holes": [stray]}}), "cairo tokyo"),
    ])
    .await;
}

#[tokio::test]
async fn geojson_is_taken_as_tools_save_it() {
    let egypt = corners(25.0, 22.0, 36.0, 32.0);
    let japan = corners(146.0, 30.0, 129.0, 46.0);
    let nile = corners(30.0, 29.0, 32.0, 31.0);
    let area = |rings: Value| json!({"type": "Polygon", "coordinates": rings});
    let feature = |geometry: Value| json!({"type": "Feature", "geometry": geometry, "properties": {"type": "Point", "coordinates": [1e9]}});
    let saved = "\u{feff}{\"crs\": {\"type\": \"name\"}, \"bbox\": [25, 22, 36, 32],\r\n \"coordinates\": [[
        [25, 22, 7], [25, 22, 7, 1], [3.6e1, 22, null], [36, 32.0], [25, 32], [25, 22]], [], [[1, 1], [1, 1]]
        ], \"type\": \"Polygon\"}\n";
    check_shapes(&[
        (geojson(saved), "cairo"),
        (geojson(area(json!([corners(-100.0, 0.0, 100.0, 60.0)]))), "cairo houston"),
        (geojson(area(json!([corners(170.0, -90.000_000_01, 180.000_000_000_000_06, 0.0)]))), "fiji"),
        (geojson(feature(area(json!([egypt, nile])))), ""),
        (geojson(json!({"type": "MultiPolygon", "coordinates": [[egypt], [], [nile], [japan]]})), "cairo tokyo"),
        (
            geojson(json!({"type": "FeatureCollection", "features": [
                feature(Value::Null),
                feature(area(json!([japan]))),
                feature(json!({"type": "GeometryCollection", "geometries": [area(json!([])), area(json!([nile]))]})),
            ]})),
            "cairo tokyo",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_shape_that_is_no_area_is_refused_with_the_cause() {
    let area = |rings: &str| geojson(format!(r#"{{"type":"Polygon","coordinates":{rings}}}"#));
    check_refusals(
        "INVALID_ARGUMENT",
        &[
            (
                polygon(&corners(-100.0, 0.0, 100.0, 60.0)),
                "outer.positions[0] starts an edge from longitude -100 to 100",
            ),
            (
                polygon(&corners(-90.0, 0.0, 90.0, 60.0)),
                "add a position between them, or use bounds",
            ),
            (polygon(&corners(-135.0, 0.0, 135.0, 60.0)), "ambiguous"),
            (polygon(&[[-100.0, 0.0], [0.0, 9.0], [100.0, 0.0]]), "positions[2] starts an edge"),
            (polygon(&corners(0.0, 0.0, 1.0, 90.5)), "positions[2].latitude is 90.5"),
            (bounds(0.0, 2.0, 1.0, 1.0), "bounds.south is 2.0, which is above"),
            (bounds(170.0, 0.0, 190.0, 1.0), "bounds.east is 190.0"),
            (json!({"bounds": {"north": "NaN"}}), "bounds.north is NaN"),
            (geojson(""), "geojson is not JSON"),
            (geojson("POLYGON((0 0, 1 0, 0 1, 0 0))"), "is not JSON"),
            (geojson(r#"{"type":"Polygon","coordinates":[[[0,0],[1,0],[0,1]]]} {}"#), "trailing"),
            (geojson(json!("x".repeat(9000))), "a string is out of place"),
            (geojson(r#"{"geometry":"#.repeat(9000)), "recursion limit"),
            (geojson("{}"), "has no \"type\""),
            (geojson(r#"{"type":"Point","coordinates":[1,2]}"#), "a Point has no inside"),
            (
                geojson(r#"{"type":"MultiLineString","coordinates":[[[0,0],[1,0],[0,1]]]}"#),
                "has no inside",
            ),
            (geojson(r#"{"type":"Topology","arcs":[]}"#), "TopoJSON"),
            (geojson(r#"{"type":"Feature","geometry":null}"#), "has no ring"),
            (area("[[0,0],[1,0],[0,1]]"), "a Polygon needs"),
            (area("[[[0,0],[1,0],[0,1]],[0,0]]"), "uneven"),
            (area("[[[0,0],[1],[0,1]]]"), "needs a longitude and a latitude"),
            (area("[[[0,0],[null,1],[0,1]]]"), "needs a longitude and a latitude"),
            (area("[[[0,0],[1,0],[0,1e999]]]"), "out of range"),
            (area("[[[500000,4649776],[1,0],[0,1]]]"), "looks projected"),
            (area("[[[36,140],[1,0],[0,1]]]"), "longitude must come first"),
            (area("[[[0,0],\n[190,0],[0,1]]]"), "antimeridian, at line 2"),
        ],
    )
    .await;
}

fn circle(positions: usize, [x, y]: [f64; 2], radius: f64) -> Vec<[f64; 2]> {
    let angles = (0..positions).map(|step| TAU * step as f64 / positions as f64);
    angles.map(|angle| [x + radius * angle.cos(), y + radius * angle.sin()]).collect()
}

/// As a polygon and as GeoJSON. The first hole is around Cairo.
fn large(positions: usize, holes: usize) -> [Value; 2] {
    let mut rings = vec![circle(positions - 4 * holes, [90.0, 0.0], 80.0)];
    let place = |hole: usize| [31.0 + (hole % 64) as f64, 30.0 - (hole / 64) as f64];
    rings.extend((0..holes).map(|hole| circle(4, place(hole), 0.3)));
    let holes = Vec::from_iter(rings[1..].iter().map(|it| ring(it)));
    [
        json!({"polygon": {"outer": ring(&rings[0]), "holes": holes}}),
        geojson(json!({"type": "Polygon", "coordinates": rings})),
    ]
}

#[tokio::test]
async fn the_largest_zones_are_taken() {
    check_shapes(&large(250_000, 4096).map(|shape| (shape, "tokyo"))).await;
}

#[tokio::test]
async fn larger_zones_are_refused() {
    check_refusals("TOO_LARGE", &large(250_001, 0).map(|it| (it, "limit of 250000"))).await;
    check_refusals("TOO_LARGE", &large(20_000, 4097).map(|it| (it, "4097 holes"))).await;
}

#[tokio::test]
async fn a_fence_too_large_to_list_is_read_in_pieces() {
    let server = Embedded::start().await;
    let [as_polygon, as_geojson] = large(70_000, 0);
    let small = with(bounds(1.0, 2.0, 3.0, 4.0), json!({"name": "small", "stream_key": "events"}));
    server.call("Geo/SetFences", json!({"key": "k", "fences": [small]})).await;
    server.call("Geo/SetFences", set_fence("k", &as_geojson)).await;

    let piece = |start: &Value| json!({"key": "k", "name": "zone", "start": start});
    let mut whole = Vec::new();
    let mut start = json!(0);
    let mut checksums = Vec::new();
    while !start.is_null() {
        let reply = server.call("Geo/GetFence", piece(&start)).await;
        whole.extend(BASE64_STANDARD.decode(reply["data"].as_str().unwrap()).unwrap());
        checksums.push(reply["checksum"].clone());
        start = reply["next_start"].clone();
    }
    assert_eq!(checksums, vec![json!(crc32fast::hash(&whole)); 3]);
    let text = as_geojson["geojson"].as_str().unwrap().into();
    assert!(Fence::decode(&*whole).unwrap().area == Some(fence::Area::Geojson(text)));

    let omitted =
        json!({"name": "zone", "stream_key": "events", "omitted_bytes": whole.len().to_string()});
    let listed = server.call("Geo/ListFences", json!({"key": "k"})).await;
    assert_eq!(listed["fences"], json!([small, omitted]));
    let again = json!({"key": "k", "fences": [omitted]});
    let status = server.refused("Geo/SetFences", again, "INVALID_ARGUMENT").await;
    assert!(status.message().contains("fences[0].omitted_bytes is output only"), "{status}");

    // A batch has one reply's room for all of its pieces.
    let commands = vec![json!({"geo_get_fence": piece(&json!(5))}); 5];
    let batch = server.call("Batch/Execute", json!({"commands": commands})).await;
    assert!(batch.to_string().len() < 2 << 20);
    assert!(batch["results"][4].to_string().contains(r#""next_start":"5""#));

    server.call("Geo/SetFences", set_fence("k", &as_polygon)).await;
    let replaced = server.call("Geo/GetFence", piece(&json!(2 << 20))).await;
    assert!(replaced["checksum"].is_number() && replaced["checksum"] != checksums[0]);
    let listed = server.call("Geo/ListFences", json!({"key": "k", "start": "zone"})).await;
    assert!(
        listed["fences"][0]["polygon"].is_null()
            && listed["fences"][0]["omitted_bytes"].is_string()
    );
    server.refused("Geo/GetFence", json!({"key": "k", "name": "other"}), "NO_SUCH_FENCE").await;
}

#[tokio::test]
async fn a_fence_is_held_to_the_memory_that_its_index_takes() {
    let server = Embedded::with(|it| it.max_memory = 4 << 20).await;
    // The text of the larger has under 0.5 MiB.
    let islands = |count: usize| {
        let parts = vec![[[[0, 0], [1, 0], [0, 1]]]; count];
        set_fence("k", &geojson(json!({"type": "MultiPolygon", "coordinates": parts})))
    };
    server.refused("Geo/SetFences", islands(20_000), "OOM").await;
    server.check("Geo/SetFences", islands(2000), json!({"added": "1"})).await;
}

#[test]
fn bypolygon_has_the_same_wide_edges() {
    let server = Standalone::start(&[]);
    let replies = server.resp().pipeline(
        "GEOADD g 0 30 greenwich 170 -30 south
         GEOSEARCH g BYPOLYGON 4 -180 0 180 0 180 90 -180 90
         GEOSEARCHSTORE kept g BYPOLYGON 4 -180 -90 180 -90 180 90 -180 90
         GEOSEARCH g BYPOLYGON 4 -100 0 100 0 100 60 -100 60",
    );
    assert_eq!(replies[1..3], [json!(["greenwich"]), json!(2)]);
    assert!(replies[3]["error"].as_str().unwrap().contains("ambiguous"));
}
