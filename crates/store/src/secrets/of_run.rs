//! Gathers the facts that decide a run's secrets, and decrypts those that it gets.

use std::collections::HashMap;

use sluice_model::discovery::Problem;
use sluice_model::forge::Sha;
use sluice_model::run::Task;
use sluice_model::secrets::{Claimant, Grant, RunSecret, RunSecrets, Secret, SecretValue};
use sluice_model::state::StateKey;
use uuid::Uuid;

use super::{load, merged_projects, seal_label};
use crate::{Error, Result, Store};

impl Store {
    pub(crate) async fn secrets_of_run(
        &self,
        repo: Uuid,
        run: Uuid,
        task: &Task,
    ) -> Result<RunSecrets> {
        let Some(project) = task.project().map(|project_task| &project_task.project) else {
            return Ok(RunSecrets::default());
        };
        if load(&self.pool, repo).await?.is_empty() {
            return Ok(RunSecrets::default());
        }
        // One snapshot, so that a run misses no secret that is being replaced.
        let mut tx =
            self.pool.begin_with("begin isolation level repeatable read read only").await?;
        let secrets = Vec::from_iter(load(&mut *tx, repo).await?.into_iter().map(|it| it.secret));
        let facts = sqlx::query!(
            r#"select u.mr_id, u.stage, r.catalog_commit, exists (
                   select from states s join projects p on p.repo_id = s.owner_repo
                       and p.name_digest = sha256(convert_to(s.owner_project, 'UTF8'))
                   where s.id = $2 and p.on_default_branch and (p.repo_id, p.name) <> (r.id, $3)
               ) as "has_others_state!"
               from runs u join repos r on r.id = u.repo_id where u.id = $1"#,
            run,
            project.state.as_ref().map(StateKey::id),
            project.id.name,
        )
        .fetch_one(&mut *tx)
        .await?;
        let related = merged_projects(&mut *tx, repo, Some(project)).await?;
        let mut claimant = Claimant {
            id: &project.id,
            state: project.state.as_ref(),
            stage: facts.stage.as_deref(),
            has_others_state: facts.has_others_state,
            is_unmerged_fork: false,
        };
        // A record can be large, so it is read only for a run that has a secret to lose.
        if !claimant.grant(&secrets, &related).secrets.is_empty()
            && let Some(record) = self.load_record(&mut *tx, facts.mr_id).await?.record
        {
            claimant.is_unmerged_fork =
                record.subject.is_from_fork() && !record.subject.is_merged();
        }
        let Grant { secrets: granted, withheld, mut problems } = claimant.grant(&secrets, &related);

        let readable = granted.iter().filter(|(scope, _)| task.credential_scopes().contains(scope));
        let ids = Vec::from_iter(readable.map(|(_, secret)| secret.id));
        let rows = sqlx::query!("select id, sealed from secrets where id = any($1)", &ids)
            .fetch_all(&mut *tx)
            .await?;
        tx.commit().await?;
        let mut values = HashMap::new();
        for row in rows {
            match self.unseal(seal_label(row.id), row.sealed).await {
                Ok(bytes) => {
                    values.insert(row.id, SecretValue::new(String::from_utf8_lossy(&bytes).into()));
                }
                Err(Error::Sealed) => {
                    problems.extend(secrets.iter().filter(|it| it.id == row.id).map(damaged));
                }
                Err(error) => return Err(error),
            }
        }
        let given = granted.into_iter().map(|(scope, secret)| RunSecret {
            name: secret.name.clone(),
            scope,
            value: values.get(&secret.id).cloned(),
        });
        let catalog_commit = facts.catalog_commit.and_then(|commit| Sha::try_from(commit).ok());
        Ok(RunSecrets { given: given.collect(), withheld, problems, catalog_commit })
    }
}

fn damaged(Secret { name, target, .. }: &Secret) -> Problem {
    Problem::new(
        format!("The secret `{name}` for {target} cannot be decrypted."),
        "Have an admin set it again.",
    )
}
