//! A project's managed state: its versions, their differences, import and restore.

use axum::http::StatusCode;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sluice_model::forge::Role;
use sluice_model::plan::PlanSummary;
use sluice_model::state::{StateHeader, StateKey};
use sluice_plan::{Secrets, Snapshot, Values, searchable_resources, state_diff};
use sluice_store::api::{ProjectItem, VersionItem};
use sluice_store::{AuditEntry, ImportMode, ImportOrigin};
use tokio::task::block_in_place;
use utoipa::ToSchema;
use uuid::Uuid;

use super::reason;
use crate::http::error::{HttpError, HttpResult};
use crate::{App, Viewer};

pub const VERSIONS_PER_PAGE: usize = 50;

/// A managed state for which the viewer has the required role.
pub struct ManagedState {
    pub project: ProjectItem,
    key: StateKey,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Versions {
    pub items: Vec<VersionItem>,
    pub next: Option<i32>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct StateDiff {
    /// The version that `to` is compared with. It is null for the first version.
    pub from: Option<i32>,
    pub to: i32,
    /// Whether the diff has values, with secrets masked. Only admins get values. Others see only
    /// what has changed.
    pub shows_values: bool,
    /// The diff's `changes`, `resources` with a `diff` each, and `outputs`.
    #[schema(value_type = Object)]
    pub diff: PlanSummary,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    /// The version that is to be replaced, which must still be the current one.
    pub current: i32,
    /// The project's name, typed again.
    pub confirm: String,
    pub reason: String,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Stored)]
pub struct StoredVersion {
    pub version: i32,
    pub serial: u64,
    pub resources: usize,
}

pub async fn project(app: &App, viewer: &Viewer, id: Uuid, role: Role) -> HttpResult<ProjectItem> {
    let project = app.store.project(id).await?.ok_or_else(HttpError::not_found)?;
    viewer.need(role, project.repo_id)?;
    Ok(project)
}

fn unreadable(why: impl std::fmt::Display) -> HttpError {
    let message = format!(
        "Sluice cannot look into that version, as {why}. An admin can download and import it"
    );
    HttpError::new(StatusCode::UNPROCESSABLE_ENTITY, message)
}

/// The header of `old`, if that may take the place of `current`.
fn header_to_restore(old: &Snapshot, current: &Snapshot) -> HttpResult<StateHeader> {
    let header =
        |state: &Snapshot| block_in_place(|| StateHeader::read(state.bytes())).map_err(unreadable);
    let (then, now) = (header(old)?, header(current)?);
    let has_other_registry = then.registries.is_disjoint(&now.registries)
        && !then.registries.is_empty()
        && !now.registries.is_empty();
    if then.version != now.version || has_other_registry {
        return Err(HttpError::conflict(
            "another engine or version wrote that one, and only a switchover may change the engine",
        ));
    }
    Ok(then)
}

impl ManagedState {
    pub async fn of(app: &App, viewer: &Viewer, id: Uuid, role: Role) -> HttpResult<Self> {
        let project = project(app, viewer, id, role).await?;
        let key = app.store.state_of(id).await?.filter(StateKey::is_managed);
        let key = key
            .ok_or_else(|| HttpError::missing("this project keeps its state in its own backend"))?;
        Ok(Self { project, key })
    }

    pub async fn versions(&self, app: &App, cursor: Option<i32>) -> HttpResult<Versions> {
        let items = app.store.state_versions(&self.key, cursor, VERSIONS_PER_PAGE as i64).await?;
        let next = items.last().map(|last| last.version).filter(|last| *last > 1);
        Ok(Versions { items, next })
    }

    async fn content(&self, app: &App, version: Option<i32>) -> HttpResult<Vec<u8>> {
        let content = app.store.read_state(&self.key, version).await?;
        content.ok_or_else(|| HttpError::missing("this project has no such state yet"))
    }

    async fn snapshot(&self, app: &App, version: i32) -> HttpResult<Snapshot> {
        let content = self.content(app, Some(version)).await?;
        block_in_place(|| Snapshot::parse(content)).map_err(unreadable)
    }

    pub async fn download(
        &self,
        app: &App,
        viewer: &Viewer,
        version: Option<i32>,
    ) -> HttpResult<Vec<u8>> {
        let content = self.content(app, version).await?;
        let version = version.or(self.project.state_version).unwrap_or_default();
        let detail = format!("version {version} of `{}`", self.project.name);
        viewer.audit(app, "read state", Some(self.project.repo_id), &detail).await?;
        Ok(content)
    }

