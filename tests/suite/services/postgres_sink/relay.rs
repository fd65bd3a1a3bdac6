//! A relay to PostgreSQL that can hold or cut a transaction at each of its steps.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::mishaps::{Moment, Trap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Step {
    Claim,
    Advance,
    Rows,
    Commit,
}

pub struct Relay {
    pub url: String,
    pub trap: Arc<Trap<Step>>,
    _task: AbortOnDropHandle<()>,
}

fn step_of(request: &[u8]) -> Option<Step> {
    let signs = [
        ("ON CONFLICT", Step::Claim),
        ("UPDATE kinesis", Step::Advance),
        ("PGCOPY", Step::Rows),
        ("\t\\N\t", Step::Rows),
        ("COMMIT\0", Step::Commit),
    ];
    signs.into_iter().find(|(sign, _)| String::from_utf8_lossy(request).contains(sign)).map(|(_, step)| step)
}

async fn relay(mut client: TcpStream, server: String, trap: Arc<Trap<Step>>) -> io::Result<()> {
    let (mut server, under_way) = (TcpStream::connect(server).await?, Mutex::new(None));
    server.set_nodelay(true).and(client.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) = (client.split(), server.split());
    let forward = async {
        let mut bytes = Vec::with_capacity(1 << 16);
        while requests.read_buf(&mut bytes).await? > 0 && trap.pass(step_of(&bytes), Moment::Before).await {
            step_of(&bytes).inspect(|step| *under_way.lock() = Some(*step));
            to_server.write_all(&bytes).await?;
            bytes.clear();
        }
        Ok(())
    };
    let back = async {
        let mut bytes = Vec::with_capacity(1 << 16);
        while replies.read_buf(&mut bytes).await? > 0 {
            let step = under_way.lock().take();
            if !trap.pass(step, Moment::After).await {
                break;
            }
            to_client.write_all(&bytes).await?;
            bytes.clear();
        }
        Ok(())
    };
    tokio::select! {
        outcome = forward => outcome,
        outcome = back => outcome,
    }
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        let (listener, trap) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Trap<_>>::default());
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let url =
            format!("{}?sslmode=disable", url.replace(&server, &listener.local_addr().unwrap().to_string()));
        let set_trap = trap.clone();
        let accept = async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server.clone(), set_trap.clone()));
            }
        };
        Self { url, trap, _task: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }
}
