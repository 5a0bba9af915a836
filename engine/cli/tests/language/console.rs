//! A console with no state and no providers, which runs within the test.

use std::collections::BTreeMap;
use std::path::Path;

use sluice_engine_eval::{Diagnostics, FunctionHost};
use sluice_engine_module::inputs::{self, VariableArgument};
use sluice_engine_module::{EvalEnvironment, Module, StaticScope};
use sluice_engine_syntax::{Diagnostic, Sources};
use sluice_engine_value::{Text, Value};

/// A root module with its variables. A variable that has no value is unknown.
pub struct Console {
    module: Module,
    eval_env: EvalEnvironment,
    variables: BTreeMap<Text, Result<Value, Diagnostic>>,
}

impl Console {
    pub fn open(
        dir: &Path,
        environment: Vec<(String, String)>,
        arguments: &[VariableArgument],
        sources: &mut Sources,
    ) -> (Self, Diagnostics) {
        let setting = |name: &str| {
            environment.iter().find(|(key, _)| *key == name).map(|(_, value)| value.clone())
        };
        let chosen = || std::fs::read_to_string(dir.join(".terraform/environment")).ok();
        let workspace = setting("TF_WORKSPACE")
            .or_else(chosen)
            .map_or("default".to_owned(), |name| name.trim().to_owned());
        let eval_env = EvalEnvironment {
            host: FunctionHost {
                dir: dir.to_owned(),
                home: setting("HOME").map(Into::into),
                ..FunctionHost::default()
            },
            workspace,
            is_applying: false,
        };
        let (module, mut diagnostics) = Module::load(dir, sources);
        let mut console = Self { module, eval_env, variables: BTreeMap::new() };
        if diagnostics.iter().any(Diagnostic::is_error) {
            return (console, diagnostics);
        }
        let (inputs, more) = inputs::collect(&console.module, environment, arguments, sources);
        diagnostics.extend(more);
        for (name, variable) in &console.module.variables {
            let value = match inputs.get(name) {
                Some((given, span)) => variable.accept(Some(given), *span),
                None => {
                    variable.accept(variable.default.is_none().then(Value::dynamic).as_ref(), None)
                }
            };
            diagnostics.extend(value.as_ref().err().cloned());
            console.variables.insert(name.clone(), value);
        }
        if !diagnostics.iter().any(Diagnostic::is_error) {
            let scope = console.scope();
            let values = console.variables.values().flatten();
            for (variable, value) in console.module.variables.values().zip(values) {
                diagnostics.extend(variable.validate(value, &scope));
            }
        }
        (console, diagnostics)
    }

    pub fn scope(&self) -> StaticScope<'_> {
        StaticScope::new(&self.module, &self.eval_env, self.variables.clone())
    }
}

pub fn answer(
    line: &str,
    scope: &StaticScope,
    sources: &mut Sources,
) -> Result<String, Diagnostics> {
    sluice_engine_cli::console::answer(line, |expr| scope.evaluate(expr), sources)
}
