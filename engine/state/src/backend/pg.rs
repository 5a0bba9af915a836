//! The `pg` backend: a table in Postgres. A lock ends with its connection, so a new connection
//! takes it again.

use std::time::Duration;

use sluice_net::within;
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, Connection};
use tokio::runtime::Handle;

use super::{Backend, BackendResult, not_held};
use crate::{BlockSettings, LockInfo, Result};

/// The timeout of a call that will not be retried.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct PgBackend {
    runtime: Handle,
    options: PgConnectOptions,
    connection: Option<PgConnection>,
    /// The statements that create the table, if a new connection finds it missing.
    setup: Vec<String>,
    table: String,
    workspace: String,
    /// The lock key that stands in for the id of a row that does not exist yet.
    creation_lock: i64,
    /// The advisory locks that the current connection holds.
    held: Vec<i64>,
    /// Whether the state should be locked.
    is_locked: bool,
    /// The keys of a lock that only this run's session takes, by which a later session finds that
    /// one.
    marker: [i32; 2],
    has_connected: bool,
    timeout: Option<Duration>,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn fnv1(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte))
}

/// Random keys for the marker lock. They are not negative, since `pg_locks` shows keys without a
/// sign.
fn marker() -> [i32; 2] {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    [(high >> 33) as i32, low as i32 & i32::MAX]
}

/// Ends this run's earlier session. Postgres may not have noticed that its connection is gone, and
/// the session would then keep the lock, and could still carry out a write that was in flight.
async fn end_earlier_session(
    connection: &mut PgConnection,
    [high, low]: [i32; 2],
) -> sqlx::Result<()> {
    let end = sqlx::query(
        "SELECT pg_terminate_backend(pid) FROM pg_locks
         WHERE locktype = 'advisory' AND objsubid = 2 AND classid::bigint = $1 AND objid::bigint = $2",
    );
    end.bind(high).bind(low).execute(connection).await.map(drop)
}

fn options(settings: &mut BlockSettings) -> Result<PgConnectOptions> {
    let Some(text) = settings.text("conn_str", &["PG_CONN_STR"])? else {
        return Ok(PgConnectOptions::new());
    };
    let detail =
        "The embedded engine needs conn_str as a URL, such as postgres://user@host/database.";
    let options = text.parse().ok().filter(|_| text.starts_with("postgres"));
    options.ok_or_else(|| settings.invalid(detail).refusing())
}

impl PgBackend {
    pub fn new(settings: &mut BlockSettings, workspace: &str, runtime: &Handle) -> Result<Self> {
        let mut name = |of: &str, default: &str| {
            let name =
                settings.text(&format!("{of}_name"), &[&format!("PG_{}_NAME", of.to_uppercase())]);
            name.map(|name| name.unwrap_or(default.into()))
        };
        let schema = name("schema", "terraform_remote_state")?;
        let table = name("table", "states")?;
        let index = quoted(&name("index", "states_by_name")?);
        let creation_lock = -i64::from(fnv1(&format!("{schema}\0{table}")));
        let table = format!("{}.{}", quoted(&schema), quoted(&table));
        let statements = [
            ("schema", format!("CREATE SCHEMA IF NOT EXISTS {}", quoted(&schema))),
            (
                "table",
                format!(
                    "CREATE SEQUENCE IF NOT EXISTS public.global_states_id_seq AS bigint;
                     CREATE TABLE IF NOT EXISTS {table} (
                       id bigint NOT NULL DEFAULT nextval('public.global_states_id_seq') PRIMARY KEY,
                       name text UNIQUE, data text)"
                ),
            ),
            ("index", format!("CREATE UNIQUE INDEX IF NOT EXISTS {index} ON {table} (name)")),
        ];
        let mut setup = Vec::new();
        for (what, statement) in statements {
            let skip = format!("skip_{what}_creation");
            if !settings.flag(&skip, &[&format!("PG_{}", skip.to_uppercase())])? {
                setup.push(statement);
            }
        }
        Ok(Self {
            runtime: runtime.clone(),
            options: options(settings)?,
            connection: None,
            setup,
            table,
            workspace: workspace.to_owned(),
            creation_lock,
            held: Vec::new(),
            is_locked: false,
            marker: marker(),
            has_connected: false,
            timeout: None,
        })
    }

    async fn connect(&mut self) -> sqlx::Result<PgConnection> {
        let mut new = PgConnection::connect_with(&self.options).await?;
        if std::mem::replace(&mut self.has_connected, true) {
            end_earlier_session(&mut new, self.marker).await?;
        }
        // Taking the marker lock also waits until the earlier session has ended.
        let mark = sqlx::query("SELECT pg_advisory_lock($1, $2)");
        mark.bind(self.marker[0]).bind(self.marker[1]).execute(&mut new).await?;
        // A role that only uses the table may not run CREATE, not even with IF NOT EXISTS.
        let exists = sqlx::query_scalar("SELECT to_regclass($1) IS NOT NULL").bind(&self.table);
        if !exists.fetch_one(&mut new).await? {
            sqlx::raw_sql(AssertSqlSafe(self.setup.join(";"))).execute(&mut new).await?;
        }
        Ok(new)
    }

