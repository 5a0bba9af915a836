//! What a directory, a network mirror or a registry has of one provider.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use semver::Version;
use serde::Deserialize;
use serde::de::IgnoredAny;
use sluice_engine_module::ProviderSource;
use url::Url;

use crate::cli_config::PackageOrigin;
use crate::{DirectoryMirror, InstallResult, Keys, PublishedVersion, Registries};

pub enum PackageOffer {
    Unpacked(PathBuf),
    Archive(PathBuf),
    Download(Download),
}

pub struct Download {
    pub url: Url,
    /// The host whose token goes with the request.
    pub host: Option<String>,
    /// If there are any hashes, the package must have one of them.
    pub hashes: BTreeSet<String>,
    /// The hashes of the whole release that its publisher or OpenTofu's registry vouches for.
    pub signed: BTreeSet<String>,
}

#[derive(Deserialize)]
struct MirrorIndex {
    versions: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct MirrorRelease {
    archives: BTreeMap<String, MirrorArchive>,
}

#[derive(Deserialize)]
struct MirrorArchive {
    url: String,
    #[serde(default)]
    hashes: BTreeSet<String>,
}

#[derive(Deserialize)]
struct RegistryRelease {
    filename: String,
    download_url: String,
    shasum: String,
    shasums_url: String,
    shasums_signature_url: String,
    signing_keys: Option<SigningKeys>,
    /// By platform. Only OpenTofu's registry lists these.
    packages: Option<BTreeMap<String, ListedPackage>>,
}

#[derive(Deserialize)]
struct ListedPackage {
    #[serde(default)]
    hashes: BTreeSet<String>,
}

#[derive(Deserialize)]
struct SigningKeys {
    gpg_public_keys: Option<Vec<SigningKey>>,
}

#[derive(Deserialize)]
struct SigningKey {
    ascii_armor: String,
}

impl PackageOrigin {
    /// The network mirror at `url`. Its hashes are not signed, so only TLS vouches for them.
    pub fn https_mirror(url: &str) -> Result<Self, &'static str> {
        let url = Url::parse(&format!("{}/", url.trim_end_matches('/'))).ok();
        url.filter(|url| url.scheme() == "https").map(Self::Mirror).ok_or("it must be an https URL")
    }
}

impl Registries {
    /// The versions that `origin` has. In a directory, only those for one of `platforms` count.
    pub(crate) fn versions(
        &self,
        origin: &PackageOrigin,
        source: &ProviderSource,
        platforms: &[String],
    ) -> InstallResult<Vec<Version>> {
        Ok(match origin {
            PackageOrigin::Directory(dir) => {
                let found = platforms.iter().flat_map(|platform| {
                    DirectoryMirror(dir).versions_for(source, platform).unwrap_or_default()
                });
                found.map(|found| found.version).collect()
            }
            PackageOrigin::Mirror(base) => {
                let url = base.join(&format!("./{source}/index.json"))?;
                let index = self
                    .get(&url, Some(base.authority()))?
                    .map(|answer| self.json::<MirrorIndex>(answer));
                let names =
                    index.transpose()?.into_iter().flat_map(|index| index.versions.into_keys());
                names.filter_map(|name| name.parse().ok()).collect()
            }
            PackageOrigin::Registry => {
                let published = self.published_versions(source)?;
                published.iter().filter_map(PublishedVersion::version).collect()
            }
        })
    }

    /// Where `origin` has the package. `None` if it has no such package for `platform`.
    pub(crate) fn offer(
        &self,
        origin: &PackageOrigin,
        source: &ProviderSource,
        version: &Version,
        platform: &str,
    ) -> InstallResult<Option<PackageOffer>> {
        match origin {
            PackageOrigin::Directory(dir) => {
                let dir = std::path::absolute(dir)?;
                let unpacked =
                    dir.join(DirectoryMirror::package_path_for(source, version, platform));
                if unpacked.is_dir() {
                    return Ok(Some(PackageOffer::Unpacked(unpacked)));
                }
                let archive = dir.join(DirectoryMirror::archive_path(source, version, platform));
                Ok(archive.is_file().then_some(PackageOffer::Archive(archive)))
            }
            PackageOrigin::Mirror(base) => {
                let url = base.join(&format!("./{source}/{version}.json"))?;
                let Some(answer) = self.get(&url, Some(base.authority()))? else { return Ok(None) };
                let base = answer.url().clone();
                let mut release = self.json::<MirrorRelease>(answer)?;
                let Some(MirrorArchive { url, hashes }) = release.archives.remove(platform) else {
                    return Ok(None);
                };
                let url = base.join(&url)?;
                let host = (url.origin() == base.origin()).then(|| base.authority().to_owned());
                Ok(Some(PackageOffer::Download(Download {
                    url,
                    host,
                    hashes,
                    signed: BTreeSet::new(),
                })))
            }
            PackageOrigin::Registry => {
                let rest = format!("{version}/download/{}", platform.replace('_', "/"));
                let answer = self.get(&self.provider_url(source, &rest)?, Some(&source.host))?;
                let checked = |answer: reqwest::Response| {
                    self.check_release(source, &answer.url().clone(), self.json(answer)?)
                };
                Ok(answer.map(checked).transpose()?.map(PackageOffer::Download))
            }
        }
    }

    fn check_release(
        &self,
        source: &ProviderSource,
        base: &Url,
        release: RegistryRelease,
    ) -> InstallResult<Download> {
        let fetch = |url: &str| self.bytes(self.need(&base.join(url)?, None)?);
        let sums = fetch(&release.shasums_url)?;
        let keys = release.signing_keys.and_then(|keys| keys.gpg_public_keys).unwrap_or_default();
        let armored = Vec::from_iter(keys.into_iter().map(|key| key.ascii_armor)).join("\n");
        // OpenTofu's registry lacks the keys of some publishers, whose packages it serves unsigned.
        let is_opentofus = source.as_stored() != *source;
        let may_be_unsigned = armored.is_empty() && is_opentofus;
        if !may_be_unsigned {
            let keys = Keys::parse(&armored)
                .map_err(|why| format!("the registry's signing key: {why}"))?;
            if !keys.signed(&sums, &fetch(&release.shasums_signature_url)?) {
                return Err("its checksums are not signed by a key that the registry names".into());
            }
        }
        let sums = String::from_utf8(sums)?;
        let lines = Vec::from_iter(
            sums.lines()
                .filter_map(|line| line.split_once(' '))
                .map(|(sum, name)| (sum, name.trim())),
        );
        if !lines.contains(&(&release.shasum, &release.filename)) {
            return Err("the registry's checksum is not among the signed ones".into());
        }
        let mut signed = BTreeSet::from_iter(lines.iter().map(|line| format!("zh:{}", line.0)));
        // No signature covers these, so OpenTofu takes them from its own registry alone.
        let listed = release.packages.into_iter().flat_map(BTreeMap::into_values);
        let listed = listed.filter(|package| is_opentofus && !package.hashes.is_disjoint(&signed));
        signed.extend(Vec::from_iter(listed.flat_map(|package| package.hashes)));
        Ok(Download {
            url: base.join(&release.download_url)?,
            host: None,
            hashes: [format!("zh:{}", release.shasum)].into(),
            signed,
        })
    }
}
