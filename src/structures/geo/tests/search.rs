use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::at;
use crate::structures::geo::{Filter, GeoSet, LATITUDE_LIMIT, Match, Order, Point, Search, Shape};

const ORDERS: [Order; 3] = [Order::Nearest, Order::Farthest, Order::Any];

fn nearest(center: Point, shape: Shape<'static>, limit: usize) -> Search<'static> {
    Search {
        center,
        shape,
        order: Order::Nearest,
        limit,
        after: None,
        visits_left: None,
        filter: Filter::NONE,
    }
}

fn set_of(scores: impl Iterator<Item = f64>) -> GeoSet {
    let mut set = GeoSet::default();
    for (number, score) in scores.enumerate() {
        set.insert(&number.to_string(), score, Default::default());
    }
    set
}

/// Every match in order, whatever the limit and the page.
fn brute_force<'a>(set: &'a GeoSet, search: &Search) -> Vec<Match<'a>> {
    let members = set.by_rank(0..set.len());
    let mut matches: Vec<_> = members
        .filter_map(|(slot, member)| {
            let point = Point::from_score(member.score());
            let distance_m = search.shape.distance_if_inside(search.center, point)?;
            Some(Match { slot, member, distance_m })
        })
        .collect();
    let sign = match search.order {
        Order::Nearest => 1.0,
        Order::Farthest => -1.0,
        Order::Any => return matches,
    };
    let key = |found: &Match<'a>| (sign * found.distance_m, found.member.name());
    matches.sort_by(|a, b| key(a).partial_cmp(&key(b)).unwrap());
    matches
}

/// A position around `spot` or its antipode. One that overshoots lands exactly on a limit.
fn random_point(rng: &mut ChaCha8Rng, spot: Point, spread: f64) -> Point {
    let mut longitude = spot.longitude + rng.random_range(-spread..spread);
    let mut latitude = spot.latitude + rng.random_range(-spread..spread);
    if rng.random_bool(0.2) {
        longitude = longitude - 180f64.copysign(longitude);
        latitude = -latitude;
    }
    if longitude.abs() > 180.0 && rng.random_bool(0.8) {
        longitude -= 360f64.copysign(longitude);
    }
    at(longitude.clamp(-180.0, 180.0), latitude.clamp(-LATITUDE_LIMIT, LATITUDE_LIMIT))
}

/// A shape of any size, often with `border` exactly on its edge.
fn random_shape(rng: &mut ChaCha8Rng, center: Point, border: Point) -> Shape<'static> {
    let mut length_m = || libm::pow(10.0, rng.random_range(-1.0..8.0));
    let shapes = [
        Shape::Everywhere,
        Shape::Circle { radius_m: length_m() },
        Shape::Circle { radius_m: center.distance_m(border) },
        Shape::Box { width_m: length_m(), height_m: length_m() },
        Shape::Box {
            width_m: 2.0 * border.distance_m(at(center.longitude, border.latitude)),
            height_m: 2.0 * center.distance_m(at(center.longitude, border.latitude)),
        },
    ];
    *shapes.choose(rng).unwrap()
}

fn assert_pages_match_brute_force(set: &GeoSet, search: Search, rng: &mut ChaCha8Rng) {
    let all = brute_force(set, &search);
    let first_page = &all[..search.limit.min(all.len())];
    assert_eq!(set.search(&search), first_page, "{search:?}");
    if search.order != Order::Any && !all.is_empty() {
        let last = rng.random_range(0..all.len());
        let after = Some((all[last].distance_m, all[last].member.name()));
        let search = Search { after, ..search };
        let rest = &all[last + 1..];
        let page = &rest[..search.limit.min(rest.len())];
        assert_eq!(set.search(&search), page, "{search:?}");
    }
}