    /// Compares `to` with `from`, or else with the version before it. Without the providers' schemas
    /// a secret could slip through the mask, so only those who may download the state get values.
    pub async fn diff(
        &self,
        app: &App,
        viewer: &Viewer,
        from: Option<i32>,
        to: i32,
    ) -> HttpResult<StateDiff> {
        let _permit = app.state_work.acquire().await;
        let after = self.snapshot(app, to).await?;
        let from = from.or((to > 1).then(|| to - 1));
        let before = match from {
            Some(from) => Some(self.snapshot(app, from).await?),
            None => None,
        };
        let shows_values = viewer.is(Role::Admin, self.project.repo_id);
        if shows_values {
            let detail = format!("version {to} of `{}`", self.project.name);
            viewer.audit(app, "read masked state", Some(self.project.repo_id), &detail).await?;
        }
        let values = if shows_values { Values::Masked } else { Values::Hidden };
        let diff = block_in_place(|| state_diff(before.as_ref(), &after, values));
        Ok(StateDiff { from, to, shows_values, diff })
    }

    pub async fn import(
        &self,
        app: &App,
        viewer: &Viewer,
        file: (StateHeader, Bytes),
        mode: ImportMode,
    ) -> HttpResult<StoredVersion> {
        let stored =
            self.store(app, file, mode, ImportOrigin { by: &viewer.name, restore: None }).await?;
        let detail = format!("`{}`, as version {}", self.project.name, stored.version);
        viewer.audit(app, "import state", Some(self.project.repo_id), &detail).await?;
        Ok(stored)
    }

    /// Why `version` cannot be restored, if its content rules that out.
    pub async fn why_not_restorable(&self, app: &App, version: i32) -> Option<String> {
        let _permit = app.state_work.acquire().await;
        let check = async {
            let current =
                self.snapshot(app, self.project.state_version.unwrap_or_default()).await?;
            header_to_restore(&self.snapshot(app, version).await?, &current)
        };
        check.await.err().map(|HttpError(_, why)| why)
    }

    /// Stores `version` again as a new version with a higher serial, so that nothing is lost.
    pub async fn restore(
        &self,
        app: &App,
        viewer: &Viewer,
        version: i32,
        restore: &Restore,
    ) -> HttpResult<StoredVersion> {
        let name = &self.project.name;
        let why = reason(&restore.reason)?;
        if restore.confirm.trim() != name {
            return Err(HttpError::invalid(format!(
                "to confirm, give the project's name: `{name}`"
            )));
        }
        if version == restore.current {
            return Err(HttpError::conflict("that is the current version"));
        }
        let _permit = app.state_work.acquire().await;
        let old = self.snapshot(app, version).await?;
        let current = self.snapshot(app, restore.current).await?;
        let restored = block_in_place(|| old.with_serial(old.serial().max(current.serial()) + 1));
        let file = (header_to_restore(&restored, &current)?, restored.bytes().to_vec().into());
        let origin = ImportOrigin { by: &viewer.name, restore: Some((version, &why)) };
        let stored = self.store(app, file, ImportMode::Over(restore.current), origin).await?;
        let detail = format!("version {version} of `{name}`, as version {}", stored.version);

        app.store
            .audit(AuditEntry {
                actor: &viewer.name,
                action: "restore state",
                repo: Some(self.project.repo_id),
                mr: None,
                detail: &detail,
                reason: Some(&why),
            })
            .await?;
        Ok(stored)
    }

    async fn store(
        &self,
        app: &App,
        (header, bytes): (StateHeader, Bytes),
        mode: ImportMode,
        origin: ImportOrigin<'_>,
    ) -> HttpResult<StoredVersion> {
        let version =
            app.store.import_state(&self.key, &header, bytes.clone(), mode, origin).await?;
        let version =
            version.map_err(|why| HttpError::conflict(format!("nothing was stored: {why}")))?;
        // An encrypted state cannot be read here, so the search keeps what it had until the next run.
        let read =
            || Some(searchable_resources(&Snapshot::parse(bytes.into()).ok()?, Secrets::default()));
        if let Some(resources) = block_in_place(read) {
            app.store.store_imported_resources(&self.key, self.project.id, resources).await?;
        }
        Ok(StoredVersion { version, serial: header.serial, resources: header.objects })
    }
}
