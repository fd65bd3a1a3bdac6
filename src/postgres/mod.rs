//! Connections to PostgreSQL, for the lease store and the sink.

mod pool;
mod tls;
pub(crate) mod url;

pub(crate) use pool::{Connection, Pool};

/// Any text as one identifier.
#[cfg(feature = "postgres-table")]
pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
