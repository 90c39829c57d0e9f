//! A string as a number in decimal.

use prost_types::Duration;

use crate::api::increment_request::By;
use crate::api::increment_response::Sum;
use crate::api::*;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::value::Value;
use crate::engine::{Context, check};
use crate::structures::bitmap::Bitmap;

/// A longer string is no number. Any double, written out in full, is shorter.
const NUMBER_BYTES_MAX: u64 = 1100;
const DECIMAL_PLACES_MAX: usize = 17;

/// Rounds away what is only the error of binary fractions.
fn decimal_sum(a: f64, b: f64) -> f64 {
    let places = |term: f64| term.to_string().split_once('.').map_or(0, |it| it.1.len());
    let places = places(a).max(places(b)).min(DECIMAL_PLACES_MAX);
    let rounded: f64 = format!("{:.places$}", a + b).parse().expect("a double reads back");
    // There is no negative zero.
    rounded + 0.0
}

/// A sum of whole numbers of which a double would lose digits.
fn large_whole_sum(text: &str, step: f64) -> Option<i64> {
    let old: i64 = text.parse().ok()?;
    let step = Some(step as i64).filter(|&whole| whole as f64 == step && whole < i64::MAX)?;
    let sum = old.checked_add(step)?;
    (old.unsigned_abs().max(sum.unsigned_abs()) > 1 << f64::MANTISSA_DIGITS).then_some(sum)
}

impl IncrementRequest {
    fn sum(&self, text: &str) -> Result<Sum> {
        let fault = |fault| Error::invalid(format_args!("key {}", Quoted(&self.key)), fault);
        match check::required("integer or real", self.by)? {
            By::Integer(step) => {
                let old = text.parse::<i64>().ok().filter(|old| old.to_string() == text);
                let old = old.ok_or_else(|| fault("holds no integer of 64 bits"))?;
                old.checked_add(step).map(Sum::Integer).ok_or_else(|| fault("would pass 64 bits"))
            }
            By::Real(step) => {
                if let Some(sum) = large_whole_sum(text, step) {
                    return Ok(Sum::Integer(sum));
                }
                let old = text.parse::<f64>().ok().filter(|old| !old.is_nan());
                let sum = decimal_sum(old.ok_or_else(|| fault("holds no number"))?, step);
                sum.is_finite()
                    .then_some(Sum::Real(sum))
                    .ok_or_else(|| fault("would not be finite"))
            }
        }
    }
}

impl Handler for IncrementRequest {
    type Response = IncrementResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        let by = check::required("integer or real", self.by)?;
        check::require(!matches!(by, By::Real(step) if step.is_nan()), "real", "is NaN")
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let old = match context.bitmap(&self.key)? {
            None => b"0".to_vec(),
            Some(string) if string.len() > NUMBER_BYTES_MAX => Vec::new(),
            Some(string) => string.read_bytes(0..string.len()),
        };
        let sum = self.sum(&String::from_utf8_lossy(&old))?;
        let text = match sum {
            Sum::Integer(sum) => sum.to_string(),
            Sum::Real(sum) => sum.to_string(),
        };
        context.reshape(&self.key, Value::Bitmap(Bitmap::from_bytes(text.as_bytes())));
        ready(IncrementResponse { sum: Some(sum) })
    }
}
