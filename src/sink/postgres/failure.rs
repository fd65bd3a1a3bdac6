//! Whom an error of PostgreSQL blames.

use std::error::Error as _;

use tokio_postgres::{Error, error::DbError};

use crate::{
    error::{BoxError, describe},
    sink::SinkError,
};

/// Bad data, a broken constraint, a trigger's or a view's objection, and a value past a limit.
const BLAMES_THE_ROW: [&str; 7] = ["21", "22", "23", "27", "44", "54", "P0"];
/// Something unsupported, a refused login, and a missing database, schema, table, column or privilege.
const NEEDS_A_PERSON: [&str; 5] = ["0A", "28", "3D", "3F", "42"];

/// After any other error it is not known what was committed, so a new writer reads the position.
pub(super) fn explain(error: Error) -> SinkError {
    let Some(report) = error.as_db_error() else {
        return SinkError::lost(format!("PostgreSQL: {}", describe(&error)));
    };
    let (code, text) = (report.code().code(), without_values(report));
    match code.get(..2).unwrap_or_default() {
        class if BLAMES_THE_ROW.contains(&class) => SinkError::refused(text),
        class if NEEDS_A_PERSON.contains(&class) => SinkError::fatal(text),
        _ => SinkError::lost(text),
    }
}

/// A broken connection shows again at the rollback, so only the server's own reports are told apart.
pub(super) fn explain_callback(error: BoxError) -> SinkError {
    match error.downcast::<Error>() {
        Ok(error) if error.is_closed() || error.source().is_some_and(|cause| cause.is::<DbError>()) => {
            explain(*error)
        }
        Ok(error) => SinkError::refused(*error),
        Err(error) => {
            let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
            let class = causes.find_map(|cause| cause.downcast_ref::<DbError>()?.code().code().get(..2));
            match class
                .is_some_and(|class| !BLAMES_THE_ROW.contains(&class) && !NEEDS_A_PERSON.contains(&class))
            {
                true => SinkError::lost(error),
                false => SinkError::of_callback(error),
            }
        }
    }
}

/// The detail, the context and some messages quote the row, which must stay out of the log.
fn without_values(report: &DbError) -> String {
    let (code, mut message) = (report.code().code(), report.message().to_owned());
    if let (true, Some(first), Some(last)) = (code.starts_with("22"), message.find('"'), message.rfind('"')) {
        message.replace_range(first..=last, "\"…\"");
    }
    // As in `COPY orders, line 3, column id: "abc"`.
    let place = report.where_().and_then(|context| context.lines().find(|line| line.starts_with("COPY ")));
    let column = place.and_then(|place| place.split_once(": \"")?.0.split_once(", column "));
    match column {
        Some((_, column)) => format!("PostgreSQL: the column {column}: {message} ({code})"),
        None => format!("PostgreSQL: {message} ({code})"),
    }
}
