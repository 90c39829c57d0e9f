//! The expected values are replies of Redis 8.8.

use super::at;
use crate::structures::geo::{LATITUDE_LIMIT, Point};

fn stored(longitude: f64, latitude: f64) -> Point {
    Point::from_score(at(longitude, latitude).score())
}

#[test]
fn scores_and_positions_are_those_of_redis() {
    assert_eq!(at(116.40, 39.90).score(), 4069885360207904.0);
    assert_eq!(at(121.47, 31.23).score(), 4054803462927619.0);
    let beijing = at(116.39999896287918, 39.900000091670925);
    assert_eq!(stored(116.40, 39.90), beijing);
}

#[test]
fn geohashes_are_those_of_redis() {
    assert_eq!(stored(151.2093, -33.8688).geohash(), "r3gx2f77bj0");
    assert_eq!(stored(-43.1729, -22.9068).geohash(), "75cm9tfqnw0");
    assert_eq!(stored(180.0, 0.0).geohash(), "80000000000");
}

#[test]
fn distances_are_those_of_redis() {
    let distance_m = at(116.054579, 39.030452).distance_m(stored(116.05, 39.03));
    assert!((distance_m - 399.0283367656226).abs() < 1e-9);
    let distance_m = stored(179.8, -17.0).distance_m(stored(-179.7, -17.1));
    assert_eq!(format!("{:.4}", distance_m / 1000.0), "54.3200");
}

#[test]
fn the_upper_limits_survive_a_round_trip() {
    assert_eq!(at(180.0, LATITUDE_LIMIT).score(), 13510798882111488.0);
    assert_eq!(stored(180.0, LATITUDE_LIMIT), at(180.0, LATITUDE_LIMIT));
}

#[test]
fn scores_that_are_not_hashes_decode_as_in_redis() {
    let west = -179.99999731779099;
    let south = -85.05112751263943;
    for (score, position) in [
        (-0.5, at(west, south)),
        (1.5, at(west, -85.05112497791825)),
        (-1.0, at(180.0, LATITUDE_LIMIT)),
        (1e19, at(180.0, LATITUDE_LIMIT)),
        (1e300, at(west, south)),
        (f64::INFINITY, at(west, south)),
        (f64::NEG_INFINITY, at(180.0, south)),
    ] {
        assert_eq!(Point::from_score(score), position, "{score}");
    }
}

#[test]
fn antipodes_are_half_the_globe_apart() {
    for tenths in 0..850 {
        let latitude = f64::from(tenths) / 10.0;
        let distance_m = at(10.0, latitude).distance_m(at(-170.0, -latitude));
        assert!((distance_m - 20_020_734.0).abs() < 0.5, "{distance_m}");
    }
}
