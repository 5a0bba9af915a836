//! Caches a provider's hash and schemas, which are costly to get and never change. A cache that
//! cannot be written to only makes things slower.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::hash::{hash_package, sha256, stamp};
use crate::variable;

#[derive(Clone)]
pub struct Cache(Option<PathBuf>);

impl Cache {
    pub const VARIABLE: &str = "SLUICE_ENGINE_CACHE";

    pub fn at(dir: PathBuf) -> Self {
        Self(Some(dir))
    }

    pub fn of_user() -> Self {
        let general =
            || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let dir = variable(Self::VARIABLE).or_else(|| Some(general()?.join("sluice-engine")));
        Self(dir.and_then(|dir| std::path::absolute(dir).ok()))
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        std::fs::read(self.0.as_ref()?.join(name)).ok()
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.0.as_ref().ok_or(io::ErrorKind::NotFound)?.join(name);
        let dir = path.parent().ok_or(io::ErrorKind::NotFound)?;
        std::fs::create_dir_all(dir)?;
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(dir)?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        Ok(file.persist(path).map(drop)?)
    }

    fn known_hash(&self, stamp: &str) -> Option<String> {
        String::from_utf8(self.read(&hash_name(stamp))?).ok()
    }

    /// Whether the cache has both the hash and the schemas of `package`. This check hashes nothing.
    pub fn knows(&self, package: &Path) -> bool {
        let hash = stamp(package).ok().and_then(|stamp| self.known_hash(&stamp));
        hash.is_some_and(|hash| self.has_schemas(&hash))
    }

    pub fn hash(&self, package: &Path) -> io::Result<String> {
        let before = stamp(package)?;
        if let Some(known) = self.known_hash(&before) {
            return Ok(known);
        }
        let hash = hash_package(package)?;
        if stamp(package)? == before {
            _ = self.write(&hash_name(&before), hash.as_bytes());
        }
        Ok(hash)
    }

    pub fn schemas(&self, hash: &str) -> Option<Vec<u8>> {
        self.read(&schemas_name(hash).ok()?)
    }

    pub fn has_schemas(&self, hash: &str) -> bool {
        self.0
            .as_ref()
            .zip(schemas_name(hash).ok())
            .is_some_and(|(dir, name)| dir.join(name).is_file())
    }

    pub fn keep_schemas(&self, hash: &str, schemas: &[u8]) -> io::Result<()> {
        self.write(&schemas_name(hash)?, schemas)
    }

    /// The cache's directory for one release. It holds each unpacked archive under the archive's
    /// SHA-256.
    pub(crate) fn release_dir(&self, release: &Path) -> Option<PathBuf> {
        Some(self.0.as_ref()?.join("packages").join(release))
    }
}

fn hash_name(stamp: &str) -> String {
    format!("hashes/{stamp}")
}

/// The number counts the changes to what an entry holds, since a cache outlives an upgrade.
fn schemas_name(hash: &str) -> io::Result<String> {
    Ok(format!("schemas/{}-2", sha256(hash.as_bytes())?))
}
