use std::path::PathBuf;

use object_store::path::Path;
use url::Url;

use crate::options::{Usage, values};

/// What `--sink` names.
pub(crate) enum Destination {
    Stdout,
    Null,
    Folder(PathBuf),
    S3 { bucket: String, prefix: Path },
    Http(Url),
}

impl Destination {
    /// Not one of clap's parsers, whose errors would quote a URL that may hold a secret.
    pub(crate) fn parse(text: &str) -> anyhow::Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or((text, ""));
        let invalid =
            |error: &dyn std::fmt::Display| Usage::error(format!("--sink is not a valid URL: {error}"));
        Ok(match (scheme.to_ascii_lowercase().as_str(), rest.split_once('/').unwrap_or((rest, ""))) {
            ("stdout", _) if rest.is_empty() => Self::Stdout,
            ("null", _) if rest.is_empty() => Self::Null,
            ("file", _) if !rest.is_empty() => Self::Folder(values::path(rest)),
            ("s3", (bucket, prefix)) if !bucket.is_empty() => Self::S3 {
                bucket: bucket.into(),
                prefix: Path::parse(prefix).map_err(|error| invalid(&error))?,
            },
            ("http" | "https", _) => Self::Http(text.parse().map_err(|error| invalid(&error))?),
            _ => {
                return Err(Usage::error(
                    "--sink takes stdout, null, file://DIR, s3://BUCKET/PREFIX or an http(s):// URL",
                ));
            }
        })
    }
}
