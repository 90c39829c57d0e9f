//! The part of the Earth that a map shows, in the Mercator projection that tile servers use.
//!
//! A *place* is a point of the whole world's square, from 0 to 1 east and south. The script has the
//! same two formulas, so that it can move the map before the server has drawn it.

use std::f64::consts::{PI, TAU};

use crate::api::{Bounds, Error, Position, Result};
use crate::cli::console::link::Link;
use crate::structures::geo::{Corner, LATITUDE_LIMIT};

pub const TILE_PIXELS: f64 = 256.0;
/// A stored position is exact to about half a metre, which is a few pixels here.
pub const ZOOM_MAX: f64 = 20.0;
const EQUATOR_M: f64 = 40_075_017.0;

#[derive(Clone, Copy)]
pub struct Viewport {
    /// A place.
    pub center: [f64; 2],
    pub zoom: f64,
    pub width: f64,
    pub height: f64,
}

pub fn corner(position: Option<Position>) -> Corner {
    let position = position.unwrap_or_default();
    [position.longitude(), position.latitude()]
}

pub fn place([longitude, latitude]: Corner) -> [f64; 2] {
    let latitude = latitude.clamp(-LATITUDE_LIMIT, LATITUDE_LIMIT).to_radians();
    [longitude / 360.0 + 0.5, 0.5 - latitude.tan().asinh() / TAU]
}

pub fn degrees([x, y]: [f64; 2]) -> Corner {
    [(x - 0.5) * 360.0, (PI - TAU * y).sinh().atan().to_degrees()]
}

/// The same meridian, from -180 to 180.
pub fn wrap(longitude: f64) -> f64 {
    (longitude + 180.0).rem_euclid(360.0) - 180.0
}

/// The finite numbers of a parameter such as `at=2.35,48.85,12`.
pub fn numbers<const N: usize>(link: &Link, name: &str) -> Result<Option<[f64; N]>> {
    link.parse_with(name, |text| {
        let parsed =
            text.split(',').map(|it| it.trim().parse().ok().filter(|it: &f64| it.is_finite()));
        let numbers = parsed.collect::<Option<Vec<f64>>>().and_then(|it| it.try_into().ok());
        numbers.ok_or_else(|| {
            Error::invalid("it", format!("must be {N} numbers, with commas between them"))
        })
    })
}

impl Viewport {
    /// The world is never narrower than the map, so no member shows twice.
    pub fn new([x, y]: [f64; 2], zoom: f64, [width, height]: [f64; 2]) -> Self {
        let zoom = zoom.clamp((width.max(height) / TILE_PIXELS).log2(), ZOOM_MAX);
        let margin = (height / 2.0 / (TILE_PIXELS * zoom.exp2())).min(0.5);
        Self { center: [x.rem_euclid(1.0), y.clamp(margin, 1.0 - margin)], zoom, width, height }
    }

    /// Shows all but the strays among these, so that one car at 0,0 does not hide a city.
    pub fn around(corners: &[Corner], size: [f64; 2]) -> Self {
        let span = |mut values: Vec<f64>| {
            values.sort_by(f64::total_cmp);
            let strays = values.len() / 100;
            Some((*values.get(strays)?, values[values.len() - 1 - strays]))
        };
        let places = || corners.iter().map(|&it| place(it));
        // A set that lies across the antimeridian is narrower if the world is cut at Greenwich.
        let cuts = [0.0, 0.5]
            .map(|cut| span(places().map(|[x, _]| (x - cut).rem_euclid(1.0) + cut).collect()));
        let across = cuts.into_iter().flatten().min_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0)));
        let Some(((west, east), (north, south))) =
            across.zip(span(places().map(|[_, y]| y).collect()))
        else {
            return Self::new([0.5, 0.45], 0.0, size);
        };
        let world_pixels = 0.8 * (size[0] / (east - west)).min(size[1] / (south - north));
        let zoom = (world_pixels / TILE_PIXELS).log2().min(16.0);
        Self::new([(west + east) / 2.0, (north + south) / 2.0], zoom, size)
    }

    pub fn world_pixels(&self) -> f64 {
        TILE_PIXELS * self.zoom.exp2()
    }

    /// For a longitude that may be beyond 180, as in an outline.
    pub fn pixel(&self, corner: Corner) -> [f64; 2] {
        let [x, y] = place(corner);
        let scale = self.world_pixels();
        [
            self.width / 2.0 + (x - self.center[0]) * scale,
            self.height / 2.0 + (y - self.center[1]) * scale,
        ]
    }

    /// Whichever way round the Earth is shorter.
    pub fn nearest_pixel(&self, [longitude, latitude]: Corner) -> [f64; 2] {
        let middle = degrees(self.center)[0];
        self.pixel([middle + wrap(longitude - middle), latitude])
    }

    /// The north-west and the south-east, with longitudes that may be beyond 180.
    pub fn corners(&self) -> [Corner; 2] {
        [-0.5, 0.5].map(|side| {
            let reach = side / self.world_pixels();
            degrees([self.center[0] + reach * self.width, self.center[1] + reach * self.height])
        })
    }

    pub fn bounds(&self) -> Bounds {
        let [[west, north], [east, south]] = self.corners();
        let (west, east) =
            if east - west > 359.99 { (-180.0, 180.0) } else { (wrap(west), wrap(east)) };
        Bounds { west, south, east, north }
    }

    /// At the middle of the map.
    pub fn meters_per_pixel(&self) -> f64 {
        EQUATOR_M * degrees(self.center)[1].to_radians().cos() / self.world_pixels()
    }

    /// As the parameter `at`.
    pub fn at(&self) -> String {
        let [longitude, latitude] = degrees(self.center);
        format!("{longitude:.7},{latitude:.7},{:.3}", self.zoom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: [f64; 2] = [800.0, 600.0];

    #[test]
    fn places_are_those_of_tiles() {
        let tile = place([2.2945, 48.8584]).map(|it| (it * 2_f64.powi(15)) as u32);
        assert_eq!(tile, [16592, 11272]);
        assert!((degrees(place([0.0, 48.8584]))[1] - 48.8584).abs() < 1e-9);
    }

    #[test]
    fn a_set_across_the_antimeridian_is_seen_from_close_by() {
        let fiji = [[178.4, -18.1], [-179.9, -16.8]];
        let viewport = Viewport::around(&fiji, SIZE);
        let Bounds { west, east, .. } = viewport.bounds();
        assert!(
            (177.0..178.4).contains(&west) && (-179.9..-179.0).contains(&east),
            "{west} {east}"
        );
        let [suva, taveuni] = fiji.map(|it| viewport.nearest_pixel(it)[0]);
        assert!(0.0 < suva && suva < taveuni && taveuni < SIZE[0]);
    }

    #[test]
    fn the_widest_view_has_each_longitude_once() {
        let Bounds { west, east, .. } = Viewport::new([0.9, 0.0], -5.0, SIZE).bounds();
        assert_eq!((west, east), (-180.0, 180.0));
    }
}
