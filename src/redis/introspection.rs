//! COMMAND and its subcommands, which describe the table of commands.

use itertools::Itertools;

use super::Value;
use super::fault::{Fault, Result};
use super::table::{Action, COMMANDS, Introspection, Spec};
use super::words::Words;

/// A name can take a few KiB to answer.
const NAMES_MAX: usize = 1024;

pub fn introspect(wanted: Introspection, words: &mut Words) -> Result<Value> {
    match wanted {
        Introspection::Info => command_info(words),
        Introspection::Docs => command_docs(words),
        Introspection::List => Ok(command_list()),
        Introspection::Count => Ok(command_count()),
    }
}

fn parents() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().map(Spec::parent).dedup()
}

/// The commands under each name that was given, or under every name.
fn asked_for(words: &mut Words) -> Result<Vec<&'static [&'static Spec]>> {
    if words.is_empty() {
        return Ok(parents().map(|name| Spec::named(name.as_bytes())).collect());
    }
    let named = words.all(|it| it.bytes().map(Spec::named))?;
    if named.len() > NAMES_MAX {
        return Err(Fault::err(format_args!("more than {NAMES_MAX} commands are named")));
    }
    Ok(named)
}

fn command_count() -> Value {
    (parents().count() as u64).into()
}

fn command_list() -> Value {
    Value::array(COMMANDS.iter().map(Spec::wire_name))
}

fn command_info(words: &mut Words) -> Result<Value> {
    let describe = |specs: &[&Spec]| match specs {
        [] => Value::Nil,
        [only] if only.subcommand().is_none() => only.description(),
        [first, ..] => {
            let subcommands = specs.iter().filter(|spec| spec.subcommand().is_some());
            let arity = if first.subcommand().is_some() { -2 } else { -1 };
            let subcommands = subcommands.map(|spec| spec.description()).collect();
            description(first.parent().to_lowercase(), arity, Vec::new(), [0; 3], subcommands)
        }
    };
    Ok(Value::array(asked_for(words)?.into_iter().map(describe)))
}

fn command_docs(words: &mut Words) -> Result<Value> {
    let docs = |spec: &Spec| {
        // redis-cli shows this as the hint, so the whole syntax goes in as one argument.
        let syntax = Value::map([("name", spec.syntax.into()), ("type", "string".into())]);
        let arguments = Value::array((!spec.syntax.is_empty()).then_some(syntax));
        vec![
            ("summary", spec.usage().into()),
            ("group", spec.family.into()),
            ("arguments", arguments),
        ]
    };
    let describe = |specs: &[&Spec]| {
        let first = specs.first()?;
        let subcommands = specs.iter().filter(|it| it.subcommand().is_some());
        let subcommands: Vec<_> =
            subcommands.map(|spec| (spec.wire_name().into(), Value::map(docs(spec)))).collect();
        let nested = (!subcommands.is_empty()).then_some(("subcommands", Value::Map(subcommands)));
        Some((
            first.parent().to_lowercase().into(),
            Value::map(docs(first).into_iter().chain(nested)),
        ))
    };
    Ok(Value::Map(asked_for(words)?.into_iter().filter_map(describe).collect()))
}

fn description(
    name: String,
    arity: i64,
    flags: Vec<&'static str>,
    [first, last, step]: [i64; 3],
    subcommands: Vec<Value>,
) -> Value {
    let flags = Value::array(flags.into_iter().map(Value::Status));
    let none = Value::Array(Vec::new());
    let head = [name.into(), arity.into(), flags, first.into(), last.into(), step.into()];
    Value::array(head.into_iter().chain([
        none.clone(),
        none.clone(),
        none,
        Value::Array(subcommands),
    ]))
}

impl Spec {
    fn wire_name(&self) -> String {
        self.name.to_lowercase().replace(' ', "|")
    }

    /// The first and last of the keys that have fixed places, and their step, read off the syntax.
    fn key_positions(&self) -> [i64; 3] {
        if self.syntax.starts_with("(key value)") {
            return [1, -1, 2];
        }
        let is_key =
            |word: &&str| ["key", "destination"].contains(&word.trim_matches(['[', '.', ']']));
        let words = || (0..).zip(self.name.split(' ').chain(self.syntax.split(' ')));
        let from_first = words().take_while(|it| it.1 != "STREAMS").skip_while(|it| !is_key(&it.1));
        let keys: Vec<(i64, &str)> = from_first.take_while(|it| is_key(&it.1)).collect();
        match (keys.first(), keys.last()) {
            (Some(first), Some(last)) => {
                [first.0, if last.1.contains("...") { -1 } else { last.0 }, 1]
            }
            _ => [0; 3],
        }
    }

    fn description(&self) -> Value {
        let flags = [
            ("write", matches!(self.action, Action::Writes(_) | Action::WritesEach(_))),
            (
                "readonly",
                matches!(self.action, Action::Reads(_) | Action::ReadsEach(_) | Action::Keys),
            ),
            ("blocking", self.syntax.contains("BLOCK")),
            (
                "movablekeys",
                ["STREAMS", "STORE|", " n key"].iter().any(|it| self.syntax.contains(it)),
            ),
        ];
        let flags = flags.into_iter().filter(|it| it.1).map(|it| it.0).collect();
        description(self.wire_name(), self.arity, flags, self.key_positions(), Vec::new())
    }
}
