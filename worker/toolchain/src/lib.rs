//! Chooses, downloads and caches engines and providers.

mod engines;
mod providers;
mod staging;
mod sweep;
mod trusted;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use sluice_choice::Evidence;
use sluice_choice::{self as choice, Defaults, WantedRelease};
use sluice_engine_install::platform;
use sluice_model::discovery::Problem;
use sluice_model::engine::{Engine, EngineSpec, Release, Version};

use sluice_sandbox::Sandbox;
use url::Url;

use crate::engines::Engines;
use crate::providers::Providers;
pub use crate::providers::selection::{LockFiles, Selected, provider_changes};
pub use crate::sweep::{note_use, sweep};
use crate::trusted::Trusted;

#[derive(Clone, Default)]
pub struct Settings {
    /// Several workers may share one cache directory.
    pub cache_dir: PathBuf,
    /// Directories that are searched before `PATH`, for `tofu`, `terraform` and names such as
    /// `terraform1.5.7`.
    pub engine_path: Vec<PathBuf>,
    pub download: bool,
    /// A mirror of OpenTofu's releases. `terraform_url` is one of Terraform's.
    pub opentofu_url: Option<Url>,
    pub terraform_url: Option<Url>,
    /// A file of armored keys, trusted instead of the publishers'.
    pub signing_keys: Option<PathBuf>,
    pub default_engine: Option<Engine>,
    /// A version of `default_engine`, or of OpenTofu if that is not set.
    pub default_version: Option<Version>,
    pub provider_mirror: Option<PathBuf>,
    pub network_mirror: Option<NetworkMirror>,
    /// The operator's extra CLI config: `credentials` and `host` blocks.
    pub cli_config: Option<PathBuf>,
    /// The environment of the engine commands that the worker runs for itself: proxies,
    /// certificates, and the `PATH` in which engines are found.
    pub env: BTreeMap<String, String>,
    /// The program whose `engine` command is the embedded engine.
    pub embedded: Option<PathBuf>,
}

/// A server that speaks the engines' protocol for provider mirrors.
#[derive(Clone)]
pub struct NetworkMirror {
    pub url: Url,
    /// Patterns for the providers that still come from their registries.
    pub direct: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// The release that the state is on, if that is not `release`.
    pub leaving: Option<Release>,
    pub release: Release,
}

/// What a run needs before `init`. It has no `Debug`, since `cli_config` may hold credentials.
#[derive(Clone)]
pub struct InitSetup {
    /// Text for `TF_CLI_CONFIG_FILE`.
    pub cli_config: String,
    /// A replacement for the run's copy of the lock file, if the file needs more hashes.
    pub lock_file: Option<String>,
    /// Directories for `-plugin-dir`, for the engines that know no mirror.
    pub plugin_dirs: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderLink {
    /// The link's path, relative to `.terraform/providers`: `host/namespace/name/version/os_arch`.
    pub path: PathBuf,
    /// The unpacked provider's directory.
    pub target: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user must act.
    #[error("{0}")]
    Problem(Problem),
    /// A download failed, or the like. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl Error {
    /// Builds the error for a failed operation on the file at `path`, for `map_err`.
    fn at(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |error| {
            Self::Unavailable(format!("The worker cannot use {}: {error}.", path.display()))
        }
    }
}

pub struct Toolchain {
    defaults: Defaults,
    engines: Engines,
    providers: Providers,
}

impl Toolchain {
    /// Learns the installed versions once, so that a run pays nothing for it.
    pub async fn open(mut settings: Settings, sandbox: Sandbox) -> Result<Self, Error> {
        let defaults = Defaults::new(settings.default_engine, settings.default_version.clone())?;
        let defaults =
            if settings.embedded.is_some() { defaults.with_embedded() } else { defaults };
        let cache = settings.cache_dir.clone();
        std::fs::create_dir_all(&cache).map_err(Error::at(&cache))?;
        settings.cache_dir = cache.canonicalize().map_err(Error::at(&cache))?;
        let trusted = Trusted::new(sandbox, &settings.env);
        let engines = Engines::open(&settings, &trusted).await?;
        Ok(Self { defaults, engines, providers: Providers::open(&settings, trusted)? })
    }

    /// The installed releases, in order of preference: the engine path, `PATH`, then downloads,
    /// newest first.
    pub fn installed(&self) -> Vec<Release> {
        self.engines.installed()
    }

    pub fn may_download(&self) -> bool {
        self.engines.may_download()
    }

