//! Laying a ring flat: which way round the Earth each of its edges goes.
//!
//! Longitudes are unrolled along the ring, past 180 if need be, so a ring across the antimeridian is
//! an ordinary one in the plane. Stored polygons are read by these rules again at every start, so
//! what they make of a ring must never change.

use itertools::Itertools;

use super::ring::{Corner, Extent};

/// In GeoJSON, an edge over this wide with an end on the antimeridian may be a jump across it.
const JUMP_DEGREES: f64 = 350.0;

/// `longitude`, shifted by whole turns to be as near as can be to `near`.
fn nearest_turn(longitude: f64, near: f64) -> f64 {
    longitude + 360.0 * ((near - longitude) / 360.0).round()
}

/// Takes each edge the shorter way, starting in the turn that is nearest to `near`. An error is the
/// reason why the ring then has no inside.
pub(super) fn by_shorter_edges(ring: &[Corner], mut near: f64) -> Result<Vec<Corner>, String> {
    let unroll = |&[longitude, latitude]: &Corner| {
        near = nearest_turn(longitude, near);
        [near, latitude]
    };
    let corners = Vec::from_iter(ring.iter().chain(ring.first()).map(unroll));
    if corners.is_empty() {
        Err("a ring is empty".into())
    } else if corners.first() != corners.last() {
        Err("a ring goes round a pole; follow the antimeridian to the pole and back".into())
    } else if Extent::of(&corners).width() > 360.0 {
        Err("a ring wraps round the Earth".into())
    } else {
        Ok(corners)
    }
}

/// The turns that an edge adds if it is a jump across the antimeridian, or else 0.
fn jump(from: Corner, to: Corner) -> i32 {
    let has_end_there = from[0].abs() == 180.0 || to[0].abs() == 180.0;
    let is_jump = has_end_there && (from[0] - to[0]).abs() > JUMP_DEGREES;
    if is_jump { from[0].signum() as i32 } else { 0 }
}

/// Takes each edge as it is written, as RFC 7946 says, except in the two kinds of ring that come
/// from atlases drawn on a sphere, such as TopoJSON's.
///
/// - An island jumps across the antimeridian and back. A band round the world has such edges too, but
///   they follow parallels, or it has no corner off the antimeridian.
/// - A polar coast jumps once. As written, that edge would cut through the ring.
pub(super) fn as_geojson(ring: Vec<Corner>) -> Vec<Corner> {
    let edges = || ring.iter().copied().circular_tuple_windows::<(_, _)>();
    let jumps = || edges().filter(|&(from, to)| jump(from, to) != 0);
    if jumps().next().is_none() {
        return ring;
    }
    let Extent { min: [_, south], max: [_, north] } = Extent::of(&ring);
    let turns: i32 = jumps().map(|(from, to)| jump(from, to)).sum();
    let is_island = turns == 0
        && jumps().any(|(from, to)| from[1] != to[1])
        && ring.iter().any(|corner| corner[0].abs() != 180.0);
    let is_polar = turns.abs() == 1
        && (south > 0.0 || north < 0.0)
        && jumps().all(|(from, to)| south < from[1].min(to[1]) && from[1].max(to[1]) < north);
    if !is_island && !is_polar {
        return ring;
    }

    let mut corners = vec![ring[0]];
    let mut turn = 0;
    for (from, to) in edges() {
        turn += jump(from, to);
        if turn.abs() > 1 {
            // No atlas winds twice, and each turn would add to the cost of a test.
            return ring.clone();
        }
        corners.push([to[0] + 360.0 * f64::from(turn), to[1]]);
    }
    if is_polar {
        let pole = 90_f64.copysign(north);
        corners.extend([[corners[ring.len()][0], pole], [corners[0][0], pole]]);
    }
    corners
}
