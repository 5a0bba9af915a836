//! The files that a scanner is shown of a project. A scanner takes its config, its plugins and its
//! list of ignored rules from the directory that it scans, so that directory gets only code.

mod ignores;

use std::collections::{BTreeMap, BTreeSet};

use sluice_model::discovery::Problem;
use sluice_model::engine::Engine;
use sluice_model::limits::MB;

pub use self::ignores::without_inline_ignores;
use crate::facts::Parsed;
use crate::hcl::{self, FILE_BYTES, Syntax};
use crate::index::Index;
use crate::inputs::variable_paths;
use crate::module::Module;
use crate::paths;
use crate::terragrunt::Stacks;
use crate::tree::Tree;

const TOTAL_BYTES: usize = 64 * MB;
const DATA_EXTENSIONS: [&str; 7] = [".json", ".yaml", ".yml", ".tftpl", ".tpl", ".tmpl", ".txt"];

/// Every path is from the root of the copy, which is laid out like the repository.
#[derive(Default, PartialEq)]
pub struct ScannedCode {
    /// The project's directory.
    pub dir: String,
    /// The directories that have code.
    pub modules: BTreeSet<String>,
    pub files: BTreeMap<String, ScannedFile>,
    /// The files of variables, with the one that wins last.
    pub var_files: Vec<String>,
    /// The symlinks on the way to a module, with their targets.
    pub links: BTreeMap<String, String>,
    size: usize,
}

#[derive(PartialEq)]
pub struct ScannedFile {
    /// The file's path in the repository.
    pub source: String,
    pub text: String,
    /// Whether it is only read by a function such as `file`.
    pub is_data: bool,
    /// The first line and the address of each block, in order.
    blocks: Vec<(u32, String)>,
}

impl ScannedFile {
    pub fn block_at(&self, line: u32) -> Option<&str> {
        let after = self.blocks.partition_point(|(first, _)| *first <= line);
        Some(&self.blocks.get(after.checked_sub(1)?)?.1)
    }
}

impl ScannedCode {
    /// The module in `dir`, those in `other_dirs`, and each local module that these call.
    /// `var_files` are relative to `dir`.
    pub fn read(
        tree: &dyn Tree,
        engine: Engine,
        dir: &str,
        var_files: &[String],
        other_dirs: &BTreeSet<String>,
    ) -> Result<Self, Problem> {
        let (index, mut parsed) = (Index::new(tree), Parsed::default());
        let engine = if engine == Engine::Terraform { engine } else { Engine::Opentofu };
        let mut code = Self { dir: dir.to_owned(), ..Self::default() };
        let mut seen = BTreeSet::new();
        let mut pending = Vec::from_iter(other_dirs.iter().cloned().chain([dir.to_owned()]));
        while let Some(next) = pending.pop() {
            if !seen.insert(next.clone()) {
                continue;
            }
            let Some(module) = Module::load(&index, &next, &Stacks::default(), &mut parsed) else {
                continue;
            };
            for file in module.files_for(engine) {
                code.add_code(&index, file.path)?;
                code.modules.insert(next.clone());
            }
            for link in module.call_links {
                let target = index.links.get(link.as_str()).cloned().flatten();
                code.links.extend(target.map(|target| (link, target)));
            }
            pending.extend(module.calls);
        }
        // The scanners differ in which of these they load unasked, so each is passed by a flag.
        for source in variable_paths(&index, dir, var_files.iter().map(String::as_str)) {
            let Ok(bytes) = index.read(&source, FILE_BYTES) else { continue };
            let json = if source.ends_with(".json") { ".json" } else { "" };
            let path = paths::child(dir, &format!("sluice-{}.tfvars{json}", code.var_files.len()));
            code.add(path.clone(), ScannedFile::new(&source, &bytes))?;
            code.var_files.push(path);
        }
        Ok(code)
    }

    fn add_code(&mut self, index: &Index, source: &str) -> Result<(), Problem> {
        let bytes = index.read(source, FILE_BYTES)?;
        let mut file = ScannedFile::new(source, &bytes);
        for block in hcl::blocks(Syntax::of(source), &bytes).unwrap_or_default() {
            let address = [vec![block.kind], block.labels].concat().join(".");
            file.blocks.extend(block.line.map(|line| (line, address)));
        }
        file.blocks.sort();
        for path in data_paths(&file.text, paths::parent(source)) {
            if !self.files.contains_key(&path)
                && let Ok(bytes) = index.read(&path, FILE_BYTES)
            {
                let data = ScannedFile { is_data: true, ..ScannedFile::new(&path, &bytes) };
                self.add(path, data)?;
            }
        }
        // Not every scanner reads OpenTofu's extension, so code could hide behind it.
        let path = match (source.strip_suffix(".tofu"), source.strip_suffix(".tofu.json")) {
            (Some(stem), _) => format!("{stem}.tf"),
            (_, Some(stem)) => format!("{stem}.tf.json"),
            _ => source.to_owned(),
        };
        self.add(path, file)
    }

    fn add(&mut self, path: String, file: ScannedFile) -> Result<(), Problem> {
        self.size += file.text.len();
        if self.size > TOTAL_BYTES {
            let message = format!("The code is over the limit of {} MB.", TOTAL_BYTES / MB);
            return Err(Problem::new(message, "Split the project."));
        }
        self.files.insert(path, file);
        Ok(())
    }
}

impl ScannedFile {
    fn new(source: &str, bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes).into_owned();
        Self { source: source.to_owned(), text, is_data: false, blocks: Vec::new() }
    }
}

/// The files that quoted strings may name, such as a policy that `file` reads.
fn data_paths(code: &str, dir: &str) -> BTreeSet<String> {
    let is_data = |path: &&str| {
        DATA_EXTENSIONS.iter().any(|extension| path.ends_with(extension))
            && ![".tf.json", ".tofu.json", ".tfvars.json"].iter().any(|end| path.ends_with(end))
    };
    let named = code.split('"').filter(is_data);
    named
        .filter_map(|path| paths::join(dir, path.trim_start_matches("${path.module}/")))
        .filter(|path| !paths::segments(path).any(|segment| segment.starts_with('.')))
        .collect()
}
