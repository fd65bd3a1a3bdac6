use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, builder::BoolishValueParser};
use kinesis_fanout::sim::{Rules, Simulator, Transport};

use crate::{options::Usage, signals, terminal};

pub(super) const EXAMPLES: &str = "\
Example:
  kinesis-fanout simulate --stream orders:4 &
  export AWS_ENDPOINT_URL=http://127.0.0.1:4567 AWS_REGION=us-east-1 AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test
  seq 10 | kinesis-fanout put orders
  kinesis-fanout consume orders --from trim-horizon --until-caught-up";

#[derive(Args)]
pub(crate) struct Simulate {
    /// The port on 127.0.0.1; 0 for a free one. The URL is printed on stdout
    #[arg(long, env = "KINESIS_FANOUT_PORT", default_value = "4567")]
    port: u16,
    /// Create a stream, with 1 shard unless a number follows; may be repeated
    #[arg(long = "stream", env = "KINESIS_FANOUT_STREAM", value_name = "NAME[:SHARDS]", value_delimiter = ',', value_parser = stream)]
    streams: Vec<(String, usize)>,
    /// Serve TLS and HTTP/2, and write the certificate to this file, for SSL_CERT_FILE
    #[arg(long, env = "KINESIS_FANOUT_TLS", value_name = "FILE")]
    tls: Option<PathBuf>,
    /// Drop the service's limits on rates, and its 5 s between subscriptions
    #[arg(long, env = "KINESIS_FANOUT_UNLIMITED", value_parser = BoolishValueParser::new())]
    unlimited: bool,
}

fn stream(text: &str) -> Result<(String, usize), &'static str> {
    let (name, shards) = text.split_once(':').unwrap_or((text, "1"));
    Ok((name.into(), shards.parse().or(Err("write a name and a number of shards, such as orders:4"))?))
}

impl Simulate {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let stop = signals::stop_token()?;
        drop(rlimit::increase_nofile_limit(u64::MAX));
        let mut rules = if self.unlimited { Rules::fast() } else { Rules::default() };
        rules.heartbeat = Rules::default().heartbeat;
        rules.transport = if self.tls.is_some() { Transport::Tls } else { Transport::Plain };
        let started = Simulator::start_on(self.port, rules).await;
        let kinesis =
            started.with_context(|| format!("cannot listen on port {}; give --port another", self.port))?;
        for (name, shards) in &self.streams {
            kinesis
                .create_stream(name, *shards)
                .map_err(|refusal| Usage::error(format!("--stream {name}: {}", refusal.message)))?;
        }
        if let Some((path, pem)) = self.tls.as_ref().zip(kinesis.certificate()) {
            std::fs::write(path, pem)
                .with_context(|| format!("cannot write the certificate to {}", path.display()))?;
        }
        terminal::print(kinesis.endpoint())?;
        tracing::info!("simulating Kinesis in memory; any credentials will do, and Ctrl-C stops it");
        stop.cancelled().await;
        Ok(())
    }
}
