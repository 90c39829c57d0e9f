//! BITRANGEINTARRAY, which the Redis that we compare with lacks.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::error;
use crate::support::Standalone;

#[test]
fn it_lists_the_bits_that_bitcount_counts() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let bits: [bool; 48] = std::array::from_fn(|_| random.random_ratio(2, 5));
    for (at, bit) in bits.into_iter().enumerate() {
        resp.ask(&format!("SETBIT b {at} {}", u8::from(bit)));
    }
    for _ in 0..1000 {
        let (unit, width) = *[("", 8), ("BYTE", 8), ("BIT", 1)].choose(&mut random).unwrap();
        let len = 48 / width;
        let [start, end] = [(); 2].map(|()| random.random_range(-len - 2..len + 2_i64));
        let place = |at: i64| if at < 0 { (at + len).max(0) } else { at };
        let is_crossed = end < start && start < 0;
        let within = |at: &i64| !is_crossed && (place(start)..=place(end)).contains(&(at / width));
        let (zeros, value) = *[("", true), ("ZEROS", false)].choose(&mut random).unwrap();
        let mut expected =
            Vec::from_iter((0..48).filter(within).filter(|&at| bits[at as usize] == value));
        if value {
            assert_eq!(resp.ask(&format!("BITCOUNT b {start} {end} {unit}")), expected.len());
        }
        let mut command = format!("BITRANGEINTARRAY b {start} {end} {zeros} {unit}");
        if random.random() {
            let limit = random.random_range(0..12);
            let last_unit = expected.iter().take(limit).next_back().map(|at| at / width);
            expected.retain(|at| Some(at / width) <= last_unit);
            command += &format!(" LIMIT {limit}");
        }
        assert_eq!(resp.ask(&command), json!(expected), "{command}");
    }
}

#[test]
fn a_long_list_comes_whole_through_both_fronts() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    resp.ask("SETBIT b 499999 1");
    let all = json!(Vec::from_iter(0..499_999));
    assert!(resp.ask("BITRANGEINTARRAY b 0 -1 ZEROS") == all);
    let limited = "BITRANGEINTARRAY b -62500 -1 LIMIT 250001 ZEROS";
    let first = json!(Vec::from_iter(0..250_008));
    assert!(resp.pipeline(&format!("MULTI\n{limited}\nEXEC"))[2][0] == first);
    assert!(server.cli_json(limited)[0] == first);
}

#[test]
fn arguments_are_checked_before_the_key() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    resp.ask("ZADD z 1 a");
    assert_eq!(resp.ask("BITRANGEINTARRAY none 0 -1 ZEROS"), json!([]));
    for (rest, start) in [
        ("0 -1 LIMIT 0", "WRONGTYPE"),
        ("0 -1", "WRONGTYPE"),
        ("0 -1 LIMIT -1", "ERR LIMIT"),
        ("0 -1 LIMIT 0 ONES", "ERR syntax error"),
        ("0 x", "ERR value is not an integer"),
    ] {
        assert!(error(&resp.ask(&format!("BITRANGEINTARRAY z {rest}"))).starts_with(start));
    }
}

#[test]
fn billions_of_zeros_are_refused_before_they_take_time_or_memory() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    resp.ask("SETBIT b 4294967295 1");
    let all = "BITRANGEINTARRAY b 0 -1 ZEROS";
    assert!(error(&resp.ask(all)).contains("give a LIMIT"));
    let over_a_page = format!("MULTI\n{all} LIMIT 2000000\nEXEC");
    assert!(error(&resp.pipeline(&over_a_page)[2][0]).contains("too large"));
}
