//! Templates of commands. `a|b` is a choice, `[ … ]` is optional, `( … )` comes one to four times,
//! and `<name>` is for the caller to fill in.

use rand::Rng;
use rand::seq::IndexedRandom;

pub fn expand(template: &'static str, random: &mut impl Rng) -> Vec<&'static str> {
    let mut words = Vec::new();
    expand_into(&template.split(' ').collect::<Vec<_>>(), random, &mut words);
    words
}

fn expand_into(mut tokens: &[&'static str], random: &mut impl Rng, words: &mut Vec<&'static str>) {
    while let [token, rest @ ..] = tokens {
        tokens = rest;
        let times = match *token {
            "[" => random.random_ratio(2, 5).into(),
            "(" => random.random_range(1..=4),
            _ => {
                words.extend(token.split('|').collect::<Vec<_>>().choose(random));
                continue;
            }
        };
        let mut depth = 1;
        let closes = |token: &&str| {
            depth +=
                i32::from(matches!(*token, "[" | "(")) - i32::from(matches!(*token, "]" | ")"));
            depth == 0
        };
        let end = rest.iter().position(closes).unwrap();
        (0..times).for_each(|_| expand_into(&rest[..end], random, words));
        tokens = &rest[end + 1..];
    }
}
