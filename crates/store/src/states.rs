//! What is known of each state, and the versions of the states that Sluice manages.

use std::collections::{BTreeSet, HashMap};

use sluice_model::engine::Release;
use sluice_model::review::ProviderVersions;
use sluice_model::state::{StateHeader, StateKey};
use sluice_reconcile::{ManagedState, StateFacts, StateOwner};
use sqlx::types::Json;
use uuid::Uuid;

use crate::db::codec::{RawJson, document, unwrap_json};
use crate::{Attempt, Result, Store, Tx};

/// Loads the facts of the states `keys`, and of every managed state that the repository
/// `managed_in` has stored.
pub(crate) async fn facts(
    tx: &mut Tx,
    keys: &BTreeSet<&StateKey>,
    managed_in: Option<Uuid>,
) -> Result<HashMap<StateKey, StateFacts>> {
    let ids: Vec<_> = keys.iter().map(|key| key.id()).collect();
    let rows = sqlx::query!(
        r#"select id, key, owner_repo, owner_project, project_rules as "project_rules!: RawJson",
               release as "release: Json<Release>", providers as "providers: Json<ProviderVersions>",
               header as "header!: RawJson", is_destroyed
           from states where id = any($1) or (managed_repo = $2 and version is not null)"#,
        &ids,
        managed_in,
    )
    .fetch_all(&mut **tx)
    .await?;
    let mut states = HashMap::new();
    for row in rows {
        let rules = row.project_rules.optional_document("states", row.id)?;
        let header: Option<StateHeader> = row.header.optional_document("states", row.id)?;
        let owner = row.owner_repo.zip(rules);
        let facts = StateFacts {
            unmerged: Vec::new(),
            is_destroyed: row.is_destroyed,
            owner: owner.map(|(repo, rules)| StateOwner {
                repo,
                project: row.owner_project,
                rules,
            }),
            release: unwrap_json(row.release),
            providers: unwrap_json(row.providers).unwrap_or_default(),
            managed: header
                .map(|header| ManagedState { objects: header.objects, roots: header.roots }),
        };
        states.insert(StateKey::from_stored(row.key), facts);
    }
    Ok(states)
}

pub(crate) async fn mark_destroyed(tx: &mut Tx, states: &[StateKey]) -> Result<()> {
    if !states.is_empty() {
        let ids: Vec<_> = states.iter().map(StateKey::id).collect();
        sqlx::query!("update states set is_destroyed = true where id = any($1)", &ids)
            .execute(&mut **tx)
            .await?;
    }
    Ok(())
}

/// Records the code that each state matches. What a check of the same code has found is then over.
pub(crate) async fn add_matching_code(tx: &mut Tx, matching: &[(StateKey, String)]) -> Result<()> {
    if matching.is_empty() {
        return Ok(());
    }
    let (ids, digests): (Vec<_>, Vec<_>) =
        matching.iter().map(|(state, digest)| (state.id(), digest.as_str())).unzip();
    sqlx::query!(
        "with matching as (select * from unnest($1::uuid[], $2::text[]) as m(state_id, digest)), ended as (
             delete from drift d using projects p, matching m
             where p.id = d.project_id and (p.state_id, d.code_digest) = (m.state_id, m.digest)
               and d.status <> 'clean'
         )
         update states s set matching_code = (m.digest || array_remove(s.matching_code, m.digest))[1:20]
         from matching m where s.id = m.state_id",
        &ids,
        &digests as &[&str],
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// What became of a state that an apply has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateWrite {
    Current,
    /// Another run has become the state's writer since. The write is kept as a version, but that
    /// version is not the current one.
    NotCurrent,
    /// The run has not begun, or has ended.
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportRefusal {
    #[error("an apply is writing this state. Try again when it has ended")]
    Busy,
    #[error(
        "the stored state has the lineage {0}, so the file is another state. To replace it \
         anyway, force the import"
    )]
    OtherLineage(String),
    #[error(
        "the stored state has the serial {0}, so the file is not newer. Raise its serial \
         above that, or force the import"
    )]
    NotNewer(u64),
    #[error("a merge request holds its lock. Merge or unlock that first")]
    Locked,
    #[error("the state has changed since you looked at it. Look again")]
    Changed,
}

/// What an imported state file may replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImportMode {
    /// Only an earlier serial of the same lineage.
    Newer,
    Forced,
    /// Only this version, and only while no merge request has the state's lock.
    Over(i32),
}

/// Where a version comes from that no run has written.
#[derive(Clone, Copy)]
pub struct ImportOrigin<'a> {
    pub by: &'a str,
    /// For a restore, the version that is stored again and the reason.
    pub restore: Option<(i32, &'a str)>,
}

pub(crate) fn seal_label(state: Uuid, version: i32) -> String {
    format!("state {state} {version}")
}

struct CurrentState {
    header: Option<StateHeader>,
    version: Option<i32>,
    writer: Option<Uuid>,
}

async fn lock_row(tx: &mut Tx, state: Uuid) -> Result<CurrentState> {
    let row = sqlx::query!(
        r#"select header as "header!: RawJson", version, writer from states
           where id = $1 for no key update"#,
        state,
    )
    .fetch_one(&mut **tx)
    .await?;
    let header = row.header.optional_document("states", state)?;
    Ok(CurrentState { header, version: row.version, writer: row.writer })
}

