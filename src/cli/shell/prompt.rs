//! The prompt, with history, completion and help.

use itertools::Itertools;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor, Helper, Highlighter, Hinter, Validator};
use tokio::runtime::Runtime;

use super::Shell;
use crate::redis::{COMMANDS, Spec};

const HISTORY_FILE: &str = ".fourfold_history";
const HISTORY_LINES: usize = 1000;

pub fn run(shell: &mut Shell, runtime: &Runtime, address: &str) -> anyhow::Result<()> {
    let config = Config::builder().completion_type(CompletionType::List);
    let mut editor =
        Editor::<_, FileHistory>::with_config(config.max_history_size(HISTORY_LINES)?.build())?;
    editor.set_helper(Some(Keywords));
    let history = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
    // The prompt works without a history, as in a container whose home cannot be written.
    history.iter().for_each(|file| _ = editor.load_history(file));

    while !shell.session.has_ended() {
        let state = if shell.session.is_in_transaction() { "(TX)" } else { "" };
        let line = match editor.readline(&format!("{address}{state}> ")) {
            Err(ReadlineError::Eof) => break,
            Err(ReadlineError::Interrupted) => continue,
            line => line?,
        };
        let words: Vec<String> = line.split_whitespace().map(str::to_uppercase).collect();
        if !words.iter().take(3).any(|word| word == "AUTH") {
            editor.add_history_entry(&line)?;
            history.iter().for_each(|file| _ = editor.append_history(file));
        }
        match words.split_first().map(|(first, rest)| (first.as_str(), rest)) {
            Some(("EXIT" | "QUIT", [])) => break,
            Some(("HELP" | "?", topic)) => println!("{}", help(&topic.join(" "))),
            // A paste can bring several lines.
            _ => line.lines().try_for_each(|line| {
                runtime.block_on(async {
                    tokio::select! {
                        ran = shell.run_line(line.as_bytes()) => ran,
                        interrupted = tokio::signal::ctrl_c() => interrupted,
                    }
                })
            })?,
        }
    }
    Ok(())
}

fn help(topic: &str) -> String {
    let topic = topic.trim_start_matches('@');
    let is_meant =
        |spec: &&Spec| [spec.name, spec.parent(), &spec.family.to_uppercase()].contains(&topic);
    let usages = COMMANDS.iter().filter(is_meant).map(Spec::usage).join("\n");
    if !usages.is_empty() {
        return usages;
    }
    let families = COMMANDS.chunk_by(|a, b| a.family == b.family).map(|specs| {
        format!("{:>12}: {}", specs[0].family, specs.iter().map(Spec::parent).dedup().join(" "))
    });
    format!("{}\nFor the syntax, type \"help\" and a command or a family.", families.format("\n"))
}

#[derive(Helper, Highlighter, Hinter, Validator)]
struct Keywords;

impl Completer for Keywords {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        end: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..end].rfind(' ').map_or(0, |space| space + 1);
        Ok((start, completions(&line[..start], &line[start..end])))
    }
}

/// Commands for a first word, and the command's keywords after it, in the case that was typed.
fn completions(before: &str, typed: &str) -> Vec<String> {
    let before = before.split_whitespace().join(" ").to_uppercase();
    let keywords_of = |spec: &'static Spec| -> Vec<&str> {
        if before.is_empty() || before == "HELP" {
            vec![spec.parent()]
        } else if format!("{before} ").starts_with(&format!("{} ", spec.name)) {
            let is_keyword =
                |word: &&str| word.starts_with(|first: char| first.is_ascii_uppercase());
            spec.syntax.split([' ', '|', '[', ']', '(', ')']).filter(is_keyword).collect()
        } else {
            spec.subcommand().filter(|_| before == spec.parent()).into_iter().collect()
        }
    };
    let fitting =
        COMMANDS.iter().flat_map(keywords_of).filter(|it| it.starts_with(&typed.to_uppercase()));
    let in_case = |word: &str| {
        if typed.contains(char::is_lowercase) { word.to_lowercase() } else { word.into() }
    };
    fitting.sorted().dedup().map(in_case).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_subcommands_and_options_complete() {
        assert_eq!(completions("", "pf"), ["pfadd", "pfcount", "pfmerge"]);
        assert_eq!(completions("xgroup ", "DE"), ["DELCONSUMER", "DESTROY"]);
        assert_eq!(completions("XGROUP CREATE s g 0 ", ""), ["ENTRIESREAD", "MKSTREAM"]);
        assert_eq!(completions("xread ", "st"), ["streams"]);
    }

    #[test]
    fn help_covers_commands_and_families() {
        assert_eq!(help("XLEN"), "XLEN key");
        assert_eq!(help("@HYPERLOGLOG").lines().count(), 3);
        assert!(help("").contains("bitmap: SETBIT GETBIT"));
    }
}
