//! The forms of a URL that libpq takes and the driver does not.

use tokio_postgres::Config;

use crate::store::StoreError;

/// Returns the settings, and the text of the file that `sslrootcert` names.
pub(crate) fn parse(text: &str) -> Result<(Config, Option<String>), StoreError> {
    let (mut text, mut roots) = (text.to_owned(), None);
    if let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
        // A password may hold a question mark.
        let query_start =
            rest.rfind('?').filter(|at| !rest[*at..].contains('@') || rest[*at..].contains('='));
        let (place, query) = rest.split_at(query_start.unwrap_or(rest.len()));
        let mut pairs = Vec::new();
        for pair in query.trim_start_matches('?').split('&') {
            match pair.split_once('=') {
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", path)) => roots = Some(read_roots(path)?),
                Some(("sslmode", "verify-full" | "verify-ca")) => pairs.push("sslmode=require"),
                Some(("sslmode", "allow")) => pairs.push("sslmode=prefer"),
                _ => pairs.push(pair),
            }
        }
        text =
            format!("{}://{}?{}", scheme.to_ascii_lowercase(), place.trim_end_matches('/'), pairs.join("&"));
    }
    // The parser's own message can quote a piece of the password.
    let config = text.parse().map_err(|_| {
        StoreError::permanent(
            "the PostgreSQL URL is not valid. Write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special \
             characters percent-encoded",
        )
    })?;
    Ok((config, roots))
}

fn read_roots(encoded_path: &str) -> Result<String, StoreError> {
    let path = percent_encoding::percent_decode_str(encoded_path).decode_utf8_lossy();
    std::fs::read_to_string(&*path)
        .map_err(|error| StoreError::permanent(format!("cannot read sslrootcert {path}: {error}")))
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    #[test]
    fn libpqs_spellings_give_the_same_settings() {
        for (url, mode) in [
            ("postgres://me:p?w@host/db/", SslMode::Prefer),
            ("POSTGRESQL://me:p%3Fw@host/db/?sslmode=allow", SslMode::Prefer),
            ("postgres://me:p?w@host/db?sslmode=verify-full&sslrootcert=system", SslMode::Require),
            ("host=host user=me password=p?w dbname=db", SslMode::Prefer),
        ] {
            let config = parse(url).unwrap().0;
            let settings = (config.get_dbname(), config.get_password(), config.get_ssl_mode());
            assert_eq!(settings, (Some("db"), Some(&b"p?w"[..]), mode), "{url}");
        }
    }
}
