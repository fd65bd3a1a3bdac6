use std::time::Duration;

use anyhow::ensure;
use clap::{Args, builder::BoolishValueParser};
use kinesis_fanout::{StartAt, admin::Admin};

use crate::{
    options::{
        AwsOptions, Target, Usage,
        time::{self, start},
        values::duration,
    },
    terminal::{self, or_dash},
};

pub(super) const EXAMPLES: &str = "\
Examples:
  kinesis-fanout reset orders --app billing --to 2h
  kinesis-fanout reset orders --app billing --checkpoints dynamodb://billing --to latest --yes";

#[derive(Args)]
#[command(mut_arg("app", |app| app.required(true).help("The application")))]
pub(crate) struct Reset {
    /// Where to go on: trim-horizon, latest, a time, or a duration ago
    #[arg(long, env = "KINESIS_FANOUT_TO", value_name = "START", allow_hyphen_values = true, value_parser = start)]
    to: StartAt,
    /// Do not ask first
    #[arg(long, short, env = "KINESIS_FANOUT_YES", value_parser = BoolishValueParser::new())]
    yes: bool,
    /// How long to watch an owned lease for a sign of life: the workers' own --lease-duration
    #[arg(long, env = "KINESIS_FANOUT_LEASE_DURATION", default_value = "6s", value_name = "TIME", value_parser = duration)]
    lease_duration: Duration,
    #[command(flatten)]
    target: Target,
}

impl Reset {
    pub(super) async fn run(self, aws: &AwsOptions) -> anyhow::Result<()> {
        let builder = self.target.resolve(aws).await?.builder.lease_duration(self.lease_duration);
        let admin = Admin::connect(builder).await.map_err(Usage::if_config)?;
        time::log_choice("--to", self.to);
        let plan = admin.plan_reset(self.to).await.map_err(Usage::if_config)?;
        let rows = plan.changes().iter().map(|change| {
            let after = change.after().map_or_else(|| "not read".into(), ToString::to_string);
            [change.key().to_string(), or_dash(change.before()), after]
        });
        // Not a closed pipe's quiet success: nothing has been reset yet.
        let shown = terminal::print(terminal::table(["SHARD", "CHECKPOINT", "BECOMES"], rows));
        ensure!(shown.is_ok(), "cannot show the changes, so none was made");
        let count = plan.changes().len();
        if plan.changes().iter().all(|change| change.before().is_none()) {
            tracing::warn!(
                "this application has no checkpoints here yet. Are --app and --checkpoints those of `consume`?"
            );
        }
        let agreed = self.yes || terminal::confirm(&format!("Change these {count} checkpoints?"))?;
        ensure!(agreed, "nothing was changed. Answer yes, or pass --yes");
        admin.reset(plan).await?;
        tracing::info!("changed {count} checkpoints");
        Ok(())
    }
}
