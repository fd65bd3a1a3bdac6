mod binary;
mod mirror;
mod once;
mod refusals;
mod relay;
mod rows;

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

struct Database {
    url: String,
    client: Client,
}

impl Database {
    async fn with(statements: &str) -> Self {
        let (_, url) = super::postgres::new_database().await;
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(&format!("SET TimeZone = 'UTC'; {statements}")).await.unwrap();
        Self { url, client }
    }

    /// Each row as text, with `|` between its values.
    async fn rows(&self, query: &str) -> Vec<String> {
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len()).map(|index| row.get(index).unwrap_or("NULL")).collect::<Vec<_>>().join("|"),
            ),
            _ => None,
        };
        self.client.simple_query(query).await.unwrap().into_iter().filter_map(row).collect()
    }

    async fn until_rows(&self, query: &str, rows: &[&str]) {
        crate::support::until_some(query, async || (self.rows(query).await == rows).then_some(())).await
    }

    async fn numbers(&self, query: &str) -> Vec<u64> {
        self.rows(query).await.iter().map(|row| row.parse().unwrap()).collect()
    }
}
