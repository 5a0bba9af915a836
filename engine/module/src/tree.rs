//! A root module and all that it calls.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sluice_engine_eval::Diagnostics;
use sluice_engine_eval::functions::clean_path;
use sluice_engine_syntax::{Diagnostic, Expr, Sources, did_you_mean};
use sluice_engine_value::{Text, Value};

use crate::address::{Address, Key};
use crate::{EvalEnvironment, Module, ModuleCall, StaticScope};

const MAX_DEPTH: usize = 64;
const MAX_CALLS: usize = 20_000;

pub type StaticVariables = BTreeMap<Text, Result<Value, Diagnostic>>;

/// All modules of a configuration. The root module is first, and each module comes after its
/// caller.
pub struct ModuleTree(pub Vec<ModuleNode>);

/// A module as one call sees it. A module that is called twice has two nodes.
pub struct ModuleNode {
    pub path: Vec<Text>,
    pub module: Arc<Module>,
    pub caller: Option<usize>,
    pub callees: BTreeMap<Text, usize>,
    pub origin: CallSource,
    /// The value of each provider block's `for_each`. An error counts only once providers are needed.
    pub provider_for_each: BTreeMap<crate::ProviderName, Result<Value, Diagnostics>>,
}

/// The `source` and `version` of a call, evaluated.
#[derive(Default)]
pub struct CallSource {
    pub source: Text,
    pub version: Option<Text>,
}

/// A call to a module that is not in a local directory.
pub struct RemoteCall<'a> {
    /// The names of the calls that lead to the module, with dots between them.
    pub key: String,
    pub source: &'a str,
    pub version: Option<&'a str>,
}

/// Returns the directory in which a remote module is installed.
pub type Locate<'a> = dyn FnMut(&RemoteCall) -> Result<PathBuf, Diagnostic> + 'a;

impl ModuleNode {
    pub fn address(&self) -> Address {
        let modules = self.path.iter().map(|name| (name.clone(), Key::None)).collect();
        Address { modules, resource: None }
    }
}

impl ModuleTree {
    /// Loads all modules that `root` calls. `variables` are needed for computed sources. The tree
    /// is usable only if no diagnostic is an error.
    pub fn load(
        root: Module,
        variables: StaticVariables,
        eval_env: &EvalEnvironment,
        sources: &mut Sources,
        locate: &mut Locate,
    ) -> (Self, Diagnostics) {
        let root = ModuleNode {
            path: vec![],
            module: root.into(),
            caller: None,
            callees: [].into(),
            origin: CallSource::default(),
            provider_for_each: BTreeMap::new(),
        };
        let mut loader = TreeLoader {
            tree: Self(vec![root]),
            loaded: HashMap::new(),
            sources,
            diagnostics: Vec::new(),
        };
        loader.descend(0, variables, eval_env, locate);
        (loader.tree, loader.diagnostics)
    }

    pub fn root(&self) -> &Module {
        &self.0[0].module
    }

    /// The index of a module's caller, and the block that calls it.
    pub fn call_of(&self, module_index: usize) -> Option<(usize, &ModuleCall)> {
        let (caller, name) = self.0[module_index].caller.zip(self.0[module_index].path.last())?;
        Some((caller, &self.0[caller].module.calls[name]))
    }

    pub fn find<'a>(&self, mut path: impl Iterator<Item = &'a Text>) -> Option<usize> {
        path.try_fold(0, |at, name| self.0[at].callees.get(name).copied())
    }
}

struct TreeLoader<'a> {
    tree: ModuleTree,
    loaded: HashMap<PathBuf, Arc<Module>>,
    sources: &'a mut Sources,
    diagnostics: Diagnostics,
}

impl TreeLoader<'_> {
    fn descend(
        &mut self,
        at: usize,
        variables: StaticVariables,
        eval_env: &EvalEnvironment,
        locate: &mut Locate,
    ) {
        let caller = self.tree.0[at].module.clone();
        self.diagnostics.extend(check_constants(&caller, &variables));
        let scope = StaticScope::new(&caller, eval_env, variables);
        let for_each = caller.providers.values().filter_map(|config| {
            Some((config.name.clone(), scope.evaluate(config.for_each.as_ref()?)))
        });
        self.tree.0[at].provider_for_each = for_each.collect();
        for call in caller.calls.values() {
            let path = [&self.tree.0[at].path[..], std::slice::from_ref(&call.name)].concat();
            if path.len() > MAX_DEPTH || self.tree.0.len() > MAX_CALLS {
                let detail = format!(
                    "Calls may go {MAX_DEPTH} deep, and number {MAX_CALLS}. Does a module call \
                     itself?"
                );
                return self
                    .diagnostics
                    .push(Diagnostic::error("Too many modules", detail).at(call.span));
            }
            let loaded = origin(call, &scope).and_then(|origin| {
                let dir = directory(call, &origin, &path, &caller.dir, locate)?;
                Ok((self.module_in(dir, call)?, origin))
            });
            let (module, origin) = match loaded {
                Ok(loaded) => loaded,
                Err(errors) => {
                    self.diagnostics.extend(errors);
                    continue;
                }
            };
            self.diagnostics.extend(check_arguments(call, &module));
            let index = self.tree.0.len();
            let variables = static_arguments(call, &module, &scope);
            self.tree.0[at].callees.insert(call.name.clone(), index);
            self.tree.0.push(ModuleNode {
                path,
                module,
                caller: Some(at),
                callees: BTreeMap::new(),
                origin,
                provider_for_each: BTreeMap::new(),
            });
            self.descend(index, variables, eval_env, locate);
            if self.diagnostics.last().is_some_and(|error| error.summary == "Too many modules") {
                return;
            }
        }
    }

    fn module_in(&mut self, dir: PathBuf, call: &ModuleCall) -> Result<Arc<Module>, Diagnostics> {
        if let Some(module) = self.loaded.get(&dir) {
            return Ok(module.clone());
        }
        let (module, mut diagnostics) = Module::load(&dir, self.sources);
        for diagnostic in &mut diagnostics {
            diagnostic.span.get_or_insert(call.source.span);
        }
        if diagnostics.iter().any(Diagnostic::is_error) {
            return Err(diagnostics);
        }
        self.diagnostics.extend(diagnostics);
        Ok(self.loaded.entry(dir).or_insert(module.into()).clone())
    }
}

