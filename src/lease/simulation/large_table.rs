//! What a fleet costs when it watches in place of scanning, and how soon it still fails over.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    Node, SECOND, World, assert_stays_put, fleet, settle, survive_chaos,
    world::{Units, scan_units},
};
use crate::{
    lease::{DEFAULT_LEASE_DURATION, LeaseOptions},
    model::WorkerId,
};

/// The workers are in the order of their ring.
async fn at_rest(
    seed: u64,
    shards: usize,
    workers: usize,
    change: impl Fn(&mut LeaseOptions),
) -> (Arc<World>, Vec<Node>) {
    let world = World::new(seed, shards);
    // Records are most of the simulation's work, and do not matter here.
    world.set_record_interval(7 * SECOND);
    let mut nodes = Vec::new();
    for _ in 0..workers {
        nodes.push(Node::start_with(&world, &change));
        sleep(Duration::from_millis(world.random() % 500)).await;
    }
    settle(&world, &nodes, 90).await;
    sleep(20 * SECOND + Duration::from_millis(world.random() % 10_000)).await;
    nodes.sort_by_key(|node| node.id.clone());
    (world, nodes)
}

/// Begins balanced: the scans of fifty workers that join are most of a minute's work.
async fn fifty_at_rest(seed: u64, lease: Duration) -> (Arc<World>, Vec<Node>) {
    let world = World::new(seed, 1000);
    world.set_record_interval(60 * SECOND);
    let ids: Vec<WorkerId> = (0..50).map(|number| format!("{number:02}").into()).collect();
    world.deal_leases(&ids).await;
    let mut nodes = Vec::new();
    for id in ids {
        nodes.push(Node::start_with(&world, |options| (options.worker, options.duration) = (id, lease)));
        sleep(lease / 150).await;
    }
    sleep(lease * 3).await;
    (world, nodes)
}

async fn units_per_second(world: &World, seconds: u32) -> (f64, f64) {
    world.take_units();
    sleep(SECOND * seconds).await;
    let Units { reads, writes } = world.take_units();
    (reads as f64 / f64::from(seconds), writes as f64 / f64::from(seconds))
}

/// How long it takes until each shard has been with one of the `survivors`.
async fn failover(world: &World, survivors: &[Node]) -> Duration {
    let (began, mut orphans) = (Instant::now(), world.listing().open_shards());
    let mut was_held = vec![false; orphans];
    while orphans > 0 {
        assert!(began.elapsed() < 120 * SECOND, "{orphans} shards are not read");
        sleep(SECOND / 10).await;
        for (was_held, owner) in was_held.iter_mut().zip(world.owners_of_open_shards()) {
            *was_held |= survivors.iter().any(|node| Some(&node.id) == owner.as_ref());
        }
        orphans = was_held.iter().filter(|was_held| !**was_held).count();
    }
    began.elapsed()
}

fn kill(nodes: &mut Vec<Node>, dies: impl Fn(usize) -> bool) {
    let mut places = 0..;
    nodes.retain(|_| !places.next().is_some_and(&dies));
}

#[tokio::test(start_paused = true)]
async fn eight_workers_on_240_shards_take_under_30_read_units_a_second() {
    let (world, _nodes) = at_rest(1, 240, 8, |_| {}).await;
    let (reads, writes) = units_per_second(&world, 126).await;
    println!("240 shards, 8 workers: {reads:.1} read units and {writes:.1} write units a second");
    assert!(reads < 30.0 && writes <= 121.0);
}

