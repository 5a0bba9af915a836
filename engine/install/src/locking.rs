//! Works out a provider's entry in the lock file for any platforms, and installs nothing.

use std::collections::BTreeSet;
use std::fs::File;

use semver::Version;
use sluice_engine_module::{ProviderSource, VersionRequirement};
use sluice_engine_syntax::Diagnostic;

use crate::archive::ArchiveFormat;
use crate::cli_config::PackageOrigin;
use crate::hash::sha256;
use crate::lock_file::Locked;
use crate::providers::{BROKEN_PROMISE, accepts, all_constraints, program_in, select_version};
use crate::sources::PackageOffer;
use crate::{InstallResult, LockFile, Registries, hash_package};

pub struct Locker<'a> {
    pub registries: &'a Registries,
    /// The only place that is asked. The mirrors of the CLI configuration are not, since the point
    /// is to get the hashes that a publisher has signed.
    pub origin: PackageOrigin,
    pub platforms: &'a [String],
    pub say: &'a dyn Fn(&str),
}

impl Locker<'_> {
    /// Adds the hashes of each platform's package to `locks`. A locked version and its hashes stay.
    pub fn lock(
        &self,
        source: &ProviderSource,
        wanted: &[VersionRequirement],
        locks: &mut LockFile,
    ) -> Result<(), Diagnostic> {
        let entry = self.entry(source, wanted, locks.find(source)).map_err(|why| {
            let detail = format!("{source}: {}.", sluice_net::explain(&*why));
            Diagnostic::error("Failed to lock provider", detail)
        })?;
        locks.0.insert(source.clone(), entry);
        Ok(())
    }

    fn entry(
        &self,
        source: &ProviderSource,
        wanted: &[VersionRequirement],
        locked: Option<Locked>,
    ) -> InstallResult<Locked> {
        let allowed = all_constraints(wanted);
        let version = select_version(locked.as_ref(), &allowed, || {
            self.registries.versions(&self.origin, source, self.platforms)
        })?;
        let mut hashes = locked.map(|locked| locked.hashes).unwrap_or_default();
        for platform in self.platforms {
            (self.say)(&format!("- Fetching {source} v{version} for {platform}..."));
            hashes.extend(self.hashes(source, &version, platform)?);
        }
        Ok(Locked { version, constraints: allowed.normalised(), hashes })
    }

    fn hashes(
        &self,
        source: &ProviderSource,
        version: &Version,
        platform: &str,
    ) -> InstallResult<BTreeSet<String>> {
        let hash_of =
            |dir: &std::path::Path| program_in(dir, &source.name).and_then(|_| hash_package(dir));
        let offer = self.registries.offer(&self.origin, source, version, platform)?;
        let (mut archive, promised, mut hashes) = match offer {
            None => return Err(format!("{version} has no package for {platform}").into()),
            Some(PackageOffer::Unpacked(dir)) => return Ok([hash_of(&dir)?].into()),
            Some(PackageOffer::Archive(path)) => {
                (File::open(path)?, BTreeSet::new(), BTreeSet::new())
            }
            Some(PackageOffer::Download(download)) => (
                self.registries.download(&download.url, download.host.as_deref())?,
                download.hashes,
                download.signed,
            ),
        };
        std::io::Seek::rewind(&mut archive)?;
        let packed = format!("zh:{}", sha256(&archive)?);
        let dir = tempfile::tempdir()?;
        ArchiveFormat::Zip.unpack(archive, dir.path())?;
        let unpacked = hash_of(dir.path())?;
        if !accepts(&promised, &[&packed, &unpacked]) {
            return Err(BROKEN_PROMISE.into());
        }
        hashes.extend(promised.contains(&packed).then_some(packed));
        hashes.insert(unpacked);
        Ok(hashes)
    }
}