impl ImportMode {
    fn refusal(
        self,
        current: CurrentState,
        is_locked: bool,
        file: &StateHeader,
    ) -> Option<ImportRefusal> {
        match self {
            Self::Forced => None,
            Self::Over(_) if is_locked => Some(ImportRefusal::Locked),
            Self::Over(seen) => (current.version != Some(seen)).then_some(ImportRefusal::Changed),
            Self::Newer => {
                let stored = current.header?;
                if stored.lineage != file.lineage {
                    Some(ImportRefusal::OtherLineage(stored.lineage))
                } else if stored.serial >= file.serial {
                    Some(ImportRefusal::NotNewer(stored.serial))
                } else {
                    None
                }
            }
        }
    }
}

impl Store {
    /// Reads the given version of a managed state, or else its current version.
    pub async fn read_state(
        &self,
        state: &StateKey,
        version: Option<i32>,
    ) -> Result<Option<Vec<u8>>> {
        let row = sqlx::query!(
            "select v.version, v.sealed from states s
             join state_versions v on v.state_id = s.id and v.version = coalesce($2, s.version)
             where s.id = $1",
            state.id(),
            version,
        )
        .fetch_optional(&self.pool)
        .await?;
        let Some(row) = row else { return Ok(None) };
        self.unseal(seal_label(state.id(), row.version), row.sealed).await.map(Some)
    }

    /// Each write of one apply replaces the one before it, so an apply makes one version.
    pub async fn write_state(
        &self,
        attempt: &Attempt,
        header: &StateHeader,
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<StateWrite> {
        let mut tx = self.pool.begin().await?;
        let state = sqlx::query_scalar!(
            r#"select state_id as "state_id!" from runs
               where id = $1 and token_digest = $2 and begun_at is not null and sealed_outcome is null"#,
            attempt.run,
            attempt.token_digest,
        )
        .fetch_optional(&mut *tx)
        .await?;
        let Some(state) = state else { return Ok(StateWrite::Refused) };
        let is_writer = lock_row(&mut tx, state).await?.writer == Some(attempt.run);
        let version = self.add_version(&mut tx, state, Some(attempt.run), header, bytes).await?;
        if is_writer && let Some(version) = version {
            make_current(&mut tx, state, version, header, Some(attempt.run)).await?;
        }
        tx.commit().await?;
        Ok(if is_writer { StateWrite::Current } else { StateWrite::NotCurrent })
    }

    /// Makes a state file the current version, and returns its number. Earlier versions stay.
    pub async fn import_state(
        &self,
        state: &StateKey,
        header: &StateHeader,
        bytes: impl AsRef<[u8]> + Send + 'static,
        mode: ImportMode,
        ImportOrigin { by, restore }: ImportOrigin<'_>,
    ) -> Result<Result<i32, ImportRefusal>> {
        let mut tx = self.pool.begin().await?;
        let state = state.id();
        let current = lock_row(&mut tx, state).await?;
        let lock = sqlx::query!("select busy from locks where state_id = $1", state)
            .fetch_optional(&mut *tx)
            .await?;
        if lock.as_ref().is_some_and(|lock| lock.busy) {
            return Ok(Err(ImportRefusal::Busy));
        }
        if let Some(refusal) = mode.refusal(current, lock.is_some(), header) {
            return Ok(Err(refusal));
        }
        let version = self.add_version(&mut tx, state, None, header, bytes).await?;
        let version = version.ok_or(sqlx::Error::RowNotFound)?;
        make_current(&mut tx, state, version, header, None).await?;
        sqlx::query!(
            "update state_versions set stored_by = $3, restored_from = $4, reason = $5
             where state_id = $1 and version = $2",
            state,
            version,
            by,
            restore.map(|(from, _)| from),
            restore.map(|(_, reason)| reason),
        )
        .execute(&mut *tx)
        .await?;
        tx.commit().await?;
        Ok(Ok(version))
    }

    /// Returns `None` if the run has already written a later serial, which overtook this write.
    async fn add_version(
        &self,
        tx: &mut Tx,
        state: Uuid,
        run: Option<Uuid>,
        header: &StateHeader,
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<Option<i32>> {
        let version = sqlx::query_scalar!(
            r#"select coalesce(max(version) filter (where run_id = $2), max(version) + 1, 1) as "version!"
               from state_versions where state_id = $1"#,
            state,
            run,
        )
        .fetch_one(&mut **tx)
        .await?;
        let sealed = self.seal(seal_label(state, version), bytes).await?;
        Ok(sqlx::query_scalar!(
            "insert into state_versions (state_id, version, run_id, serial, sealed)
             values ($1, $2, $3, $4, $5)
             on conflict (state_id, version) do update
             set serial = excluded.serial, sealed = excluded.sealed, created_at = now()
             where state_versions.serial <= excluded.serial
             returning version",
            state,
            version,
            run,
            header.serial.cast_signed(),
            sealed,
        )
        .fetch_optional(&mut **tx)
        .await?)
    }
}

async fn make_current(
    tx: &mut Tx,
    state: Uuid,
    version: i32,
    header: &StateHeader,
    writer: Option<Uuid>,
) -> Result<()> {
    sqlx::query!(
        "update states set version = $2, header = $3::text::json, writer = $4, is_destroyed = false,
             matching_code = '{}'
         where id = $1",
        state,
        version,
        document(header)?,
        writer,
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}