#[tokio::test(start_paused = true)]
async fn they_fail_over_within_12_seconds_whichever_die_and_even_out_again() {
    // A bit for each place in the ring: one, neighbours, every other, pairs, and all but one.
    let deaths = [0b0000_0001, 0b0000_1111, 0b0101_0101, 0b0011_0011, 0b1111_1110_u8];
    for (seed, dead) in (0..).zip(deaths) {
        let (world, mut nodes) = at_rest(seed, 240, 8, |_| {}).await;
        kill(&mut nodes, |place| dead >> place & 1 == 1);
        let took = failover(&world, &nodes).await;
        println!("240 shards, {} of 8 workers die: {took:?}", dead.count_ones());
        assert!(took < 12 * SECOND);
        settle(&world, &nodes, 15).await;
        assert_stays_put(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn fifty_workers_on_1000_shards_read_a_tenth_of_what_scans_would() {
    let (world, mut nodes) = fifty_at_rest(2, DEFAULT_LEASE_DURATION).await;
    let (reads, writes) = units_per_second(&world, 63).await;
    let scanning = (50 * scan_units(1000)) as f64 / (DEFAULT_LEASE_DURATION / 3).as_secs_f64();
    kill(&mut nodes, |place| place < 25);
    let took = failover(&world, &nodes).await;
    println!("1000 shards, 50 workers: {reads:.1} read units, {writes:.1} write units; half die: {took:?}");
    assert!(reads * 10.0 < scanning && took < 12 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_lease_of_15_seconds_costs_less_than_kcls_renewals_alone_and_fails_over_within_30() {
    const READS_FOR_THE_PRICE_OF_A_WRITE: f64 = 5.0;
    let (world, mut nodes) = fifty_at_rest(3, 15 * SECOND).await;
    let (reads, writes) = units_per_second(&world, 80).await;
    kill(&mut nodes, |place| place == 0);
    let took = failover(&world, &nodes).await;
    println!("a lease of 15 s: {reads:.1} read units, {writes:.1} write units; one dies: {took:?}");
    assert!(writes + reads / READS_FOR_THE_PRICE_OF_A_WRITE < 1000.0 / 3.308 && took < 30 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_small_table_is_scanned_as_often_as_leases_are_renewed() {
    let (world, _nodes) = at_rest(0, 24, 4, |_| {}).await;
    let scanning = (4 * scan_units(24)) as f64 / 2.0;
    assert!((units_per_second(&world, 100).await.0 - scanning).abs() < 0.2);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_dies_at_any_time_after_it_joined_is_missed() {
    for age in 0..20 {
        let (world, nodes) = at_rest(age.into(), 40, 8, |_| {}).await;
        let newcomer = Node::start(&world);
        sleep(SECOND * age + SECOND / 2).await;
        newcomer.crash();
        // A request that it had made is still answered.
        sleep(2 * SECOND).await;
        assert!(failover(&world, &nodes).await < 10 * SECOND, "at the age of {age} s");
    }
}

#[tokio::test(start_paused = true)]
async fn watchers_that_are_at_their_caps_call_in_the_others() {
    for seed in 0..5 {
        let (world, mut nodes) = at_rest(seed, 56, 8, |options| options.max_shards = 8).await;
        kill(&mut nodes, |place| place == 0);
        let took = failover(&world, &nodes).await;
        println!("capped workers: {took:?}");
        assert!(took < 16 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn shards_that_are_released_or_born_do_not_wait_for_the_next_scan() {
    let (world, mut nodes) = at_rest(4, 80, 8, |_| {}).await;
    nodes.remove(0).stop();
    let took = failover(&world, &nodes).await;
    println!("a worker stops: {took:?}");
    assert!(took < 3 * SECOND);
    settle(&world, &nodes, 15).await;
    sleep(15 * SECOND).await;
    world.set_record_interval(SECOND);
    sleep(7 * SECOND).await;
    world.reshard(|history, _| history.split(0));
    assert!(failover(&world, &nodes).await < 5 * SECOND);
    assert_eq!((world.repeats(), world.violations()), (0, Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_store_moves_no_shard_of_a_fleet_at_rest() {
    let world = World::new(5, 40);
    let nodes = fleet(&world, 4);
    settle(&world, &nodes, 30).await;
    sleep(20 * SECOND).await;
    let takes = world.totals().0;
    world.set_fault_rate(1.0);
    sleep(40 * SECOND).await;
    world.set_fault_rate(0.0);
    sleep(20 * SECOND).await;
    assert_eq!((world.totals().0, world.repeats()), (takes, 0));
}

#[tokio::test(start_paused = true)]
async fn watching_fleets_survive_many_histories() {
    for seed in 0..6 {
        survive_chaos(seed, 6, 40, 60).await;
    }
}
