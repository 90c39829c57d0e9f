//! Seeded commands whose replies depend on neither server's clock.
//!
//! Entry IDs lie far in the future, where even `*` is only the last ID plus one. Times to live are
//! either over or very long. Idle times are either about zero or hours, and so are their thresholds.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::grammar::expand;

const FUTURE_MS: u64 = 9_000_000_000_000;

/// Each with its weight. After "!", a template is never mangled, as that could let the clock in.
/// ";" separates commands.
type Family = &'static [(u32, &'static str)];

const BITMAPS: Family = &[
    (8, "SETBIT <bits> <offset> 0|1|1"),
    (3, "GETBIT <bits> <offset>"),
    (4, "BITCOUNT <bits> [ <index> <index> [ BYTE|BIT ] ]"),
    (4, "BITPOS <bits> 0|1 [ <index> [ <index> [ BYTE|BIT ] ] ]"),
    (4, "BITOP AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE <bits> ( <bits> )"),
    (
        6,
        "BITFIELD <bits> ( [ OVERFLOW WRAP|SAT|FAIL ] SET|INCRBY <type> <field> <integer> [ GET <type> <field> ] )",
    ),
    (2, "BITFIELD_RO <bits> ( GET <type> <field> )"),
    (3, "GET|STRLEN <bits>"),
    (2, "GETRANGE <bits> <index> <index>"),
    (2, "SETRANGE <bits> 0|1|7|100|8190|20000 <bytes>"),
    (2, "APPEND <bits> <bytes>"),
    (3, "SET <bits> <bytes> [ NX|XX ] [ GET ] [ KEEPTTL ]"),
    (1, "! SET <bits> <bytes> [ NX|XX ] EX|PX|EXAT|PXAT 0|-1|100000000|4000000000"),
    (1, "RENAME|RENAMENX|COPY <bits> <bits>"),
    (1, "MGET ( <bits> )"),
    (1, "! MSET ( <bits> <bytes> )"),
    (1, "! SETEX|PSETEX <bits> 0|-1|100000000|x <bytes>"),
    (1, "SETNX|GETSET <bits> <bytes>"),
    (1, "GETDEL <bits>"),
    (1, "! SET <counter> <integer>|<integer>|-0|01|1.5"),
    (2, "INCR|DECR <counter>"),
    (2, "INCRBY|DECRBY <counter> <integer>"),
    (1, "! INCRBYFLOAT real 1|-0.25|1.5e3|0.125|inf|x"),
];

const SKETCHES: Family = &[
    (8, "PFADD <sketch> [ ( <element> ) ] [ ( ( ( <element> <element> ) ) ) ]"),
    (4, "PFCOUNT ( <sketch> )"),
    (2, "PFMERGE <sketch> [ ( <sketch> ) ]"),
    (2, "! GET <sketch>"),
    (1, "! COPY <sketch> <sketch> [ REPLACE ]"),
];

const GEO: Family = &[
    (8, "! GEOADD <geo> [ NX|XX ] [ CH ] ( <place> <member> )"),
    (2, "GEOPOS|GEOHASH <geo> [ ( <member> ) ]"),
    (2, "GEODIST <geo> <member> <member> [ <unit> ]"),
    (
        3,
        "GEOSEARCH <geo> FROMLONLAT <place> BYRADIUS <length> <unit> [ ASC|DESC ] [ COUNT 1|3|50 [ ANY ] ] [ WITHDIST ] [ WITHHASH ] [ WITHCOORD ]",
    ),
    (
        3,
        "GEOSEARCH <geo> FROMMEMBER <member> BYBOX <length> <length> <unit> [ ASC|DESC ] [ COUNT 1|3|50 ] [ WITHDIST ] [ WITHCOORD ]",
    ),
    (
        1,
        "! GEOSEARCHSTORE <geo> <geo> FROMLONLAT <place> BYBOX <length> <length> <unit> [ ASC|DESC ] [ COUNT 2|9 ]",
    ),
    (
        1,
        "! GEOSEARCHSTORE distances <geo> FROMMEMBER <member> BYRADIUS <length> <unit> STOREDIST ; ZRANGE distances 0 -1 WITHSCORES",
    ),
    (
        2,
        "GEORADIUS|GEORADIUS_RO <geo> <place> <length> <unit> [ WITHDIST ] [ WITHHASH ] [ COUNT 2 ] [ ASC|DESC ]",
    ),
    (
        2,
        "! GEORADIUSBYMEMBER|GEORADIUSBYMEMBER_RO <geo> <member> <length> <unit> [ WITHCOORD ] [ DESC ] [ STORE <geo> ]",
    ),
    (1, "ZREM <geo> ( <member> )"),
    (1, "ZRANGE <geo> 0 -1 WITHSCORES"),
    (1, "! RENAME|COPY <geo> <geo>"),
];

