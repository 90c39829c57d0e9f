//! A row on its way out, and where rows come from.

use std::borrow::Cow;

use anyhow::Result;
use tokio::runtime::Runtime;

use crate::api::Call;
use crate::cli::files::escapes::escape_name;
use crate::cli::files::retry::Retry;
use crate::grpc::Remote;

pub enum Value {
    Text(String),
    Number(String),
    /// Compact JSON.
    Json(String),
}

impl Value {
    /// Text that a load reads as a name or an ID.
    pub fn name(name: String) -> Self {
        Self::Text(escape_name(name))
    }

    pub fn number(number: impl ToString) -> Self {
        Self::Number(number.to_string())
    }

    pub fn json(json: serde_json::Value) -> Self {
        Self::Json(json.to_string())
    }

    /// A number that a load cannot take for one with a thousands separator.
    pub fn amount(amount: f64) -> Self {
        let text = amount.to_string();
        let has_three_places = text.split_once('.').is_some_and(|it| it.1.len() == 3);
        Self::Number(if has_three_places { text + "0" } else { text })
    }
}

/// Columns and their values. A column that has none is left out.
pub type Record = Vec<(Cow<'static, str>, Value)>;

pub type Visit<'a> = &'a mut dyn FnMut(Record) -> Result<()>;

/// The most columns of a CSV file that come from attributes or fields.
pub const COLUMNS_MAX: usize = 1024;

pub trait Source {
    fn read(&self, visit: Visit) -> Result<()>;

    /// The columns of a CSV file, which the records keep to from then on. It may read the key.
    fn header(&mut self) -> Result<Vec<String>>;
}

/// `first`, and then any other columns that the source's records have, by name.
pub fn survey(source: &impl Source, first: &[&str]) -> Result<Vec<String>> {
    let mut others = std::collections::BTreeSet::new();
    source.read(&mut |record| {
        others.extend(record.into_iter().map(|it| it.0).filter(|it| !first.contains(&&**it)));
        anyhow::ensure!(
            others.len() <= COLUMNS_MAX,
            "CSV would need over {COLUMNS_MAX} columns. Give --format jsonl"
        );
        Ok(())
    })?;
    Ok(first.iter().map(|&it| it.into()).chain(others.into_iter().map(String::from)).collect())
}

/// The key, and the server that has it.
pub struct Key {
    pub name: String,
    pub runtime: Runtime,
    pub remote: Remote,
    pub retry: Retry,
}

impl Key {
    pub fn call<C: Call + Clone>(&self, request: C) -> Result<C::Response> {
        Ok(self.runtime.block_on(self.retry.run(|| self.remote.call(request.clone())))?)
    }
}
