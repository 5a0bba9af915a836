//! Choosing a provider's version, and putting its package where a run finds it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use semver::Version;
use sluice_engine_module::{ProviderSource, VersionRequirement};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_versions::Constraints;

use crate::archive::ArchiveFormat;
use crate::hash::sha256;
use crate::lock_file::Locked;
use crate::sources::PackageOffer;
use crate::{
    Cache, DirectoryMirror, InstallResult, LOCK_FILE, LockFile, Registries, clear, data_dir,
    platform,
};

const MISMATCH: &str = "the package has none of the hashes in the lock file. If those are for \
    another platform and you trust the package, delete the provider's block there and run init";
pub(crate) const BROKEN_PROMISE: &str = "the download does not have the checksum that was promised";

/// What each module asks of each provider.
pub type Requirements = BTreeMap<ProviderSource, Vec<VersionRequirement>>;

/// An installed provider whose hash is the locked one.
pub struct Package {
    pub program: PathBuf,
    pub hash: String,
}

pub struct Installer<'a> {
    pub registries: &'a Registries,
    pub cache: &'a Cache,
    pub upgrades: bool,
    pub say: &'a dyn Fn(&str),
}

fn home(source: &ProviderSource, version: &Version) -> PathBuf {
    data_dir().join("providers").join(DirectoryMirror::package_path(source, version))
}

pub(crate) fn all_constraints(wanted: &[VersionRequirement]) -> Constraints {
    wanted
        .iter()
        .map(|wanted| wanted.constraints.clone())
        .fold(Constraints::default(), Constraints::and)
}

pub(crate) fn accepts(allowed: &BTreeSet<String>, own: &[&String]) -> bool {
    allowed.is_empty() || own.iter().any(|hash| allowed.contains(*hash))
}

pub(crate) fn program_in(dir: &Path, name: &str) -> std::io::Result<PathBuf> {
    let start = format!("terraform-provider-{name}");
    let is_program = |path: &PathBuf| {
        let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(&start));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.'])) && path.is_file()
    };
    let program = fs::read_dir(dir)?.flatten().map(|entry| entry.path()).filter(is_program).min();
    program.ok_or_else(|| std::io::Error::other(format!("the package has no {start}")))
}

/// The locked version, or else the newest that is allowed.
pub(crate) fn select_version(
    locked: Option<&Locked>,
    allowed: &Constraints,
    available: impl FnOnce() -> InstallResult<Vec<Version>>,
) -> InstallResult<Version> {
    let text = allowed.normalised();
    if let Some(Locked { version, .. }) = locked {
        let why = format!("the locked {version} does not match {text}. Run init -upgrade");
        return if allowed.allows(version) { Ok(version.clone()) } else { Err(why.into()) };
    }
    let versions = available()?;
    let why = match versions.iter().max() {
        Some(newest) => format!("no release matches {text:?}; the newest is {newest}"),
        None => "no mirror or registry that is in use has it. Check its source in \
                 required_providers"
            .into(),
    };
    Ok(versions.into_iter().filter(|version| allowed.may_select(version)).max().ok_or(why)?)
}

impl Package {
    pub fn find(
        source: &ProviderSource,
        wanted: &[VersionRequirement],
        locks: &LockFile,
        cache: &Cache,
    ) -> Result<Self, Diagnostic> {
        let fail = |why: String| {
            Diagnostic::error("Provider not installed", format!("{source}: {why}. Run init."))
        };
        let locked =
            locks.0.get(source).ok_or_else(|| fail(format!("it is not in {LOCK_FILE}")))?;
        if !all_constraints(wanted).allows(&locked.version) {
            return Err(fail(format!(
                "the configuration does not allow the locked {}",
                locked.version
            )));
        }
        let package = Self::at(&home(source, &locked.version), &source.name, cache);
        let package =
            package.map_err(|why| fail(format!("{} is not here: {why}", locked.version)))?;
        if accepts(&locked.hashes, &[&package.hash]) {
            Ok(package)
        } else {
            Err(fail("what is installed has none of the hashes in the lock file".into()))
        }
    }

    pub fn at(dir: &Path, name: &str, cache: &Cache) -> std::io::Result<Self> {
        Ok(Self { program: program_in(dir, name)?, hash: cache.hash(dir)? })
    }
}

