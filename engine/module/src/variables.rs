//! `variable` blocks.

use sluice_engine_eval::{Constraint, Diagnostics, Scope};
use sluice_engine_syntax::{Block, Body, Diagnostic, Expr, ExprKind, Span};
use sluice_engine_value::{Error, Marks, Text, Type, Value};

use crate::Condition;
use crate::calls::MODULE;
use crate::reader::{BodyReader, BodySchema};

const VARIABLE: BodySchema = BodySchema {
    attributes: &[
        "description",
        "default",
        "type",
        "sensitive",
        "ephemeral",
        "deprecated",
        "nullable",
        "const",
    ],
    blocks: &[("validation", 0)],
};

#[derive(Debug)]
pub struct Variable {
    pub name: Text,
    pub span: Span,
    pub description: Option<Text>,
    pub constraint: Constraint,
    /// Whether text from the command line or the environment is the value itself, and not an
    /// expression.
    pub takes_plain_text: bool,
    pub default: Option<Value>,
    pub marks: Marks,
    pub is_nullable: bool,
    /// `const`: whether the value must, or may not, be used before any provider runs.
    pub is_const: Option<bool>,
    pub deprecation: Option<Text>,
    pub validations: Vec<Condition>,
}

pub(crate) fn marks(reader: &mut BodyReader, body: &Body) -> Marks {
    let all = [("sensitive", Marks::SENSITIVE), ("ephemeral", Marks::EPHEMERAL)];
    all.into_iter()
        .filter(|(name, _)| reader.flag(body, name) == Some(true))
        .map(|(_, mark)| mark)
        .collect()
}

pub(crate) fn deprecation(reader: &mut BodyReader, body: &Body) -> Option<Text> {
    let message = reader.text(body, "deprecated")?;
    let span = body.expr("deprecated")?.span;
    if message.trim().is_empty() {
        reader.error("Invalid deprecation", span, "Say what to use instead.");
    }
    Some(message)
}

fn constraint(expr: &Expr) -> Result<Constraint, Diagnostics> {
    match expr.keyword().as_deref() {
        Some("list") => Ok(Type::list(Type::Dynamic).into()),
        Some("map") => Ok(Type::map(Type::Dynamic).into()),
        _ => Constraint::parse(&expr.unquoted()),
    }
}

impl Variable {
    pub(crate) fn read(reader: &mut BodyReader, block: &Block) -> Self {
        let name = &block.labels[0];
        let body = reader.only(&block.body, &VARIABLE);
        reader.check_name(name);
        if MODULE.attributes.contains(&&**name) || MODULE.labels(name).is_some() {
            reader.error(
                "Invalid variable name",
                name.span,
                format!("{:?} has a meaning of its own in a module block.", name.text),
            );
        }
        let written = body
            .expr("type")
            .and_then(|ty| constraint(ty).map_err(|errors| reader.diagnostics.extend(errors)).ok());
        let mut variable = Self {
            name: name.text.clone(),
            span: block.header(),
            description: reader.text(&body, "description"),
            takes_plain_text: written
                .as_ref()
                .is_none_or(|constraint| constraint.ty.is_primitive()),
            constraint: written.unwrap_or(Type::Dynamic.into()),
            default: None,
            marks: marks(reader, &body),
            is_nullable: reader.flag(&body, "nullable").unwrap_or(true),
            is_const: reader.flag(&body, "const"),
            deprecation: deprecation(reader, &body),
            validations: Condition::all(reader, &body, "validation"),
        };
        if let Some((default, expr)) =
            body.expr("default").and_then(|expr| Some((reader.value(expr)?, expr)))
        {
            let default = if default.is_null() && !variable.is_nullable {
                Err(Error::new("the variable is not nullable"))
            } else {
                variable.constraint.apply(&default)
            };
            variable.default = reader.ok(default.map_err(|why| {
                Diagnostic::caused("Invalid default value for variable", &why).at(expr.span)
            }));
        }
        for test in variable.validations.iter().map(|validation| &validation.test) {
            let mut is_own = matches!(test.kind, ExprKind::Invalid(_));
            test.visit_uses(&mut Vec::new(), &mut |used| {
                if let ExprKind::Reference(root, steps) = &used.kind
                    && &**root == "var"
                {
                    is_own |= steps.first().and_then(|step| step.attribute()) == Some(&name.text);
                }
            });
            if !is_own {
                reader.error(
                    "Invalid variable validation condition",
                    test.span,
                    format!("It must refer to var.{name}."),
                );
            }
        }
        variable
    }

    /// The variable's value within its module, from the value that the caller gave, if any. `span`
    /// is where that was written.
    pub fn accept(&self, given: Option<&Value>, span: Option<Span>) -> Result<Value, Diagnostic> {
        let invalid = |why: Error| {
            let path = if self.marks.is_empty() { why.path.to_string() } else { String::new() };
            let why = Error {
                message: format!(
                    "the value for var.{}{path} does not fit: {}",
                    self.name, why.message
                ),
                path: Default::default(),
                ..why
            };
            Diagnostic::caused("Invalid value for input variable", &why)
                .at(span.unwrap_or(self.span))
        };
        let value =
            match (given.filter(|given| self.is_nullable || !given.is_null()), &self.default) {
                (Some(given), _)
                    if given.deep_marks().without(self.marks).has(Marks::EPHEMERAL) =>
                {
                    Err(Error::new("it is ephemeral, and the variable is not"))
                }
                (Some(given), _) => self.constraint.apply(given),
                (None, Some(default)) => Ok(default.clone()),
                (None, None) if given.is_some() => {
                    Err(Error::new("it is null, and the variable is not nullable"))
                }
                (None, None) => {
                    let detail = format!(
                        "The variable {:?} has no default. Give it a value, as with -var or a \
                         .tfvars file.",
                        self.name
                    );
                    return Err(Diagnostic::error("No value for required variable", detail)
                        .at(span.unwrap_or(self.span)));
                }
            };
        Ok(value.map_err(invalid)?.marked(self.marks))
    }

    /// Checks the variable's validations. In `scope`, the variable must have `value`.
    pub fn validate(&self, value: &Value, scope: &dyn Scope) -> Diagnostics {
        let explain = |message: String| {
            if value.ty().is_primitive() && value.marks().is_empty() {
                format!("{message}\n\nvar.{} is {value}", self.name)
            } else {
                message
            }
        };
        let failures =
            self.validations.iter().flat_map(|validation| match validation.check(scope) {
                Ok(Some(Err(message))) => vec![
                    Diagnostic::error("Invalid value for variable", explain(message))
                        .at(validation.test.span),
                ],
                other => other.err().unwrap_or_default(),
            });
        failures.collect()
    }
}
