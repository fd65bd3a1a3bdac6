//! Times as streams spell them.

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    fmt::{rfc2822, strtime, temporal::Pieces},
    tz::Offset,
};

const EPOCH: Date = Date::constant(1970, 1, 1);
const LONGEST: usize = 128;
/// Of nginx and Apache, JavaScript, Twitter and git.
const SPELLINGS: [&str; 4] =
    ["%d/%b/%Y:%H:%M:%S %z", "%a %b %d %Y %H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y %z"];
/// Any other name would be taken for UTC.
const ZONES_OF_RFC_2822: [&str; 10] = ["UT", "GMT", "EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT"];

/// A time as it was written. jiff's own `Timestamp` ends a day before RFC 3339 does.
#[derive(Clone, Copy, Debug)]
pub(super) struct Written {
    pub(super) date: Date,
    pub(super) time: Option<Time>,
    offset: Option<Offset>,
}

impl Written {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = Some(text.trim()).filter(|text| text.len() <= LONGEST)?;
        Self::iso(text).or_else(|| Self::mail(text)).or_else(|| Self::loosely(text))
    }

    fn iso(text: &str) -> Option<Self> {
        // `20260301` is a number.
        let pieces =
            Pieces::parse(text).ok().filter(|_| text.bytes().any(|byte| matches!(byte, b'-' | b'T')))?;
        let offset = pieces.to_numeric_offset();
        (offset.is_some() || pieces.time_zone_annotation().is_none()).then(|| Self {
            date: pieces.date(),
            time: pieces.time(),
            offset,
        })
    }

    fn mail(text: &str) -> Option<Self> {
        let zone = text.split(" (").next()?.rsplit(' ').next()?;
        (zone.starts_with(['+', '-']) || ZONES_OF_RFC_2822.contains(&zone)).then_some(())?;
        let time = rfc2822::parse(text).ok()?;
        Some(Self { date: time.date(), time: Some(time.time()), offset: Some(time.offset()) })
    }

    fn loosely(text: &str) -> Option<Self> {
        let mut words: Vec<_> =
            text.trim_matches(['[', ']']).split(" (").next()?.split_whitespace().collect();
        // Go names the zone after its offset.
        if matches!(words[..], [.., offset, name] if offset.starts_with(['+', '-']) && name.starts_with(char::is_alphabetic))
        {
            words.pop();
        }
        for word in &mut words {
            let rest = word.strip_prefix("UTC").or(word.strip_prefix("GMT")).or(word.strip_prefix('Z'));
            *word = rest.map_or(*word, |offset| if offset.is_empty() { "+0000" } else { offset });
        }
        let text = words.join(" ");
        let spelt = SPELLINGS.iter().find_map(|spelling| {
            let time = strtime::parse(spelling, &text).ok()?;
            Some(Self { date: time.to_date().ok()?, time: time.to_time().ok(), offset: time.offset() })
        });
        spelt.or_else(|| {
            Self::iso(&to_nanoseconds(&text.replacen('/', "-", 2).replace(" +", "+").replace(" -", "-")))
        })
    }

    /// Since 1970, if it has an offset.
    pub(super) fn micros(self) -> Option<i64> {
        Some(self.local_micros() - i64::from(self.offset?.seconds()) * 1_000_000)
    }

    /// As if its offset were zero.
    pub(super) fn local_micros(self) -> i64 {
        let time = self.time.unwrap_or_default().duration_since(Time::midnight());
        (self.date.duration_since(EPOCH).as_secs() + time.as_secs()) * 1_000_000
            + i64::from(time.subsec_micros())
    }

    /// Since 1970, if it says no more than a date.
    pub(super) fn days(self) -> Option<i32> {
        (self.time.unwrap_or_default() == Time::midnight() && self.offset.is_none_or(Offset::is_zero))
            .then(|| (self.date.duration_since(EPOCH).as_hours() / 24) as i32)
    }
}

/// Cuts a longer fraction of a second.
fn to_nanoseconds(text: &str) -> String {
    let Some((seconds, rest)) = text.split_once('.') else { return text.into() };
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    format!("{seconds}.{}{}", &rest[..digits.min(9)], &rest[digits..])
}

/// In UTC. The calendar repeats every 400 years, which brings any time within jiff's range.
pub(super) fn year_and_rest(micros: i64) -> (i64, DateTime) {
    const CYCLE: i64 = 146_097 * 86_400 * 1_000_000;
    let time =
        Offset::UTC.to_datetime(Timestamp::from_microsecond(micros.rem_euclid(CYCLE)).unwrap_or_default());
    (i64::from(time.year()) + 400 * micros.div_euclid(CYCLE), time)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_utc(text: &str) -> Option<String> {
        let (year, rest) = year_and_rest(Written::parse(text)?.micros()?);
        Some(format!("{year}{}", rest.strftime("-%m-%d %T%.f")))
    }

    #[test]
    fn each_common_spelling_keeps_its_offset() {
        for text in [
            "2026-03-01t12:00:00z",
            "2026-03-01 21:00:00+09",
            "2026-03-01 21:00:00 +0900",
            "2026-03-01 07:00:00 -05:00",
            "2026-03-01 21:00:00 +0900 JST",
            "2026/03/01 12:00:00 UTC",
            "2026-03-01T21:00:00+09:00[Asia/Tokyo]",
            "[01/Mar/2026:21:00:00 +0900]",
            "Sun, 1 Mar 2026 21:00:00 +0900",
            "Sun, 01 Mar 2026 07:00:00 EST",
            "Sun Mar 01 2026 21:00:00 GMT+0900 (Japan Standard Time)",
            "Sun Mar 01 21:00:00 +0900 2026",
            "Sun Mar  1 12:00:00 UTC 2026",
        ] {
            assert_eq!(in_utc(text).as_deref(), Some("2026-03-01 12:00:00"), "{text}");
        }
    }

    #[test]
    fn all_of_rfc_3339_is_taken() {
        for (text, utc) in [
            ("9999-12-31T23:59:59.999999-23:59", "10000-01-01 23:58:59.999999"),
            ("0000-01-01T00:00:00+01:00", "-1-12-31 23:00:00"),
            ("2016-12-31T23:59:60Z", "2016-12-31 23:59:59"),
            ("1969-12-31T23:59:59.123456789012-00:00", "1969-12-31 23:59:59.123456"),
        ] {
            assert_eq!(in_utc(text).as_deref(), Some(utc));
        }
    }

    #[test]
    fn a_zone_that_is_only_named_is_not_taken_for_utc() {
        for text in [
            "Sun, 01 Mar 2026 21:00:00 JST",
            "2026-03-01 21:00:00 JST",
            "2026-03-01T21:00[Asia/Tokyo]",
            "20260301",
        ] {
            assert!(Written::parse(text).is_none(), "{text}");
        }
    }
}