#[test]
fn equals_brute_force_at_the_poles_the_antimeridian_and_everywhere_else() {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let spots = [
        at(0.0, 0.0),
        at(116.0, 39.0),
        at(180.0, -17.0),
        at(23.0, 84.0),
        at(180.0, LATITUDE_LIMIT),
        at(-180.0, -LATITUDE_LIMIT),
    ];
    for spot in spots {
        for spread in [1e-5, 1e-3, 1.0, 30.0, 180.0] {
            let set = set_of((0..400).map(|_| random_point(rng, spot, spread).score()));
            for _ in 0..40 {
                let [member, border] = [(); 2].map(|()| {
                    let name = rng.random_range(0..set.len()).to_string();
                    Point::from_score(set.score(&name).unwrap())
                });
                let near = random_point(rng, spot, spread);
                let anywhere = random_point(rng, spot, 180.0);
                let center = *[member, near, anywhere].choose(rng).unwrap();
                let search = Search {
                    center,
                    shape: random_shape(rng, center, border),
                    order: *ORDERS.choose(rng).unwrap(),
                    limit: *[0, 1, 3, 30, usize::MAX].choose(rng).unwrap(),
                    after: None,
                    visits_left: None,
                    filter: Filter::NONE,
                };
                assert_pages_match_brute_force(&set, search, rng);
            }
        }
    }
}

#[test]
fn finds_members_whose_scores_are_not_hashes() {
    let rng = &mut ChaCha8Rng::seed_from_u64(2);
    let scales = [1.0, 100.0, 4e15, 2e16, 2e19, f64::INFINITY];
    let set = set_of((0..400).map(|_| scales.choose(rng).unwrap() * rng.random_range(-1.0..1.0)));
    for _ in 0..100 {
        let [center, border] = [(); 2].map(|()| random_point(rng, at(0.0, 0.0), 180.0));
        let search = Search {
            order: *ORDERS.choose(rng).unwrap(),
            ..nearest(center, random_shape(rng, center, border), 100)
        };
        assert_pages_match_brute_force(&set, search, rng);
    }
}

#[test]
fn a_box_is_as_wide_as_it_is_at_the_latitude_of_the_member() {
    // Four degrees of longitude are 222 km at latitude 60, and 152 km at latitude 70.
    let set = set_of([at(4.0, 60.0), at(4.0, 70.0)].map(Point::score).into_iter());
    let shape = Shape::Box { width_m: 400e3, height_m: 4000e3 };
    let found = set.search(&nearest(at(0.0, 60.0), shape, 10));
    assert!(found.iter().map(|found| found.member.name()).eq(["1"]));
}

#[test]
fn a_short_page_visits_few_of_the_members_in_range() {
    let rng = &mut ChaCha8Rng::seed_from_u64(3);
    let mut position = || at(rng.random_range(10.0..11.0), rng.random_range(45.0..46.0));
    let set = set_of((0..40_000).map(|_| position().score()));
    let first_page = nearest(at(10.5, 45.5), Shape::Circle { radius_m: 35e3 }, 10);
    let all = brute_force(&set, &first_page);
    assert!(all.len() > 15_000);

    let visits = |search: Search| {
        let outcome = search.run(&set);
        assert_eq!(outcome.matches.len(), 10);
        outcome.visits
    };
    let in_order = |order| Search { order, ..first_page };
    assert!(visits(first_page) < 250);
    assert!(visits(in_order(Order::Any)) < 250);
    assert!(visits(nearest(at(-169.5, -45.5), Shape::Everywhere, 10)) < 250);

    // These pages lie along a circle, and every cell on it has to be opened.
    let after = Some((all[14_000].distance_m, ""));
    let late_page = Search { after, ..first_page };
    assert!(visits(late_page) < 4000);
    assert!(visits(in_order(Order::Farthest)) < 4000);
}

#[test]
fn a_crowd_at_one_position_is_not_visited_whole() {
    let depot = at(10.0, 45.0);
    let set = set_of((0..2000).map(|_| depot.score()));
    assert!(nearest(depot, Shape::Everywhere, 10).run(&set).visits < 20);
}

#[test]
fn numbers_that_make_no_sense_do_not_panic() {
    let odd = [f64::NAN, -f64::NAN, f64::INFINITY, -1.0, 1e300, 0.0];
    let hashes = (0..100).map(|degrees| at(f64::from(degrees), 0.0).score());
    let set = set_of(hashes.chain(odd));
    for (a, b) in odd.into_iter().flat_map(|a| odd.map(|b| (a, b))) {
        let width_m = a;
        let height_m = b;
        let circle = Shape::Circle { radius_m: a };
        for shape in [Shape::Everywhere, circle, Shape::Box { width_m, height_m }] {
            for order in ORDERS {
                let search = Search { order, after: Some((b, "")), ..nearest(at(a, b), shape, 5) };
                assert!(set.search(&search).len() <= 5);
                assert!(GeoSet::default().search(&search).is_empty());
            }
        }
    }
}
