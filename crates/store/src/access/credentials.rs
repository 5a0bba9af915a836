//! Sessions and API tokens. Only their hashes are stored.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::api::{Stamp, TokenItem};
use crate::db::codec::{digest, new_token};
use crate::{Result, Store};

/// The most that a token may do, whatever the role of its owner.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize, ToSchema, sqlx::Type,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Scope {
    Read,
    Write,
    Admin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CredentialOwner {
    Person(Uuid),
    /// A digest of the admin token, so that a new admin token ends all that the old one created.
    Admin(Vec<u8>),
}

impl CredentialOwner {
    pub fn admin(token: &str) -> Self {
        Self::Admin(digest(format!("sluice admin {token}")))
    }

    fn person_id(&self) -> Option<Uuid> {
        if let Self::Person(person) = self { Some(*person) } else { None }
    }

    fn admin_digest(&self) -> Option<&[u8]> {
        if let Self::Admin(digest) = self { Some(digest) } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct Credential {
    pub owner: CredentialOwner,
    /// The token's name. A session has none.
    pub name: Option<String>,
    pub scope: Scope,
    /// The one repository that a token is limited to.
    pub repo: Option<Uuid>,
}

impl Credential {
    /// A session has all the rights of its owner.
    pub fn session(owner: CredentialOwner) -> Self {
        Self { owner, name: None, scope: Scope::Admin, repo: None }
    }
}

pub struct KnownCredential {
    pub credential: Credential,
    /// The owner's login, if the owner is a person.
    pub login: Option<String>,
}

impl Store {
    /// Returns the new credential's id and its secret.
    pub async fn create_credential(
        &self,
        credential: &Credential,
        lifetime: Duration,
    ) -> Result<(Uuid, String)> {
        let id = Uuid::now_v7();
        // Secret scanners recognise a token by its prefix.
        let secret = format!("sluice_{}", new_token()?);
        sqlx::query!(
            "with expired as (delete from credentials where expires_at < now())
             insert into credentials (id, digest, person_id, admin_digest, name, scope, repo_id, expires_at)
             values ($1, $2, $3, $4, $5, $6, $7, now() + $8 * interval '1 second')",
            id,
            digest(&secret),
            credential.owner.person_id(),
            credential.owner.admin_digest(),
            credential.name,
            credential.scope as Scope,
            credential.repo,
            lifetime.as_secs_f64(),
        )
        .execute(&self.pool)
        .await?;
        Ok((id, secret))
    }

    pub async fn credential(&self, secret: &str) -> Result<Option<KnownCredential>> {
        let row = sqlx::query!(
            r#"with used as (
                   update credentials set used_at = now()
                   where digest = $1 and coalesce(used_at < now() - interval '1 minute', true)
               )
               select c.person_id, c.admin_digest, c.name, c.scope as "scope: Scope", c.repo_id,
                   p.login as "login?"
               from credentials c left join people p on p.id = c.person_id
               where digest = $1 and expires_at > now() and (person_id is null or p.sealed is not null)"#,
            digest(secret),
        )
        .fetch_optional(&self.pool)
        .await?;
        let Some(row) = row else { return Ok(None) };
        let owner = match row.person_id {
            Some(person) => CredentialOwner::Person(person),
            None => CredentialOwner::Admin(row.admin_digest.unwrap_or_default()),
        };
        let credential = Credential { owner, name: row.name, scope: row.scope, repo: row.repo_id };
        Ok(Some(KnownCredential { credential, login: row.login }))
    }

    pub async fn end_session(&self, secret: &str) -> Result<()> {
        sqlx::query!("delete from credentials where digest = $1 and name is null", digest(secret))
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn tokens(&self, owner: &CredentialOwner) -> Result<Vec<TokenItem>> {
        Ok(sqlx::query_as!(
            TokenItem,
            r#"select c.id, c.name as "name!", c.scope as "scope: Scope", r.path as "repo?",
                   c.created_at, c.expires_at, c.used_at as "used_at: Stamp"
               from credentials c left join repos r on r.id = c.repo_id
               where (person_id = $1 or admin_digest = $2) and name is not null and expires_at > now()
               order by c.id desc"#,
            owner.person_id(),
            owner.admin_digest(),
        )
        .fetch_all(&self.pool)
        .await?)
    }

    /// Returns the token's name, or `None` if `owner` has no such token.
    pub async fn revoke_token(
        &self,
        owner: &CredentialOwner,
        token: Uuid,
    ) -> Result<Option<(String, Option<Uuid>)>> {
        let revoked = sqlx::query!(
            r#"delete from credentials
               where (person_id = $1 or admin_digest = $2) and id = $3 and name is not null
               returning name as "name!", repo_id"#,
            owner.person_id(),
            owner.admin_digest(),
            token,
        );
        Ok(revoked.fetch_optional(&self.pool).await?.map(|token| (token.name, token.repo_id)))
    }
}