const SORTED_SETS: Family = &[
    (8, "ZADD <zset> [ NX|XX ] [ GT|LT ] [ CH ] ( <score> <member> )"),
    (2, "ZADD <zset> [ NX|XX ] [ GT|LT ] INCR <score> <member>"),
    (2, "ZREM <zset> ( <member> )"),
    (1, "ZCARD <zset>"),
    (1, "ZSCORE <zset> <member>"),
    (2, "ZRANGE <zset> <index> <index> [ REV ] [ WITHSCORES ]"),
    (
        3,
        "ZRANGE <zset> <score-end> <score-end> BYSCORE [ REV ] [ LIMIT -1|0|1|3 -1|0|1|3 ] [ WITHSCORES ]",
    ),
    (
        2,
        "! ZADD names 0 <member> ; ZRANGE names <name-end> <name-end> BYLEX [ REV ] [ LIMIT 0|1 -1|2 ]",
    ),
    (1, "! ZSCAN <zset> 0 COUNT 1000 [ MATCH m1*|m?|m[2-5]|*[^1]|?? ]"),
    (1, "ZINCRBY <zset> <score> <member>"),
    (1, "ZMSCORE <zset> ( <member> )"),
    (2, "ZRANK|ZREVRANK <zset> <member> [ WITHSCORE ]"),
    (1, "ZCOUNT <zset> <score-end> <score-end>"),
    (1, "ZREVRANGE <zset> <index> <index> [ WITHSCORES ]"),
    (
        2,
        "ZRANGEBYSCORE|ZREVRANGEBYSCORE <zset> <score-end> <score-end> [ WITHSCORES ] [ LIMIT -1|0|1|3 -1|0|1|3 ]",
    ),
    (1, "ZREMRANGEBYSCORE <zset> <score-end> <score-end>"),
    (1, "ZREMRANGEBYRANK <zset> <index> <index>"),
    (2, "ZRANGEBYLEX|ZREVRANGEBYLEX names <name-end> <name-end> [ LIMIT 0|1 -1|2 ]"),
    (1, "ZLEXCOUNT|ZLEXCOUNT|ZREMRANGEBYLEX names <name-end> <name-end>"),
    (
        2,
        "ZUNIONSTORE|ZINTERSTORE <zset> 2 <zset> <zset> [ WEIGHTS <score> <score> ] [ AGGREGATE SUM|MIN|MAX|COUNT ]",
    ),
    (1, "! ZUNIONSTORE|ZINTERSTORE|ZDIFFSTORE <zset> 3 <zset> <zset> <zset>"),
];

