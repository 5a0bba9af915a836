//! Finding resources, over all projects.

use std::collections::HashSet;
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};
use sluice_model::address::Address;
use sluice_model::resources::term;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::page::PageSize;
use super::{Stamp, VisibleRepos};
use crate::{Result, Store};

/// A search can match several terms of one resource, so it reads this many terms for each result.
const TERMS_PER_RESULT: i64 = 3;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ResourceSearch {
    /// The start of an id, an ARN, a name, a type or an address, in any case.
    pub q: Option<String>,
    /// The repository, as `owner/name`.
    pub repo: Option<String>,
    /// How many resources to return: 100 by default, and at most 1,000.
    #[param(value_type = Option<u16>, minimum = 1)]
    pub limit: Option<NonZeroU16>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ResourceItem {
    pub repo: String,
    pub project_id: Uuid,
    pub project: String,
    pub address: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// The id, the name and the ARN are null if the resource has none, or if that is sensitive.
    pub id: Option<String>,
    pub name: Option<String>,
    pub arn: Option<String>,
    /// The apply that made the resource. It is null if Sluice did not make it.
    pub created_by: Option<Uuid>,
    /// The last ten applies that changed it, newest first.
    pub changed_by: Vec<Uuid>,
    /// When Sluice last read the state.
    pub read_at: Stamp,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct FoundResources {
    /// An exact match comes first.
    pub items: Vec<ResourceItem>,
    /// Whether more may match. To see those, type more of the text.
    pub has_more: bool,
}

impl Store {
    pub async fn find_resources(
        &self,
        visible: &VisibleRepos,
        search: &ResourceSearch,
    ) -> Result<FoundResources> {
        let Some(start) = search.q.as_deref().map(term) else {
            return Ok(FoundResources::default());
        };
        let limit = PageSize::new(search.limit).rows_to_fetch() - 1;
        let mut tx = self.begin_filtered().await?;
        // Each repository gives its first terms, and those are merged, so that no search reads more
        // than a few rows of the index.
        let rows = sqlx::query!(
            r#"with hits as materialized (
                   select t.term, t.resource_id, o.id as repo_id, o.path from repos o cross join lateral (
                       select term, resource_id from resource_terms
                       where repo_id = o.id and term >= $3 and term < $3 || chr(1114111)
                       order by term, resource_id limit $4
                   ) t
                   where ($1::uuid[] is null or o.id = any($1)) and ($2::text is null or lower(o.path) = lower($2))
                   order by t.term, t.resource_id limit $4
               )
               select r.id as "row!", h.path as "repo!", p.id as "project_id!", p.name as "project!",
                   r.address as "address!", r.object_id, r.name, r.arn, r.created_by,
                   r.changed_by as "changed_by!", i.read_at as "read_at!"
               from hits h join resources r on r.id = h.resource_id join indexed_states i using (state_id)
                   join projects p on p.id = i.project_id and p.repo_id = h.repo_id
               order by h.term, h.path, p.name, r.address"#,
            visible.as_deref(),
            search.repo,
            start,
            limit * TERMS_PER_RESULT + 1,
        )
        .fetch_all(&mut *tx)
        .await?;
        tx.commit().await?;
        let was_cut = rows.len() as i64 > limit * TERMS_PER_RESULT;
        let mut seen = HashSet::new();
        let mut distinct = rows.into_iter().filter(|row| seen.insert(row.row));
        let items = distinct.by_ref().take(limit as usize).map(|row| ResourceItem {
            repo: row.repo,
            project_id: row.project_id,
            project: row.project,
            kind: Address::of(&row.address).kind.to_owned(),
            address: row.address,
            id: row.object_id,
            name: row.name,
            arn: row.arn,
            created_by: row.created_by,
            changed_by: row.changed_by,
            read_at: row.read_at.into(),
        });
        Ok(FoundResources {
            items: items.collect(),
            has_more: was_cut || distinct.next().is_some(),
        })
    }
}
