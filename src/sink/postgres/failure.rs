//! Whom an error of PostgreSQL blames.

use tokio_postgres::{Error, error::DbError};

use crate::{
    error::{BoxError, describe},
    sink::SinkError,
};

/// Something unsupported, a refused login, and a missing database, schema, table, column or privilege.
const NEEDS_A_PERSON: [&str; 5] = ["0A", "28", "3D", "3F", "42"];

/// The classes that PostgreSQL uses for its own state: connections, transactions, resources, locks, an
/// operator, the system and foreign servers. Any code outside these two lists blames the row: it is
/// for bad data, a broken constraint or a limit, or a trigger chose it.
const WILL_PASS: [&str; 16] =
    ["08", "0B", "25", "26", "2D", "34", "3B", "40", "53", "55", "57", "58", "72", "F0", "HV", "XX"];
const CANCELLED: &str = "57014";
/// An extension's type may report bad input as an internal error or as one of syntax.
const OF_A_TYPES_INPUT: [&str; 3] = ["XX000", "42601", "0A000"];

/// Why a transaction did not commit.
#[derive(Debug)]
pub(super) enum Outcome {
    Refused(String),
    TooSlow(String),
    Other(SinkError),
}

impl From<SinkError> for Outcome {
    fn from(error: SinkError) -> Self {
        Self::Other(error)
    }
}

impl Outcome {
    /// Of a statement that carries records.
    pub(super) fn of(error: Error) -> Self {
        error.as_db_error().and_then(Self::of_report).unwrap_or_else(|| explain(error).into())
    }

    /// Deferred constraints and triggers run here. Whether a commit that was cancelled took effect is not known.
    pub(super) fn of_commit(error: Error) -> Self {
        match Self::of(error) {
            Self::TooSlow(complaint) => SinkError::lost(complaint).into(),
            other => other,
        }
    }

    fn of_report(report: &DbError) -> Option<Self> {
        let (code, class) = (report.code().code(), class_of(report));
        let is_in_a_value = OF_A_TYPES_INPUT.contains(&code) && column_of(report).is_some();
        let is_an_objection = !NEEDS_A_PERSON.contains(&class) && !WILL_PASS.contains(&class);
        match code {
            CANCELLED => Some(Self::TooSlow(without_values(report))),
            _ => (is_in_a_value || is_an_objection).then(|| Self::Refused(without_values(report))),
        }
    }

    pub(super) fn is_about_the_records(&self) -> bool {
        !matches!(self, Self::Other(error) if !error.is_refusal())
    }
}

fn class_of(report: &DbError) -> &str {
    report.code().code().get(..2).unwrap_or_default()
}

/// Of a statement of our own. Unless it is fatal, it is not known what was committed, so a new writer reads
/// the position.
pub(super) fn explain(error: Error) -> SinkError {
    match error.as_db_error() {
        Some(report) if WILL_PASS.contains(&class_of(report)) || class_of(report) == "23" => {
            SinkError::lost(without_values(report))
        }
        Some(report) => SinkError::fatal(without_values(report)),
        None => SinkError::lost(format!("PostgreSQL: {}", describe(&error))),
    }
}

/// A broken connection shows again at the rollback, so only the server's own reports are told apart.
pub(super) fn explain_callback(error: BoxError) -> Outcome {
    match error.downcast::<Error>() {
        Ok(error) if error.is_closed() || error.as_db_error().is_some() => Outcome::of(*error),
        Ok(error) => SinkError::refused(*error).into(),
        Err(error) => {
            let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
            match causes.find_map(|cause| cause.downcast_ref::<DbError>()) {
                Some(report) if report.code().code() == CANCELLED => Outcome::TooSlow(without_values(report)),
                Some(report) if WILL_PASS.contains(&class_of(report)) => SinkError::lost(error).into(),
                _ => SinkError::of_callback(error).into(),
            }
        }
    }
}

/// As in `COPY orders, line 3, column id: "abc"`. A value that came in binary is not quoted.
fn column_of(report: &DbError) -> Option<&str> {
    let place = report.where_()?.lines().find(|line| line.starts_with("COPY "))?;
    let column = place.split(": \"").next()?.split_once(", column ")?.1;
    Some(column).filter(|column| !column.ends_with(": null input"))
}

/// The detail, the context and some messages quote the row, which must stay out of the log.
fn without_values(report: &DbError) -> String {
    let (code, mut message) = (report.code().code(), report.message().to_owned());
    let quotes_a_value = code.starts_with("22") || column_of(report).is_some();
    if let (true, Some(first), Some(last)) = (quotes_a_value, message.find('"'), message.rfind('"')) {
        message.replace_range(first..=last, "\"…\"");
    }
    match column_of(report) {
        Some(column) => format!("PostgreSQL: the column {column}: {message} ({code})"),
        None => format!("PostgreSQL: {message} ({code})"),
    }
}
