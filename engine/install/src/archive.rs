//! Unpacking what was downloaded.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use crate::InstallResult;

const UNPACKED_BYTES: u64 = 8 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveFormat {
    Zip,
    TarGz,
}

impl ArchiveFormat {
    pub fn of(name: &str) -> Option<Self> {
        let endings = [(".zip", Self::Zip), (".tar.gz", Self::TarGz), (".tgz", Self::TarGz)];
        endings.into_iter().find(|ending| name.ends_with(ending.0)).map(|ending| ending.1)
    }

    /// The format that the first bytes of `file` show.
    pub fn of_content(file: &mut File) -> std::io::Result<Option<Self>> {
        let mut start = Vec::new();
        file.rewind()?;
        file.take(2).read_to_end(&mut start)?;
        Ok(match start[..] {
            [b'P', b'K'] => Some(Self::Zip),
            [0x1f, 0x8b] => Some(Self::TarGz),
            _ => None,
        })
    }

    /// Unpacks `file` into `dir`. Both the zip and the tar library keep every entry within `dir`.
    pub fn unpack(self, mut file: File, dir: &Path) -> InstallResult<()> {
        file.rewind()?;
        if self == Self::TarGz {
            let bytes = flate2::read::GzDecoder::new(file).take(UNPACKED_BYTES);
            return Ok(tar::Archive::new(bytes).unpack(dir)?);
        }
        let mut archive = zip::ZipArchive::new(file)?;
        if archive.decompressed_size() > Some(UNPACKED_BYTES.into()) {
            Err(format!("it unpacks to over {} GB", UNPACKED_BYTES >> 30).into())
        } else {
            Ok(archive.extract(dir)?)
        }
    }
}
