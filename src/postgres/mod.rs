//! Connections to PostgreSQL, for the lease store and the sink.

mod certificate;
mod failure;
mod parameters;
mod pool;
mod settings;
mod tls;

pub(crate) use failure::Failure;
pub(crate) use pool::{Connection, Pool};
pub(crate) use settings::Settings;

pub(crate) fn list<T>(items: impl Iterator<Item = T>, each: impl Fn(T) -> String) -> String {
    items.map(each).collect::<Vec<_>>().join(", ")
}

/// `$1, $2, …`
pub(crate) fn placeholders(count: usize) -> String {
    list(1..=count, |number| format!("${number}"))
}

/// Any text as one identifier.
pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
