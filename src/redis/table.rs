//! Every command of the dialect.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::commands::keys::Moment::{Absolute, FromNow};
use super::commands::keys::Unit::{Milliseconds, Seconds};
use super::commands::sorted_ranges::{By, zcount, zrange, zrank, zremrange};
use super::commands::stream::{groups, info as xinfo, on_pending, pending, read, write, xgroup};
use super::commands::{Plan, Plans, bitmaps, geo, keys, sketches, sorted_sets, strings};
use super::connection::{self, Connection};
use super::fault::{Fault, Result};
use super::info::Question;
use super::words::{Words, keyword};
use super::{Value, info};
use crate::api::SetOperation;
use crate::api::increment_request::By as Step;

pub struct Spec {
    /// In upper case. A subcommand has two words.
    pub name: &'static str,
    pub family: &'static str,
    /// The number of words with the name's, or if negative, the least number.
    pub arity: i64,
    pub syntax: &'static str,
    pub(super) action: Action,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Reads(fn(&mut Words) -> Result<Plan>),
    Writes(fn(&mut Words) -> Result<Plan>),
    ReadsEach(fn(&mut Words) -> Result<Plans>),
    WritesEach(fn(&mut Words) -> Result<Plans>),
    Local(fn(&mut Connection, &mut Words) -> Result<Value>),
    /// Lists the subcommands beside it.
    Help,
    /// Asks about the server.
    Asks(fn(&mut Words) -> Result<Question>),
    Keys,
    Introspect(Introspection),
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Quit,
}

/// What COMMAND is asked about this table.
#[derive(Clone, Copy)]
pub(super) enum Introspection {
    Info,
    Docs,
    List,
    Count,
}

macro_rules! table {
    ($($family:literal { $($name:literal $arity:literal $syntax:literal $action:expr;)* })*) => {{
        use Action::*;
        &[$($(Spec { name: $name, family: $family, arity: $arity, syntax: $syntax, action: $action },)*)*]
    }};
}

