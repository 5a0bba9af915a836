//! People who have signed in through a forge, and their roles there.

use std::collections::HashMap;
use std::time::Duration;

use sluice_model::forge::{ForgeId, Role, User};
use sqlx::types::Json;
use uuid::Uuid;

use crate::db::codec::{json, variant, without_nul};
use crate::{ForgeHost, Result, Store, Tx};

fn seal_label(person: Uuid) -> String {
    format!("grant {person}")
}

/// A transaction in which the forge is asked for a person's roles. It locks the person's row,
/// because a refresh token works only once.
pub struct RoleCheck {
    store: Store,
    tx: Tx,
    person: Uuid,
    pub host: ForgeHost,
    /// The person's OAuth grant, as JSON.
    pub grant: Vec<u8>,
}

impl Store {
    /// Records a sign-in, and returns Sluice's id for the person.
    pub async fn upsert_person(
        &self,
        host: &ForgeHost,
        user: &User,
        grant: Vec<u8>,
    ) -> Result<Uuid> {
        let mut tx = self.pool.begin().await?;
        let person = sqlx::query_scalar!(
            "insert into people (id, forge, host, forge_id, login) values ($1, $2, $3, $4, $5)
             on conflict (forge, host, forge_id) do update
             set login = excluded.login, checked_at = '-infinity'
             returning id",
            Uuid::now_v7(),
            host.kind.as_str(),
            host.name,
            user.id.as_str(),
            without_nul(&user.login),
        )
        .fetch_one(&mut *tx)
        .await?;
        self.store_grant(&mut tx, person, grant).await?;
        tx.commit().await?;
        Ok(person)
    }

    async fn store_grant(&self, tx: &mut Tx, person: Uuid, grant: Vec<u8>) -> Result<()> {
        let sealed = self.seal(seal_label(person), grant).await?;
        sqlx::query!("update people set sealed = $2 where id = $1", person, sealed)
            .execute(&mut **tx)
            .await?;
        Ok(())
    }

    pub async fn person(&self, person: Uuid) -> Result<User> {
        let row = sqlx::query!("select forge_id, login from people where id = $1", person);
        let row = row.fetch_one(&self.pool).await?;
        Ok(User { id: row.forge_id.into(), login: row.login })
    }

    pub async fn has_fresh_roles(&self, person: Uuid, max_age: Duration) -> Result<bool> {
        Ok(sqlx::query_scalar!(
            r#"select exists (
                   select from people where id = $1 and checked_at >= now() - $2 * interval '1 second'
               ) as "is_fresh!""#,
            person,
            max_age.as_secs_f64(),
        )
        .fetch_one(&self.pool)
        .await?)
    }

    /// Returns `None` if the roles are younger than `max_age`, as after another request's check.
    pub async fn begin_role_check(
        &self,
        person: Uuid,
        max_age: Duration,
    ) -> Result<Option<RoleCheck>> {
        let mut tx = self.pool.begin().await?;
        let row = sqlx::query!(
            r#"select forge, host, sealed as "sealed!" from people
               where id = $1 and sealed is not null and checked_at < now() - $2 * interval '1 second'
               for no key update"#,
            person,
            max_age.as_secs_f64(),
        )
        .fetch_optional(&mut *tx)
        .await?;
        let Some(row) = row else { return Ok(None) };
        let host = ForgeHost { kind: variant(&row.forge, "people", person)?, name: row.host };
        let grant = self.unseal(seal_label(person), row.sealed).await?;
        Ok(Some(RoleCheck { store: self.clone(), tx, person, host, grant }))
    }

    /// The person's roles, by Sluice's id for the repository.
    pub async fn roles(&self, person: Uuid) -> Result<HashMap<Uuid, Role>> {
        let rows = sqlx::query!(
            r#"select r.id as repo, role.value as "role!: Json<Role>"
               from people p cross join json_each(p.roles) as role
               join repos r on (r.forge, r.host, r.forge_id) = (p.forge, p.host, role.key)
               where p.id = $1"#,
            person,
        )
        .fetch_all(&self.pool)
        .await?;
        Ok(rows.into_iter().map(|row| (row.repo, row.role.0)).collect())
    }
}

impl RoleCheck {
    /// The forge's ids of the repositories that Sluice knows on the person's forge.
    pub async fn known_repos(&mut self) -> Result<Vec<ForgeId>> {
        let ids = sqlx::query_scalar!(
            "select forge_id from repos where forge = $1 and host = $2",
            self.host.kind.as_str(),
            self.host.name,
        );
        Ok(ids.fetch_all(&mut *self.tx).await?.into_iter().map(ForgeId::from).collect())
    }

    pub async fn replace_grant(&mut self, grant: Vec<u8>) -> Result<()> {
        self.store.store_grant(&mut self.tx, self.person, grant).await
    }

    /// Without `roles`, only a new grant is stored, and the next request checks the roles again.
    pub async fn finish(mut self, roles: Option<&HashMap<ForgeId, Role>>) -> Result<()> {
        if let Some(roles) = roles {
            sqlx::query!(
                "update people set roles = $2::text::json, checked_at = clock_timestamp() where id = $1",
                self.person,
                json(roles)?,
            )
            .execute(&mut *self.tx)
            .await?;
        }
        Ok(self.tx.commit().await?)
    }

    /// Ends the person's sessions, because the forge has refused their grant. Their tokens work
    /// again once they have signed in.
    pub async fn refuse(mut self) -> Result<()> {
        sqlx::query!(
            "with ended as (delete from credentials where person_id = $1 and name is null)
             update people set sealed = null, roles = '{}' where id = $1",
            self.person,
        )
        .execute(&mut *self.tx)
        .await?;
        Ok(self.tx.commit().await?)
    }
}