    /// The cache's directories, each with the depth of its entries, for [`sweep`].
    pub fn cache_shelves(&self) -> [(PathBuf, usize); 3] {
        let [packages, schema_cache] = self.providers.cache_dirs();
        [self.engines.cache_dir(), packages, schema_cache]
    }

    pub async fn choose(&self, evidence: &Evidence<'_>) -> Result<Choice, Error> {
        let decision = choice::decide(evidence, &self.defaults)?;
        let release = self.resolve(decision.want).await?;
        Ok(Choice { leaving: decision.leaving.filter(|old| *old != release), release })
    }

    /// Lists the published versions only when nothing installed fits.
    async fn resolve(&self, want: WantedRelease) -> Result<Release, Error> {
        match want {
            WantedRelease::Exactly(release) => Ok(release),
            WantedRelease::Within(range) => match range.first_of(&self.installed()) {
                Some(release) => Ok(release),
                None => Ok(range.newest_of(&self.engines.published(range.engine).await?)?),
            },
        }
    }

    /// Whether a project with no state first tries the embedded engine, though it names none.
    pub fn offers_embedded(&self, spec: &EngineSpec) -> bool {
        self.defaults.offer_embedded(spec)
    }

    /// The OpenTofu that replaces the embedded engine, or checks it: one of the same series if that is
    /// installed or can be downloaded, since others differ in some plans.
    pub async fn counterpart(&self, spec: &EngineSpec) -> Result<Release, Error> {
        let same = Release { engine: Engine::Opentofu, ..Release::EMBEDDED };
        let series = |it: &Release| (it.engine, it.version.major, it.version.minor);
        if let Some(installed) = self.installed().into_iter().find(|it| series(it) == series(&same))
        {
            return Ok(installed);
        }
        if self.may_download() && self.engine(&same).await.is_ok() {
            return Ok(same);
        }
        let spec = &EngineSpec {
            engine: Some(Engine::Opentofu),
            required: spec.required.clone(),
            ..EngineSpec::default()
        };
        Ok(self
            .choose(&Evidence { recorded: None, spec, on_default_branch: None, state: None })
            .await?
            .release)
    }

    /// An engine fit to `init` and `state pull` a project whose engine is not yet known.
    pub async fn inspector(&self, spec: &EngineSpec) -> Result<Release, Error> {
        let engines = choice::inspector_engines(spec, &self.defaults);
        if let Some(release) = choice::installed_inspector(spec, &engines, &self.installed())? {
            return Ok(release);
        }
        let as_new = async |engine| {
            let spec = &EngineSpec { engine: Some(engine), ..spec.clone() };
            let evidence = Evidence { recorded: None, spec, on_default_branch: None, state: None };
            self.choose(&evidence).await.map(|choice| choice.release)
        };
        match (as_new(engines[0]).await, engines.get(1)) {
            (Err(first), Some(other)) => as_new(*other).await.or(Err(first)),
            (outcome, _) => outcome,
        }
    }

    /// The program of `release`, downloaded if it is missing.
    pub async fn engine(&self, release: &Release) -> Result<PathBuf, Error> {
        choice::supported(release)?;
        self.engines.program(release).await
    }

    /// The variable that points the embedded engine's runs at its cache, which they can only read.
    pub fn engine_cache(&self) -> (String, String) {
        (
            sluice_engine_install::Cache::VARIABLE.to_owned(),
            self.providers.schema_cache.dir.display().to_string(),
        )
    }

    /// The tokens in the operator's CLI config, which must be masked in the output of runs.
    pub fn registry_tokens(&self) -> &[String] {
        self.providers.registry_tokens()
    }

    /// The provider mirror and cache, for a step's `read`.
    pub fn readable_paths(&self) -> Vec<PathBuf> {
        self.providers.readable_paths()
    }

    /// Prepares a run's `init`, and fills the cache with the locked providers. A provider that
    /// cannot be cached is left to the run, whose `init` then reports the cause.
    ///
    /// Cached providers are not looked up in their registry, so `init -upgrade` must pass `None`.
    pub async fn prepare_init(
        &self,
        release: &Release,
        lock_file: Option<&str>,
    ) -> Result<InitSetup, Error> {
        let program = self.engine(release).await?;
        Ok(self.providers.prepare_init(release, &program, lock_file).await?)
    }

    /// Makes sure that each provider in the lock file that `init` left is in the mirror or the
    /// cache. The links recreate `.terraform/providers` without another `init`.
    pub async fn provider_links(
        &self,
        release: &Release,
        lock_file: &str,
    ) -> Result<Vec<ProviderLink>, Error> {
        self.providers.links(release.engine, &self.engine(release).await?, lock_file).await
    }
}
