mod item;
mod layout;

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_config::SdkConfig;
use aws_sdk_dynamodb::{
    Client,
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
    aws::{Caller, Class, DEFAULT_PATIENCE, Fault, Service},
    model::{ResubscribeCause, ShardKey, StreamName},
};

const TABLE_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A consumer gives up on a call sooner, by its lease duration.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const IF_UNCHANGED: &str = "leaseCounter = :expected";

/// Leases in a DynamoDB table in KCL's format, so either can go on where the other stopped.
///
/// The table serves one application. It is created on demand, and billed per request. Rows and
/// attributes that are not ours are left alone.
#[derive(Clone, Debug)]
pub struct DynamoDb {
    client: Client,
    caller: Arc<Caller>,
    table: String,
    layouts: Arc<RwLock<HashMap<StreamName, StreamKeys>>>,
}

impl DynamoDb {
    /// A store in `table`. KCL names its table after the application.
    pub fn new(aws: &SdkConfig, table: impl Into<String>) -> Self {
        let caller = Arc::new(Caller::new(Service::DynamoDb, aws, DEFAULT_PATIENCE));
        Self {
            client: Client::new(&caller.configure(aws)),
            caller,
            table: table.into(),
            layouts: Arc::default(),
        }
    }

    fn refuse(&self, why: impl std::fmt::Display) -> StoreError {
        StoreError::permanent(format!("DynamoDB table {}: {why}", self.table))
    }

    async fn call<T, E, F>(&self, operation: &'static str, send: impl FnOnce() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        self.caller.call(operation, &self.table, CALL_TIMEOUT, send).await
    }

    fn explain(&self, fault: Fault) -> StoreError {
        let passing =
            |cause: String| StoreError::transient(format!("DynamoDB table {}: {cause}", self.table));
        match fault.class {
            Class::Transient(ResubscribeCause::Throttled) => passing(fault.with_remedy()),
            _ if fault.may_clear => passing(fault.to_string()),
            _ => self.refuse(fault.with_remedy()),
        }
        .caused_by(fault.source)
    }

    fn conditional<T>(&self, outcome: Result<T, Fault>) -> Result<Write, StoreError> {
        match outcome {
            Ok(_) => Ok(Write::Applied),
            Err(fault) if fault.class == Class::ConditionFailed => Ok(Write::Conflict),
            Err(fault) => Err(self.explain(fault)),
        }
    }

    /// `None` if there is no such table.
    async fn table_status(&self) -> Result<Option<TableStatus>, StoreError> {
        match self.call("DescribeTable", || self.client.describe_table().table_name(&self.table).send()).await
        {
            Ok(reply) => Ok(reply.table.and_then(|table| table.table_status).or(Some(TableStatus::Active))),
            Err(fault) if fault.class == Class::NotFound => Ok(None),
            Err(fault) => Err(self.explain(fault)),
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
        match self.call("CreateTable", || request.send()).await {
            // In use means that another worker got there first.
            Err(fault) if fault.class != Class::Transient(ResubscribeCause::InUse) => {
                Err(self.explain(fault))
            }
            _ => Ok(()),
        }
    }

    async fn scan(&self) -> Result<Vec<Item>, StoreError> {
        let scan = self.client.scan().table_name(&self.table).consistent_read(true);
        let items = self.call("Scan", || scan.into_paginator().items().send().try_collect()).await;
        Ok(items.map_err(|fault| self.explain(fault))?.into_iter().filter(item::is_lease).collect())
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
        let reply = self
            .call("GetItem", || request.consistent_read(true).send())
            .await
            .map_err(|fault| self.explain(fault))?;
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
        self.conditional(self.call("PutItem", || request.send()).await)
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
        self.conditional(self.call("UpdateItem", || request.send()).await)
    }

    async fn delete(&self, _: &Scope, key: &ShardKey, expected: u64) -> Result<Write, StoreError> {
        let request = (self.client.delete_item())
            .table_name(&self.table)
            .key(item::KEY, self.key(key)?)
            .condition_expression(IF_UNCHANGED)
            .expression_attribute_values(":expected", AttributeValue::N(expected.to_string()));
        self.conditional(self.call("DeleteItem", || request.send()).await)
    }
}
