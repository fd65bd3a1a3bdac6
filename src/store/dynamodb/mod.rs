mod item;
mod layout;

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_config::SdkConfig;
use aws_sdk_dynamodb::{
    Client,
    config::{BehaviorVersion, retry::RetryConfig},
    error::{ProvideErrorMetadata, SdkError},
    types::{
        AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType,
        TableStatus,
    },
};
use item::Item;
use layout::StreamKeys;
use parking_lot::RwLock;

use super::{Lease, LeaseStore, Scope, StoreError, Write, async_trait};
use crate::{
    error::describe,
    model::{ShardKey, StreamName},
};

const TABLE_POLL_INTERVAL: Duration = Duration::from_millis(250);
const IF_UNCHANGED: &str = "leaseCounter = :expected";

/// Leases in a DynamoDB table in KCL's format, so either can go on where the other stopped.
///
/// The table serves one application. It is created on demand, and billed per request. Rows and
/// attributes that are not ours are left alone.
#[derive(Clone, Debug)]
pub struct DynamoDb {
    client: Client,
    table: String,
    layouts: Arc<RwLock<HashMap<StreamName, StreamKeys>>>,
}

impl DynamoDb {
    /// A store in `table`. KCL names its table after the application.
    pub fn new(aws: &SdkConfig, table: impl Into<String>) -> Self {
        let config = aws_sdk_dynamodb::config::Builder::from(aws)
            .behavior_version(aws.behavior_version().unwrap_or_else(BehaviorVersion::latest))
            // A retry of a write that was applied would come back as a conflict.
            .retry_config(RetryConfig::disabled());
        Self { client: Client::from_conf(config.build()), table: table.into(), layouts: Arc::default() }
    }

    fn refuse(&self, why: impl std::fmt::Display) -> StoreError {
        StoreError::permanent(format!("DynamoDB table {}: {why}", self.table))
    }

    fn explain<E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        action: &str,
        error: &SdkError<E>,
    ) -> StoreError {
        let cause = match error.code() {
            Some(code) => format!("{action} failed: {code}: {}", error.message().unwrap_or_default()),
            None => format!("{action} failed: {}", describe(error)),
        };
        match error.code() {
            Some("AccessDeniedException") => {
                self.refuse(format!("{cause}. Allow dynamodb:{action} in the IAM policy"))
            }
            Some("ResourceNotFoundException") => {
                self.refuse(format!("{cause}. The table was deleted while in use"))
            }
            Some("UnrecognizedClientException" | "InvalidSignatureException") => {
                self.refuse(format!("{cause}. Check the AWS credentials"))
            }
            Some("ValidationException" | "UnknownOperationException") => self.refuse(format!(
                "{cause}. Check the endpoint, the table's name, and that its key is the string leaseKey"
            )),
            _ => StoreError::transient(format!("DynamoDB table {}: {cause}", self.table)),
        }
    }

    fn conditional<T, E>(&self, action: &str, outcome: Result<T, SdkError<E>>) -> Result<Write, StoreError>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        match outcome {
            Ok(_) => Ok(Write::Applied),
            Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(Write::Conflict),
            Err(error) => Err(self.explain(action, &error)),
        }
    }

    /// `None` if there is no such table.
    async fn table_status(&self) -> Result<Option<TableStatus>, StoreError> {
        match self.client.describe_table().table_name(&self.table).send().await {
            Ok(reply) => Ok(reply.table.and_then(|table| table.table_status).or(Some(TableStatus::Active))),
            Err(error) if error.code() == Some("ResourceNotFoundException") => Ok(None),
            Err(error) => Err(self.explain("DescribeTable", &error)),
        }
    }

    async fn ensure_table(&self) -> Result<(), StoreError> {
        loop {
            match self.table_status().await? {
                None => self.create_table().await?,
                Some(TableStatus::Creating | TableStatus::Deleting) => {}
                Some(_) => return Ok(()),
            }
            tokio::time::sleep(TABLE_POLL_INTERVAL).await;
        }
    }

    /// KCL 3 adds its index by itself. We never use it, and it would double the cost of handoffs.
    async fn create_table(&self) -> Result<(), StoreError> {
        let attribute =
            AttributeDefinition::builder().attribute_name(item::KEY).attribute_type(ScalarAttributeType::S);
        let key = KeySchemaElement::builder().attribute_name(item::KEY).key_type(KeyType::Hash);
        let request = (self.client.create_table())
            .table_name(&self.table)
            .billing_mode(BillingMode::PayPerRequest)
            .attribute_definitions(attribute.build().map_err(StoreError::permanent)?)
            .key_schema(key.build().map_err(StoreError::permanent)?);
        match request.send().await {
            Err(error) if error.code() != Some("ResourceInUseException") => {
                Err(self.explain("CreateTable", &error))
            }
            _ => Ok(()),
        }
    }

    async fn scan(&self) -> Result<Vec<Item>, StoreError> {
        let scan = self.client.scan().table_name(&self.table).consistent_read(true);
        let items = scan.into_paginator().items().send().try_collect().await;
        Ok(items.map_err(|error| self.explain("Scan", &error))?.into_iter().filter(item::is_lease).collect())
    }

    fn layout(&self, stream: &StreamName) -> Result<StreamKeys, StoreError> {
        let layout = self.layouts.read().get(stream).cloned();
        layout.ok_or_else(|| self.refuse(format!("it was not prepared for the stream {stream}")))
    }

    fn key(&self, key: &ShardKey) -> Result<AttributeValue, StoreError> {
        Ok(AttributeValue::S(self.layout(key.stream())?.key(key.shard_id())))
    }
}

