//! Connecting to Postgres and migrating its schema, and the plumbing that all queries share.

pub(crate) mod advisory;
pub(crate) mod codec;
mod connection;
pub(crate) mod wakeups;

use std::sync::Arc;
use std::time::Duration;

use sqlx::migrate::Migrator;
use sqlx::postgres::PgPoolOptions;
use tokio::sync::Semaphore;

use crate::{KeyRing, Result, Store};

/// The most connections that one server opens.
pub const CONNECTIONS: u32 = 20;
const OPEN_RECONCILIATIONS: usize = 6;

pub(crate) fn migrator() -> Migrator {
    let mut migrator = sqlx::migrate!("../../migrations");
    // In a rolling upgrade, an older server may have to start on the newer schema.
    migrator.set_ignore_missing(true);
    migrator
}

impl Store {
    /// Connects, checks that `keys` open all that the database holds, and only then migrates.
    pub async fn open(url: &str, keys: KeyRing) -> Result<Self> {
        let store = Self::connect(url, keys).await?;
        store.check_keys().await?;
        migrator().run(&store.pool).await?;
        store.register_key().await?;
        Ok(store)
    }

    /// Connects without changing anything in the database.
    pub async fn connect(url: &str, keys: KeyRing) -> Result<Self> {
        let options = connection::options(url)?.application_name(&keys.connection_name());
        // This connects directly, and so reports why it failed. The pool would only report a timeout.
        connection::check_sessions(&options).await?;
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(Duration::from_secs(4))
            .after_connect(|connection, _| {
                Box::pin(async move {
                    // A server that hangs in a transaction must not keep its locks for ever.
                    let limit = "set idle_in_transaction_session_timeout = '5min'";
                    sqlx::query(limit).execute(connection).await?;
                    Ok(())
                })
            })
            .connect_lazy_with(options);
        Ok(Self {
            pool,
            keys: Arc::new(keys),
            subscribers: Arc::default(),
            reservations: Arc::default(),
            reconciliation_slots: Arc::new(Semaphore::new(OPEN_RECONCILIATIONS)),
            recent_records: Arc::default(),
        })
    }

    /// The number of the last migration, or zero for a database that Sluice has never used.
    pub(crate) async fn schema_version(&self) -> Result<i64> {
        if !self.has_table("_sqlx_migrations").await? {
            return Ok(0);
        }
        // The table is sqlx's own and not in our migrations, so the compiler cannot check this.
        let version = sqlx::query_scalar("select coalesce(max(version), 0) from _sqlx_migrations");
        Ok(version.fetch_one(&self.pool).await?)
    }

    pub(crate) async fn has_table(&self, name: &str) -> Result<bool> {
        Ok(sqlx::query_scalar!(r#"select to_regclass($1) is not null as "exists!""#, name)
            .fetch_one(&self.pool)
            .await?)
    }
}
