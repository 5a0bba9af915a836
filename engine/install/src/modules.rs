//! Modules from registries, git, archives and buckets, and the manifest that says where they are installed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use sluice_engine_module::tree::RemoteCall;
use sluice_engine_syntax::Diagnostic;
use sluice_engine_versions::Constraints;

use crate::archive::ArchiveFormat;
use crate::module_source::{ModuleOrigin, parse};
use crate::registry::VersionList;
use crate::{Diagnosed, InstallResult, Registries, clear, data_dir};

#[derive(Default)]
pub struct Modules {
    entries: BTreeMap<String, ManifestEntry>,
    /// The packages fetched so far, since many module calls often share one.
    fetched: Vec<(ModuleOrigin, PathBuf)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ModuleManifest {
    modules: Vec<ManifestEntry>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ManifestEntry {
    key: String,
    source: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    version: String,
    dir: PathBuf,
}

#[derive(Deserialize)]
struct ModuleVersions {
    modules: Vec<VersionList>,
}

#[derive(Deserialize)]
struct ModuleLocation {
    location: String,
    /// If this is set, the location is the URL of an archive, whatever its name.
    use_registry_credentials: Option<bool>,
}

fn manifest_path() -> PathBuf {
    data_dir().join("modules/modules.json")
}

fn unsupported(what: &str) -> Diagnostic {
    let detail = format!("The embedded engine does not support {what}.");
    Diagnostic::error("Unsupported module source", detail).refusing()
}

fn parse_remote(remote: &RemoteCall) -> Result<(ModuleOrigin, String, Constraints), Diagnostic> {
    let (origin, within) = parse(remote.source).map_err(|what| unsupported(&what))?;
    let allowed = match (remote.version, &origin) {
        (None, _) => Some(Constraints::default()),
        (Some(text), ModuleOrigin::Registry(..)) => Constraints::parse(text),
        _ => None,
    };
    let detail = "Only a module from a registry has one, and it is written like \"~> 1.2\".";
    Ok((
        origin,
        within,
        allowed.ok_or_else(|| Diagnostic::error("Invalid version constraint", detail))?,
    ))
}

impl Modules {
    pub fn load() -> Self {
        let manifest = fs::read(manifest_path())
            .ok()
            .and_then(|bytes| serde_json::from_slice::<ModuleManifest>(&bytes).ok());
        let entries = manifest
            .unwrap_or_default()
            .modules
            .into_iter()
            .map(|entry| (entry.key.clone(), entry));
        Self { entries: entries.collect(), fetched: Vec::new() }
    }

    /// The directory of a module that is already installed.
    pub fn find(&self, remote: &RemoteCall) -> Result<PathBuf, Diagnostic> {
        let (origin, within, allowed) = parse_remote(remote)?;
        let fits = |entry: &&ManifestEntry| {
            parse(&entry.source).is_ok_and(|parsed| parsed == (origin.clone(), within.clone()))
                && entry
                    .version
                    .parse()
                    .map_or(remote.version.is_none(), |version| allowed.allows(&version))
                && entry.dir.is_dir()
        };
        let missing = || {
            Diagnostic::error(
                "Module not installed",
                "It is new, or its source or version has changed. Run init.",
            )
        };
        self.entries
            .get(&remote.key)
            .filter(fits)
            .map(|entry| entry.dir.clone())
            .ok_or_else(missing)
    }

    pub fn install(
        &mut self,
        remote: &RemoteCall,
        registries: &Registries,
    ) -> Result<PathBuf, Diagnostic> {
        let (origin, within, allowed) = parse_remote(remote)?;
        let installed = self.fetch_version(remote, origin, &allowed, registries).and_then(
            |(package, version)| {
                let dir = descend(package, &within)?;
                let entry = ManifestEntry {
                    key: remote.key.clone(),
                    source: remote.source.to_owned(),
                    version,
                    dir: dir.clone(),
                };
                let inner = format!("{}.", remote.key);
                self.entries.retain(|key, _| !key.starts_with(&inner));
                self.entries.insert(remote.key.clone(), entry);
                let manifest = ModuleManifest { modules: self.entries.values().cloned().collect() };
                fs::write(manifest_path(), serde_json::to_vec(&manifest)?)?;
                Ok(dir)
            },
        );
        installed.map_err(|why| match why.downcast::<Diagnosed>() {
            Ok(diagnosed) => diagnosed.0,
            Err(why) => {
                let detail = format!("module.{}: {}.", remote.key, sluice_net::explain(&*why));
                Diagnostic::error("Failed to download module", detail)
            }
        })
    }

    fn fetch_version(
        &mut self,
        remote: &RemoteCall,
        origin: ModuleOrigin,
        allowed: &Constraints,
        registries: &Registries,
    ) -> InstallResult<(PathBuf, String)> {
        let home = data_dir().join("modules").join(&remote.key);
        let ModuleOrigin::Registry(host, path) = &origin else {
            return self.fetch(origin, &home, registries).map(|()| (home, String::new()));
        };
        let base = registries.service(host, "modules.v1")?;
        let base = base
            .ok_or_else(|| format!("{host} offers no module registry"))?
            .join(&format!("{path}/"))?;
        let listing: ModuleVersions =
            registries.json(registries.need(&base.join("versions")?, Some(host))?)?;
        let listed = listing.modules.into_iter().take(1).flat_map(|module| module.versions);
        let versions = listed.filter_map(|listed| Some((listed.version()?, listed.text)));
        let newest = versions.filter(|(version, _)| allowed.may_select(version)).max();
        let (version, written) = newest.ok_or("no release has a version that is allowed")?;

        let answer = registries.need(&base.join(&format!("{written}/download"))?, Some(host))?;
        let url = answer.url().clone();
        let mut location = match answer.headers().get("x-terraform-get") {
            Some(header) => header.to_str()?.to_owned(),
            None => match registries.json(answer)? {
                ModuleLocation { location, use_registry_credentials: None } => location,
                ModuleLocation { location, use_registry_credentials: Some(needs_token) } => {
                    let file =
                        registries.download(&url.join(&location)?, needs_token.then_some(host))?;
                    return unpack_any(file, &home).map(|()| (home, version.to_string()));
                }
            },
        };
        if location.starts_with(['/', '.']) {
            location = url.join(&location)?.into();
        }
        let (origin, within) = parse(&location)
            .map_err(|what| Diagnosed(unsupported(&format!("what {host} points at: {what}"))))?;
        self.fetch(origin, &home, registries)?;
        Ok((descend(home, &within)?, version.to_string()))
    }

    fn fetch(
        &mut self,
        origin: ModuleOrigin,
        home: &Path,
        registries: &Registries,
    ) -> InstallResult<()> {
        clear(home)?;
        match (&origin, self.fetched.iter().find(|earlier| earlier.0 == origin)) {
            (_, Some((_, earlier))) => copy(earlier, home)?,
            (ModuleOrigin::Directory(path), _) => copy(Path::new(path), home)?,
            (ModuleOrigin::Archive(url, format), _) => {
                format.unpack(registries.download_with_netrc(url)?, home)?
            }
            (ModuleOrigin::Bucket(source), _) => source.fetch(home, &registries.runtime)?,
            (ModuleOrigin::Oci(source), _) => source.fetch(home, registries)?,
            (ModuleOrigin::Git { url, reference, depth }, _) => {
                clone(url, reference.as_deref(), *depth, home)?
            }
            (ModuleOrigin::Registry(..), _) => {
                return Err("the registry points at a registry".into());
            }
        }
        self.fetched.push((origin, home.to_owned()));
        Ok(())
    }
}

fn unpack_any(mut file: fs::File, home: &Path) -> InstallResult<()> {
    let other = || Diagnosed(unsupported("an archive that is not a .zip or .tar.gz"));
    let format = ArchiveFormat::of_content(&mut file)?.ok_or_else(other)?;
    clear(home)?;
    format.unpack(file, home)
}

/// Follows `within` into `package`. `*` stands for the one directory that a repository's archive
/// holds.
fn descend(package: PathBuf, within: &str) -> InstallResult<PathBuf> {
    let parts = within.split('/').filter(|part| !matches!(*part, "" | "."));
    parts.into_iter().try_fold(package, |dir, part| {
        let inner = match part {
            "*" => {
                fs::read_dir(&dir)?.flatten().map(|entry| entry.path()).find(|path| path.is_dir())
            }
            name => Some(dir.join(name)).filter(|path| path.is_dir()),
        };
        Ok(inner.ok_or_else(|| format!("the package has no directory {within}"))?)
    })
}

fn copy(from: &Path, to: &Path) -> InstallResult<()> {
    for entry in
        walkdir::WalkDir::new(from).into_iter().filter_entry(|entry| entry.file_name() != ".git")
    {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from)?);
        match entry.file_type() {
            kind if kind.is_dir() || entry.depth() == 0 => fs::create_dir_all(target)?,
            kind if kind.is_symlink() => {
                std::os::unix::fs::symlink(fs::read_link(entry.path())?, target)?
            }
            _ => _ = fs::copy(entry.path(), target)?,
        }
    }
    Ok(())
}

fn clone(url: &str, reference: Option<&str>, depth: Option<u32>, home: &Path) -> InstallResult<()> {
    let run = |command: &mut Command| -> InstallResult<()> {
        let output = command.env("GIT_TERMINAL_PROMPT", "0").stdin(Stdio::null()).output();
        let output = output.map_err(|why| format!("git cannot be run: {why}"))?;
        let said = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            Ok(())
        } else {
            Err(format!("git says: {}", said.trim().trim_end_matches('.')).into())
        }
    };
    let inside = |arguments: &[&str]| run(Command::new("git").current_dir(home).args(arguments));
    let shallow = depth.into_iter().flat_map(|depth| {
        [format!("--depth={depth}")]
            .into_iter()
            .chain(reference.map(|branch| format!("--branch={branch}")))
    });
    run(Command::new("git").args(["clone", "--quiet"]).args(shallow).args(["--", url]).arg(home))?;
    if let Some(reference) = reference.filter(|_| depth.is_none()) {
        inside(&["checkout", "--quiet", reference, "--"])?;
    }
    if home.join(".gitmodules").exists() {
        inside(&["submodule", "--quiet", "update", "--init", "--recursive"])
    } else {
        Ok(())
    }
}
