//! A directory of configuration files.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sluice_model::discovery::Problem;
use sluice_model::engine::Engine;

use crate::eval::Scope;
use crate::facts::{Backend, Facts, Parsed};
use crate::hcl::Expr;
use crate::index::Index;
use crate::paths;
use crate::terragrunt::Unit;

const EXTENSIONS: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];
const TERRAGRUNT_FILES: [&str; 2] = ["terragrunt.hcl", "terragrunt.hcl.json"];

pub type Modules<'t> = BTreeMap<&'t str, Module<'t>>;

#[derive(Default)]
pub struct Module<'t> {
    /// In the order in which engines merge them: override files last.
    pub files: Vec<File<'t>>,
    /// Why some of its files could not be parsed.
    pub unparsed: Vec<Problem>,
    pub terragrunt_file: Option<&'t str>,
    pub unit: Unit,
    /// Whether Terragrunt takes its code from a place that cannot be worked out.
    pub has_hidden_source: bool,
    /// The directories that it calls as local modules, which need not exist.
    pub calls: BTreeSet<String>,
    /// Each block that calls one of them.
    pub call_blocks: Vec<(String, Rc<Expr>)>,
    /// The symlinks on the way to them.
    pub call_links: Vec<String>,
}

pub struct File<'t> {
    pub path: &'t str,
    pub facts: Rc<Facts>,
    pub is_override: bool,
    /// Set for a `.tofu` file, and for the `.tf` file that it hides from OpenTofu.
    only_for: Option<Engine>,
}

pub fn load_all<'t>(index: &Index<'t>, parsed: &mut Parsed) -> Modules<'t> {
    let is_cache =
        |dir| paths::segments(dir).any(|s| s == ".terraform" || s == ".terragrunt-cache");
    let dirs = index.dirs.keys().copied().filter(|dir| !is_cache(dir));
    dirs.filter_map(|dir| Some((dir, Module::load(index, dir, parsed)?))).collect()
}

/// The module in `dir`, then each local module that it calls at any depth.
pub fn closure<'a, 't>(modules: &'a Modules<'t>, dir: &str) -> Vec<(&'t str, &'a Module<'t>)> {
    let lookup = |dir: &str| modules.get_key_value(dir).map(|(dir, module)| (*dir, module));
    let mut found: Vec<_> = lookup(dir).into_iter().collect();
    let mut seen = BTreeSet::from([dir]);
    let mut next = 0;
    while let Some(&(_, module)) = found.get(next) {
        found
            .extend(module.calls.iter().filter(|call| seen.insert(call)).filter_map(|c| lookup(c)));
        next += 1;
    }
    found
}

impl<'t> Module<'t> {
    /// `None` if `dir` holds no configuration.
    pub fn load(index: &Index<'t>, dir: &str, parsed: &mut Parsed) -> Option<Self> {
        let mut module = Self::default();
        for &path in index.files_in(dir) {
            let name = paths::file_name(path);
            if TERRAGRUNT_FILES.contains(&name) {
                module.terragrunt_file = Some(path);
            }
            let split = EXTENSIONS.iter().find_map(|ext| Some((name.strip_suffix(ext)?, *ext)));
            // Engines skip hidden files, which editors leave behind.
            let Some((stem, extension)) = split.filter(|_| !name.starts_with('.')) else {
                continue;
            };
            let only_for = match extension.strip_prefix(".tf") {
                Some(json) => index
                    .has(&paths::child(dir, &format!("{stem}.tofu{json}")))
                    .then_some(Engine::Terraform),
                None => Some(Engine::Opentofu),
            };
            let facts = parsed.facts(index, path).unwrap_or_else(|problem| {
                module.unparsed.push(problem);
                Rc::default()
            });
            let is_override = stem == "override" || stem.ends_with("_override");
            module.files.push(File { path, facts, is_override, only_for });
        }
        if module.files.is_empty() && module.terragrunt_file.is_none() {
            return None;
        }
        module.files.sort_by_key(|file| file.is_override);
        match module.terragrunt_file.map(|file| Unit::read(index, file, parsed)).transpose() {
            Ok(unit) => module.unit = unit.unwrap_or_default(),
            Err(problem) => module.unparsed.push(problem),
        }
        module.find_calls(index, dir);
        Some(module)
    }

