//! The edge index, against looking at every edge.

use std::f64::consts::TAU;

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rstar::{Envelope, RTreeObject};

use super::at;
use crate::structures::geo::ring::{Extent, VISITS};
use crate::structures::geo::*;

/// Corners are on a grid, so that the model is exact and points are often on edges and corners.
type Grid = [i64; 2];

const STEPS_PER_DEGREE: f64 = 8.0;

fn wrapped(longitude: f64) -> f64 {
    longitude - 360.0 * (longitude / 360.0).round()
}

fn placed([x, y]: Grid, origin: f64) -> Corner {
    [wrapped(origin + x as f64 / STEPS_PER_DEGREE), y as f64 / STEPS_PER_DEGREE]
}

fn point([longitude, latitude]: Corner) -> Point {
    at(longitude, latitude)
}

/// It repeats corners, doubles back and crosses itself.
fn scribble(random: &mut impl Rng) -> Vec<Grid> {
    let stride = random.random_range(1..12);
    let mut corner = [0; 2].map(|_| random.random_range(-20..=20_i64));
    let length = [3, 4, 16, 17, 33, 150][random.random_range(0..6)];
    let step = |_| {
        corner = corner.map(|it| (it + random.random_range(-stride..=stride)).clamp(-20, 20));
        corner
    };
    (0..length).map(step).collect()
}

fn part_holds(rings: &[Vec<Grid>], [x, y]: Grid) -> bool {
    let mut is_inside = false;
    for (a, b) in rings.iter().flat_map(|ring| ring.iter().circular_tuple_windows()) {
        let cross = (b[0] - a[0]) * (y - a[1]) - (b[1] - a[1]) * (x - a[0]);
        if cross == 0 && (a[0] - x) * (b[0] - x) <= 0 && (a[1] - y) * (b[1] - y) <= 0 {
            return true;
        }
        // The ray goes north, where the index's goes east.
        is_inside ^= (a[0] > x) != (b[0] > x) && (cross < 0) == (a[0] < b[0]);
    }
    is_inside
}

/// Half are one part across the antimeridian, and half are several parts elsewhere.
fn scene(seed: u64) -> (ChaCha8Rng, Vec<Vec<Vec<Grid>>>, f64, Polygon) {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let origin = [180.0, 12.0, -179.0, -177.5][seed as usize % 4];
    let is_one_part = seed.is_multiple_of(2);
    let mut parts = Vec::new();
    for _ in 0..if is_one_part { 1 } else { random.random_range(1..5) } {
        let rings = [1, 2, 3, 12][random.random_range(0..4)];
        parts.push(Vec::from_iter((0..rings).map(|_| scribble(&mut random))));
    }
    let place = |ring: &Vec<Grid>| Vec::from_iter(ring.iter().map(|&it| placed(it, origin)));
    let corners = Vec::from_iter(parts.iter().map(|it| Vec::from_iter(it.iter().map(place))));
    let polygon = match is_one_part {
        true => Polygon::new(&corners[0][0], &corners[0][1..]).unwrap(),
        false => Polygon::from_geojson(corners),
    };
    (random, parts, origin, polygon)
}

