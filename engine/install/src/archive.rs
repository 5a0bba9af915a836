//! Unpacking what was downloaded.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use crate::Answer;

const UNPACKED_BYTES: u64 = 8 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Zip,
    TarGz,
}

impl Format {
    pub fn of(name: &str) -> Option<Self> {
        let endings = [(".zip", Self::Zip), (".tar.gz", Self::TarGz), (".tgz", Self::TarGz)];
        endings.into_iter().find(|it| name.ends_with(it.0)).map(|it| it.1)
    }

    /// Both libraries keep every entry within `dir`.
    pub fn unpack(self, mut file: File, dir: &Path) -> Answer<()> {
        file.rewind()?;
        if self == Self::TarGz {
            let bytes = flate2::read::GzDecoder::new(file).take(UNPACKED_BYTES);
            return Ok(tar::Archive::new(bytes).unpack(dir)?);
        }
        let mut archive = zip::ZipArchive::new(file)?;
        match archive.decompressed_size() > Some(UNPACKED_BYTES.into()) {
            true => Err(format!("it unpacks to over {} GB", UNPACKED_BYTES >> 30).into()),
            false => Ok(archive.extract(dir)?),
        }
    }
}
