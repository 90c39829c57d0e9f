//! For each command, the request that its words ask for, and the reply that the response gives.

pub mod bitmaps;
pub mod geo;
pub mod keys;
pub mod sketches;
pub mod sorted_ranges;
pub mod sorted_sets;
pub mod stream;
pub mod strings;

use super::Value;
use super::fault::{Fault, Result};
use crate::api::reply::Response;
use crate::api::{self, Call, Command};

/// A command that has been translated.
pub struct Plan {
    pub command: Command,
    pub render: Render,
}

/// A command that is several requests, which run as one.
pub struct Plans {
    pub each: Vec<Plan>,
    pub join: fn(Vec<Value>) -> Value,
}

pub struct Render {
    response: Box<dyn Fn(Response) -> Result<Value> + Send + Sync>,
    error: Box<dyn Fn(api::Error) -> Value + Send + Sync>,
}

impl Render {
    pub fn value(&self, outcome: api::Result<Response>) -> Value {
        outcome.map_or_else(&self.error, |it| (self.response)(it).unwrap_or_else(Value::Error))
    }
}

impl Plan {
    fn on_error(mut self, error: impl Fn(api::Error) -> Value + Send + Sync + 'static) -> Self {
        self.render.error = Box::new(error);
        self
    }
}

fn plan<C: Call, V: Into<Value>>(
    request: C,
    render: impl Fn(C::Response) -> V + Send + Sync + 'static,
) -> Result<Plan> {
    let response = Box::new(move |response| {
        let mismatch = || Fault::err("the server answered a different command");
        Ok(render(C::response(response).ok_or_else(mismatch)?).into())
    });
    let render = Render { response, error: Box::new(|error| Fault::from(error).into()) };
    Ok(Plan { command: request.into(), render })
}

/// Redis has no way to say that a reply goes on, so one that was cut short is an error.
fn unless_cut(is_cut: bool, reply: Value) -> Value {
    if is_cut { Fault::cut_short().into() } else { reply }
}

/// Whether a page that has more after it ends before its limit, where 0 is none.
fn is_short<T>(page: &[T], limit: u64) -> bool {
    limit == 0 || (page.len() as u64) < limit
}
