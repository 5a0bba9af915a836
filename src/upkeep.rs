//! The operator's commands on the database itself: backup, restore, and a new signing key.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use secrecy::ExposeSecret;
use sluice_local::postgres_client;
use sluice_model::text::count;
use tokio::task::block_in_place;

use crate::database::{Database, unusable};
use crate::settings::{DataArgs, DatabaseArgs};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write all that Sluice stores to a file, while it runs or not. Keep the master key apart
    Backup {
        /// It is replaced only once the new one is whole
        file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Load a backup into an empty database, and make sure that nothing is applied twice
    Restore {
        /// What `sluice backup` wrote
        #[arg(required_unless_present = "loaded")]
        file: Option<PathBuf>,
        /// The database has been restored by other means, such as from a snapshot
        #[arg(long, conflicts_with = "file")]
        loaded: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Replace the key that signs runs' identity tokens, at once
    RotateSigningKey {
        #[command(flatten)]
        place: Place,
    },
}

#[derive(clap::Args)]
pub struct Place {
    #[command(flatten)]
    database: DatabaseArgs,
    #[command(flatten)]
    data: DataArgs,
}

impl Place {
    fn find(self) -> anyhow::Result<Database> {
        Database::find(self.database, Some(&self.data.path()?))
    }
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Backup { file, place } => backup(&place.find()?, &file).await,
            Self::Restore { file: None, place, .. } => make_safe(&place.find()?).await,
            Self::Restore { file: Some(file), place, .. } => {
                let backup =
                    File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
                let dir = if place.database.database_url.is_some() {
                    place.data.path()?
                } else {
                    place.data.dir()?
                };
                restore(&Database::find_for_restore(place.database, &dir)?, backup).await
            }
            Self::RotateSigningKey { place } => {
                let database = place.find()?;
                database.open().await?.discard_signing_key().await.map_err(unusable)?;
                println!(
                    "Tokens are signed with a new key from now on. Renew any copy of the published keys."
                );
                Ok(())
            }
        }
    }
}

fn succeed(mut program: std::process::Command) -> anyhow::Result<()> {
    let name = program.get_program().display().to_string();
    let output = block_in_place(|| program.output())
        .with_context(|| format!("cannot run {name}. Install Postgres's client programs"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

async fn backup(database: &Database, file: &Path) -> anyhow::Result<()> {
    let store = database.connect().await?;
    ensure!(
        !store.is_unused().await.map_err(unusable)?,
        "Sluice has never used this database, so check DATABASE_URL"
    );
    // A backup is no use to one who keeps the wrong key for it.
    store.check_keys().await.map_err(unusable)?;
    let cannot_write = || format!("cannot write {}", file.display());
    // An earlier backup at that path stays until this one is whole.
    let dir = std::path::absolute(file)?.parent().map(Path::to_owned).with_context(cannot_write)?;
    let draft = tempfile::NamedTempFile::new_in(dir).with_context(cannot_write)?;
    let mut dump = postgres_client("pg_dump", database.url.expose_secret())?;
    dump.args(["--format=custom", "--no-owner", "--no-privileges"]).stdout(draft.reopen()?);
    succeed(dump).context("no backup was written")?;
    draft.as_file().sync_all().with_context(cannot_write)?;
    draft.persist(file).with_context(cannot_write)?;
    println!(
        "Wrote {}. It opens only with the master key, so keep that too, in another place.",
        file.display()
    );
    Ok(())
}

async fn restore(database: &Database, backup: File) -> anyhow::Result<()> {
    let is_unused = database.connect().await?.is_unused().await.map_err(unusable)?;
    ensure!(
        is_unused,
        "Sluice has used this database, and a restore overwrites nothing. Name a new, empty one"
    );
    let mut load = postgres_client("pg_restore", database.url.expose_secret())?;
    load.args(["--single-transaction", "--no-owner", "--no-privileges"]).stdin(backup);
    succeed(load).context("nothing was restored")?;
    let advice = "the backup is loaded, but is not safe to serve yet. Mend the cause, and run `sluice restore --loaded`";
    make_safe(database).await.context(advice)
}

async fn make_safe(database: &Database) -> anyhow::Result<()> {
    let untouched = database.connect().await?;
    ensure!(
        !untouched.is_unused().await.map_err(unusable)?,
        "this database holds nothing of Sluice's"
    );
    ensure!(
        !untouched.is_served().await.map_err(unusable)?,
        "a server is using this database. Stop it first"
    );
    let store = database.open().await?;
    let fenced = store.fence().await.map_err(unusable)?;
    let versions = store.open_every_state().await.map_err(unusable)?;
    println!(
        "Restored, with {} of managed state, all of which open.\n\
         Of the applies that were on their way, {} now count as interrupted and {} as cancelled.\n\
         Commands from before now are not carried out. Sluice knows nothing of what was applied after the backup.\n\
         If you have since revoked a token, frozen a repository or rotated the signing key, do so again.",
        count(versions as usize, "version"),
        fenced.interrupted,
        fenced.cancelled
    );
    Ok(())
}
