//! Asking the forge what a person may do.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use axum::http::StatusCode;
use sluice_forge::{Error as ForgeError, Grant};
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::App;
use crate::http::error::{HttpError, HttpResult};

/// Limits the checks of roles, since each holds a database connection while the forge answers. Each
/// person has at most one check at a time.
pub(crate) struct RoleChecks {
    all: Semaphore,
    by_person: Mutex<HashMap<Uuid, Weak<Semaphore>>>,
}

impl Default for RoleChecks {
    fn default() -> Self {
        Self { all: Semaphore::new(4), by_person: Mutex::default() }
    }
}

impl RoleChecks {
    fn queue_of(&self, person: Uuid) -> Arc<Semaphore> {
        let mut queues = self.by_person.lock().unwrap_or_else(PoisonError::into_inner);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues
            .get(&person)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Arc::new(Semaphore::new(1)));
        queues.insert(person, Arc::downgrade(&queue));
        queue
    }
}

fn roles_unavailable() -> HttpError {
    let message = "the forge cannot tell just now what you may see. Try again shortly; the \
        admin token works without it";
    HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message)
}

/// Brings the person's roles up to date. Returns false if the forge no longer knows the person, and
/// fails if the forge cannot tell.
pub async fn check(app: &Arc<App>, person: Uuid, max_age: Duration) -> HttpResult<bool> {
    if app.store.has_fresh_roles(person, max_age).await? {
        return Ok(true);
    }
    let own_permit = app.role_checks.queue_of(person).acquire_owned().await;
    let app = app.clone();
    // A refresh spends the old grant, so the new one must be stored even if the browser has left.
    let asking = tokio::spawn(async move {
        let _permits = (own_permit, app.role_checks.all.acquire().await);
        ask(&app, person, max_age).await
    });
    asking.await.map_err(|_| roles_unavailable())?
}

async fn ask(app: &App, person: Uuid, max_age: Duration) -> HttpResult<bool> {
    let Some(mut check) = app.store.begin_role_check(person, max_age).await? else {
        return Ok(true);
    };
    let forge = app.forge(check.host.kind).filter(|forge| forge.host == check.host);
    let Some(sign_in) = forge.and_then(|forge| forge.sign_in.as_ref()) else { return Ok(false) };
    let grant: Grant = serde_json::from_slice(&check.grant).map_err(sluice_store::Error::from)?;
    let known = check.known_repos().await?;
    let now = chrono::Utc::now();
    let roles = if grant.is_due_for_refresh(now) {
        match sign_in.refresh(&app.callback_url(check.host.kind), &grant, now).await {
            Ok(refreshed) => {
                let json = serde_json::to_vec(&refreshed).map_err(sluice_store::Error::from)?;
                check.replace_grant(json).await?;
                sign_in.roles(&refreshed, &known).await
            }
            Err(error) => Err(error),
        }
    } else {
        sign_in.roles(&grant, &known).await
    };
    match roles {
        Ok(roles) => {
            check.finish(Some(&roles)).await?;
            Ok(true)
        }
        Err(ForgeError::Refused(_)) => {
            check.refuse().await?;
            Ok(false)
        }
        Err(error) => {
            tracing::warn!(%error, "cannot check what someone may see");
            check.finish(None).await?;
            Err(roles_unavailable())
        }
    }
}
