//! BITFIELD.

use prost_types::Duration;

use super::{FEW_PLACES, bit_offset, growth_by_clearing, make_room_to_clear};
use crate::api::field_operation::Action;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::bitmap::{self, FieldType};

impl FieldOperation {
    fn checked(&self) -> Result<(FieldType, bitmap::Overflow)> {
        let Some(field) = FieldType::new(self.signed, self.bits) else {
            let fault =
                format!("is {}, and must be from 1 to 64 if signed or 63 if not", self.bits);
            return Err(Error::invalid("bits", fault));
        };
        bit_offset("offset", self.offset)?;
        let fits =
            self.action.is_none() || self.offset + u64::from(self.bits) <= bitmap::MAX_BYTES * 8;
        check::require(fits, "offset", "puts the end of the field past the last bit")?;
        let overflow = match check::known("overflow", self.overflow)? {
            Overflow::Unspecified | Overflow::Wrap => bitmap::Overflow::Wrap,
            Overflow::Saturate => bitmap::Overflow::Saturate,
            Overflow::Fail => bitmap::Overflow::Fail,
        };
        Ok((field, overflow))
    }
}

impl Handler for FieldsRequest {
    type Response = FieldsResponse;

    fn keys(&self) -> Keys<'_> {
        if self.ttl.is_some() || self.changes_a_field() {
            Keys::write(&self.key, Indirect::None)
        } else {
            Keys::read(&self.key)
        }
    }

    fn check(&self) -> Result<()> {
        check::each("operations", &self.operations, FieldOperation::checked).map(drop)
    }

    fn items(&self) -> usize {
        self.operations.len()
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn amplifies(&self) -> bool {
        self.operations.len() > FEW_PLACES && self.changes_a_field()
    }

    fn growth(&self, context: &Context) -> u64 {
        growth_by_clearing(context, &self.key, self.operations.len())
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::of(self.operations.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let checked = check::each("operations", &self.operations, FieldOperation::checked)?;
        let steps = self.operations.iter().zip(checked);
        let values: Vec<Option<i64>> = if self.changes_a_field() {
            make_room_to_clear(context, &self.key, self.operations.iter().map(|step| step.offset))?;
            let bitmap = context.bitmap_or_new(&self.key)?;
            let run = |(step, (field, overflow)): (&FieldOperation, _)| match step.action {
                None => Some(bitmap.get_field(field, step.offset)),
                Some(Action::Set(value)) => bitmap.set_field(field, step.offset, value, overflow),
                Some(Action::Increment(by)) => {
                    bitmap.increment_field(field, step.offset, by, overflow)
                }
            };
            steps.map(run).collect()
        } else {
            let bitmap = context.bitmap(&self.key)?.unwrap_or_default();
            steps.map(|(step, (field, _))| Some(bitmap.get_field(field, step.offset))).collect()
        };
        let results = values.into_iter().map(|value| FieldResult { value }).collect();
        ready(FieldsResponse { results })
    }
}

impl FieldsRequest {
    fn changes_a_field(&self) -> bool {
        self.operations.iter().any(|step| step.action.is_some())
    }
}
