//! Logging: `tracing` events, or lines on stderr in a program that has no subscriber.
//!
//! Text that came from users or the server is written with `{:?}`, so that it cannot forge a line.

use std::fmt::Arguments;
use std::io::{self, Write};

use tracing::Level;
use tracing::subscriber::NoSubscriber;

/// Takes the name of a `Level`, and then what `format!` does.
macro_rules! log {
    ($level:ident, $($message:tt)+) => {
        if crate::log::has_subscriber() {
            tracing::event!(tracing::Level::$level, $($message)+);
        } else {
            crate::log::print(tracing::Level::$level, format_args!($($message)+));
        }
    };
}
pub(crate) use log;

pub(crate) fn has_subscriber() -> bool {
    tracing::dispatcher::get_default(|dispatch| !dispatch.is::<NoSubscriber>())
}

pub(crate) fn print(level: Level, message: Arguments<'_>) {
    if level <= Level::INFO {
        let line = format!("{level} fourfold: {message}\n");
        // `eprintln!` would panic on a closed stderr.
        drop(io::stderr().write_all(line.as_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use tracing::span::{Attributes, Id, Record};
    use tracing::{Event, Metadata, Subscriber};

    use super::*;

    struct Levels(Sender<Level>);

    impl Subscriber for Levels {
        fn enabled(&self, _: &Metadata<'_>) -> bool {
            true
        }
        fn event(&self, event: &Event<'_>) {
            self.0.send(*event.metadata().level()).unwrap();
        }
        fn new_span(&self, _: &Attributes<'_>) -> Id {
            Id::from_u64(1)
        }
        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    #[test]
    fn a_subscriber_gets_the_events() {
        let (sender, levels) = channel();
        tracing::subscriber::with_default(Levels(sender), || log!(WARN, "a warning"));
        assert_eq!(Vec::from_iter(levels.try_iter()), [Level::WARN]);
    }
}
