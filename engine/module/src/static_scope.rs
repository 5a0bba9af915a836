//! What can be evaluated with no provider and no state: variables, locals, paths and the workspace.
//! Resources and modules are unknown.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use sluice_engine_eval::{Diagnostics, FunctionHost, Scope, evaluate};
use sluice_engine_syntax::{Diagnostic, Expr, ExprKind, Span, TraversalStep};
use sluice_engine_value::{Marks, Text, Value};

use crate::Module;
use crate::reference::Reference;

/// The surroundings in which a module is evaluated.
#[derive(Clone, Debug)]
pub struct EvalEnvironment {
    pub host: FunctionHost,
    pub workspace: String,
    pub is_applying: bool,
}

impl EvalEnvironment {
    /// The value of a `path.*` or `terraform.*` reference. Returns `None` for any other reference.
    pub fn value_of(&self, reference: &Reference, module: &Module) -> Option<Value> {
        let clean = |path: &std::path::Path| {
            sluice_engine_eval::functions::clean_path(&path.to_string_lossy())
        };
        Some(match reference {
            Reference::ModulePath => {
                clean(module.dir.strip_prefix(&self.host.dir).unwrap_or(&module.dir)).into()
            }
            Reference::RootPath => ".".into(),
            Reference::WorkingDir => {
                clean(&std::path::absolute(self.host.dir.join(".")).ok()?).into()
            }
            Reference::Workspace => self.workspace.as_str().into(),
            Reference::Applying => Value::from(self.is_applying).marked(Marks::EPHEMERAL),
            _ => return None,
        })
    }
}

/// The scope for expressions that must be evaluated before any provider runs.
pub struct StaticScope<'a> {
    module: &'a Module,
    eval_env: &'a EvalEnvironment,
    variables: BTreeMap<Text, Result<Value, Diagnostic>>,
    /// The locals evaluated so far. The entry of a local is `None` while it is being evaluated.
    locals: RefCell<HashMap<Text, Option<Result<Value, Diagnostic>>>>,
}

impl<'a> StaticScope<'a> {
    /// An error among `variables` is reported only once that variable is used.
    pub fn new(
        module: &'a Module,
        eval_env: &'a EvalEnvironment,
        variables: BTreeMap<Text, Result<Value, Diagnostic>>,
    ) -> Self {
        Self { module, eval_env, variables, locals: RefCell::default() }
    }

    /// Evaluates `expr`. Every reference must be declared, even one that the evaluation never
    /// reaches.
    pub fn evaluate(&self, expr: &Expr) -> Result<Value, Diagnostics> {
        let mut errors = Vec::new();
        expr.visit_uses(&mut Vec::new(), &mut |used| {
            if let ExprKind::Reference(root, steps) = &used.kind {
                errors.extend(self.module.find(root, steps, used.span).err());
            }
        });
        if errors.is_empty() { evaluate(expr, self) } else { Err(errors) }
    }

    fn local(&self, name: &Text, span: Span) -> Result<Value, Diagnostic> {
        if let Some(known) = self.locals.borrow().get(name) {
            return known.clone().unwrap_or_else(|| {
                Err(Diagnostic::error("Cycle", format!("local.{name} depends on itself.")).at(span))
            });
        }
        self.locals.borrow_mut().insert(name.clone(), None);
        let value = self
            .evaluate(&self.module.locals[name].value)
            .map_err(|mut errors| errors.swap_remove(0));
        self.locals.borrow_mut().insert(name.clone(), Some(value.clone()));
        value
    }
}

impl Scope for StaticScope<'_> {
    fn resolve(
        &self,
        root: &str,
        steps: &[TraversalStep],
        span: Span,
    ) -> Result<(Value, usize), Diagnostic> {
        let (reference, taken) = self.module.find(root, steps, span)?;
        let value = match &reference {
            Reference::Variable(name) if self.module.variables[name].is_const == Some(false) => {
                let detail = format!("var.{name} has const = false, so it cannot be used here.");
                Some(Err(Diagnostic::error("Variable is not constant", detail).at(span)))
            }
            Reference::Variable(name) => self.variables.get(name).cloned(),
            Reference::Local(name) => Some(self.local(name, span)),
            Reference::Resource(_) | Reference::Module(_) => Some(Ok(Value::dynamic())),
            other => self.eval_env.value_of(other, self.module).map(Ok),
        };
        let detail = "count, each and self have values only within their own block.";
        Ok((
            value.unwrap_or_else(|| {
                Err(Diagnostic::error("Reference not available", detail).at(span))
            })?,
            taken,
        ))
    }

    fn host(&self) -> Option<&FunctionHost> {
        Some(&self.eval_env.host)
    }
}
