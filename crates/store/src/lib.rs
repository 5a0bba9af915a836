//! All of Sluice's SQL, and encryption at rest. The schema is in `migrations/`.
//!
//! The compiler checks each query against its description in `.sqlx/`, so a build needs no
//! database. After changing a query or a migration, run `scripts/sql` to describe them again.
//!
//! Every time that decides something comes from the database's clock.

mod access;
pub mod api;
mod audit;
mod db;
mod encryption;
mod fault;
mod maintenance;
mod merge_requests;
mod notices;
mod repos;
mod resources;
mod runs;
mod secrets;
mod states;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use sqlx::PgPool;

pub use self::access::credentials::{Credential, CredentialOwner, KnownCredential, Scope};
pub use self::access::people::RoleCheck;
pub use self::audit::AuditEntry;
pub use self::db::CONNECTIONS;
pub use self::db::advisory::Reservation;
pub use self::db::codec::new_token;
pub use self::db::wakeups::{Channel, Wakeups};
pub use self::encryption::rotation::Rotation;
pub use self::encryption::{KeyRing, MasterKey};
pub use self::fault::{Fault, FaultKind, back_off};
pub use self::maintenance::restore::Fenced;
pub use self::maintenance::stats::{Backlog, DatabaseFacts, PoolLoad, WebhookFacts};
pub use self::merge_requests::RowKind;
pub use self::merge_requests::context::Baseline;
pub use self::merge_requests::inbox::{DedupeKey, InboxEvent, ReceivedEvent, Webhook};
pub use self::merge_requests::outbox::{OutgoingMessage, PostedComment};
pub use self::merge_requests::pending::{NotFoundStreak, PendingEvents};
pub use self::merge_requests::reconciliation::ReconciliationTx;
pub use self::notices::{DueNotice, Notice};
pub use self::repos::polls::DuePoll;
pub use self::repos::pushes::PendingPush;
pub use self::repos::{ForgeHost, RepoRecord};
pub use self::runs::attempts::{Attempt, RunToken};
pub use self::runs::queue::Claimed;
pub use self::secrets::{StoredSecret, TooManySecrets};
pub use self::states::{ImportMode, ImportOrigin, ImportRefusal, StateWrite};

type Tx = sqlx::Transaction<'static, sqlx::Postgres>;
pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database's schema could not be brought up to date: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("a stored value is not valid JSON of its kind: {0}")]
    Document(#[from] serde_json::Error),
    #[error("the row {key} of `{table}` cannot be read: {why}")]
    Unreadable { table: &'static str, key: String, why: String },
    #[error("stored data cannot be decrypted: it was changed, or sealed with another master key")]
    Sealed,
    #[error(
        "this database holds values sealed with another master key. Set SLUICE_MASTER_KEY to that \
         key or, to rotate it, add it to SLUICE_MASTER_KEY_FALLBACKS"
    )]
    WrongKey,
    #[error(
        "it is behind a pooler in transaction or statement mode, where locks and LISTEN do not \
         work. Set the pooler's `pool_mode` to `session`, or connect to Postgres itself"
    )]
    SharedSessions,
    #[error(
        "it has not answered on two connections within 30 seconds. Check that it can be reached \
         and, behind a pooler, that the pool has 20 connections for each server and a few to spare"
    )]
    NoSession,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

#[derive(Clone)]
pub struct Store {
    pool: PgPool,
    keys: Arc<KeyRing>,
    /// The names of the subscribers who get each notification.
    subscribers: Arc<[String]>,
    reservations: Arc<tokio::sync::Mutex<db::advisory::Reservations>>,
    /// All reconciliations wait for one lock, so only a few may take a connection to wait with.
    reconciliation_slots: Arc<tokio::sync::Semaphore>,
    recent_records: Arc<merge_requests::records::RecentRecords>,
}

impl Store {
    pub async fn now(&self) -> Result<sluice_model::Time> {
        Ok(sqlx::query_scalar!(r#"select now() as "now!""#).fetch_one(&self.pool).await?)
    }
}
