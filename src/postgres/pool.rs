//! A few connections, made when they are needed.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_postgres::Client;
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Failure, Settings, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Pool {
    pub(crate) settings: Settings,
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

    /// Closes it, and stops the statement that the server would otherwise run to its end.
    pub(crate) async fn abort(self) {
        let token = self.session.client.cancel_token();
        drop(tokio::time::timeout(CONNECT_TIMEOUT, token.cancel_query(self.pool.tls.clone())).await);
    }

    pub(crate) fn give_back(self) {
        self.pool.idle.lock().push(self.session);
    }
}

impl Pool {
    pub(crate) fn new(settings: Settings, connections: usize) -> Result<Arc<Self>, Failure> {
        let tls = tls::connector(&settings)?;
        Ok(Arc::new(Self {
            settings,
            tls,
            idle: Mutex::default(),
            slots: Semaphore::new(connections).into(),
        }))
    }

    pub(crate) async fn take(self: &Arc<Self>) -> Result<Connection, Failure> {
        let mut slot = self.slots.clone().acquire_owned().await.map_err(Failure::passing)?;
        loop {
            let idle = self.idle.lock().pop();
            match idle {
                Some(session) if session.client.is_closed() => {}
                Some(session) => return Ok(Connection { session, pool: self.clone(), _slot: slot }),
                None => slot = self.clone().start_connecting(slot).await.map_err(Failure::passing)??,
            }
        }
    }

    pub(crate) async fn with_client<T>(
        self: &Arc<Self>,
        action: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Failure> {
        let mut connection = self.take().await?;
        let result = action(connection.client()).await?;
        connection.give_back();
        Ok(result)
    }

    /// Fails on a standby, or where the user's sessions are read-only.
    pub(crate) async fn check_writable(self: &Arc<Self>) -> Result<(), Failure> {
        let ask = async |client: &Client| {
            client
                .query_typed_one("SELECT current_setting('transaction_read_only') = 'on'", &[])
                .await?
                .try_get(0)
        };
        if self.with_client(ask).await? {
            return Err(Failure::passing("PostgreSQL: the server is a standby, or the session is read-only"));
        }
        Ok(())
    }

    /// A task of its own, since the handshake's round trips may outlast one call's timeout. Spawned in an
    /// `async fn`, all of the driver would be compiled again in each crate that awaits it.
    #[inline(never)]
    fn start_connecting(
        self: Arc<Self>,
        slot: OwnedSemaphorePermit,
    ) -> tokio::task::JoinHandle<Result<OwnedSemaphorePermit, Failure>> {
        tokio::spawn(self.connect(slot))
    }

    async fn connect(self: Arc<Self>, slot: OwnedSemaphorePermit) -> Result<OwnedSemaphorePermit, Failure> {
        let connecting =
            tokio::time::timeout(CONNECT_TIMEOUT, self.settings.config.connect(self.tls.clone())).await;
        let silent = |_| Failure::passing(format!("PostgreSQL: no connection in {CONNECT_TIMEOUT:?}"));
        let (client, connection) = connecting.map_err(silent)??;
        let driver = tokio::spawn(async { drop(connection.await) });
        self.idle.lock().push(Session { client, _driver: AbortOnDropHandle::new(driver) });
        Ok(slot)
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pool").field(&self.settings).finish()
    }
}
