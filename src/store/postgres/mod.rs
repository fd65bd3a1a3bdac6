mod tls;

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_postgres::{
    Client, Config, Row,
    error::SqlState,
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Lease, LeaseStore, Scope, StoreError, Write, async_trait,
    sql::{self, Columns, Parameter},
};
use crate::{error::describe, model::ShardKey};

const CONNECTIONS: usize = 4;
/// One implicit transaction, so a worker that freezes while it starts holds no lock.
const LOCK_SCHEMA: &str = "SELECT pg_advisory_xact_lock(7738151096)";

/// Leases in PostgreSQL, in the first schema of the search path. Tables are created if need be.
///
/// `sslmode=require` verifies the server's certificate and name, like libpq's `verify-full`. The
/// default, `prefer`, encrypts if it can and verifies nothing. The password never appears in a log,
/// an error or `Debug`.
#[derive(Clone)]
pub struct Postgres(Arc<Shared>);

struct Shared {
    config: Config,
    tls: MakeRustlsConnect,
    /// A connection is out of here while in use. If the call is dropped, so is the connection,
    /// which may have gone silent.
    idle: Mutex<Vec<Session>>,
    slots: Semaphore,
}

struct Session {
    client: Client,
    _driver: AbortOnDropHandle<()>,
}

impl Postgres {
    /// A store at a `postgres://` URL, or a libpq string of keys and values.
    ///
    /// # Errors
    ///
    /// If the text is neither.
    pub fn new(url: &str) -> Result<Self, StoreError> {
        // The parser's own message can quote a piece of the password.
        let config = url.parse().map_err(|_| {
            StoreError::permanent(
                "the PostgreSQL URL is not valid. Write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special \
                 characters percent-encoded; sslmode is disable, prefer or require",
            )
        })?;
        Self::with_roots(config, &[])
    }

    /// Trusts the certificates in `pem` too, besides the system's roots.
    ///
    /// # Errors
    ///
    /// If the text holds no certificate.
    pub fn trust_certificate(self, pem: &str) -> Result<Self, StoreError> {
        Self::with_roots(self.0.config.clone(), &[pem.into()])
    }

    fn with_roots(config: Config, extra_roots: &[String]) -> Result<Self, StoreError> {
        let tls = tls::connector(config.get_ssl_mode(), extra_roots)?;
        Ok(Self(Arc::new(Shared { config, tls, idle: Mutex::default(), slots: Semaphore::new(CONNECTIONS) })))
    }

    async fn with_client<T>(
        &self,
        action: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, StoreError> {
        let _slot = self.0.slots.acquire().await.map_err(StoreError::transient)?;
        let idle =
            std::iter::from_fn(|| self.0.idle.lock().pop()).find(|session| !session.client.is_closed());
        let session = match idle {
            Some(session) => session,
            None => self.connect().await.map_err(explain)?,
        };
        let result = action(&session.client).await.map_err(explain)?;
        self.0.idle.lock().push(session);
        Ok(result)
    }

    async fn connect(&self) -> Result<Session, tokio_postgres::Error> {
        let (client, connection) = self.0.config.connect(self.0.tls.clone()).await?;
        let driver = tokio::spawn(async { drop(connection.await) });
        Ok(Session { client, _driver: AbortOnDropHandle::new(driver) })
    }

    /// Unnamed statements take one round trip, and work through a pooler.
    async fn query(&self, statement: &str, parameters: Vec<Parameter>) -> Result<Vec<Row>, StoreError> {
        self.with_client(async move |client| client.query_typed(statement, &typed(&parameters)).await).await
    }

    async fn write(&self, statement: &str, parameters: Vec<Parameter>) -> Result<Write, StoreError> {
        let changed = self.query(&format!("{statement} RETURNING 1"), parameters).await?;
        Ok(Write::applied_if(changed.len() == 1))
    }
}

fn typed(parameters: &[Parameter]) -> Vec<(&(dyn ToSql + Sync), Type)> {
    let pairs = parameters.iter().map(|parameter| match parameter {
        Parameter::Text(text) => (text as _, Type::TEXT),
        Parameter::Number(number) => (number as _, Type::INT8),
    });
    pairs.collect()
}

fn explain(error: tokio_postgres::Error) -> StoreError {
    let message = format!("PostgreSQL: {}", describe(&error));
    // Classes 28, 3D, 3F and 42: a refused login, no such database or schema, no privilege.
    let refused = (error.code())
        .is_some_and(|state| ["28", "3D", "3F", "42"].iter().any(|class| state.code().starts_with(class)));
    let misconfigured = ["invalid configuration", "certificate", "does not support TLS"];
    if refused || (error.code().is_none() && misconfigured.iter().any(|sign| message.contains(sign))) {
        return StoreError::permanent(format!(
            "{message}. Check the URL, the user's privileges, and for TLS the server's certificate"
        ));
    }
    StoreError::transient(message)
}

async fn read_version(client: &Client) -> Result<Option<i64>, tokio_postgres::Error> {
    match client.query_typed_one(sql::READ_VERSION, &[]).await {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(None),
        row => row?.try_get(0),
    }
}

async fn read_or_create_version(client: &Client) -> Result<i64, tokio_postgres::Error> {
    if let Some(version) = read_version(client).await? {
        return Ok(version);
    }
    match client.batch_execute(&format!("{LOCK_SCHEMA}; {}", sql::CREATE_SCHEMA)).await {
        Err(error) if error.code() != Some(&SqlState::DUPLICATE_TABLE) => Err(error),
        _ => client.query_typed_one(sql::READ_VERSION, &[]).await?.try_get(0),
    }
}

#[async_trait]
impl LeaseStore for Postgres {
    async fn exists(&self) -> Result<bool, StoreError> {
        Ok(self.with_client(read_version).await?.is_some())
    }

    async fn prepare(&self, _: &Scope) -> Result<(), StoreError> {
        let version = self.with_client(read_or_create_version).await?;
        sql::check_version(version).map_err(|message| StoreError::permanent(format!("PostgreSQL: {message}")))
    }

    async fn list(&self, scope: &Scope) -> Result<Vec<Lease>, StoreError> {
        let mut rows = Vec::new();
        for stream in scope.streams() {
            rows.extend(
                self.query(sql::LIST, vec![sql::text(scope.app()), sql::text(stream.name.as_str())]).await?,
            );
        }
        rows.iter().map(sql::read_lease).collect()
    }

    async fn get(&self, scope: &Scope, key: &ShardKey) -> Result<Option<Lease>, StoreError> {
        let rows = self.query(sql::GET, sql::key_parameters(scope.app(), key)).await?;
        rows.first().map(sql::read_lease).transpose()
    }

    async fn create(&self, scope: &Scope, lease: &Lease) -> Result<Write, StoreError> {
        self.write(sql::CREATE, sql::lease_parameters(scope.app(), lease, None)).await
    }

    async fn update(&self, scope: &Scope, lease: &Lease, expected: u64) -> Result<Write, StoreError> {
        self.write(sql::UPDATE, sql::lease_parameters(scope.app(), lease, Some(expected))).await
    }

    async fn delete(&self, scope: &Scope, key: &ShardKey, expected: u64) -> Result<Write, StoreError> {
        self.write(sql::DELETE, [sql::key_parameters(scope.app(), key), vec![sql::count(expected)]].concat())
            .await
    }
}

impl Columns for Row {
    fn text(&self, column: &str) -> Result<Option<String>, StoreError> {
        self.try_get(column).map_err(StoreError::permanent)
    }

    fn number(&self, column: &str) -> Result<Option<i64>, StoreError> {
        self.try_get(column).map_err(StoreError::permanent)
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}
