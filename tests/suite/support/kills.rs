use tokio::time::sleep;

use super::{Kinesis, millis, process::Sandbox};

/// Kills a worker at seeded moments, from its start-up on, while records and reshards keep coming.
/// Then it lets one finish, and returns how many records were written.
pub async fn kill_under_load(kinesis: &Kinesis, sandbox: &Sandbox, kills: usize, options: &str) -> u64 {
    let line = format!(
        "consume orders --app app --worker-id only --from trim-horizon --lease-duration 450ms {options}"
    );
    let (mut rng, mut written) = (fastrand::Rng::with_seed(9), 0);
    for _ in 0..kills {
        let worker = sandbox.spawn(&line);
        for _ in 0..rng.usize(1..40) {
            kinesis.put(written..written + 20);
            written += 20;
            if rng.u8(..40) == 0 {
                kinesis.reshard(&mut rng);
            }
            // This paces the load; nothing is being waited for.
            sleep(millis(10)).await;
        }
        worker.kill().await;
    }
    sandbox.spawn(&format!("{line} --until-caught-up")).wait().await.success();
    written
}
