//! A few connections, made when they are needed.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::tls;
use crate::{error::describe, store::StoreError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Pool {
    pub(crate) config: Config,
    tls: MakeRustlsConnect,
    /// A connection is out of here while in use. If the call is dropped, so is the connection,
    /// which may have gone silent.
    idle: Mutex<Vec<Session>>,
    slots: Arc<Semaphore>,
}

struct Session {
    client: Client,
    _driver: AbortOnDropHandle<()>,
}

/// Dropping it closes it, and so rolls back whatever it had begun.
pub(crate) struct Connection {
    session: Session,
    pool: Arc<Pool>,
    _slot: OwnedSemaphorePermit,
}

impl Connection {
    pub(crate) fn client(&mut self) -> &mut Client {
        &mut self.session.client
    }

    pub(crate) fn give_back(self) {
        self.pool.idle.lock().push(self.session);
    }
}

impl Pool {
    pub(crate) fn new(
        config: Config,
        extra_roots: &[String],
        connections: usize,
    ) -> Result<Arc<Self>, StoreError> {
        let tls = tls::connector(config.get_ssl_mode(), extra_roots)?;
        Ok(Arc::new(Self { config, tls, idle: Mutex::default(), slots: Semaphore::new(connections).into() }))
    }

    pub(crate) async fn take(self: &Arc<Self>) -> Result<Connection, StoreError> {
        let mut slot = self.slots.clone().acquire_owned().await.map_err(StoreError::transient)?;
        loop {
            let idle = self.idle.lock().pop();
            match idle {
                Some(session) if session.client.is_closed() => {}
                Some(session) => return Ok(Connection { session, pool: self.clone(), _slot: slot }),
                // A task of its own, since the handshake's round trips may outlast one call's timeout.
                None => {
                    slot = tokio::spawn(self.clone().connect(slot)).await.map_err(StoreError::transient)??
                }
            }
        }
    }

    pub(crate) async fn with_client<T>(
        self: &Arc<Self>,
        action: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, StoreError> {
        let mut connection = self.take().await?;
        let result = action(connection.client()).await.map_err(explain)?;
        connection.give_back();
        Ok(result)
    }

    async fn connect(
        self: Arc<Self>,
        slot: OwnedSemaphorePermit,
    ) -> Result<OwnedSemaphorePermit, StoreError> {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, self.config.connect(self.tls.clone())).await;
        let silent = |_| StoreError::transient(format!("PostgreSQL: no connection in {CONNECT_TIMEOUT:?}"));
        let (client, connection) = connecting.map_err(silent)?.map_err(explain)?;
        let driver = tokio::spawn(async { drop(connection.await) });
        self.idle.lock().push(Session { client, _driver: AbortOnDropHandle::new(driver) });
        Ok(slot)
    }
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
        ))
        .caused_by(Some(Arc::new(error)));
    }
    StoreError::transient(message).caused_by(Some(Arc::new(error)))
}
