use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{sync::Barrier, time::sleep};

use crate::support::{
    audit::*,
    http::{Server, status},
    kills::kill_under_load,
    process::Sandbox,
    *,
};

#[tokio::test]
async fn first_deliveries_keep_each_keys_order_through_retries_kills_and_reshards() {
    for body in ["single", "lines"] {
        let (kinesis, rng) = (Kinesis::new(2).await, Mutex::new(fastrand::Rng::with_seed(4)));
        let accepted = Arc::new(Mutex::new(Vec::new()));
        let log = accepted.clone();
        let server = Server::answering_later(move |_, body| {
            let (log, luck) = (log.clone(), rng.lock().u64(..40));
            async move {
                // Requests overtake each other, as they would on a network.
                sleep(millis(luck % 8)).await;
                log.lock().extend(find(body).into_iter().filter(|_| luck > 0));
                status(if luck > 0 { 200 } else { 503 }).unwrap()
            }
        });
        let server = server.await;
        let options = format!("--sink {} --key-concurrency 16 --http-body {body}", server.url);
        let written = kill_under_load(&kinesis, &Sandbox::new(&kinesis), 8, &options).await;
        assert_at_least_once(&accepted.lock(), written);
    }
}

#[tokio::test]
async fn one_shard_has_as_many_requests_under_way_as_it_has_slots() {
    let (kinesis, all_slots) = (Kinesis::new(1).await, Arc::new(Barrier::new(64 + 1)));
    (0..2000).for_each(|number| kinesis.sim.put(STREAM, &number.to_string(), data(number)).unwrap());
    let barrier = all_slots.clone();
    let server = Server::answering_later(move |_, _| {
        let barrier = barrier.clone();
        async move { (barrier.wait().await, status(200).unwrap()).1 }
    });
    let (server, sandbox) = (server.await, Sandbox::new(&kinesis));
    let _worker = sandbox.spawn(&format!(
        "consume orders --from 1h --sink {} --key-concurrency 64 --http-body single",
        server.url
    ));
    soon(all_slots.wait()).await;
}