#[test]
fn a_point_is_inside_exactly_if_counting_every_edge_says_so() {
    for seed in 0..80 {
        let (_, parts, origin, polygon) = scene(seed);
        for (x, y) in (-21..=21).cartesian_product(-21..=21) {
            let expected = parts.iter().any(|rings| part_holds(rings, [x, y]));
            let [longitude, latitude] = placed([x, y], origin);
            assert_eq!(polygon.contains(at(longitude, latitude)), expected, "seed {seed}: {x} {y}");
            if longitude.abs() == 180.0 {
                assert_eq!(polygon.contains(at(-longitude, latitude)), expected, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_search_skips_no_member_that_is_inside() {
    for seed in 0..40 {
        let (mut random, _, origin, polygon) = scene(seed);
        let mut set = GeoSet::default();
        for name in 0..2000 {
            let longitude = wrapped(origin + random.random_range(-3.0..3.0));
            set.insert(
                &name.to_string(),
                at(longitude, random.random_range(-3.0..3.0)).score(),
                Default::default(),
            );
        }
        let found = set.search(&search_of(&polygon)).into_iter().map(|it| it.member.name());
        let members = set.scan_from(0).map(|it| it.1);
        let inside = members.filter(|it| polygon.contains(Point::from_score(it.score())));
        assert!(found.sorted().eq(inside.map(Member::name).sorted()), "seed {seed}");
    }
}

fn search_of(polygon: &Polygon) -> Search<'_> {
    Search {
        center: polygon.middle(),
        shape: Shape::Polygon(polygon),
        order: Order::Nearest,
        limit: usize::MAX,
        after: None,
        visits_left: None,
        filter: Filter::NONE,
    }
}

#[test]
fn a_search_reads_the_members_near_an_area_and_not_its_whole_box() {
    let mut set = GeoSet::default();
    for (x, y) in (0..200).cartesian_product(0..200) {
        set.insert(
            &format!("{x} {y}"),
            at(f64::from(x) / 20.0, f64::from(y) / 20.0).score(),
            Default::default(),
        );
    }
    let road =
        Polygon::new(&[[-0.02, 0.0], [0.02, 0.0], [10.02, 10.0], [9.98, 10.0]], &[]).unwrap();
    let outcome = search_of(&road).run(&set);
    assert!(outcome.matches.len() >= 199);
    assert!(outcome.visits < set.len() / 10, "{}", outcome.visits);
}

/// A coast with bays of every size.
fn coast(corners: usize, center: Corner, radius: f64) -> Vec<Corner> {
    let corner = |step: usize| {
        let angle = TAU * step as f64 / corners as f64;
        let waves = [7.0, 61.0, 523.0, 4099.0].map(|count| (count * angle).sin() / count);
        let radius = radius * (1.0 + waves.iter().sum::<f64>());
        [center[0] + radius * angle.cos(), center[1] + radius * angle.sin()]
    };
    (0..corners).map(corner).collect()
}

#[test]
fn a_test_looks_at_few_of_a_quarter_of_a_million_edges() {
    let outer = coast(200_000, [0.0, 0.0], 40.0);
    let lake = |(x, y)| coast(12, [f64::from(x) / 2.0, f64::from(y) / 2.0], 0.2);
    let holes = Vec::from_iter((-32..32).cartesian_product(-32..32).map(lake));
    let polygon = Polygon::new(&outer, &holes).unwrap();
    assert!(polygon.overlap() < 200, "{}", polygon.overlap());

    let on_borders = outer.iter().chain(holes.iter().flatten()).step_by(97).copied();
    let all_over = (-50..50).cartesian_product(-50..50).map(|(x, y)| [x, y].map(f64::from));
    for corner in on_borders.map(|[x, y]| [x + 1e-9, y]).chain(all_over) {
        VISITS.set(0);
        polygon.contains(point(corner));
        assert!(VISITS.get() < 200, "{} at {corner:?}", VISITS.get());
    }
    VISITS.set(0);
    assert!(!Area::Polygon(polygon).is_within(at(0.0, 0.0), 10_000.0));
    assert!((1..200).contains(&VISITS.get()), "{}", VISITS.get());
}

#[test]
fn long_slanting_edges_are_told_apart_though_their_boxes_overlap() {
    const CORNERS: u32 = 100_000;
    let on_ray = |step: u32, radius: f64| {
        let angle = TAU * f64::from(step) / f64::from(CORNERS);
        [radius * angle.cos(), radius * angle.sin()]
    };
    let spike = |step| on_ray(step, if step % 2 == 0 { 50.0 } else { 5.0 });
    let star = Polygon::new(&Vec::from_iter((0..CORNERS).map(spike)), &[]).unwrap();
    for step in (0..CORNERS).step_by(331) {
        VISITS.set(0);
        assert_eq!(star.contains(point(on_ray(step, 25.0))), step % 2 == 0, "{step}");
        assert!(VISITS.get() < 300, "{} at {step}", VISITS.get());
        assert!(star.contains(point(spike(step))), "{step}");
    }
}

#[test]
fn a_cell_meets_a_polygon_if_they_share_a_point() {
    let triangle = Polygon::new(&[[170.0, 0.0], [-170.0, 0.0], [-170.0, 20.0]], &[]).unwrap();
    for (min, max, expected) in [
        ([-175.0, 1.0], [-174.0, 2.0], true),
        ([170.0, 5.0], [175.0, 9.0], true),
        ([170.0, 5.0], [174.9, 9.0], false),
        ([-170.0, 20.0], [-160.0, 30.0], true),
        ([-180.0, -80.0], [180.0, 80.0], true),
        ([-169.0, 0.0], [169.0, 20.0], false),
    ] {
        assert_eq!(triangle.meets(Extent { min, max }), expected, "{min:?} {max:?}");
    }
}

/// The distance on the sphere to the nearest of many points along the edges.
fn border_distance_m(ring: &[Corner], from: Point) -> f64 {
    let along = |(a, b): (&Corner, &Corner)| {
        let [a, b] = [*a, *b];
        (0..400).map(move |step| {
            let [x, y] = [0, 1].map(|it| a[it] + (b[it] - a[it]) * f64::from(step) / 400.0);
            from.distance_m(at(x, y))
        })
    };
    ring.iter().circular_tuple_windows().flat_map(along).fold(f64::MAX, f64::min)
}

#[test]
fn a_margin_takes_in_what_is_that_near_to_the_border() {
    let mut in_margin = 0;
    for seed in 0..24 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let center =
            [[179.99, 0.0], [-179.87, 60.0], [179.87, -80.0], [5.0, 45.0]][seed as usize % 4];
        let ring = coast(40, center, 0.1);
        let on_map = Vec::from_iter(ring.iter().map(|&[x, y]| [wrapped(x), y]));
        let area = Area::Polygon(Polygon::new(&on_map, &[]).unwrap());
        for _ in 0..40 {
            let [x, y] = center.map(|it| it + random.random_range(-0.17..0.17));
            let point = at(wrapped(x), y);
            let distance_m = border_distance_m(&ring, point);
            let is_inside = area.is_within(point, 0.0);
            if distance_m > 10_000.0 {
                continue;
            }
            in_margin += usize::from(!is_inside);
            let enough_m = distance_m * 1.01;
            assert!(area.is_within(point, enough_m), "seed {seed}");
            assert_eq!(area.is_within(point, distance_m * 0.99 - 5.0), is_inside, "seed {seed}");
            assert!(is_in_a_box(&area, point, enough_m), "seed {seed}");
        }
    }
    assert!(in_margin > 400, "{in_margin}");

    let circle = Area::Circle { center: at(179.99, 50.0), radius_m: 500.0 };
    let across = at(-179.99, 50.0);
    let gap_m = at(179.99, 50.0).distance_m(across) - 500.0;
    assert!(circle.is_within(across, gap_m + 0.1) && !circle.is_within(across, gap_m - 0.1));
    assert!(is_in_a_box(&circle, across, gap_m + 0.1) && !is_in_a_box(&circle, across, 0.0));
}

fn is_in_a_box(area: &Area, point: Point, margin_m: f64) -> bool {
    area.boxes(margin_m).any(|it| it.envelope().contains_point(&[point.longitude, point.latitude]))
}

#[test]
fn geojson_edges_are_as_written_except_for_the_jumps_of_atlases() {
    let check = |ring: &[Corner], inside: &[Corner], outside: &[Corner]| {
        // Neither the first corner nor the direction matters.
        for (start, is_reversed) in (0..ring.len()).cartesian_product([false, true]) {
            let mut ring = ring.to_vec();
            ring.rotate_left(start);
            if is_reversed {
                ring.reverse();
            }
            let area = Area::Polygon(Polygon::from_geojson(vec![vec![ring.clone()]]));
            let holds = |&it: &Corner| area.is_within(point(it), 0.0);
            assert!(inside.iter().all(holds) && !outside.iter().any(holds), "{ring:?}");
            assert!(inside.iter().all(|&it| is_in_a_box(&area, point(it), 0.0)), "{ring:?}");
        }
    };
    let band = |west, east| [[west, 0.0], [east, 0.0], [east, 9.0], [west, 9.0]];
    check(&band(-100.0, 100.0), &[[0.0, 5.0]], &[[170.0, 5.0]]);
    check(&band(-180.0, 179.0), &[[0.0, 5.0]], &[[179.5, 5.0]]);
    check(&band(-180.0, 180.0), &[[0.0, 5.0], [180.0, 5.0]], &[[0.0, 10.0]]);
    let slanting = [[-180.0, 0.0], [180.0, 4.0], [180.0, 9.0], [-180.0, 9.0]];
    check(&slanting, &[[0.0, 5.0]], &[[0.0, 1.0]]);

    let island = [[179.0, 0.0], [-180.0, 1.0], [-179.0, 2.0], [-180.0, 4.0], [180.0, 4.0]];
    check(&island, &[[179.9, 2.0], [-179.5, 2.0]], &[[0.0, 2.0], [0.0, 0.7], [178.0, 2.0]]);

    let coast = [[-180.0, -80.0], [-170.0, -84.0], [0.0, -70.0], [179.0, -80.0]];
    let ice = [[0.0, -75.0], [0.0, -85.0], [-170.0, -85.0], [180.0, -82.0], [179.5, -82.0]];
    let sea = [[-170.0, -82.0], [0.0, -60.0], [180.0, -79.0]];
    check(&coast, &ice, &sea);
    let cut_at_pole = [&coast[..], &[[180.0, -80.0], [180.0, -90.0], [-180.0, -90.0]]].concat();
    check(&cut_at_pole, &ice, &sea);
    check(&[[-180.0, -80.0], [0.0, -70.0], [180.0, -80.0]], &[[0.0, -75.0]], &[[0.0, -85.0]]);
}

#[test]
fn the_middle_of_bounds_is_halfway_east() {
    for (west, east, middle) in
        [(-100.0, 120.0, 10.0), (170.0, -150.0, -170.0), (150.0, -170.0, 170.0)]
    {
        assert_eq!(Polygon::from_bounds([west, 10.0], [east, 30.0]).middle(), at(middle, 20.0));
    }
}