const STREAMS: Family = &[
    (24, "XADD <stream> [ NOMKSTREAM ] <new-id> ( <name> <bytes> )"),
    (3, "XADD <stream> [ <references> ] MAXLEN [ = ] 0|3|10|30 <new-id> f v"),
    (1, "XADD <stream> [ <references> ] MINID <id> <new-id> f v"),
    (
        2,
        "! XADD <same> <ms-id> f v ; XADD <same> IDMP p|q 1|2|3|4 [ MAXLEN 20 ] * f v ; XADD <same> IDMPAUTO p|q * ( a|b x )",
    ),
    (1, "! XCFGSET <stream> [ IDMP-DURATION 0|5000|86400 ] [ IDMP-MAXSIZE 1|3|100|10001 ]"),
    (1, "XLEN <stream>"),
    (4, "XRANGE|XREVRANGE <stream> <end> <end> [ COUNT 0|1|3 ]"),
    (2, "XDEL <stream> ( <id> )"),
    (2, "XDELEX <stream> [ <references> ] IDS 2 <id> <id>"),
    (1, "XTRIM <stream> MAXLEN 0|2|10 [ <references> ]"),
    (1, "XTRIM <stream> MINID <id> [ <references> ]"),
    (1, "XSETID <stream> <id>|<exact-id> [ ENTRIESADDED <added> ] [ MAXDELETEDID <id>|0 ]"),
    (3, "XREAD [ COUNT 0|1|3 ] STREAMS <stream> <stream> <id>|0|$|+ <id>|0|$|+"),
    (5, "XGROUP CREATE <stream> <group> 0|$|<id> [ MKSTREAM ] [ ENTRIESREAD -1|0|3|900 ]"),
    (1, "XGROUP SETID <stream> <group> 0|$|<id> [ ENTRIESREAD -1|0|3|900 ]"),
    (1, "XGROUP DESTROY <stream> <group>"),
    (2, "XGROUP CREATECONSUMER|DELCONSUMER <stream> <group> <consumer>"),
    (
        10,
        "XREADGROUP GROUP <group> <consumer> [ COUNT 1|2|5 ] [ [ NOACK ] ] STREAMS <stream> >|>|>|0|<id>",
    ),
    (
        4,
        "! XREADGROUP GROUP <group> <consumer> [ COUNT 1|3 ] [ CLAIM <idle> ] [ [ NOACK ] ] STREAMS s1 s2 > >|>|0",
    ),
    (4, "XACK <stream> <group> ( <id> )"),
    (2, "XACKDEL <stream> <group> [ <references> ] IDS 2 <id> <id>"),
    (3, "XNACK <stream> <group> SILENT|FAIL|FATAL IDS 2 <id> <id> [ RETRYCOUNT 0|7 ] [ FORCE ]"),
    (
        4,
        "! XCLAIM <stream> <group> <consumer> <idle> ( <id> ) [ TIME 1000000|2000000|9000000000000 ] [ RETRYCOUNT 0|5 ] [ FORCE ] [ JUSTID ] [ [ LASTID <id> ] ]",
    ),
    (1, "! XCLAIM <stream> <group> <consumer> <idle> ( <id> ) IDLE 7200000"),
    (3, "! XAUTOCLAIM <stream> <group> <consumer> <idle> <end> [ COUNT 1|2 ] [ JUSTID ]"),
    (2, "XPENDING <stream> <group>"),
    (3, "! XPENDING <stream> <group> [ IDLE <idle> ] <end>|- <end>|+ 0|2|100 [ <consumer> ]"),
    (3, "XINFO STREAM <stream> [ FULL [ COUNT 0|2 ] ]"),
    (3, "XINFO GROUPS <stream>"),
    (2, "XINFO CONSUMERS <stream> <group>"),
    (1, "! RENAME|COPY <stream> <stream>"),
];

const KEYS: Family = &[
    (3, "DEL|UNLINK <key>"),
    (2, "EXISTS ( <key> )"),
    (2, "TYPE|PERSIST <key>"),
    (3, "! EXPIRE|PEXPIRE <key> -5|0|100000000|100000000|9223372036854775807 [ NX|XX ]"),
    (3, "! EXPIREAT|PEXPIREAT <key> -1|1|4000000000|5000000000|250000000000 [ XX|NX ]"),
    (2, "! EXPIREAT <key> 4000000000|5000000000|6000000000 GT|LT [ XX|NX ]"),
    (3, "TTL|PTTL|EXPIRETIME|PEXPIRETIME <key>"),
    (1, "! SCAN 0 COUNT 10000 [ MATCH s*|?1|[bg]* ] [ TYPE string|zset|stream|list ]"),
    (1, "KEYS *|s*|?1|[bg]*|b?"),
    (1, "DBSIZE"),
    (1, "! MULTI ; SETBIT <bits> 5 1 ; XLEN <key> ; ZCARD <key> [ extra ] ; EXEC|EXEC|DISCARD"),
];

