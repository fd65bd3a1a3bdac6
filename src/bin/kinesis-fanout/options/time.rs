//! Points in time, as people type them.

use std::time::{Duration, SystemTime};

use jiff::{Timestamp, civil, tz::TimeZone};
use kinesis_fanout::StartAt;

use super::values::{normalise, span};

pub(crate) fn start(text: &str) -> Result<StartAt, &'static str> {
    match normalise(text.trim()).as_str() {
        "latest" | "now" => Ok(StartAt::Latest),
        "trim-horizon" | "earliest" => Ok(StartAt::TrimHorizon),
        _ => time(text).map(StartAt::Time).or(Err(
            "write latest, trim-horizon, a time such as 2026-01-31 12:00 or 2026-01-31T12:00:00Z, or a duration ago such as 1h30m",
        )),
    }
}

pub(crate) fn time(text: &str) -> Result<SystemTime, &'static str> {
    let text = text.trim();
    let on_calendar = timestamp(text, TimeZone::system()).and_then(|time| SystemTime::try_from(time).ok());
    let time = on_calendar.or_else(|| ago(text)).map(|time| time.max(SystemTime::UNIX_EPOCH));
    time.ok_or(
        "write a time such as 2026-01-31 12:00 or 2026-01-31T12:00:00Z, or a duration ago such as 1h30m",
    )
}

fn timestamp(text: &str, local: TimeZone) -> Option<Timestamp> {
    if let Ok(number) = text.parse::<f64>() {
        // Shorter numbers are years, dates without dashes, or durations without a unit.
        return match number {
            1e9..1e11 => Timestamp::from_millisecond((number * 1e3).round() as i64).ok(),
            1e12..1e14 => Timestamp::from_millisecond(number as i64).ok(),
            _ => None,
        };
    }
    let (text, zone) = text.strip_suffix(" UTC").map_or((text, local), |rest| (rest, TimeZone::UTC));
    (text.parse::<Timestamp>().ok()).or_else(|| zone.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok())
}

fn ago(text: &str) -> Option<SystemTime> {
    let text = text.to_ascii_lowercase();
    let age = match text.trim_start_matches("now").trim_start_matches('-').trim_end_matches("ago") {
        "" if text == "now" => Duration::ZERO,
        age => span(age)?,
    };
    Some(SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH))
}

/// Says which moment a time without a zone, or an age, was taken for.
pub(crate) fn log_choice(option: &str, start: StartAt) {
    if let StartAt::Time(time) = start
        && let Ok(time) = Timestamp::try_from(time)
    {
        tracing::info!("{option} is {time:.3}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_moment_gives_that_moment() {
        let local = TimeZone::fixed(jiff::tz::offset(2));
        for text in [
            "2026-12-25T22:00:00Z",
            "2026-12-25 23:00:00+01:00",
            "2026-12-25 22:00 UTC",
            "2026-12-26 00:00",
            "2026-12-26T00:00:00",
            "2026-12-26",
            "1798236000",
            "1798236000.0",
            "1798236000000",
        ] {
            assert_eq!(timestamp(text, local.clone()), "2026-12-25T22:00:00Z".parse().ok(), "{text}");
        }
    }

    #[test]
    fn a_start_is_a_keyword_a_time_or_an_age() {
        assert_eq!(["TRIM_HORIZON", "earliest"].map(start), [Ok(StartAt::TrimHorizon); 2]);
        assert_eq!(start("now"), Ok(StartAt::Latest));
        for text in ["1h", "1h ago", "-60m", "now-1h"] {
            assert_eq!(
                time(text).map(|time| time.elapsed().map(|age| age.as_secs() / 60).ok()),
                Ok(Some(60))
            );
        }
        assert!(["15", "2026", "20261226", "yesterday", ""].iter().all(|text| start(text).is_err()));
    }
}
