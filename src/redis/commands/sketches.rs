use super::{Plan, plan};
use crate::api::*;
use crate::redis::Value;
use crate::redis::fault::Result;
use crate::redis::words::Words;

pub fn pfadd(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let elements = Elements::from_iter(words.all(|it| it.bytes())?);
    let request = HyperLogLogServiceAddRequest { key, elements, ..Default::default() };
    plan(request, |it| it.changed)
}

pub fn pfcount(words: &mut Words) -> Result<Plan> {
    plan(HyperLogLogServiceCountRequest { keys: words.all(Words::name)? }, |it| it.count)
}

pub fn pfmerge(words: &mut Words) -> Result<Plan> {
    let destination = words.name()?;
    let keys = words.all(Words::name)?;
    plan(MergeRequest { destination, keys, ..Default::default() }, |_| Value::OK)
}
