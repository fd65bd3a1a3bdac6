//! Finding out whether reading is allowed, without taking a shard from a running consumer.

use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition};

use super::{Api, Class, Fault, ReadFrom, StreamInfo};
use crate::{error::Error, model::ShardId};

/// An emulator that knows no dry runs simply answers the call.
fn allowed<T>(outcome: Result<T, Fault>) -> Result<(), Fault> {
    match outcome {
        Err(fault) if fault.class != Class::DryRun => Err(fault),
        _ => Ok(()),
    }
}

impl Api {
    pub(super) async fn try_subscribing(
        &self,
        stream: &StreamInfo,
        consumer_arn: &str,
        shard: &ShardId,
    ) -> Result<(), Error> {
        let request = (self.client.subscribe_to_shard())
            .consumer_arn(consumer_arn)
            .shard_id(shard.as_str())
            .set_starting_position(StartingPosition::builder().r#type(ShardIteratorType::Latest).build().ok())
            .dry_run(true);
        let attempt = || async {
            allowed(self.call("SubscribeToShard", consumer_arn, || request.clone().send()).await)
        };
        self.with_retries(&stream.name, attempt).await
    }

    pub(crate) async fn try_polling(&self, stream: &StreamInfo, shard: &ShardId) -> Result<(), Error> {
        let attempt = || async {
            let iterator = self.shard_iterator(stream, shard, &ReadFrom::TrimHorizon).await?;
            let request = self.client.get_records().stream_arn(&stream.arn).shard_iterator(iterator);
            allowed(self.call("GetRecords", &stream.arn, || request.limit(1).dry_run(true).send()).await)
        };
        self.with_retries(&stream.name, attempt).await
    }
}