    fn find_calls(&mut self, index: &Index, dir: &str) {
        let mut sources = Vec::new();
        if self.calls_modules() {
            let scope = Scope { module_path: Some(".".into()), ..self.scope() };
            let local = |block: &Rc<Expr>| {
                let text = scope.text(block.get("source")?)?;
                let is_local = text.starts_with("./") || text.starts_with("../");
                is_local.then(|| (text, Some(block.clone())))
            };
            sources.extend(self.facts().flat_map(|facts| &facts.calls).filter_map(local));
        }
        self.has_hidden_source = self.unit.source.is_none() && self.files.is_empty();
        let local = self.unit.source.clone().filter(|text| !text.contains([':', '?']));
        let is_there = |text: &String| {
            index.resolve(dir, text).real.is_some_and(|it| index.existing_dir(&it).is_some())
        };
        self.has_hidden_source |= local.as_ref().is_some_and(|text| !is_there(text));
        sources.extend(local.map(|text| (text, None)));
        for (source, block) in sources {
            let resolved = index.resolve(dir, &source);
            let called = resolved.real.filter(|called| called != dir);
            self.call_blocks.extend(called.clone().zip(block));
            self.calls.extend(called);
            self.call_links.extend(resolved.links);
        }
    }

    /// Of every file, whichever engine reads it.
    pub fn facts(&self) -> impl Iterator<Item = &Facts> {
        self.files.iter().map(|file| &*file.facts)
    }

    pub fn files_for(&self, engine: Engine) -> impl Iterator<Item = &File<'t>> {
        self.files.iter().filter(move |file| file.only_for.is_none_or(|only| only == engine))
    }

    pub fn has_tofu_files(&self) -> bool {
        self.files.iter().any(|file| file.only_for == Some(Engine::Opentofu))
    }

    pub fn calls_modules(&self) -> bool {
        self.facts().any(|facts| !facts.calls.is_empty())
    }

    pub fn has_backend(&self) -> bool {
        self.facts().any(|facts| !facts.backends.is_empty())
    }

    pub fn configures_provider(&self) -> bool {
        self.facts().any(|facts| facts.configures_provider)
    }

    /// Its locals, and the defaults of its variables.
    pub fn scope(&self) -> Scope<'_> {
        let mut scope = Scope::default();
        for File { facts, .. } in self.files_for(Engine::Opentofu) {
            scope.locals.extend(facts.locals.iter().map(|(name, value)| (name.as_str(), value)));
            scope
                .variables
                .extend(facts.defaults.iter().map(|(name, value)| (name.as_str(), value)));
        }
        scope
    }

    /// The backend blocks that `engine` is left with, each with its file. Two are an error.
    pub fn backends(&self, engine: Engine) -> Vec<(&'t str, &Backend)> {
        self.merged(engine, |facts| &facts.backends)
    }

    /// Each with its file and line.
    pub fn required_versions(&self, engine: Engine) -> Vec<(&'t str, &(Option<u32>, String))> {
        self.merged(engine, |facts| &facts.required_versions)
    }

    /// Settings that add up over ordinary files, and that an override file replaces.
    fn merged<T>(&self, engine: Engine, of: fn(&Facts) -> &Vec<T>) -> Vec<(&'t str, &T)> {
        let mut merged = Vec::new();
        for file in self.files_for(engine) {
            let items = of(&file.facts);
            if file.is_override && !items.is_empty() {
                merged.clear();
            }
            merged.extend(items.iter().map(|item| (file.path, item)));
        }
        merged
    }
}
