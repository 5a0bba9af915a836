//! All of Sluice's SQL, and encryption at rest. The schema is in `migrations/`.
//!
//! Every time that decides something comes from the database's clock.

mod attempts;
mod catalog;
mod codec;
mod credentials;
mod drift;
mod inbox;
mod line;
pub mod listing;
mod locks;
mod logs;
mod notices;
mod outbox;
mod people;
mod plan_files;
mod queue;
mod repos;
mod rotation;
mod seal;
mod states;
mod switchovers;
mod turn;
mod wake;

use std::sync::Arc;
use std::time::Duration;

pub use attempts::{Access, Attempt};
pub use codec::new_token;
pub use credentials::{Credential, Holder, Scope, TokenItem};
pub use inbox::{Event, Received};
pub use notices::{DueNotice, Notice, NoticeKind};
pub use outbox::{BoardComment, Delivery};
pub use people::RoleCheck;
pub use queue::Claimed;
pub use repos::{PollDue, RepoRecord, Site};
pub use rotation::Rotation;
pub use seal::{KeyRing, MasterKey};
use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
pub use states::{Import, ImportRefusal, Write};
pub use turn::OpenTurn;
pub use wake::{Topic, Wakeups};

type Tx = sqlx::Transaction<'static, sqlx::Postgres>;
pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database's schema could not be brought up to date: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("a stored document cannot be read, perhaps because a newer Sluice wrote it: {0}")]
    Document(#[from] serde_json::Error),
    #[error("stored data cannot be decrypted: it was changed, or sealed with another master key")]
    Sealed,
    #[error(
        "this database holds values sealed with another master key. Set SLUICE_MASTER_KEY to that one or, \
         to rotate it, add it to SLUICE_MASTER_KEY_FALLBACKS"
    )]
    WrongKey,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

#[derive(Clone)]
pub struct Store {
    pool: PgPool,
    keys: Arc<KeyRing>,
    subscribers: Arc<[String]>,
}

impl Store {
    /// Connects, migrates, and checks that `keys` open all that the database holds.
    pub async fn open(url: &str, keys: KeyRing) -> Result<Self> {
        let options: PgConnectOptions = url.parse()?;
        let pool = PgPoolOptions::new()
            .max_connections(20)
            .acquire_timeout(Duration::from_secs(4))
            // A conductor or outbox that hangs must not keep its merge request for ever.
            .after_connect(|connection, _| {
                Box::pin(async move {
                    let limit = "set idle_in_transaction_session_timeout = '5min'";
                    sqlx::query(limit).execute(connection).await.map(drop)
                })
            })
            .connect_with(options.application_name(&keys.connection_name()))
            .await?;
        sqlx::migrate!("../../migrations").run(&pool).await?;
        let store = Self { pool, keys: Arc::new(keys), subscribers: Arc::default() };
        store.register_key().await.map(|_| store)
    }

    pub async fn now(&self) -> Result<sluice_model::Time> {
        Ok(sqlx::query_scalar("select now()").fetch_one(&self.pool).await?)
    }
}
