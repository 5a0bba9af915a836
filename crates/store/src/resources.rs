//! Keeping the search for resources up to date. [`crate::api`] searches it.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use sluice_model::Time;
use sluice_model::address::Address;
use sluice_model::progress::{ProgressNote, Step};
use sluice_model::resources::IndexedResource;
use sluice_model::run::ProjectTask;
use sluice_model::state::StateKey;
use uuid::Uuid;

use crate::db::codec::{digest, json};
use crate::{Attempt, Result, Store, Tx};

/// How many of the applies that have changed a resource are remembered.
const CHANGES_KEPT: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Row {
    address: String,
    object_id: Option<String>,
    name: Option<String>,
    arn: Option<String>,
    created_by: Option<Uuid>,
    changed_by: Vec<Uuid>,
}

/// A state as it was read through one project.
struct Reading {
    state: Uuid,
    project: Uuid,
    /// When the reading began. `None` for whoever has just written the state.
    began_at: Option<Time>,
}

/// The rows for a state's `resources`, with the history of the `old` rows and what `run` has added to it.
fn rows_after(
    old: &[&Row],
    resources: Vec<IndexedResource>,
    (run, notes): (Uuid, &[ProgressNote]),
) -> Vec<Row> {
    let object = |address: &str, id: &Option<String>| {
        Some((Address::of(address).kind.to_owned(), id.clone()?))
    };
    let by_address: HashMap<_, _> = old.iter().map(|row| (row.address.as_str(), *row)).collect();
    // A resource that has moved is known by its type and its id.
    let by_object: HashMap<_, _> =
        old.iter().filter_map(|row| Some((object(&row.address, &row.object_id)?, *row))).collect();
    let worked_on = |step: Step| -> HashSet<&str> {
        notes.iter().filter(|note| note.step() == step).map(|note| note.address.as_str()).collect()
    };
    let (created, updated) = (worked_on(Step::Create), worked_on(Step::Update));
    let row = |IndexedResource { address, id, name, arn }| {
        let in_place = by_address.get(address.as_str());
        let moved = || by_object.get(&object(&address, &id)?);
        let before = in_place.filter(|row| row.object_id == id).or_else(moved).or(in_place);
        let (mut created_by, mut changed_by) =
            before.map(|row| (row.created_by, row.changed_by.clone())).unwrap_or_default();
        let is_another_object = before.is_some_and(|row| row.object_id != id);
        if created.contains(address.as_str())
            && (before.is_none() || is_another_object || id.is_none())
        {
            (created_by, changed_by) = (Some(run), Vec::new());
        } else if (updated.contains(address.as_str()) || created.contains(address.as_str()))
            && created_by != Some(run)
            && !changed_by.contains(&run)
        {
            changed_by.insert(0, run);
            changed_by.truncate(CHANGES_KEPT);
        }
        Row { address, object_id: id, name, arn, created_by, changed_by }
    };
    resources.into_iter().map(row).collect()
}

impl Store {
    /// Whether the search has read `state` yet.
    pub async fn has_resources_of(&self, state: &StateKey) -> Result<bool> {
        let indexed =
            sqlx::query!("select read_at from indexed_states where state_id = $1", state.id());
        Ok(indexed.fetch_optional(&self.pool).await?.is_some())
    }

    /// Stores the resources that a run has found in its project's state.
    pub async fn store_resources(
        &self,
        attempt: &Attempt,
        ProjectTask { project, .. }: &ProjectTask,
        resources: Vec<IndexedResource>,
    ) -> Result<()> {
        let row = sqlx::query!(
            r#"select p.id as project, coalesce($3, p.state_id) as state,
                   case when u.begun_at is null then u.started_at end as began_at
               from runs u join projects p on p.repo_id = u.repo_id and p.name_digest = $2 where u.id = $1"#,
            attempt.run,
            digest(&project.id.name),
            project.state.as_ref().map(StateKey::id),
        );
        let Some(row) = row.fetch_optional(&self.pool).await? else { return Ok(()) };
        let Some(state) = row.state else { return Ok(()) };
        let notes = self.progress(attempt.run).await?;
        let reading = Reading { state, project: row.project, began_at: row.began_at };
        self.replace_resources(reading, resources, (attempt.run, &notes)).await
    }

    /// Stores the resources of a state that someone has imported or restored through `project`.
    pub async fn store_imported_resources(
        &self,
        state: &StateKey,
        project: Uuid,
        resources: Vec<IndexedResource>,
    ) -> Result<()> {
        let reading = Reading { state: state.id(), project, began_at: None };
        self.replace_resources(reading, resources, (Uuid::nil(), &[])).await
    }

