//! A table in Postgres. Its locks end with the connection.

use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, Connection};
use tokio::runtime::Handle;

use super::{Answer, Backend};
use crate::{LockInfo, Result, Settings};

pub struct Pg {
    runtime: Handle,
    options: PgConnectOptions,
    connection: Option<PgConnection>,
    /// Run once the connection stands.
    setup: Vec<String>,
    table: String,
    workspace: String,
    /// Stands in for the id of a row that is not there yet.
    creation_lock: i64,
    held: Vec<i64>,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn fnv1(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte))
}

fn options(settings: &mut Settings) -> Result<PgConnectOptions> {
    let Some(text) = settings.text("conn_str", &["PG_CONN_STR"])? else {
        return Ok(PgConnectOptions::new());
    };
    let detail =
        "The embedded engine needs conn_str as a URL, such as postgres://user@host/database.";
    let options = text.parse().ok().filter(|_| text.starts_with("postgres"));
    options.ok_or_else(|| settings.invalid(detail).refusing())
}

impl Pg {
    pub fn new(settings: &mut Settings, workspace: &str, runtime: &Handle) -> Result<Self> {
        let mut name = |of: &str, default: &str| {
            let name =
                settings.text(&format!("{of}_name"), &[&format!("PG_{}_NAME", of.to_uppercase())]);
            name.map(|it| it.unwrap_or(default.into()))
        };
        let (schema, table) = (name("schema", "terraform_remote_state")?, name("table", "states")?);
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
        })
    }

    /// It never connects twice, since the lock would be gone.
    fn with<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
    ) -> Answer<T> {
        let Self { runtime, options, connection, setup, table, .. } = self;
        Ok(runtime.block_on(async {
            if let Some(connection) = connection {
                return work(connection).await;
            }
            let mut new = PgConnection::connect_with(options).await?;
            // A role that only uses the table may not create, not even what exists.
            let exists = sqlx::query_scalar("SELECT to_regclass($1) IS NOT NULL").bind(&*table);
            if !exists.fetch_one(&mut new).await? {
                sqlx::raw_sql(AssertSqlSafe(setup.join(";"))).execute(&mut new).await?;
            }
            work(connection.insert(new)).await
        })?)
    }

    /// `statement` has `{}` for the table, and `$1` for the workspace.
    fn column<T>(&mut self, statement: &str, data: Option<String>) -> Answer<Vec<T>>
    where
        T: Send + Unpin + sqlx::Type<sqlx::Postgres> + for<'r> sqlx::Decode<'r, sqlx::Postgres>,
    {
        let query = sqlx::query_scalar(AssertSqlSafe(statement.replace("{}", &self.table)));
        let query =
            data.into_iter().fold(query.bind(self.workspace.clone()), |it, data| it.bind(data));
        self.with(async |connection| query.fetch_all(connection).await)
    }

    fn try_lock(&mut self, key: i64) -> Answer<bool> {
        let query = sqlx::query_scalar("SELECT pg_try_advisory_lock($1)").bind(key);
        let is_taken = self.with(async |connection| query.fetch_one(connection).await)?;
        self.held.extend(Some(key).filter(|_| is_taken));
        Ok(is_taken)
    }

    fn release(&mut self, key: i64) -> Answer<()> {
        self.held.retain(|it| *it != key);
        let query = sqlx::query("SELECT pg_advisory_unlock($1)").bind(key);
        self.with(async |connection| query.execute(connection).await).map(drop)
    }

    /// Once the row's own lock is held, other workspaces may be created again.
    fn lock_row(&mut self, id: i64) -> Answer<bool> {
        let is_taken = self.try_lock(id)?;
        self.release(self.creation_lock).map(|()| is_taken)
    }
}

impl Backend for Pg {
    fn read(&mut self) -> Answer<Option<Vec<u8>>> {
        let rows = self.column::<Option<String>>("SELECT data FROM {} WHERE name = $1", None)?;
        Ok(rows.into_iter().flatten().next().map(String::into_bytes))
    }

    fn write(&mut self, bytes: Vec<u8>, _: Option<&LockInfo>) -> Answer<()> {
        let statement = "INSERT INTO {} (name, data) VALUES ($1, $2) \
                         ON CONFLICT (name) DO UPDATE SET data = $2 RETURNING id";
        match self.column(statement, Some(String::from_utf8(bytes)?))?[..] {
            [id] if self.held == [self.creation_lock] && self.try_lock(id)? => {
                self.release(self.creation_lock)
            }
            _ => Ok(()),
        }
    }

    fn lock(&mut self, _: &mut LockInfo) -> Answer<Option<LockInfo>> {
        let is_ours = self.try_lock(self.creation_lock)?
            && match self.column("SELECT id FROM {} WHERE name = $1", None)?.first() {
                Some(id) => self.lock_row(*id)?,
                None => true,
            };
        Ok((!is_ours).then(LockInfo::default))
    }

    fn unlock(&mut self, _: &LockInfo) -> Answer<()> {
        let key = *self.held.first().ok_or("a lock in Postgres ends with its connection")?;
        self.release(key)
    }

    fn workspaces(&mut self) -> Answer<Vec<String>> {
        self.column("SELECT name FROM {} WHERE $1 = $1", None)
    }

    fn delete(&mut self) -> Answer<()> {
        self.column::<i64>("DELETE FROM {} WHERE name = $1 RETURNING id", None).map(drop)
    }
}
