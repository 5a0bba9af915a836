//! The layout of a filesystem mirror of providers, packed or unpacked.

use std::path::{Path, PathBuf};
use std::{fs, io};

use semver::Version;
use sluice_engine_module::ProviderSource;

use crate::platform;

/// The mirror in this directory. Unless a platform is given, this machine's counts.
#[derive(Clone, Copy)]
pub struct DirectoryMirror<'a>(pub &'a Path);

pub struct MirroredVersion {
    pub version: Version,
    pub is_unpacked: bool,
}

impl DirectoryMirror<'_> {
    /// Where a mirror keeps an unpacked package: `host/namespace/name/version/os_arch`.
    pub fn package_path(source: &ProviderSource, version: &Version) -> PathBuf {
        Self::package_path_for(source, version, &platform())
    }

    pub(crate) fn package_path_for(
        source: &ProviderSource,
        version: &Version,
        platform: &str,
    ) -> PathBuf {
        [&source.to_string(), &version.to_string(), platform].iter().collect()
    }

    /// Where a mirror keeps a packed package.
    pub(crate) fn archive_path(
        source: &ProviderSource,
        version: &Version,
        platform: &str,
    ) -> PathBuf {
        let (start, end) = archive_affixes(source, platform);
        [source.to_string(), format!("{start}{version}{end}")].iter().collect()
    }

    pub fn versions(self, source: &ProviderSource) -> io::Result<Vec<MirroredVersion>> {
        self.versions_for(source, &platform())
    }

    pub(crate) fn versions_for(
        self,
        source: &ProviderSource,
        platform: &str,
    ) -> io::Result<Vec<MirroredVersion>> {
        let (start, end) = archive_affixes(source, platform);
        let version = |path: &PathBuf| {
            let name = path.file_name()?.to_str()?;
            let is_unpacked = path.join(platform).is_dir();
            let text =
                if is_unpacked { name } else { name.strip_prefix(&start)?.strip_suffix(&end)? };
            Some(MirroredVersion { version: text.parse().ok()?, is_unpacked })
        };
        Ok(children(&self.0.join(source.to_string()))?.iter().filter_map(version).collect())
    }

    /// The namespaces that the mirror has for the registry at `host`.
    pub fn namespaces(self, host: &str) -> io::Result<Vec<String>> {
        let name = |path: &PathBuf| Some(path.file_name()?.to_str()?.to_owned());
        Ok(children(&self.0.join(host))?.iter().filter_map(name).collect())
    }

    /// The directory of every unpacked package from the registry at `host`, in order of their names.
    pub fn unpacked_packages(self, host: &str) -> Vec<PathBuf> {
        let walk = walkdir::WalkDir::new(self.0.join(host)).follow_links(true);
        let packages = walk.min_depth(4).max_depth(4).sort_by_file_name().into_iter().flatten();
        let for_platform = packages.filter(|package| *package.file_name() == *platform());
        for_platform.map(walkdir::DirEntry::into_path).collect()
    }
}

/// What comes before and after the version in the name of a packed package.
fn archive_affixes(source: &ProviderSource, platform: &str) -> (String, String) {
    (format!("terraform-provider-{}_", source.name), format!("_{platform}.zip"))
}

/// The entries of `dir`, which need not exist.
fn children(dir: &Path) -> io::Result<Vec<PathBuf>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match fs::read_dir(dir) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}
