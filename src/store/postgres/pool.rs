//! A few connections, made when they are needed.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::tls;
use crate::{error::describe, store::StoreError};

const CONNECTIONS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Pool {
    pub(super) config: Config,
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

impl Pool {
    pub(super) fn new(config: Config, extra_roots: &[String]) -> Result<Arc<Self>, StoreError> {
        let tls = tls::connector(config.get_ssl_mode(), extra_roots)?;
        Ok(Arc::new(Self { config, tls, idle: Mutex::default(), slots: Semaphore::new(CONNECTIONS).into() }))
    }

    pub(super) async fn with_client<T>(
        self: &Arc<Self>,
        action: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, StoreError> {
        let mut _slot = self.slots.clone().acquire_owned().await.map_err(StoreError::transient)?;
        let session = loop {
            let idle = self.idle.lock().pop();
            match idle {
                Some(session) if session.client.is_closed() => {}
                Some(session) => break session,
                // A task of its own, since the handshake's round trips may outlast one call's timeout.
                None => {
                    _slot =
                        tokio::spawn(self.clone().connect(_slot)).await.map_err(StoreError::transient)??
                }
            }
        };
        let result = action(&session.client).await.map_err(explain)?;
        self.idle.lock().push(session);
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
