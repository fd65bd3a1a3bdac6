use anyhow::ensure;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use clap::Args;
use url::Url;

#[derive(Debug, Args)]
#[command(next_help_heading = "AWS")]
pub(crate) struct AwsOptions {
    /// The region [default: from the standard AWS chain]
    #[arg(long, env = "KINESIS_FANOUT_REGION")]
    region: Option<String>,
    /// The profile to take the region and credentials from
    #[arg(long, env = "KINESIS_FANOUT_PROFILE")]
    profile: Option<String>,
    /// Send every AWS call here: to `simulate`, or LocalStack
    #[arg(long, env = "KINESIS_FANOUT_ENDPOINT_URL", value_name = "URL", value_parser = endpoint)]
    pub(crate) endpoint_url: Option<String>,
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(|url| url.as_str().trim_end_matches('/').into())
        .ok_or("write a URL such as http://127.0.0.1:4567")
}

impl AwsOptions {
    pub(crate) async fn load(&self) -> anyhow::Result<SdkConfig> {
        let mut loader = aws_config::defaults(BehaviorVersion::latest());
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(url) = &self.endpoint_url {
            loader = loader.endpoint_url(url);
        }
        let aws = loader.load().await;
        ensure!(
            aws.region().is_some_and(|region| !region.as_ref().is_empty()),
            "no AWS region is set. Pass --region, set AWS_REGION, or use a profile that has one"
        );
        Ok(aws)
    }
}
