//! The part of the plane between two parallel lines. It fits slanting edges where a box cannot.

/// A strip is widened by this much. Rounding moves an offset by under a thousandth of it.
const SLACK: f64 = 1e-8;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Strip {
    /// At a right angle to the lines. Neither coordinate is above 1.
    across: [f64; 2],
    low: f64,
    high: f64,
}

fn offset(across: [f64; 2], [x, y]: [f64; 2]) -> f64 {
    across[0] * x + across[1] * y
}

impl Strip {
    /// The narrowest in this direction that holds the points. With no direction, it is the plane.
    pub fn along([x, y]: [f64; 2], points: &[[f64; 2]]) -> Self {
        let scale = x.abs().max(y.abs()).max(f64::MIN_POSITIVE);
        let across = [-y / scale, x / scale];
        let mut low = f64::INFINITY;
        let mut high = f64::NEG_INFINITY;
        for &point in points {
            let offset = offset(across, point);
            low = low.min(offset);
            high = high.max(offset);
        }
        Self { across, low: low - SLACK, high: high + SLACK }
    }

    /// False only if it has no point of the box with these opposite corners.
    pub fn may_meet(&self, min: [f64; 2], max: [f64; 2]) -> bool {
        let [west, east] = [self.across[0] * min[0], self.across[0] * max[0]];
        let [south, north] = [self.across[1] * min[1], self.across[1] * max[1]];
        west.min(east) + south.min(north) <= self.high
            && west.max(east) + south.max(north) >= self.low
    }
}