impl Installer<'_> {
    /// Installs the needed providers, and returns the new lock file.
    pub fn install(
        &self,
        needed: &Requirements,
        locks: &LockFile,
    ) -> Result<LockFile, Vec<Diagnostic>> {
        let mut new = LockFile::default();
        let mut errors = Vec::new();
        for (source, wanted) in needed {
            match self.one(source, wanted, locks.find(source)) {
                Ok(locked) => _ = new.0.insert(source.clone(), locked),
                Err(why) => {
                    let error = Diagnostic::error(
                        "Failed to install provider",
                        format!("{source}: {}.", sluice_net::explain(&*why)),
                    );
                    errors.push(
                        wanted.iter().take(1).map(|wanted| wanted.span).fold(error, Diagnostic::at),
                    );
                }
            }
        }
        if errors.is_empty() { Ok(new) } else { Err(errors) }
    }

    fn one(
        &self,
        source: &ProviderSource,
        wanted: &[VersionRequirement],
        locked: Option<Locked>,
    ) -> InstallResult<Locked> {
        let allowed = all_constraints(wanted);
        let constraints = allowed.normalised();
        let kept = locked.as_ref().filter(|_| !self.upgrades);
        let version = select_version(kept, &allowed, || self.versions(source))?;
        let mut hashes = locked
            .filter(|locked| locked.version == version)
            .map(|locked| locked.hashes)
            .unwrap_or_default();
        let home = home(source, &version);
        if self.cache.hash(&home).is_ok_and(|hash| hashes.contains(&hash)) {
            (self.say)(&format!("- Using previously-installed {source} v{version}"));
        } else {
            (self.say)(&format!("- Installing {source} v{version}..."));
            clear(&home)?;
            let placed = self.place(source, &version, &hashes, &home);
            hashes.extend(placed.inspect_err(|_| _ = clear(&home))?);
        }
        Ok(Locked { version, constraints, hashes })
    }

    fn versions(&self, source: &ProviderSource) -> InstallResult<Vec<Version>> {
        let mut versions = Vec::new();
        for origin in self.registries.config.origins(source) {
            versions.extend(self.registries.versions(&origin, source, &[platform()])?);
        }
        Ok(versions)
    }

    /// Puts the package at `home`, and returns the hashes for the lock file.
    fn place(
        &self,
        source: &ProviderSource,
        version: &Version,
        locked: &BTreeSet<String>,
        home: &Path,
    ) -> InstallResult<BTreeSet<String>> {
        let release_dir = self.cache.release_dir(&DirectoryMirror::package_path(source, version));
        if let Some((dir, hash)) = self.cached(release_dir.as_deref(), locked) {
            std::os::unix::fs::symlink(dir, home)?;
            return Ok([hash].into());
        }
        let origins = self.registries.config.origins(source);
        let offer = origins.iter().find_map(|origin| {
            self.registries.offer(origin, source, version, &platform()).transpose()
        });
        let none =
            || format!("no mirror or registry that is in use has {version} for {}", platform());
        let mut hashes = BTreeSet::new();
        let mut promised = BTreeSet::new();
        let (dir, sum) = match offer.ok_or_else(none)?? {
            PackageOffer::Unpacked(dir) => (dir, None),
            PackageOffer::Archive(path) => unpack(File::open(path)?, release_dir, home)?,
            PackageOffer::Download(download) => {
                hashes = download.signed;
                promised = download.hashes;
                match self.cached(release_dir.as_deref(), &promised) {
                    Some((dir, _)) => (
                        dir.clone(),
                        dir.file_name().map(|name| name.to_string_lossy().into_owned()),
                    ),
                    None => unpack(
                        self.registries.download(&download.url, download.host.as_deref())?,
                        release_dir,
                        home,
                    )?,
                }
            }
        };
        let Package { program, hash } = Package::at(&dir, &source.name, self.cache)?;
        let own = [&hash, &format!("zh:{}", sum.unwrap_or_default())];
        if !accepts(&promised, &own) {
            return Err(BROKEN_PROMISE.into());
        }
        if !accepts(locked, &own) {
            return Err(MISMATCH.into());
        }
        if program.metadata()?.permissions().mode() & 0o111 == 0 {
            fs::set_permissions(program, PermissionsExt::from_mode(0o755))?;
        }
        if dir != home {
            std::os::unix::fs::symlink(dir, home)?;
        }
        hashes.insert(hash);
        Ok(hashes)
    }

    /// A package in the cache that has one of `hashes`, with its `h1:` hash.
    fn cached(
        &self,
        release_dir: Option<&Path>,
        hashes: &BTreeSet<String>,
    ) -> Option<(PathBuf, String)> {
        fs::read_dir(release_dir?).ok()?.flatten().find_map(|entry| {
            let sum =
                format!("zh:{}", entry.file_name().to_str().filter(|name| !name.starts_with('.'))?);
            let hash = self.cache.hash(&entry.path()).ok()?;
            (hashes.contains(&sum) || hashes.contains(&hash)).then(|| (entry.path(), hash))
        })
    }
}

/// Unpacks into the cache, or into `home` if the cache cannot be written to. Returns the directory
/// and the archive's SHA-256.
fn unpack(
    mut archive: File,
    release_dir: Option<PathBuf>,
    home: &Path,
) -> InstallResult<(PathBuf, Option<String>)> {
    archive.rewind()?;
    let sum = sha256(&archive)?;
    let stage = |release_dir: &PathBuf| {
        fs::create_dir_all(release_dir).and_then(|()| tempfile::tempdir_in(release_dir)).ok()
    };
    let Some((stage, release_dir)) = release_dir.as_ref().and_then(stage).zip(release_dir) else {
        return ArchiveFormat::Zip.unpack(archive, home).map(|()| (home.to_owned(), Some(sum)));
    };
    let dir = release_dir.join(&sum);
    if !dir.is_dir() {
        ArchiveFormat::Zip.unpack(archive, stage.path())?;
        // Another run may have been quicker.
        fs::rename(stage.path(), &dir).or_else(|why| dir.is_dir().then_some(()).ok_or(why))?;
    }
    Ok((dir, Some(sum)))
}
