//! The objects that the public API returns and the dashboard shows, and the queries that read them.
//!
//! A field's name is its name in the API, and its comment is its description in OpenAPI.

mod audit;
mod drift;
mod faults;
mod locks;
mod overview;
mod page;
mod projects;
mod resources;
mod runs;
mod workers;

use serde::{Deserialize, Serialize};
use sluice_model::Time;
use sqlx::postgres::{PgTypeInfo, PgValueRef};
use sqlx::types::Json;
use sqlx::{Decode, Postgres, Type};
use utoipa::ToSchema;
use uuid::Uuid;

pub use self::audit::{AuditFilter, AuditItem};
pub use self::drift::{DriftItem, DriftSkip, DriftStatus, FailedDiscovery, SkippedProject};
pub use self::faults::{FaultItem, FaultTable};
pub use self::locks::{LockItem, LockOwner, ProjectLock, WaitItem};
pub use self::overview::{AttentionItem, ProductionQueueItem, RepoItem, SwitchoverItem};
pub use self::page::{Filter, Page};
pub use self::projects::{ProjectItem, ReleaseCount, VersionItem};
pub use self::resources::{FoundResources, ResourceItem, ResourceSearch};
pub use self::runs::{Counts, RelatedRuns, RunFacts, RunFilter, RunItem};
pub(crate) use self::workers::WORKER_ONLINE_SECONDS;
pub use self::workers::{PoolItem, WorkerItem};
use crate::Scope;

/// The repositories that someone may see. `None` stands for all of them.
pub type VisibleRepos = Option<Vec<Uuid>>;

/// A time in RFC 3339, always with fractions of a second.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, sqlx::Type, ToSchema)]
#[sqlx(transparent)]
#[schema(value_type = String, format = DateTime)]
pub struct Stamp(pub Time);

impl From<Time> for Stamp {
    fn from(time: Time) -> Self {
        Self(time)
    }
}

impl Serialize for Stamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.to_rfc3339_opts(chrono::SecondsFormat::Micros, true).serialize(serializer)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MrItem {
    #[serde(skip_serializing)]
    #[schema(ignore)]
    pub mr_id: Uuid,
    pub repo_id: Uuid,
    pub repo: String,
    pub forge: String,
    /// The merge request's number. It is null for a run of the default branch or of a working tree,
    /// and for an API request that names no merge request.
    pub merge_request: Option<i64>,
    pub merge_request_title: String,
    pub merge_request_url: String,
    pub merge_request_author: String,
}

impl Type<Postgres> for MrItem {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_name("json")
    }

    fn compatible(column: &PgTypeInfo) -> bool {
        <Json<()> as Type<Postgres>>::compatible(column)
    }
}

/// A query selects a merge request as one column: `to_json` of its row in `merge_request_items`.
impl<'r> Decode<'r, Postgres> for MrItem {
    fn decode(value: PgValueRef<'r>) -> Result<Self, sqlx::error::BoxDynError> {
        let Json(item) = Decode::<Postgres>::decode(value)?;
        Ok(item)
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TokenItem {
    pub id: Uuid,
    pub name: String,
    pub scope: Scope,
    /// The one repository that the token is limited to.
    pub repo: Option<String>,
    pub created_at: Stamp,
    pub expires_at: Stamp,
    /// When the token was last used, to the minute.
    pub used_at: Option<Stamp>,
}
