//! A module: the blocks of one directory, with its overrides merged in and its meta-arguments read.
//!
//! What only a provider's schema can read stays a [`Body`].

pub mod address;
mod calls;
mod checks;
mod conditions;
mod dynamic;
mod files;
pub mod inputs;
mod outputs;
mod overrides;
mod provider_source;
mod providers;
mod provisioners;
mod reader;
mod refactoring;
pub mod reference;
mod resources;
mod settings;
mod static_scope;
pub mod tree;
mod variables;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use calls::ModuleCall;
pub use checks::CheckBlock;
pub use conditions::Condition;
pub use outputs::OutputBlock;
pub use provider_source::ProviderSource;
pub use providers::{ProviderConfig, ProviderName};
pub use provisioners::Provisioner;
pub use refactoring::{Import, Moved, Removed};
pub use resources::{IgnoreChanges, Lifecycle, Repetition, Resource};
pub use settings::{BackendBlock, RequiredProvider, TerraformSettings, VersionRequirement};
use sluice_engine_eval::Diagnostics;
use sluice_engine_syntax::{Attribute, Block, Body, Diagnostic, Sources, Span, Syntax, parse_file};
use sluice_engine_value::Text;
pub use static_scope::{EvalEnvironment, StaticScope};
pub use variables::Variable;

use crate::address::{Address, Mode, ResourceName};
use crate::reader::{BodyReader, BodySchema};

pub type Expression = Arc<sluice_engine_syntax::Expr>;

const FILE: BodySchema = BodySchema {
    attributes: &[],
    blocks: &[
        ("terraform", 0),
        ("language", 0),
        ("provider", 1),
        ("variable", 1),
        ("locals", 0),
        ("output", 1),
        ("module", 1),
        ("resource", 2),
        ("data", 2),
        ("ephemeral", 2),
        ("moved", 0),
        ("import", 0),
        ("removed", 0),
        ("check", 1),
    ],
};

#[derive(Debug, Default)]
pub struct Module {
    pub dir: PathBuf,
    pub has_files: bool,
    pub settings: TerraformSettings,
    pub providers: BTreeMap<ProviderName, ProviderConfig>,
    pub variables: BTreeMap<Text, Variable>,
    pub locals: BTreeMap<Text, Attribute>,
    pub outputs: BTreeMap<Text, OutputBlock>,
    pub calls: BTreeMap<Text, ModuleCall>,
    /// The resources of every mode, including the data sources of `check` blocks.
    pub resources: BTreeMap<ResourceName, Resource>,
    pub checks: BTreeMap<Text, CheckBlock>,
    pub moves: Vec<Moved>,
    pub imports: Vec<Import>,
    pub removals: Vec<Removed>,
}

impl Module {
    /// Loads the module in `dir`. The module is usable only if no diagnostic is an error.
    pub fn load(dir: &Path, sources: &mut Sources) -> (Self, Diagnostics) {
        let mut reader = BodyReader::default();
        let mut blocks = Vec::new();
        let mut has_files = false;
        let (primary, overriding) = files::parse_all(dir, sources, &mut reader.diagnostics);
        for body in &primary {
            blocks.extend(reader.only(body, &FILE).blocks);
            has_files = true;
        }
        settings::check_repeats(&mut reader, &blocks);
        let overriding =
            overriding.iter().flat_map(|body| reader.only(body, &FILE).blocks).collect();
        let blocks = overrides::apply(&mut reader, blocks, overriding);
        let mut module = Self { dir: dir.to_owned(), has_files, ..Self::default() };
        for block in &blocks {
            module.add(&mut reader, block, sources);
        }
        module.check_across_blocks(&mut reader);
        (module, reader.diagnostics)
    }

    /// Adds the blocks of a file that is not in the module's directory.
    pub fn add_file(&mut self, name: &str, text: &str, sources: &mut Sources) -> Diagnostics {
        let file = sources.add(name, text);
        let (body, diagnostics) = parse_file(Syntax::Native, file, text.as_bytes());
        let mut reader = BodyReader { diagnostics };
        for block in reader.only(&body, &FILE).blocks {
            self.add(&mut reader, &block, sources);
        }
        reader.diagnostics
    }

