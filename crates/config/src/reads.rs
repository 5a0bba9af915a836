//! The states that a project's `terraform_remote_state` blocks read.

use std::collections::{HashMap, HashSet};

use sluice_model::project::{DEFAULT_WORKSPACE, ProjectRef};

use crate::eval::Scope;
use crate::hcl::{self, Expr};
use crate::module::Modules;
use crate::scan::{Candidate, Scan};
use crate::state::{Source, source};
use crate::{inputs, paths};

/// How deep module calls are followed.
pub const CALL_DEPTH: usize = 32;

pub struct Read<'t> {
    pub name: String,
    pub file: &'t str,
    pub line: Option<u32>,
    pub source: Result<Source, Unclear>,
}

/// Why only the engine could tell what is read.
pub enum Unclear {
    Computed,
    /// The block lies behind more than [`CALL_DEPTH`] module calls.
    TooDeep,
}

/// Evaluates the blocks of one tree.
pub struct Reads<'a, 't> {
    scan: &'a Scan<'t>,
    /// The modules that have such a block, or call one that does.
    reading: HashSet<&'a str>,
    /// By path: many projects may share one.
    var_files: HashMap<String, Option<Expr>>,
}

impl<'a, 't> Reads<'a, 't> {
    pub fn new(scan: &'a Scan<'t>) -> Self {
        Self { scan, reading: reading_modules(&scan.modules), var_files: HashMap::new() }
    }

    /// Each block and each module call on the way takes one from `budget`, while it lasts.
    pub fn of(&mut self, project: &'a Candidate, budget: &mut usize) -> Vec<Read<'t>> {
        let (index, dir) = (&self.scan.index, project.id.dir.as_str());
        if !self.reading.contains(dir) {
            return Vec::new();
        }
        let named = project.settings.var_files.iter().map(|file| file.value.as_str());
        let files = inputs::variable_paths(index, dir, named);
        for path in &files {
            let load = || hcl::read_values(index, path).ok();
            self.var_files.entry(path.clone()).or_insert_with(load);
        }
        let given = files.iter().flat_map(|path| &self.var_files[path]).flat_map(Expr::fields);
        let mut walk =
            Walk { reads: self, id: &project.id, callers: Vec::new(), budget, found: Vec::new() };
        walk.visit(dir, given.collect());
        walk.found
    }
}

/// One project's way through its module calls.
struct Walk<'w, 'a, 't> {
    reads: &'w Reads<'a, 't>,
    id: &'a ProjectRef,
    callers: Vec<&'a str>,
    budget: &'w mut usize,
    found: Vec<Read<'t>>,
}

impl<'a> Walk<'_, 'a, '_> {
    fn visit(&mut self, dir: &'a str, arguments: Vec<(&str, &Expr)>) {
        let Reads { scan, reading, .. } = self.reads;
        let module = &scan.modules[dir];
        let mut scope = module.scope();
        scope.module_path = Some(paths::route(&self.id.dir, dir));
        scope.workspace = Some(&self.id.workspace);
        scope.variables.extend(arguments);

        for file in &module.files {
            for (name, line, block) in &file.facts.remote_states {
                for each in self.instances(&scope, block) {
                    scope.each = each;
                    let source = read_by(&scope, block).ok_or(Unclear::Computed);
                    self.found.push(Read {
                        name: name.clone(),
                        file: file.path,
                        line: *line,
                        source,
                    });
                }
            }
        }
        self.callers.push(dir);
        for (called, block) in &module.call_blocks {
            let called = called.as_str();
            if !reading.contains(called) || self.callers.contains(&called) {
                continue;
            }
            if self.callers.len() > CALL_DEPTH {
                self.found.extend(module.files.first().map(|file| Read {
                    name: called.to_owned(),
                    file: file.path,
                    line: None,
                    source: Err(Unclear::TooDeep),
                }));
                break;
            }
            for each in self.instances(&scope, block) {
                scope.each = each;
                let values: Vec<_> =
                    block.fields().map(|(name, value)| (name, scope.literal(value))).collect();
                self.visit(called, values.iter().map(|(name, value)| (*name, value)).collect());
            }
        }
        self.callers.pop();
    }

    /// `each` for every instance of a block. Where that cannot be told, there is one instance.
    fn instances(&mut self, scope: &Scope, block: &Expr) -> Vec<Option<Expr>> {
        let count = block.get("count").and_then(|count| scope.text(count));
        if *self.budget == 0 || count.as_deref() == Some("0") {
            return Vec::new();
        }
        let each =
            |key, value| Some(Expr::Object(vec![("key".into(), key), ("value".into(), value)]));
        let mut all = match block.get("for_each").map(|items| scope.literal(items)) {
            Some(Expr::List(items)) => items.into_iter().map(|it| each(it.clone(), it)).collect(),
            Some(Expr::Object(fields)) => {
                fields.into_iter().map(|(key, value)| each(Expr::Text(key), value)).collect()
            }
            _ => vec![None],
        };
        all.truncate(*self.budget);
        *self.budget -= all.len();
        all
    }
}

fn read_by(scope: &Scope, block: &Expr) -> Option<Source> {
    let backend = scope.text(block.get("backend")?)?;
    // Terraform 0.11 still takes the older name.
    let workspace = block.get("workspace").or_else(|| block.get("environment"));
    let workspace = match workspace.map_or(Expr::Null, |name| scope.literal(name)) {
        Expr::Null => DEFAULT_WORKSPACE.to_owned(),
        Expr::Text(name) => name,
        _ => return None,
    };
    source(&backend, &block.get("config").map_or(Expr::Null, |it| scope.literal(it)), &workspace)
}

fn reading_modules<'a>(modules: &'a Modules) -> HashSet<&'a str> {
    let mut callers: HashMap<&str, Vec<&str>> = HashMap::new();
    let mut pending = Vec::new();
    for (&dir, module) in modules {
        module.calls.iter().for_each(|called| callers.entry(called).or_default().push(dir));
        pending.extend(module.facts().any(|facts| !facts.remote_states.is_empty()).then_some(dir));
    }
    let mut reading = HashSet::new();
    while let Some(dir) = pending.pop() {
        reading.insert(dir);
        pending.extend(callers.remove(dir).into_iter().flatten());
    }
    reading
}
