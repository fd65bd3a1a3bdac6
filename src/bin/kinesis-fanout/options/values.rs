//! Values as people spell them.

use std::{
    ffi::OsStr,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use clap::{
    Arg, Command, ValueEnum,
    builder::{EnumValueParser, PossibleValue, TypedValueParser},
};
use kinesis_fanout::StartAt;

const LONGEST: Duration = Duration::from_secs(24 * 3600);

fn normalise(keyword: &str) -> String {
    keyword.to_ascii_lowercase().replace('_', "-")
}

/// A keyword in any case, with `-` or `_`.
pub(crate) fn keyword<T: ValueEnum + Send + Sync + 'static>() -> impl TypedValueParser<Value = T> {
    Keyword(EnumValueParser::new())
}

#[derive(Clone)]
struct Keyword<T: ValueEnum + Send + Sync + 'static>(EnumValueParser<T>);

impl<T: ValueEnum + Send + Sync + 'static> TypedValueParser for Keyword<T> {
    type Value = T;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<T, clap::Error> {
        self.0.parse_ref(command, arg, normalise(&value.to_string_lossy()).as_ref())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

pub(crate) fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_size::parse_size(text).ok().and_then(|bytes| usize::try_from(bytes).ok());
    bytes.filter(|bytes| *bytes > 0).ok_or("write a size above zero, such as 64MiB or 500kb")
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = span(text).filter(|duration| (Duration::from_millis(1)..=LONGEST).contains(duration));
    parsed.ok_or("write a duration from 1ms to 24h, such as 90s or 1h30m")
}

/// Lower case, or `5M` would be five months.
fn span(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.to_ascii_lowercase()).ok()
}

pub(crate) fn start(text: &str) -> Result<StartAt, &'static str> {
    let keyword = normalise(text);
    let ago = || {
        Some(
            SystemTime::now()
                .checked_sub(span(keyword.trim_end_matches("ago"))?)
                .unwrap_or(SystemTime::UNIX_EPOCH),
        )
    };
    match keyword.as_str() {
        "latest" => Ok(StartAt::Latest),
        "trim-horizon" => Ok(StartAt::TrimHorizon),
        _ => (text.parse::<jiff::Timestamp>().ok().and_then(|time| SystemTime::try_from(time).ok()).or_else(ago))
            .map(|time| StartAt::Time(time.max(SystemTime::UNIX_EPOCH)))
            .ok_or("write latest, trim-horizon, a time such as 2026-01-31T12:00:00Z, or a duration ago such as 1h30m"),
    }
}

/// A shell leaves the `~` of `file://~/out` as it is.
pub(crate) fn path(text: &str) -> PathBuf {
    text.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest))).unwrap_or_else(|| text.into())
}

/// A bare port means loopback.
pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let bare_port = text.parse().ok().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    (bare_port.or_else(|| text.to_socket_addrs().ok()?.next()))
        .ok_or("write a port, or an address such as 0.0.0.0:9090")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_durations_are_read_as_people_write_them() {
        assert_eq!(
            ["64MiB", "64mb", "64 mib", "1.5k"].map(size),
            [64 << 20, 64_000_000, 64 << 20, 1500].map(Ok)
        );
        let seconds = ["90s", "1h30m", "1h 30m", "5M"].map(|text| duration(text).map(|it| it.as_secs()));
        assert_eq!(seconds, [90, 5400, 5400, 300].map(Ok));
        assert!(["", "0", "-1", "lots"].iter().all(|text| size(text).is_err() && duration(text).is_err()));
    }

    #[test]
    fn a_start_is_a_keyword_a_time_or_an_age() {
        assert_eq!(start("TRIM_HORIZON"), Ok(StartAt::TrimHorizon));
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1500);
        assert_eq!(start("1970-01-01T01:00:01.5+01:00"), Ok(StartAt::Time(time)));
        for text in ["1h", "1h ago"] {
            assert!(
                matches!(start(text), Ok(StartAt::Time(time)) if time.elapsed().is_ok_and(|age| age.as_secs() / 60 == 60))
            );
        }
        assert!(start("2026-01-31T12:00:00").is_err(), "a time needs its offset");
    }

    #[test]
    fn a_bare_port_is_on_loopback() {
        assert_eq!(address("9090"), Ok(([127, 0, 0, 1], 9090).into()));
    }
}