pub const FAMILIES: [Family; 6] = [BITMAPS, SKETCHES, GEO, SORTED_SETS, STREAMS, KEYS];

pub struct Command {
    pub words: Vec<Vec<u8>>,
    /// A word was dropped, repeated or replaced.
    pub is_mangled: bool,
}

pub struct Script {
    random: ChaCha8Rng,
    /// Most of an episode's commands are of one family.
    main_family: Family,
    /// The milliseconds of recent entry IDs, past `FUTURE_MS`.
    recent: u64,
    added: u64,
    same_stream: &'static str,
    /// Where this episode's places are.
    region: (f64, f64),
}

impl Script {
    pub fn new(seed: u64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let main_family = *[BITMAPS, SKETCHES, GEO, SORTED_SETS, STREAMS, STREAMS, STREAMS]
            .choose(&mut random)
            .unwrap();
        // Redis misses members near the poles and on the antimeridian, so those have their own tests.
        let region = (random.random_range(-170.0..170.0), random.random_range(-50.0..50.0));
        Self { random, main_family, recent: 10, added: 0, same_stream: "s1", region }
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.random_ratio(1, count)
    }

    pub fn pipeline(&mut self) -> Vec<Command> {
        let count = *[1, 5, 30, 200].choose(&mut self.random).unwrap();
        (0..count).flat_map(|_| self.commands()).collect()
    }

    fn commands(&mut self) -> Vec<Command> {
        let family = if self.one_in(8) {
            FAMILIES.choose(&mut self.random).unwrap()
        } else {
            self.main_family
        };
        let template = family.choose_weighted(&mut self.random, |it| it.0).unwrap().1;
        let is_mangled = !template.starts_with('!') && self.one_in(12);
        self.same_stream = self.pick("s1 s2");
        let tokens = expand(template.trim_start_matches("! "), &mut self.random);
        let command = |tokens: &[&'static str]| {
            let mut words: Vec<Vec<u8>> =
                tokens.iter().flat_map(|token| self.fill(token)).collect();
            if is_mangled && words.len() > 2 {
                self.mangle(&mut words);
            }
            Command { words, is_mangled }
        };
        tokens.split(|&token| token == ";").map(command).collect()
    }

    /// Leaves the command's name and first key alone.
    fn mangle(&mut self, words: &mut Vec<Vec<u8>>) {
        let at = self.random.random_range(2..words.len());
        match self.random.random_range(0..4) {
            0 => _ = words.remove(at),
            1 => words.insert(at, words[at].clone()),
            2 => words[at].make_ascii_lowercase(),
            _ => words[at] = self.pick(" x -1 1.5 +1 01 - + ( nan 99999999999999999999").into(),
        }
    }

