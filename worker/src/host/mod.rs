//! The machine that a worker runs on, and the resources that all of its runs share.

mod authorities;
pub mod confinement;
mod disk;
mod doctor;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sluice_plan::Secrets;
use sluice_sandbox::Sandbox;
use sluice_toolchain::Toolchain;

use crate::client::Client;
use crate::environment::Environment;
use crate::git::full_tree::Merges;
use crate::git::program::check_version;
use crate::settings::Settings;

pub struct Worker {
    pub(crate) settings: Settings,
    pub(crate) client: Client,
    pub(crate) sandbox: Sandbox,
    pub(crate) toolchain: Toolchain,
    pub(crate) conftest: Option<PathBuf>,
    /// The directories in which scanners and Infracost are looked up.
    pub(crate) program_dirs: Vec<PathBuf>,
    /// The directories in which scripts find more programs, such as Terragrunt.
    pub(crate) tool_dirs: Vec<PathBuf>,
    pub(crate) environment: Environment,
    pub(crate) registry_tokens: sluice_plan::Secrets,
    pub(crate) merges: Merges,
    /// The absolute path of the worker's private directory.
    pub(crate) home: PathBuf,
}

impl Worker {
    /// Checks that this machine can do the work safely.
    pub async fn new(
        mut settings: Settings,
        mut tools: sluice_toolchain::Settings,
        mut sandbox: Sandbox,
    ) -> anyhow::Result<Self> {
        check_version().await?;
        let home = settings.data_dir.join("worker");
        create_private_dir(&home.join("runs"))
            .with_context(|| format!("cannot create {}. Set SLUICE_DATA_DIR", home.display()))?;
        let home = home.canonicalize()?;
        let tool_dirs = tools.engine_path.clone();
        let environment = Environment::new(&settings);
        let readable = [sluice_sandbox::system_paths(), settings.run_read.clone()].concat();
        settings.run_read.extend(authorities::paths(&environment, &readable)?);
        refuse_if_exposed(&settings.data_dir.canonicalize()?, &settings, &tool_dirs)?;

        tools.env = environment.for_plan();
        confinement::require(&mut sandbox, &settings, &tools.env["PATH"]).await?;
        // The worker's own PATH is searched too. It is longer than a run's, and may name
        // directories that do not exist.
        let path = settings.env.get("PATH").into_iter().flat_map(std::env::split_paths);
        tools.engine_path.extend(path.filter(|dir| dir.is_absolute() && dir.read_dir().is_ok()));
        let conftest = find_conftest(&tools.engine_path);
        let program_dirs = tools.engine_path.clone();
        let toolchain = Toolchain::open(tools, sandbox.clone()).await?;
        let mut registry_tokens = Secrets::default();
        toolchain.registry_tokens().iter().for_each(|token| registry_tokens.add(token));
        let client = Client::new(&settings.server_url)?;
        Ok(Self {
            settings,
            client,
            sandbox,
            toolchain,
            conftest,
            program_dirs,
            tool_dirs,
            environment,
            registry_tokens,
            merges: Merges::default(),
            home,
        })
    }
}

/// Fails if runs could read the data directory, which holds other runs' states and, under `sluice
/// run`, the keys.
fn refuse_if_exposed(
    data_dir: &Path,
    settings: &Settings,
    tool_dirs: &[PathBuf],
) -> anyhow::Result<()> {
    let granted =
        [sluice_sandbox::system_paths(), settings.run_read.clone(), settings.run_write.clone()]
            .concat();
    for path in granted.iter().chain(tool_dirs).filter_map(|path| path.canonicalize().ok()) {
        ensure!(
            !data_dir.starts_with(&path),
            "the data directory {} is inside {}, which every run may read. Set \
             SLUICE_DATA_DIR to another place",
            data_dir.display(),
            path.display()
        );
    }
    for path in &settings.run_write {
        ensure!(path.exists(), "SLUICE_RUN_WRITE names {}, which does not exist", path.display());
    }
    Ok(())
}

fn find_conftest(dirs: &[PathBuf]) -> Option<PathBuf> {
    dirs.iter()
        .filter(|dir| dir.is_absolute())
        .find_map(|dir| dir.join("conftest").canonicalize().ok())
}

pub fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}