    /// Runs `work` on the connection. Any failure closes the connection, since after a failover
    /// only a new one can write.
    fn with<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
    ) -> BackendResult<T> {
        let runtime = self.runtime.clone();
        let timeout = self.timeout.unwrap_or(TIMEOUT);
        let response = runtime.block_on(within(timeout, async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let response = work(&mut connection).await?;
            self.connection = Some(connection);
            Ok(response)
        }));
        response.inspect_err(|_| self.held.clear())
    }

    fn row_id(&mut self) -> BackendResult<Option<i64>> {
        Ok(self.column("SELECT id FROM {} WHERE name = $1", None)?.pop())
    }

    /// Takes the lock again if it has ended with a connection.
    fn regain_lock(&mut self) -> BackendResult<()> {
        if !self.is_locked || !self.held.is_empty() {
            return Ok(());
        }
        let is_ours = match self.row_id()? {
            Some(id) => self.try_lock(id)?,
            None => self.take_lock()?,
        };
        let why = "the lock ended with a lost connection, and someone else holds it now";
        if is_ours { Ok(()) } else { Err(why.into()) }
    }

    fn take_lock(&mut self) -> BackendResult<bool> {
        Ok(self.try_lock(self.creation_lock)?
            && match self.row_id()? {
                Some(id) => self.lock_row(id)?,
                None => true,
            })
    }

    /// Runs a query that returns one column. `statement` has `{}` for the table, and `$1` for the
    /// workspace.
    fn column<T>(&mut self, statement: &str, data: Option<String>) -> BackendResult<Vec<T>>
    where
        T: Send + Unpin + sqlx::Type<sqlx::Postgres> + for<'r> sqlx::Decode<'r, sqlx::Postgres>,
    {
        let query = sqlx::query_scalar(AssertSqlSafe(statement.replace("{}", &self.table)));
        let mut query = query.bind(self.workspace.clone());
        if let Some(data) = data {
            query = query.bind(data);
        }
        self.with(async |connection| query.fetch_all(connection).await)
    }

    fn try_lock(&mut self, key: i64) -> BackendResult<bool> {
        let query = sqlx::query_scalar("SELECT pg_try_advisory_lock($1)").bind(key);
        let is_taken = self.with(async |connection| query.fetch_one(connection).await)?;
        if is_taken {
            self.held.push(key);
        }
        Ok(is_taken)
    }

    fn release(&mut self, key: i64) -> BackendResult<()> {
        self.held.retain(|held| *held != key);
        let query = sqlx::query("SELECT pg_advisory_unlock($1)").bind(key);
        self.with(async |connection| query.execute(connection).await).map(drop)
    }

    /// Takes the row's own lock, and then releases the creation lock so that other workspaces can
    /// be created.
    fn lock_row(&mut self, id: i64) -> BackendResult<bool> {
        let is_taken = self.try_lock(id)?;
        self.release(self.creation_lock).map(|()| is_taken)
    }
}

impl Backend for PgBackend {
    fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    fn keep_lock(&mut self) -> BackendResult<()> {
        self.regain_lock()?;
        self.with(async |connection| connection.ping().await)
    }

    fn read(&mut self) -> BackendResult<Option<Vec<u8>>> {
        self.regain_lock()?;
        let rows = self.column::<Option<String>>("SELECT data FROM {} WHERE name = $1", None)?;
        Ok(rows.into_iter().flatten().next().map(String::into_bytes))
    }

    fn write(&mut self, bytes: Vec<u8>, _: Option<&LockInfo>) -> BackendResult<()> {
        self.regain_lock()?;
        let statement = "INSERT INTO {} (name, data) VALUES ($1, $2) \
                         ON CONFLICT (name) DO UPDATE SET data = $2 RETURNING id";
        match self.column(statement, Some(String::from_utf8(bytes)?))?[..] {
            [id] if self.held == [self.creation_lock] && self.try_lock(id)? => {
                self.release(self.creation_lock)
            }
            _ => Ok(()),
        }
    }

    fn lock(&mut self, _: &mut LockInfo) -> BackendResult<Option<LockInfo>> {
        self.is_locked = self.take_lock()?;
        Ok((!self.is_locked).then(LockInfo::default))
    }

    fn unlock(&mut self, _: &LockInfo) -> BackendResult<()> {
        if !self.is_locked {
            return Err(not_held("a lock in Postgres ends with its connection"));
        }
        // If the connection was lost, a new one ends the session that may still have the lock.
        match self.held.first() {
            Some(key) => self.release(*key)?,
            None => self.with(async |connection| connection.ping().await)?,
        }
        self.is_locked = false;
        Ok(())
    }

    fn workspaces(&mut self) -> BackendResult<Vec<String>> {
        self.column("SELECT name FROM {} WHERE $1 = $1", None)
    }

    fn delete(&mut self) -> BackendResult<()> {
        self.column::<i64>("DELETE FROM {} WHERE name = $1 RETURNING id", None).map(drop)
    }
}
