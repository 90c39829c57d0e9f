//! A page and its parameters, as a request names it and as pages refer to it.

use std::fmt;
use std::str::FromStr;

use maud::Render;

use crate::api::{Error, Quoted, Result};

#[derive(Clone)]
pub struct Link {
    pub page: String,
    parameters: Vec<(String, String)>,
}

impl Link {
    pub fn to(page: &str) -> Self {
        Self { page: page.into(), parameters: Vec::new() }
    }

    pub fn to_key(key: &str) -> Self {
        Self::to("key").with("key", key)
    }

    pub fn to_group(key: &str, group: &str) -> Self {
        Self::to("group").with("key", key).with("group", group)
    }

    pub fn to_entry(key: &str, id: &str) -> Self {
        Self::to("entry").with("key", key).with("id", id)
    }

    /// Adds the parameters of a query or a form, in place of any of the same names.
    pub fn merge(mut self, encoded: &[u8]) -> Self {
        let added = Vec::from_iter(form_urlencoded::parse(encoded).into_owned());
        self.parameters.retain(|(name, _)| added.iter().all(|(other, _)| other != name));
        self.parameters.extend(added);
        self
    }

    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut link = self.without(&[name]);
        link.parameters.push((name.into(), value.to_string()));
        link
    }

    pub fn without(&self, names: &[&str]) -> Self {
        self.filter(|name| !names.contains(&name))
    }

    /// The same key, group and tab, from the start and with no filter.
    pub fn base(&self) -> Self {
        self.filter(|name| ["key", "group", "view"].contains(&name))
    }

    /// Another tab of the same key or group.
    pub fn view(&self, view: &str) -> Self {
        self.base().with("view", view)
    }

    fn filter(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let kept = self.parameters.iter().filter(|(name, _)| is_kept(name));
        Self { page: self.page.clone(), parameters: kept.cloned().collect() }
    }

    pub fn all<'a>(&'a self, name: &str) -> Vec<&'a str> {
        self.parameters.iter().filter(|it| it.0 == name).map(|it| it.1.as_str()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).pop()
    }

    /// Empty if it is missing.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    /// `None` if it is missing or blank.
    pub fn parse<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        self.parse_with(name, str::parse)
    }

    pub fn parse_with<T, E: fmt::Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let text = self.text(name).trim();
        let parsed = (!text.is_empty()).then(|| parse(text)).transpose();
        parsed.map_err(|fault| {
            Error::invalid(name.replace('_', " "), format!("cannot be {}: {fault}", Quoted(text)))
        })
    }
}

/// Relative, so that no page repeats the secret.
impl fmt::Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.parameters).finish();
        write!(formatter, "./{}{}{query}", self.page, if query.is_empty() { "" } else { "?" })
    }
}

impl Render for Link {
    fn render_to(&self, html: &mut String) {
        self.to_string().render_to(html);
    }
}