fn origin(call: &ModuleCall, scope: &StaticScope) -> Result<CallSource, Diagnostics> {
    let text = |expr: &Expr| {
        let value = scope.evaluate(expr)?;
        let text =
            sluice_engine_value::convert::convert(&value, &sluice_engine_value::Type::String).ok();
        let detail = "It must be text that is not sensitive, made only from variables and locals.";
        text.filter(|text| text.is_known() && text.marks().is_empty())
            .map(|text| text.as_text().cloned())
            .ok_or_else(|| vec![Diagnostic::error("Invalid module source", detail).at(expr.span)])
    };
    let source = text(&call.source)?.unwrap_or_default();
    let version = call.version.as_deref().map(text).transpose()?.flatten();
    Ok(CallSource { source, version })
}

fn directory(
    call: &ModuleCall,
    CallSource { source, version }: &CallSource,
    path: &[Text],
    caller: &Path,
    locate: &mut Locate,
) -> Result<PathBuf, Diagnostics> {
    if !["./", "../"].iter().any(|start| source.starts_with(start)) {
        let remote = RemoteCall { key: path.join("."), source, version: version.as_deref() };
        return locate(&remote).map_err(|error| vec![error.at(call.source.span)]);
    }
    match version {
        None => Ok(clean_path(&caller.join(&**source).to_string_lossy()).into()),
        Some(_) => Err(vec![
            Diagnostic::error("Invalid version", "Only a module from a registry has one.")
                .at(call.span),
        ]),
    }
}

fn check_arguments(call: &ModuleCall, callee: &Module) -> Diagnostics {
    let unexpected =
        call.arguments.iter().filter(|argument| !callee.variables.contains_key(&*argument.name));
    let unexpected = unexpected.map(|argument| {
        let hint = did_you_mean(&argument.name, callee.variables.keys());
        let detail = format!("The module has no variable {:?}.{hint}", argument.name.text);
        Diagnostic::error("Unsupported argument", detail).at(argument.name.span)
    });
    let required = callee.variables.values().filter(|variable| variable.default.is_none());
    let missing =
        required.filter(|variable| call.argument(&variable.name).is_none()).map(|variable| {
            let detail = format!("The module needs the argument {:?}.", variable.name);
            Diagnostic::error("Missing required argument", detail).at(call.span)
        });
    unexpected.chain(missing).collect()
}

/// Checks that each variable with `const = true` is known before any provider runs.
fn check_constants(module: &Module, variables: &StaticVariables) -> Diagnostics {
    let constants = module.variables.values().filter(|it| it.is_const == Some(true));
    let problem = |variable: &crate::Variable| match variables.get(&variable.name)? {
        Err(error) => Some(error.clone()),
        Ok(value) if value.is_wholly_known() => None,
        Ok(_) => {
            let detail = "It has const = true, so make its value only from variables and locals.";
            Some(Diagnostic::error("Variable is not constant", detail).at(variable.span))
        }
    };
    constants.filter_map(problem).collect()
}

/// The static values of a call's arguments, as far as the module can use them: in the sources of
/// its own calls, in a provider's `for_each`, or as constants.
fn static_arguments(call: &ModuleCall, callee: &Module, scope: &StaticScope) -> StaticVariables {
    let uses_any =
        !callee.calls.is_empty() || callee.providers.values().any(|it| it.for_each.is_some());
    let variables = callee.variables.iter().filter(|(_, it)| uses_any || it.is_const == Some(true));
    let value = |variable: &crate::Variable| {
        let given = call.argument(&variable.name).map(|expr| scope.evaluate(expr));
        let given = given.transpose().map_err(|mut errors| errors.swap_remove(0))?;
        variable.accept(given.as_ref(), Some(call.span))
    };
    variables.map(|(name, variable)| (name.clone(), value(variable))).collect()
}
