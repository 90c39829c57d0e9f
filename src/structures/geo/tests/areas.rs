//! Polygons, fences and the ellipsoid, against measuring every member.

use std::sync::Arc;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::structures::geo::*;

fn at(longitude: f64, latitude: f64) -> Point {
    Point { longitude: (longitude + 540.0) % 360.0 - 180.0, latitude: latitude.clamp(-85.0, 85.0) }
}

/// Members around a place that is often on the antimeridian, or near a pole.
fn scene(seed: u64) -> (ChaCha8Rng, (f64, f64), GeoSet) {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let center = [(179.5, 0.0), (-180.0, 60.0), (10.0, 80.0), (-70.0, -30.0)][seed as usize % 4];
    let mut set = GeoSet::default();
    for name in 0..400 {
        let point = at(
            center.0 + random.random_range(-6.0..6.0),
            center.1 + random.random_range(-6.0..6.0),
        );
        set.insert(&name.to_string(), point.score(), Default::default());
    }
    (random, center, set)
}

fn members(set: &GeoSet) -> impl Iterator<Item = (&str, Point)> {
    set.scan_from(0).map(|(_, member)| (member.name(), Point::from_score(member.score())))
}

/// A ring that is seen whole from the origin, so it cannot cross itself.
fn star(random: &mut impl Rng, radii: std::ops::Range<f64>) -> Vec<(f64, f64)> {
    let corner = |step: u8| {
        let angle = f64::from(step * 3).to_radians() * 10.0;
        let radius = random.random_range(radii.clone());
        (radius * angle.cos(), radius * angle.sin())
    };
    (0..12).map(corner).collect()
}

fn crosses_oddly(ring: &[(f64, f64)], (x, y): (f64, f64)) -> bool {
    let edges = ring.iter().zip(ring.iter().cycle().skip(1));
    edges
        .filter(|(a, b)| (a.1 > y) != (b.1 > y) && x < a.0 + (y - a.1) / (b.1 - a.1) * (b.0 - a.0))
        .count()
        % 2
        == 1
}

#[test]
fn a_polygon_with_a_hole_holds_what_counting_crossings_says() {
    for seed in 0..60 {
        let (mut random, center, set) = scene(seed);
        let outer = star(&mut random, 2.5..4.9);
        let hole = star(&mut random, 0.5..2.0);
        let placed = |ring: &[(f64, f64)]| {
            let points = ring.iter().map(|it| at(center.0 + it.0, center.1 + it.1));
            Vec::from_iter(points.map(|it| [it.longitude, it.latitude]))
        };
        let polygon = Polygon::new(&placed(&outer), &[placed(&hole)]).unwrap();
        assert!(polygon.is_simple());

        let search = Search {
            center: polygon.middle(),
            shape: Shape::Polygon(&polygon),
            order: Order::Nearest,
            limit: 999,
            after: None,
            visits_left: None,
            filter: Filter::NONE,
        };
        let mut found: Vec<&str> = set.search(&search).iter().map(|it| it.member.name()).collect();
        let is_inside = |point: Point| {
            let offset = (at(point.longitude - center.0, 0.0).longitude, point.latitude - center.1);
            crosses_oddly(&outer, offset) && !crosses_oddly(&hole, offset)
        };
        let mut expected: Vec<&str> =
            members(&set).filter(|it| is_inside(it.1)).map(|it| it.0).collect();
        found.sort_unstable();
        expected.sort_unstable();
        assert!(found == expected && !found.is_empty(), "seed {seed}");
    }
}

#[test]
fn pages_on_the_ellipsoid_are_those_of_measuring_everything() {
    for seed in 0..24 {
        let (mut random, center, set) = scene(seed);
        let center = at(center.0, center.1);
        let radius_m = random.random_range(1e5..7e5);
        let mut expected: Vec<_> = members(&set)
            .map(|(name, it)| (center.geodesic_m(it), name))
            .filter(|it| it.0 <= radius_m)
            .collect();
        let (order, sign) =
            if seed % 3 == 0 { (Order::Farthest, -1.0) } else { (Order::Nearest, 1.0) };
        expected.sort_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0)).then(a.1.cmp(b.1)));

        let mut found: Vec<(f64, &str)> = Vec::new();
        loop {
            let search = Search {
                center,
                shape: Shape::Circle { radius_m },
                order,
                limit: 7,
                after: found.last().copied(),
                visits_left: None,
                filter: Filter::NONE,
            };
            let page = set.search_on_ellipsoid(&search);
            found.extend(page.iter().map(|it| (it.distance_m, it.member.name())));
            if page.len() < 7 {
                break;
            }
        }
        assert_eq!(found, expected, "seed {seed}");
    }
    // A degree of the equator, from the ellipsoid's radius of 6,378,137 m.
    assert!((at(0.0, 0.0).geodesic_m(at(1.0, 0.0)) - 111_319.490_8).abs() < 1e-3);
}

#[test]
fn the_fences_around_a_point_are_those_that_hold_it() {
    for seed in 0..12 {
        let (mut random, _, set) = scene(seed);
        let mut fences = Fences::default();
        let mut circles = std::collections::BTreeMap::new();
        for (_, center) in members(&set).take(150) {
            let name = random.random_range(0..60).to_string();
            let radius_m = 10_f64.powf(random.random_range(3.0..7.5));
            let area = Area::Circle { center, radius_m };
            let fence = Fence {
                name: name.as_str().into(),
                stream_key: "s".into(),
                area,
                filter: Filter::default(),
                margin_m: 0.0,
                dwell_ms: None,
                definition: Default::default(),
            };
            assert_eq!(
                fences.put(&name, Some(Arc::new(fence))).is_none(),
                circles.insert(name, (center, radius_m)).is_none()
            );
            let removed = random.random_range(0..200).to_string();
            assert_eq!(fences.put(&removed, None).is_some(), circles.remove(&removed).is_some());
        }
        for (_, point) in members(&set) {
            let expected = circles
                .iter()
                .filter(|(_, (center, radius_m))| center.distance_m(point) <= *radius_m);
            let around = fences.near(point).filter(|it| it.area.is_within(point, 0.0));
            assert!(around.map(|it| it.name.as_str()).eq(expected.map(|it| it.0)), "seed {seed}");
        }
    }
}
