use std::{fmt, path::PathBuf, sync::Arc};

use anyhow::Context;
use aws_config::SdkConfig;
use kinesis_fanout::store::{DynamoDb, LeaseStore, Postgres, Sqlite};

use super::{Usage, values};

/// Where checkpoints are kept.
#[derive(Clone, Debug)]
pub(crate) enum Checkpoints {
    Sqlite(PathBuf),
    DynamoDb(String),
    Postgres(Postgres),
}

impl Checkpoints {
    /// Not one of clap's parsers, whose errors would quote a URL that may hold a password.
    pub(crate) fn parse(url: &str) -> anyhow::Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        match (scheme.to_ascii_lowercase().as_str(), rest) {
            ("sqlite", path) if !["", ":memory:"].contains(&path) => {
                Ok(Self::Sqlite(std::path::absolute(values::path(path))?))
            }
            ("dynamodb", table) if !table.is_empty() => {
                Ok(Self::DynamoDb(table.trim_end_matches('/').into()))
            }
            ("postgres" | "postgresql", rest) => postgres(rest)
                .map(Self::Postgres)
                .map_err(|error| Usage::error(format!("--checkpoints: {error:#}"))),
            _ => Err(Usage::error(
                "--checkpoints takes sqlite://PATH, dynamodb://TABLE or postgres://USER@HOST/DATABASE",
            )),
        }
    }

    /// One file per region, since a stream's name means another stream in each.
    pub(crate) fn in_state_folder(aws: &SdkConfig) -> anyhow::Result<Self> {
        let folder = dirs::state_dir().or_else(dirs::data_local_dir);
        let folder = folder
            .context("there is no home folder for the checkpoints. Pass --checkpoints sqlite://PATH")?;
        let region =
            aws.region().map_or("", AsRef::as_ref).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Ok(Self::Sqlite(folder.join("kinesis-fanout").join(format!("{region}.sqlite"))))
    }

    pub(crate) fn open(&self, aws: &SdkConfig) -> Arc<dyn LeaseStore> {
        match self {
            Self::Sqlite(path) => Arc::new(Sqlite::new(path)),
            Self::DynamoDb(table) => Arc::new(DynamoDb::new(aws, table)),
            Self::Postgres(store) => Arc::new(store.clone()),
        }
    }
}

impl fmt::Display for Checkpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "the file {}", path.display()),
            Self::DynamoDb(table) => write!(f, "the DynamoDB table {table}"),
            Self::Postgres(_) => f.write_str("the PostgreSQL database"),
        }
    }
}

/// The driver lacks libpq's `sslrootcert` and `verify-*` modes, which hosted databases' URLs have.
fn postgres(after_scheme: &str) -> anyhow::Result<Postgres> {
    let (place, query) = after_scheme.rsplit_once('?').unwrap_or((after_scheme, ""));
    let (roots, others): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.starts_with("sslrootcert="));
    let strict = |pair| {
        if ["sslmode=verify-full", "sslmode=verify-ca"].contains(&pair) { "sslmode=require" } else { pair }
    };
    let query = others.into_iter().map(strict).collect::<Vec<_>>().join("&");
    let store = Postgres::new(&format!("postgres://{place}?{query}"))?;
    let Some((_, path)) = roots.last().and_then(|pair| url::form_urlencoded::parse(pair.as_bytes()).next())
    else {
        return Ok(store);
    };
    let pem = std::fs::read_to_string(&*path).with_context(|| format!("cannot read sslrootcert {path}"))?;
    Ok(store.trust_certificate(&pem)?)
}