pub const COMMANDS: &[Spec] = table! {
    "bitmap" {
        "SETBIT" 4 "key offset 0|1" Writes(bitmaps::setbit);
        "GETBIT" 3 "key offset" Reads(bitmaps::getbit);
        "BITCOUNT" -2 "key [start end [BYTE|BIT]]" Reads(bitmaps::bitcount);
        "BITPOS" -3 "key 0|1 [start [end [BYTE|BIT]]]" Reads(bitmaps::bitpos);
        "BITRANGEINTARRAY" -4 "key start end [BYTE|BIT] [LIMIT n] [ZEROS]" Reads(bitmaps::bitrangeintarray);
        "BITOP" -4 "AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE destination key..." Writes(bitmaps::bitop);
        "BITFIELD" -2 "key [GET type offset | SET type offset value | INCRBY type offset step | OVERFLOW WRAP|SAT|FAIL]..." Writes(bitmaps::bitfield);
        "BITFIELD_RO" -2 "key [GET type offset]..." Reads(bitmaps::bitfield_ro);
    }
    "string" {
        "GET" 2 "key" Reads(strings::get);
        "SET" -3 "key value [NX|XX] [GET] [EX s | PX ms | EXAT unix-s | PXAT unix-ms | KEEPTTL]" Writes(strings::set);
        "GETRANGE" 4 "key start end" Reads(strings::getrange);
        "SETRANGE" 4 "key offset value" Writes(strings::setrange);
        "APPEND" 3 "key value" Writes(strings::append);
        "STRLEN" 2 "key" Reads(strings::strlen);
        "MGET" -2 "key..." ReadsEach(strings::mget);
        "MSET" -3 "(key value)..." WritesEach(strings::mset);
        "SETEX" 4 "key s value" Writes(|it| strings::setex(it, Seconds));
        "PSETEX" 4 "key ms value" Writes(|it| strings::setex(it, Milliseconds));
        "SETNX" 3 "key value" Writes(strings::setnx);
        "GETSET" 3 "key value" Writes(strings::getset);
        "GETDEL" 2 "key" Writes(strings::getdel);
        "INCR" 2 "key" Writes(|it| strings::increment(it, |_| Ok(Step::Integer(1))));
        "DECR" 2 "key" Writes(|it| strings::increment(it, |_| Ok(Step::Integer(-1))));
        "INCRBY" 3 "key step" Writes(|it| strings::increment(it, |it| it.integer().map(Step::Integer)));
        "DECRBY" 3 "key step" Writes(|it| strings::increment(it, strings::negated));
        "INCRBYFLOAT" 3 "key step" Writes(|it| strings::increment(it, |it| it.float().map(Step::Real)));
    }
    "hyperloglog" {
        "PFADD" -2 "key [element...]" Writes(sketches::pfadd);
        "PFCOUNT" -2 "key..." Reads(sketches::pfcount);
        "PFMERGE" -2 "destination [key...]" Writes(sketches::pfmerge);
    }
    "geo" {
        "GEOADD" -5 "key [NX|XX] [CH] (longitude latitude member)..." Writes(geo::geoadd);
        "GEOPOS" -2 "key [member...]" Reads(geo::geopos);
        "GEOHASH" -2 "key [member...]" Reads(geo::geohash);
        "GEODIST" -4 "key member member [M|KM|FT|MI]" Reads(geo::geodist);
        "GEOSEARCH" -7 "key ((FROMMEMBER member | FROMLONLAT longitude latitude) (BYRADIUS radius | BYBOX width height) M|KM|FT|MI | BYPOLYGON n (longitude latitude)...) [ASC|DESC] [COUNT n [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]" Reads(geo::geosearch);
        "GEOSEARCHSTORE" -8 "destination key ((FROMMEMBER member | FROMLONLAT longitude latitude) (BYRADIUS radius | BYBOX width height) M|KM|FT|MI | BYPOLYGON n (longitude latitude)...) [ASC|DESC] [COUNT n [ANY]] [STOREDIST]" Writes(geo::geosearchstore);
        "GEORADIUS" -6 "key longitude latitude radius M|KM|FT|MI [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT n [ANY]] [ASC|DESC] [STORE|STOREDIST destination]" Writes(|it| geo::georadius(it, geo::around_position, true));
        "GEORADIUS_RO" -6 "key longitude latitude radius M|KM|FT|MI [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT n [ANY]] [ASC|DESC]" Reads(|it| geo::georadius(it, geo::around_position, false));
        "GEORADIUSBYMEMBER" -5 "key member radius M|KM|FT|MI [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT n [ANY]] [ASC|DESC] [STORE|STOREDIST destination]" Writes(|it| geo::georadius(it, geo::around_member, true));
        "GEORADIUSBYMEMBER_RO" -5 "key member radius M|KM|FT|MI [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT n [ANY]] [ASC|DESC]" Reads(|it| geo::georadius(it, geo::around_member, false));
    }
    "sorted-set" {
        "ZADD" -4 "key [NX|XX] [GT|LT] [CH] [INCR] (score member)..." Writes(sorted_sets::zadd);
        "ZINCRBY" 4 "key step member" Writes(sorted_sets::zincrby);
        "ZREM" -3 "key member..." Writes(sorted_sets::zrem);
        "ZCARD" 2 "key" Reads(sorted_sets::zcard);
        "ZSCORE" 3 "key member" Reads(sorted_sets::zscore);
        "ZMSCORE" -3 "key member..." Reads(geo::zmscore);
        "ZRANK" -3 "key member [WITHSCORE]" Reads(|it| zrank(it, false));
        "ZREVRANK" -3 "key member [WITHSCORE]" Reads(|it| zrank(it, true));
        "ZCOUNT" 4 "key min max" Reads(|it| zcount(it, By::Score));
        "ZLEXCOUNT" 4 "key min max" Reads(|it| zcount(it, By::Name));
        "ZRANGE" -4 "key start end [BYSCORE|BYLEX] [REV] [LIMIT offset n] [WITHSCORES]" Reads(|it| zrange(it, None));
        "ZREVRANGE" -4 "key start end [WITHSCORES]" Reads(|it| zrange(it, Some((By::Rank, true))));
        "ZRANGEBYSCORE" -4 "key min max [WITHSCORES] [LIMIT offset n]" Reads(|it| zrange(it, Some((By::Score, false))));
        "ZREVRANGEBYSCORE" -4 "key max min [WITHSCORES] [LIMIT offset n]" Reads(|it| zrange(it, Some((By::Score, true))));
        "ZRANGEBYLEX" -4 "key min max [LIMIT offset n]" Reads(|it| zrange(it, Some((By::Name, false))));
        "ZREVRANGEBYLEX" -4 "key max min [LIMIT offset n]" Reads(|it| zrange(it, Some((By::Name, true))));
        "ZREMRANGEBYRANK" 4 "key start end" Writes(|it| zremrange(it, By::Rank));
        "ZREMRANGEBYSCORE" 4 "key min max" Writes(|it| zremrange(it, By::Score));
        "ZREMRANGEBYLEX" 4 "key min max" Writes(|it| zremrange(it, By::Name));
        "ZUNIONSTORE" -4 "destination n key... [WEIGHTS weight...] [AGGREGATE SUM|MIN|MAX|COUNT]" Writes(|it| sorted_sets::zcombine(it, SetOperation::Union));
        "ZINTERSTORE" -4 "destination n key... [WEIGHTS weight...] [AGGREGATE SUM|MIN|MAX|COUNT]" Writes(|it| sorted_sets::zcombine(it, SetOperation::Intersection));
        "ZDIFFSTORE" -4 "destination n key..." Writes(|it| sorted_sets::zcombine(it, SetOperation::Difference));
        "ZSCAN" -3 "key cursor [MATCH pattern] [COUNT n]" Reads(sorted_sets::zscan);
    }
    "stream" {
        "XADD" -5 "key [NOMKSTREAM] [KEEPREF|DELREF|ACKED] [IDMP producer id | IDMPAUTO producer] [MAXLEN|MINID [=|~] threshold [LIMIT n]] *|id (field value)..." Writes(write::xadd);
        "XTRIM" -4 "key MAXLEN|MINID [=|~] threshold [LIMIT n] [KEEPREF|DELREF|ACKED]" Writes(write::xtrim);
        "XDEL" -3 "key id..." Writes(write::xdel);
        "XDELEX" -5 "key [KEEPREF|DELREF|ACKED] IDS n id..." Writes(write::xdelex);
        "XSETID" -3 "key id [ENTRIESADDED n] [MAXDELETEDID id]" Writes(write::xsetid);
        "XCFGSET" -2 "key [IDMP-DURATION s] [IDMP-MAXSIZE n]" Writes(write::xcfgset);
        "XLEN" 2 "key" Reads(read::xlen);
        "XRANGE" -4 "key start end [COUNT n]" Reads(|it| read::xrange(it, false));
        "XREVRANGE" -4 "key end start [COUNT n]" Reads(|it| read::xrange(it, true));
        "XREAD" -4 "[COUNT n] [MAXCOUNT n] [MAXSIZE bytes] [BLOCK ms] STREAMS key... id..." Reads(read::xread);
        "XREADGROUP" -7 "GROUP group consumer [COUNT n] [MAXCOUNT n] [MAXSIZE bytes] [BLOCK ms] [CLAIM idle-ms] [NOACK] STREAMS key... id..." Writes(read::xreadgroup);
        "XACK" -4 "key group id..." Writes(pending::xack);
        "XACKDEL" -6 "key group [KEEPREF|DELREF|ACKED] IDS n id..." Writes(pending::xackdel);
        "XNACK" -7 "key group SILENT|FAIL|FATAL IDS n id... [RETRYCOUNT n] [FORCE]" Writes(|it| on_pending(it, pending::xnack));
        "XCLAIM" -6 "key group consumer idle-ms id... [IDLE ms] [TIME unix-ms] [RETRYCOUNT n] [FORCE] [JUSTID] [LASTID id]" Writes(|it| on_pending(it, pending::xclaim));
        "XAUTOCLAIM" -6 "key group consumer idle-ms start [COUNT n] [JUSTID]" Writes(|it| on_pending(it, pending::xautoclaim));
        "XPENDING" -3 "key group [[IDLE ms] start end n [consumer]]" Reads(|it| on_pending(it, pending::xpending));
        "XGROUP CREATE" -5 "key group id|$ [MKSTREAM] [ENTRIESREAD n]" Writes(|it| xgroup(it, groups::create));
        "XGROUP SETID" -5 "key group id|$ [ENTRIESREAD n]" Writes(|it| xgroup(it, groups::setid));
        "XGROUP DESTROY" 4 "key group" Writes(|it| xgroup(it, groups::destroy));
        "XGROUP CREATECONSUMER" 5 "key group consumer" Writes(|it| xgroup(it, groups::createconsumer));
        "XGROUP DELCONSUMER" 5 "key group consumer" Writes(|it| xgroup(it, groups::delconsumer));
        "XGROUP HELP" 2 "" Help;
        "XINFO STREAM" -3 "key [FULL [COUNT n]]" Reads(xinfo::stream);
        "XINFO GROUPS" 3 "key" Reads(xinfo::groups);
        "XINFO CONSUMERS" 4 "key group" Reads(xinfo::consumers);
        "XINFO HELP" 2 "" Help;
    }
    "generic" {
        "DEL" -2 "key..." Writes(keys::del);
        "UNLINK" -2 "key..." Writes(keys::del);
        "EXISTS" -2 "key..." Reads(keys::exists);
        "TYPE" 2 "key" Reads(keys::r#type);
        "RENAME" 3 "key destination" Writes(keys::rename);
        "RENAMENX" 3 "key destination" Writes(keys::renamenx);
        "COPY" -3 "key destination [DB 0] [REPLACE]" Writes(keys::copy);
        "SCAN" -2 "cursor [MATCH pattern] [COUNT n] [TYPE string|zset|stream]" Reads(keys::scan);
        "KEYS" 2 "pattern" Keys;
        "EXPIRE" -3 "key s [NX|XX] [GT|LT]" Writes(|it| keys::expire(it, Seconds, FromNow));
        "PEXPIRE" -3 "key ms [NX|XX] [GT|LT]" Writes(|it| keys::expire(it, Milliseconds, FromNow));
        "EXPIREAT" -3 "key unix-s [NX|XX] [GT|LT]" Writes(|it| keys::expire(it, Seconds, Absolute));
        "PEXPIREAT" -3 "key unix-ms [NX|XX] [GT|LT]" Writes(|it| keys::expire(it, Milliseconds, Absolute));
        "TTL" 2 "key" Reads(|it| keys::ttl(it, Seconds, FromNow));
        "PTTL" 2 "key" Reads(|it| keys::ttl(it, Milliseconds, FromNow));
        "EXPIRETIME" 2 "key" Reads(|it| keys::ttl(it, Seconds, Absolute));
        "PEXPIRETIME" 2 "key" Reads(|it| keys::ttl(it, Milliseconds, Absolute));
        "PERSIST" 2 "key" Writes(keys::persist);
    }
    "server" {
        "DBSIZE" 1 "" Reads(keys::dbsize);
        "FLUSHALL" -1 "[ASYNC|SYNC]" Writes(keys::flush);
        "FLUSHDB" -1 "[ASYNC|SYNC]" Writes(keys::flush);
        "INFO" -1 "[section...]" Asks(info::sections);
        "TIME" 1 "" Asks(|_| Ok(Question::Time));
        "WAIT" 3 "replicas ms" Asks(info::wait);
        "MEMORY USAGE" -3 "key [SAMPLES n]" Reads(keys::memory_usage);
        "MEMORY HELP" 2 "" Help;
        "CONFIG GET" -3 "pattern..." Local(|_, it| info::config_get(it));
        "COMMAND" 1 "" Introspect(Introspection::Info);
        "COMMAND INFO" -2 "[command...]" Introspect(Introspection::Info);
        "COMMAND DOCS" -2 "[command...]" Introspect(Introspection::Docs);
        "COMMAND LIST" 2 "" Introspect(Introspection::List);
        "COMMAND COUNT" 2 "" Introspect(Introspection::Count);
        "COMMAND HELP" 2 "" Help;
    }
    "transactions" {
        "MULTI" 1 "" Multi;
        "EXEC" 1 "" Exec;
        "DISCARD" 1 "" Discard;
        "WATCH" -2 "key..." Watch;
        "UNWATCH" 1 "" Unwatch;
    }
    "connection" {
        "HELLO" -1 "[2|3 [AUTH user password] [SETNAME name]]" Local(Connection::hello);
        "AUTH" -2 "[user] password" Local(Connection::auth);
        "PING" -1 "[message]" Local(|_, it| connection::ping(it));
        "ECHO" 2 "message" Local(|_, it| connection::ping(it));
        "SELECT" 2 "0" Local(|_, it| keys::database(it).map(|()| Value::OK));
        "QUIT" -1 "" Quit;
        "CLIENT ID" 2 "" Local(|it, _| Ok(it.client.id.into()));
        "CLIENT GETNAME" 2 "" Local(Connection::name);
        "CLIENT SETNAME" 3 "name" Local(Connection::set_name);
        "CLIENT SETINFO" 4 "LIB-NAME|LIB-VER value" Local(Connection::set_info);
        "CLIENT INFO" 2 "" Local(Connection::describe);
        "CLIENT LIST" -2 "[TYPE NORMAL | ID id...]" Local(Connection::list);
        "CLIENT HELP" 2 "" Help;
    }
};

const SCRIPTING: [&str; 8] =
    ["EVAL", "EVAL_RO", "EVALSHA", "EVALSHA_RO", "SCRIPT", "FCALL", "FCALL_RO", "FUNCTION"];

/// By first word.
static BY_NAME: LazyLock<HashMap<&str, Vec<&Spec>>> = LazyLock::new(|| {
    let mut by_name = HashMap::<_, Vec<_>>::default();
    COMMANDS.iter().for_each(|spec| by_name.entry(spec.parent()).or_default().push(spec));
    by_name
});

impl Spec {
    /// The name's first word.
    pub fn parent(&self) -> &'static str {
        self.name.split(' ').next().unwrap_or_default()
    }

    pub fn subcommand(&self) -> Option<&'static str> {
        Some(self.name.split_once(' ')?.1)
    }

    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.syntax).trim_end().into()
    }

    /// The commands whose first word is this one.
    pub fn named(word: &[u8]) -> &'static [&'static Self] {
        BY_NAME.get(keyword(word).as_str()).map_or(&[], Vec::as_slice)
    }

    /// The command that these words give, and its arguments, if it takes that many.
    pub(super) fn find<'a>(words: &'a [&'a [u8]]) -> Result<(&'static Self, Words<'a>)> {
        let first = words.first().copied().unwrap_or_default();
        let names = |spec: &&&Self| match (spec.subcommand(), words.get(1)) {
            (Some(subcommand), Some(second)) => second.eq_ignore_ascii_case(subcommand.as_bytes()),
            (subcommand, second) => subcommand.is_none() && second.is_none(),
        };
        let spec = match (Self::named(first), words.get(1)) {
            ([], _) if SCRIPTING.contains(&keyword(first).as_str()) => {
                return Err(Fault::script(first));
            }
            ([], _) => return Err(Fault::not_offered("command", first)),
            ([only], _) if only.subcommand().is_none() => *only,
            (specs, second) => *specs.iter().find(names).ok_or_else(|| match second {
                Some(second) => Fault::not_offered("subcommand", second),
                None => Fault::arity(specs[0].parent()),
            })?,
        };
        let count = words.len() as i64;
        if count != spec.arity && (spec.arity > 0 || count < -spec.arity) {
            return Err(Fault::arity(spec.name));
        }
        Ok((spec, Words::new(spec.name, &words[1 + usize::from(spec.subcommand().is_some())..])))
    }
}
