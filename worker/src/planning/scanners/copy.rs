//! The copy of the code that one scan reads, and the way back from its paths to the repository's.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use percent_encoding::percent_decode_str;
use rustix::fs::OFlags;
use sluice_config::{ScannedCode, without_inline_ignores};
use sluice_model::project::clean_path;
use sluice_model::scanners::{Program, ScanResult, Scanner};
use sluice_plan::scanners::Placed;
use tempfile::TempDir;

use crate::planning::tool::OUTPUT_BYTES;

/// The code is one level down, since Trivy skips a `dev`, `proc` or `sys` at the top.
pub const REPO: &str = "repo";

/// It is outside the checkout, so the run's code can neither read nor change it.
pub struct CodeCopy {
    dir: TempDir,
    home: TempDir,
    /// The operator's config, or an empty one that keeps the scanner from looking for another.
    pub config: PathBuf,
}

impl CodeCopy {
    pub fn write(parent: &Path, scanner: &Scanner, code: &ScannedCode) -> io::Result<Self> {
        let (dir, home) = (tempfile::tempdir_in(parent)?, tempfile::tempdir_in(parent)?);
        let (name, empty) = match scanner.program {
            Program::Tflint => ("config.hcl", ""),
            Program::Trivy | Program::Checkov => ("config.yaml", "{}"),
            Program::Other(_) => ("config", ""),
        };
        let copy = Self { config: dir.path().join(name), dir, home };
        std::fs::write(&copy.config, scanner.config.as_deref().unwrap_or(empty))?;
        std::fs::create_dir_all(copy.repo())?;
        let repo = Dir::open_ambient_dir(copy.repo(), cap_std::ambient_authority())?;
        let make_parent = |path: &str| match path.rsplit_once('/') {
            Some((parent, _)) => repo.create_dir_all(parent),
            None => Ok(()),
        };
        // Sluice cannot know which file another program would take for its config.
        let takes_data = !matches!(scanner.program, Program::Other(_));
        for (path, file) in code.files.iter().filter(|(_, file)| takes_data || !file.is_data) {
            make_parent(path)?;
            if scanner.allow_inline_ignores {
                repo.write(path, &file.text)?;
            } else {
                repo.write(path, without_inline_ignores(path, &file.text))?;
            }
        }
        for (link, target) in &code.links {
            make_parent(link)?;
            // A data file that was named through the link has made a directory in its place.
            if repo.symlink_metadata(link).is_ok_and(|found| found.is_dir()) {
                repo.remove_dir_all(link)?;
            }
            repo.symlink_contents(target, link)?;
        }
        Ok(copy)
    }

    /// All that the scanner may read.
    pub fn root(&self) -> &Path {
        self.dir.path()
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// The directory that holds only [`REPO`].
    pub fn above_repo(&self) -> PathBuf {
        self.root().join("code")
    }

    pub fn repo(&self) -> PathBuf {
        self.above_repo().join(REPO)
    }

    /// Reads a file that the scanner has written. No link leads out, and no pipe can block.
    pub fn read_output(&self, name: &str) -> io::Result<Vec<u8>> {
        let home = Dir::open_ambient_dir(self.home(), cap_std::ambient_authority())?;
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed());
        let mut bytes = Vec::new();
        home.open_with(name, &options)?.take(OUTPUT_BYTES as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Finds each result in the code. `dir` is where the scanner ran.
    pub fn place(
        &self,
        code: &ScannedCode,
        dir: &Path,
        results: impl Iterator<Item = ScanResult>,
    ) -> Vec<Placed> {
        let mut lines: HashMap<String, Vec<&str>> = HashMap::new();
        let root = format!("{}/", self.repo().display());
        let place = |mut result: ScanResult| {
            // Each copy has another path, which must not make a message new.
            result.message = result.message.replace(&root, "");
            let path = result.file.as_ref().and_then(|uri| self.path_of(uri, dir));
            let Some((path, file)) = path.as_ref().and_then(|it| code.files.get_key_value(it))
            else {
                result.file = path.or(result.file);
                let module = result.file.clone().unwrap_or_default();
                return Placed { result, module, block: String::new(), code: String::new() };
            };
            let module = path.rsplit_once('/').map_or(".", |(dir, _)| dir);
            let lines = lines.entry(path.clone()).or_insert_with(|| file.text.lines().collect());
            let text = result.line.and_then(|line| lines.get(line as usize - 1).copied());
            Placed {
                // The project's own module has no name, so that the project can move.
                module: if module == code.dir { String::new() } else { module.to_owned() },
                block: result.line.and_then(|it| file.block_at(it)).unwrap_or_default().to_owned(),
                code: text.unwrap_or_default().chars().take(200).collect(),
                result: ScanResult { file: Some(file.source.clone()), ..result },
            }
        };
        results.map(place).collect()
    }

    /// The path from the copy's root of the repository, with links followed.
    fn path_of(&self, uri: &str, dir: &Path) -> Option<String> {
        let written = uri.strip_prefix("file://").unwrap_or(uri);
        let decoded = percent_decode_str(written).decode_utf8_lossy();
        // Some scanners do not encode a path.
        let real = [&*decoded, written].iter().find_map(|it| dir.join(it).canonicalize().ok());
        let path = real.unwrap_or_else(|| dir.join(&*decoded));
        clean_path(path.strip_prefix(self.repo()).ok()?.to_str()?)
    }
}
