//! `fourfold load` and `fourfold export`.

mod bench;
mod export;
mod load;
mod reading;
mod reruns;
mod round_trip;