    /// Writes only the rows that differ. A reading that began before the last one was stored is dropped.
    async fn replace_resources(
        &self,
        reading: Reading,
        resources: Vec<IndexedResource>,
        applied: (Uuid, &[ProgressNote]),
    ) -> Result<()> {
        let mut tx = self.pool.begin().await?;
        let is_current = sqlx::query!(
            "insert into indexed_states as i (state_id, project_id, read_at) values ($1, $2, now())
             on conflict (state_id) do update set project_id = $2, read_at = now()
             where coalesce(i.read_at <= $3, true)",
            reading.state,
            reading.project,
            reading.began_at,
        );
        if is_current.execute(&mut *tx).await?.rows_affected() == 0 {
            return Ok(());
        }
        let old = load_rows(&mut tx, &reading).await?;
        let new = rows_after(&Vec::from_iter(old.iter().map(|it| &it.row)), resources, applied);
        let by_address: HashMap<_, _> = new.iter().map(|row| (&row.address, row)).collect();
        let (kept, gone): (Vec<_>, Vec<_>) = old
            .iter()
            .partition(|old| old.is_in_repo && by_address.get(&old.row.address) == Some(&&old.row));
        let kept: HashSet<_> = kept.iter().map(|old| &old.row.address).collect();
        let added = by_address.into_values().filter(|row| !kept.contains(&row.address));
        write_rows(&mut tx, &reading, &Vec::from_iter(gone.iter().map(|old| old.id)), added)
            .await?;
        Ok(tx.commit().await?)
    }
}

struct StoredRow {
    id: i64,
    /// Whether its terms are filed under the repository that reads the state now.
    is_in_repo: bool,
    row: Row,
}

async fn load_rows(tx: &mut Tx, reading: &Reading) -> Result<Vec<StoredRow>> {
    let rows = sqlx::query!(
        r#"select id, address, object_id, name, arn, created_by, changed_by, coalesce(
                   (select repo_id from resource_terms where resource_id = r.id limit 1)
                   = (select repo_id from projects where id = $2), false) as "is_in_repo!"
           from resources r where state_id = $1"#,
        reading.state,
        reading.project,
    );
    let rows = rows.fetch_all(&mut **tx).await?.into_iter().map(|row| StoredRow {
        id: row.id,
        is_in_repo: row.is_in_repo,
        row: Row {
            address: row.address,
            object_id: row.object_id,
            name: row.name,
            arn: row.arn,
            created_by: row.created_by,
            changed_by: row.changed_by,
        },
    });
    Ok(rows.collect())
}

async fn write_rows(
    tx: &mut Tx,
    reading: &Reading,
    gone: &[i64],
    added: impl Iterator<Item = &Row>,
) -> Result<()> {
    let with_terms = |row: &Row| {
        let Row { address, object_id: id, name, arn, .. } = row.clone();
        serde_json::json!({"row": row, "terms": IndexedResource { address, id, name, arn }.terms()})
    };
    sqlx::query!(
        "with old_terms as (delete from resource_terms where resource_id = any($3)),
             old_rows as (delete from resources where id = any($3)),
             new as materialized (
                 select nextval(pg_get_serial_sequence('resources', 'id')) as id, n.row, n.terms
                 from json_to_recordset($4::text::json) as n(row json, terms text[])
             ), new_rows as (
                 insert into resources (id, state_id, address, object_id, name, arn, created_by, changed_by)
                 overriding system value
                 select new.id, $1, r.* from new, json_to_record(new.row)
                     as r(address text, object_id text, name text, arn text, created_by uuid, changed_by uuid[])
             )
         insert into resource_terms (repo_id, term, resource_id)
         select (select repo_id from projects where id = $2), unnest(terms), id from new",
        reading.state,
        reading.project,
        gone,
        json(&Vec::from_iter(added.map(with_terms)))?,
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_keeps_its_history_through_a_move_but_not_through_a_replacement() {
        let resource = |(address, id): (&str, &str)| IndexedResource {
            address: address.into(),
            id: Some(id.into()),
            name: None,
            arn: None,
        };
        let mut rows = Vec::new();
        let mut apply = |run: u128, resources: [(&str, &str); 2], steps: &[(&str, Step)]| {
            let note = |&(address, step): &(&str, Step)| ProgressNote {
                address: address.into(),
                step: Some(step),
                is_complete: true,
                id: None,
                is_id_private: false,
                at: None,
            };
            let applied = (Uuid::from_u128(run), &Vec::from_iter(steps.iter().map(note))[..]);
            rows = rows_after(&Vec::from_iter(&rows), resources.map(resource).into(), applied);
            let runs = |row: &Row| {
                row.created_by.iter().chain(&row.changed_by).map(Uuid::as_u128).collect()
            };
            rows.iter().map(runs).collect::<Vec<Vec<_>>>()
        };
        let both = [("a.x", "1"), ("a.y", "2")];
        assert_eq!(apply(1, both, &[("a.x", Step::Create), ("a.y", Step::Create)]), [[1], [1]]);
        assert_eq!(
            apply(2, both, &[("a.x", Step::Update), ("a.y", Step::Update)]),
            [[1, 2], [1, 2]]
        );
        let later = apply(3, [("a.moved", "1"), ("a.y", "3")], &[("a.y", Step::Create)]);
        assert_eq!(later, [vec![1, 2], vec![3]]);
    }
}