    fn pick(&mut self, choices: &'static str) -> &'static str {
        choices.split(' ').collect::<Vec<_>>().choose(&mut self.random).unwrap()
    }

    /// One of `own`, or now and then a key of another type.
    fn key(&mut self, own: &'static str, others: &'static str) -> String {
        if self.one_in(40) { self.pick(others) } else { self.pick(own) }.into()
    }

    fn id(&mut self) -> String {
        let ms = FUTURE_MS + self.recent.saturating_sub(self.random.random_range(0..12));
        format!("{ms}{}", self.pick("-0 -0 -0 -0 -1 "))
    }

    fn fill(&mut self, token: &'static str) -> Vec<Vec<u8>> {
        let word = match token {
            "<bytes>" => {
                let len = *[0, 1, 2, 9, 40].choose(&mut self.random).unwrap();
                let filler = self.random.random_range(0..3);
                return vec![(0..len).map(|_| [0, 0xff, self.random.random()][filler]).collect()];
            }
            "<place>" => {
                let mut near =
                    |center: f64| (center + self.random.random_range(-2.0..2.0)).to_string().into();
                return vec![near(self.region.0), near(self.region.1)];
            }
            "<member>" | "<name>" | "<group>" | "<consumer>" | "<bits>" if self.one_in(8) => {
                let names: [&[u8]; 5] =
                    [b"m\xff", b"m\x80", b"m\xc3\xa9", b"m\xc3", "m\u{fdd0}ff".as_bytes()];
                return vec![names.choose(&mut self.random).unwrap().to_vec()];
            }
            _ if token.starts_with('<') => self.word(token),
            _ => token.into(),
        };
        vec![word.into()]
    }

    fn word(&mut self, token: &'static str) -> String {
        let number = self.random.random_range(0..24_i64);
        match token {
            "<key>" => self.pick("b1 b2 b3 h1 h2 g1 g2 z1 s1 s2 none").into(),
            "<bits>" => self.key("b1 b2 b3 b4", "s4 z3"),
            "<counter>" => self.key("n1 n2", "b1 z3"),
            "<sketch>" => self.key("h1 h2 h3", "s3 z2"),
            "<geo>" => self.key("g1 g1 g2", "g3"),
            "<zset>" => self.key("z1 z1 z1 z2 z3", "b4 s3"),
            "<stream>" => self.key("s1 s1 s1 s2 s2 s3", "b4 z2 s4"),
            "<same>" => self.same_stream.into(),
            "<offset>" => {
                (number + self.pick("0 0 0 100 65520 200000").parse::<i64>().unwrap()).to_string()
            }
            "<index>" if self.one_in(6) => {
                self.pick("-9223372036854775807 9223372036854775807 65536 -8192").into()
            }
            "<index>" => (number - 10).to_string(),
            "<type>" => self.pick("u1 u3 u8 u31 u63 i1 i5 i8 i32 i63 i64").into(),
            "<field>" => format!("{}{number}", self.pick("  # 655")),
            "<integer>" => self
                .pick("0 1 -1 7 127 -129 4294967296 9223372036854775807 -9223372036854775808")
                .into(),
            "<element>" => self.random.random_range(0..100_000).to_string(),
            "<member>" => format!("m{number}"),
            "<unit>" => self.pick("m km KM km mi ft").into(),
            "<length>" => self.pick("0 1 50 120.5 300 40000").into(),
            "<score>" => {
                self.pick("0 1 2 -3 1.5 0.1 1e17 1e-7 123456789.125 -1e300 inf -inf").into()
            }
            "<score-end>" => format!("{}{}", self.pick(" ("), self.word("<score>")),
            "<name-end>" => self.pick("- + - + [m1 (m1 [m20 (m5 [ (z [mé").into(),
            "<name>" => self.pick("f g 文 ").into(),
            "<group>" => self.pick("g g g h").into(),
            "<consumer>" => self.pick("a b c").into(),
            "<references>" => self.pick("KEEPREF DELREF ACKED").into(),
            "<idle>" => self.pick("0 3600000").into(),
            // Redis's counts go wrong if this falls, so it only rises.
            "<added>" => {
                self.added += 10_000;
                self.added.to_string()
            }
            "<id>" => self.id(),
            "<end>" if self.one_in(3) => self.pick("- +").into(),
            "<end>" => format!("{}{}", self.pick("  ("), self.id()),
            "<ms-id>" => format!("{}-*", FUTURE_MS + self.recent),
            "<exact-id>" => format!("{}-5", FUTURE_MS + self.recent),
            "<new-id>" => {
                self.recent += u64::from(self.one_in(2));
                format!("{}{}", FUTURE_MS + self.recent, self.pick("-* -* -* -0 -1 "))
            }
            _ => panic!("{token} is not known"),
        }
    }
}
