//! What stored zones mean, and what they are taken to cost.

use super::areas::Zone;
use super::{effort_to_move, geojson};
use crate::api::*;
use crate::engine::effort::Effort;
use crate::format::proposal::Action;
use crate::format::{Proposal, Version};
use crate::structures::geo::{GeoSet, Notice, Point};

fn ring(corners: impl IntoIterator<Item = [f64; 2]>) -> Ring {
    let position = |[x, y]: [f64; 2]| Position { longitude: Some(x), latitude: Some(y) };
    Ring { positions: corners.into_iter().map(position).collect() }
}

fn polygon(corners: impl IntoIterator<Item = [f64; 2]>) -> Polygon {
    Polygon { outer: Some(ring(corners)), holes: Vec::new() }
}

fn square([x, y]: [f64; 2], side: f64) -> [[f64; 2]; 4] {
    [[x, y], [x + side, y], [x + side, y + side], [x, y + side]]
}

fn circle(positions: u32) -> Polygon {
    let angle = |step| std::f64::consts::TAU * f64::from(step) / f64::from(positions);
    polygon((0..positions).map(angle).map(|it| [9.0 * it.cos(), 9.0 * it.sin()]))
}

fn fence(polygon: Polygon) -> Fence {
    Fence { area: Some(fence::Area::Polygon(polygon)), ..Fence::default() }
}

#[test]
fn a_stored_polygon_keeps_the_meaning_that_the_first_release_gave_it() {
    let south = [[170.0, 0.0], [180.0, 0.0], [-180.0, 0.0], [-170.0, 0.0]];
    let north = south.into_iter().rev().map(|[x, _]| [x, 9.0]);
    let crossing_twice = polygon(south.into_iter().chain(north));
    let wide = polygon([[-100.0, 0.0], [100.0, 0.0], [100.0, 9.0], [-100.0, 9.0]]);
    for stored in [crossing_twice, wide] {
        let built = Zone::Polygon(&stored).built().unwrap();
        let holds = |longitude| built.contains(Point { longitude, latitude: 5.0 });
        assert_eq!([0.0, 175.0, -175.0].map(holds), [false, true, true]);
    }
}

#[test]
fn a_cluster_of_the_first_version_logs_only_polygons_that_it_reads_alike() {
    let with_holes = |count: u8, west: f64| {
        let hole = |at| ring(square([west + f64::from(at) / 10.0, 0.0], 0.05));
        Polygon { holes: (0..count).map(hole).collect(), ..circle(9) }
    };
    let mut world = polygon([[-180.0, 0.0], [180.0, 0.0], [180.0, 9.0], [-180.0, 9.0]]);
    world.span_world();
    for (case, (polygon, fits)) in [
        (circle(16_384), true),
        (circle(16_385), false),
        (with_holes(64, 0.0), true),
        (with_holes(65, 0.0), false),
        (with_holes(1, 50.0), false),
        (polygon([[179.0, 0.0], [-179.0, 0.0], [179.0, 1.0]]), true),
        (polygon(square([0.0, 85.0], 1.0)), false),
        (polygon([square([0.0; 2], 1.0); 2].concat()), false),
        (world, false),
    ]
    .into_iter()
    .enumerate()
    {
        let shape = Some(search_request::Shape::Polygon(polygon.clone()));
        let search = SearchRequest { shape, ..Default::default() };
        let commands: [Command; 3] = [
            SetFencesRequest { fences: vec![fence(polygon)], ..Default::default() }.into(),
            SearchStoreRequest { search: Some(search.clone()), ..Default::default() }.into(),
            search.into(),
        ];
        for command in commands {
            let mut proposal =
                Proposal { action: Some(Action::Command(Box::new(command))), ..Default::default() };
            assert_eq!(Version::CURRENT.fit(&mut proposal), Ok(()));
            let refusal = Version::FIRST.fit(&mut proposal).err().map(|it| it.reason);
            assert_eq!(refusal, (!fits).then_some(Reason::UpgradePending), "case {case}");
        }
    }
}

#[test]
fn a_large_fence_is_long_to_build_and_quick_to_test() {
    let outline = circle(250_000);
    assert!(Zone::Polygon(&outline).effort() > Effort::SHORT_WRITE);
    let mut set = GeoSet::default();
    set.change_fence("", fence(outline).built().ok(), Notice::Silence, 0, |_| {});
    assert!(effort_to_move(&set, 1000) <= Effort::SHORT_WRITE);
    // Each position has 20 bytes in the definition, 16 in its ring and 8 in the index.
    assert_eq!(set.fence_bytes() / 250_000, 44);

    // These edges lie on each other, so a move on to them looks at them all.
    let zigzag = (0..250_000).map(|step| [f64::from(step % 2); 2]);
    set.change_fence("", fence(polygon(zigzag)).built().ok(), Notice::Silence, 0, |_| {});
    assert!(effort_to_move(&set, 2) > Effort::SHORT_WRITE);
}

/// Without serde_json's `float_roundtrip`, some of these are off in their last bit.
#[test]
fn coordinates_are_rounded_correctly() {
    let corners = Vec::from_iter((1..2000).map(|it| [179.0 / f64::from(it), f64::from(it) / 23.3]));
    let text = format!(r#"{{"type":"Polygon","coordinates":[{corners:?}]}}"#);
    assert!(geojson::read(&text, usize::MAX).unwrap() == [[corners]]);
}
