//! Fleets whose shards are not equally busy.

use std::sync::Arc;

use tokio::time::sleep;

use super::{Node, SECOND, World};

/// A quarter of the shards carry 90% of the bytes.
fn skewed(shards: usize, rng: &mut fastrand::Rng) -> Vec<usize> {
    let mut sizes: Vec<_> = (0..shards).map(|shard| if shard < shards / 4 { 27_000 } else { 1000 }).collect();
    rng.shuffle(&mut sizes);
    sizes
}

/// `first_owner` gives each shard's, by its size.
async fn start(
    seed: u64,
    sizes: &[usize],
    workers: usize,
    mut first_owner: impl FnMut(usize) -> usize,
) -> (Arc<World>, Vec<Node>) {
    let (world, id) = (World::new(seed, sizes.len()), |worker: usize| format!("worker-{worker:02}").into());
    world.set_record_bytes(sizes);
    world.deal_leases(&Vec::from_iter(sizes.iter().map(|size| id(first_owner(*size))))).await;
    let nodes =
        (0..workers).map(|worker| Node::start_with(&world, |options| options.worker = id(worker))).collect();
    (world, nodes)
}

/// Each worker's load, as a multiple of the mean.
fn loads(world: &World, nodes: &[Node], sizes: &[usize]) -> Vec<f64> {
    let (owners, mean) =
        (world.owners_of_open_shards(), sizes.iter().sum::<usize>() as f64 / nodes.len() as f64);
    let load = |node: &Node| {
        owners
            .iter()
            .zip(sizes)
            .filter(|(owner, _)| owner.as_ref() == Some(&node.id))
            .map(|(_, size)| *size as f64)
            .sum::<f64>()
    };
    nodes.iter().map(|node| load(node) / mean).collect()
}

async fn assert_comes_to_rest(world: &World, seconds: u32, what: &str) {
    sleep(30 * SECOND).await;
    let takes = world.totals().0;
    sleep(seconds * SECOND).await;
    assert_eq!((world.totals().0, world.repeats(), world.violations()), (takes, 0, Vec::new()), "{what}");
}

#[tokio::test(start_paused = true)]
async fn from_any_first_assignment_the_load_is_even_in_a_minute_and_stays_put() {
    for (seed, workers) in (0..24).flat_map(|seed| [(seed, 2), (seed, 4)]) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sizes = skewed(16, &mut rng);
        let first_owner = |size| match seed % 3 {
            0 => 0,
            1 if size > 1000 => 0,
            1 => rng.usize(1..workers),
            _ => rng.usize(..workers),
        };
        let (world, nodes) = start(seed, &sizes, workers, first_owner).await;
        sleep(60 * SECOND).await;
        let loads = loads(&world, &nodes, &sizes);
        assert!(loads.iter().all(|load| (0.8..=1.2).contains(load)), "seed {seed}: {loads:?}");
        assert_comes_to_rest(&world, 120, &format!("seed {seed}")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn fifty_workers_even_out_a_thousand_shards_and_then_make_no_more_calls_than_by_count() {
    let sizes = skewed(1000, &mut fastrand::Rng::with_seed(1));
    let (mut hot, mut cold) = ((0..10).cycle(), (10..50).cycle());
    let (world, nodes) =
        start(1, &sizes, 50, |size| if size > 1000 { hot.next() } else { cold.next() }.unwrap()).await;
    sleep(60 * SECOND).await;
    let loads = loads(&world, &nodes, &sizes);
    assert!(loads.iter().all(|load| (0.8..=1.2).contains(load)), "{loads:?}");
    assert_comes_to_rest(&world, 30, "a large fleet").await;
    world.take_units();
    sleep(64 * SECOND).await;
    let units = world.take_units();
    assert!(units.writes / 64 <= 505 && units.reads / 64 <= 325, "{units:?}");
}

#[tokio::test(start_paused = true)]
async fn neither_a_shard_that_outweighs_the_rest_nor_a_stuck_one_is_passed_round() {
    for (seed, workers) in (0..6).flat_map(|seed| [(seed, 2), (seed, 3), (seed, 4)]) {
        let mut sizes = vec![1000; 12];
        sizes[0] = if seed < 4 { 100_000 } else { 6000 };
        let (world, nodes) = start(seed, &sizes, workers, |_| 0).await;
        if seed % 2 == 1 {
            sleep(SECOND * (seed as u32 - 1) * 5).await;
            world.stall(0);
        }
        sleep(60 * SECOND).await;
        assert_comes_to_rest(&world, 200, &format!("seed {seed} on {workers}")).await;
        assert!(nodes.iter().all(|node| node.shards() > 0));
    }
}