    fn add(&mut self, reader: &mut BodyReader, block: &Block, sources: &Sources) {
        let name = || block.labels[0].text.clone();
        let mut unique = UniqueNames { errors: Vec::new(), sources };
        match &*block.kind {
            "terraform" => self.settings.add(reader, block, sources),
            "language" => self.settings.add_language(reader, block),
            "provider" => {
                let config = ProviderConfig::read(reader, block);
                unique.insert(
                    &mut self.providers,
                    "provider configuration",
                    config.name.clone(),
                    config,
                    |config| config.span,
                );
            }
            "variable" => unique.insert(
                &mut self.variables,
                "variable",
                name(),
                Variable::read(reader, block),
                |variable| variable.span,
            ),
            "locals" => {
                for local in reader.attributes(&block.body) {
                    reader.check_name(&local.name);
                    unique.insert(
                        &mut self.locals,
                        "local value",
                        local.name.text.clone(),
                        local,
                        |local| local.name.span,
                    );
                }
            }
            "output" => unique.insert(
                &mut self.outputs,
                "output",
                name(),
                OutputBlock::read(reader, block),
                |output| output.span,
            ),
            "module" => unique.insert(
                &mut self.calls,
                "module call",
                name(),
                ModuleCall::read(reader, block),
                |call| call.span,
            ),
            "moved" => self.moves.extend(Moved::read(reader, block)),
            "import" => self.imports.extend(Import::read(reader, block)),
            "removed" => self.removals.extend(Removed::read(reader, block)),
            "check" => {
                let (check, data) = CheckBlock::read(reader, block);
                unique.insert(&mut self.checks, "check", name(), check, |check| check.span);
                if let Some(data) = data {
                    unique.insert(
                        &mut self.resources,
                        "resource",
                        data.name.clone(),
                        data,
                        |data| data.span,
                    );
                }
            }
            kind => {
                let resource =
                    Resource::read(reader, block, Mode::of_keyword(kind).unwrap_or(Mode::Managed));
                unique.insert(
                    &mut self.resources,
                    "resource",
                    resource.name.clone(),
                    resource,
                    |resource| resource.span,
                );
            }
        }
        reader.diagnostics.extend(unique.errors);
    }

    fn check_across_blocks(&self, reader: &mut BodyReader) {
        providers::check_instance_keys(self, reader);
        let mut targets = HashSet::new();
        for import in &self.imports {
            if Address::parse(&import.to).is_ok_and(|to| !targets.insert(to)) {
                let detail = "Another import block has this target. Delete one.";
                reader.error("Duplicate import", import.to.span, detail);
            }
        }
        for removal in &self.removals {
            let from = &removal.from;
            let is_declared = match (&from.modules[..], &from.resource) {
                ([], Some((name, _))) => self.resources.contains_key(name),
                ([(name, _)], None) => self.calls.contains_key(name),
                _ => false,
            };
            if is_declared {
                reader.error(
                    "Removed object still exists",
                    removal.span,
                    format!("{from} is still declared. Delete that block, or this one."),
                );
            }
        }
    }

    /// The provider that a local name stands for.
    pub fn provider_source(&self, local: &str) -> ProviderSource {
        self.settings
            .providers
            .get(local)
            .map_or_else(|| ProviderSource::implied(local), |required| required.source.clone())
    }
}

/// Inserts declarations into maps, with an error for each name that is declared twice.
struct UniqueNames<'a> {
    errors: Diagnostics,
    sources: &'a Sources,
}

impl UniqueNames<'_> {
    fn insert<K: Ord + std::fmt::Display, V>(
        &mut self,
        all: &mut BTreeMap<K, V>,
        what: &str,
        key: K,
        value: V,
        span: fn(&V) -> Span,
    ) {
        match all.entry(key) {
            Entry::Vacant(entry) => _ = entry.insert(value),
            // Each error searches its file for a line number, so only the first few are reported.
            Entry::Occupied(_) if self.errors.len() >= 20 => {}
            Entry::Occupied(first) => {
                let detail = format!(
                    "{} is declared already, at {}. Rename or delete one.",
                    first.key(),
                    self.sources.place(span(first.get()))
                );
                self.errors
                    .push(Diagnostic::error(format!("Duplicate {what}"), detail).at(span(&value)));
            }
        }
    }
}

/// A body with the attributes and blocks of both bodies.
fn joined(mut first: Body, second: &Body) -> Body {
    first.attributes.extend_from_slice(&second.attributes);
    first.blocks.extend_from_slice(&second.blocks);
    first
}
