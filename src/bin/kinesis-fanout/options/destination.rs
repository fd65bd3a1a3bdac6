use std::path::PathBuf;

use aws_config::SdkConfig;
use kinesis_fanout::sink::Bucket;

use super::{Usage, values};

/// What `--sink` names.
pub(crate) enum Destination {
    Stdout,
    Null,
    Folder(PathBuf),
    S3(S3Place),
    Http(String),
    Postgres(String),
    Exec(String),
}

#[derive(Clone)]
pub(crate) struct S3Place {
    pub(crate) bucket: String,
    pub(crate) prefix: String,
}

impl Destination {
    /// Not one of clap's parsers, whose errors would quote a URL that may hold a secret.
    pub(crate) fn parse(text: &str) -> anyhow::Result<Self> {
        if let Some(place) = S3Place::parse("--sink", text)? {
            return Ok(Self::S3(place));
        }
        if let Some((_, command)) =
            text.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("exec"))
        {
            return match command.trim() {
                "" => Err(Usage::error("--sink exec: needs a command, as in 'exec:./load.py'")),
                command => Ok(Self::Exec(command.into())),
            };
        }
        let (scheme, rest) = text.split_once("://").unwrap_or((text, ""));
        Ok(match scheme.to_ascii_lowercase().as_str() {
            _ if values::is_path(text) => Self::Folder(values::path(text)),
            "stdout" | "-" if rest.is_empty() => Self::Stdout,
            "null" if rest.is_empty() => Self::Null,
            "file" if !rest.is_empty() => Self::Folder(values::url_path(rest)),
            "http" | "https" => Self::Http(text.into()),
            "postgres" | "postgresql" => Self::Postgres(text.into()),
            _ => {
                return Err(Usage::error(
                    "--sink takes stdout, null, ./DIR or file://DIR, s3://BUCKET/PREFIX, a postgres:// or http(s):// URL, or exec:COMMAND",
                ));
            }
        })
    }
}

impl S3Place {
    /// `None` if it is no `s3://` URL.
    pub(crate) fn parse(option: &str, text: &str) -> anyhow::Result<Option<Self>> {
        let Some((_, rest)) = text.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("s3"))
        else {
            return Ok(None);
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || prefix.split('/').any(|part| [".", ".."].contains(&part)) {
            return Err(Usage::error(format!(
                "{option} needs s3://BUCKET/PREFIX, with no . or .. in the prefix"
            )));
        }
        if let Some(pattern) =
            ["%Y", "%F", "%m", "%d", "%H", "!{"].iter().find(|pattern| prefix.contains(**pattern))
        {
            tracing::warn!(
                "{option} has {pattern} in its prefix, which stays as it is. Objects get a folder for each day anyway"
            );
        }
        let prefix = prefix.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
        Ok(Some(Self { bucket: bucket.into(), prefix }))
    }

    pub(crate) fn open(&self, aws: &SdkConfig) -> Bucket {
        Bucket::new(aws, &self.bucket, &self.prefix)
    }
}