#[async_trait]
impl LeaseStore for DynamoDb {
    async fn exists(&self) -> Result<bool, StoreError> {
        Ok(!matches!(self.table_status().await?, None | Some(TableStatus::Deleting)))
    }

    async fn prepare(&self, scope: &Scope) -> Result<(), StoreError> {
        self.ensure_table().await?;
        let layouts = layout::choose(scope, &self.scan().await?).map_err(|why| self.refuse(why))?;
        self.layouts.write().extend(layouts);
        Ok(())
    }

    async fn list(&self, scope: &Scope) -> Result<Vec<Lease>, StoreError> {
        let items = self.scan().await?;
        let mut leases = Vec::new();
        for stream in scope.streams() {
            let layout = self.layout(&stream.name)?;
            for item in &items {
                if let Some(shard) = item::text(item, item::KEY).and_then(|key| layout.shard(key)) {
                    leases.push(item::read_lease(ShardKey::new(stream.name.clone(), shard), item)?);
                }
            }
        }
        Ok(leases)
    }

    async fn get(&self, _: &Scope, key: &ShardKey) -> Result<Option<Lease>, StoreError> {
        let request = self.client.get_item().table_name(&self.table).key(item::KEY, self.key(key)?);
        let reply =
            request.consistent_read(true).send().await.map_err(|error| self.explain("GetItem", &error))?;
        reply.item.map(|item| item::read_lease(key.clone(), &item)).transpose()
    }

    async fn create(&self, scope: &Scope, lease: &Lease) -> Result<Write, StoreError> {
        let attributes = item::attributes(scope.app(), &self.layout(lease.key.stream())?, lease);
        let present = attributes.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let request = (self.client.put_item())
            .table_name(&self.table)
            .set_item(Some(present.collect()))
            .item(item::KEY, self.key(&lease.key)?)
            .condition_expression("attribute_not_exists(leaseKey)");
        self.conditional("PutItem", request.send().await)
    }

    async fn update(&self, scope: &Scope, lease: &Lease, expected: u64) -> Result<Write, StoreError> {
        let mut request = (self.client.update_item())
            .table_name(&self.table)
            .key(item::KEY, self.key(&lease.key)?)
            .condition_expression(IF_UNCHANGED)
            .expression_attribute_values(":expected", AttributeValue::N(expected.to_string()));
        // No name of ours is a reserved word, and `checkpointOwner` keeps REMOVE from being empty.
        let (mut set, mut remove) = (Vec::new(), Vec::new());
        for (name, value) in item::attributes(scope.app(), &self.layout(lease.key.stream())?, lease) {
            match value {
                Some(value) => {
                    set.push(format!("{name} = :{name}"));
                    request = request.expression_attribute_values(format!(":{name}"), value);
                }
                None => remove.push(name),
            }
        }
        let request =
            request.update_expression(format!("SET {} REMOVE {}", set.join(", "), remove.join(", ")));
        self.conditional("UpdateItem", request.send().await)
    }

    async fn delete(&self, _: &Scope, key: &ShardKey, expected: u64) -> Result<Write, StoreError> {
        let request = (self.client.delete_item())
            .table_name(&self.table)
            .key(item::KEY, self.key(key)?)
            .condition_expression(IF_UNCHANGED)
            .expression_attribute_values(":expected", AttributeValue::N(expected.to_string()));
        self.conditional("DeleteItem", request.send().await)
    }
}
