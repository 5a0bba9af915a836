//! Works out the values that need no provider: literals, locals, variables and `path.*`.

use std::collections::HashMap;

use crate::hcl::Expr;

/// Locals can refer to each other in a circle, or double at each step.
const STEPS: u32 = 200;
const TEXT_BYTES: usize = 4096;

#[derive(Default)]
pub struct Scope<'a> {
    pub locals: HashMap<&'a str, &'a Expr>,
    pub variables: HashMap<&'a str, &'a Expr>,
    /// `path.module`, from the project's directory.
    pub module_path: Option<String>,
    pub workspace: Option<&'a str>,
    /// The object `each`, in a block with `for_each`.
    pub each: Option<Expr>,
}

impl Scope<'_> {
    pub fn text(&self, expr: &Expr) -> Option<String> {
        self.evaluate(expr, &mut { STEPS })
    }

    /// `expr` with its references worked out, and [`Expr::Other`] for each part that cannot be.
    pub fn literal(&self, expr: &Expr) -> Expr {
        // One entry that takes too many steps does not spoil the others.
        self.expand(expr, &mut { STEPS }, |entry, _| self.nested(entry, &mut { STEPS }))
    }

    fn nested(&self, expr: &Expr, steps: &mut u32) -> Expr {
        self.expand(expr, steps, |entry, steps| self.nested(entry, steps))
    }

    fn expand(
        &self,
        expr: &Expr,
        steps: &mut u32,
        entry: impl Fn(&Expr, &mut u32) -> Expr + Copy,
    ) -> Expr {
        let unknown = Expr::Other(Vec::new());
        let Some(expr) = self.follow(expr, steps) else { return unknown };
        match expr {
            Expr::Null | Expr::Bool(_) => expr.clone(),
            Expr::List(items) => Expr::List(items.iter().map(|item| entry(item, steps)).collect()),
            Expr::Object(fields) => Expr::Object(
                fields.iter().map(|(name, value)| (name.clone(), entry(value, steps))).collect(),
            ),
            Expr::Call(name, args) if matches!(name.as_str(), "toset" | "tomap") => {
                args.first().map_or(unknown, |items| self.expand(items, steps, entry))
            }
            Expr::Call(name, args) if name == "merge" => {
                let mut merged = Vec::new();
                for arg in args {
                    let Expr::Object(fields) = self.expand(arg, steps, entry) else {
                        return unknown;
                    };
                    merged.extend(fields);
                }
                Expr::Object(merged)
            }
            _ => {
                let text = self.evaluate(expr, steps).filter(|text| text.len() <= TEXT_BYTES);
                text.map_or(unknown, Expr::Text)
            }
        }
    }

    fn follow<'s>(&'s self, expr: &'s Expr, steps: &mut u32) -> Option<&'s Expr> {
        *steps = steps.checked_sub(1)?;
        let names = match expr {
            Expr::Reference(names) => names,
            // `"${var.settings}"` is the value itself, of whatever type.
            Expr::Template(parts) if parts.len() == 1 => return self.follow(&parts[0], steps),
            _ => return Some(expr),
        };
        let (value, fields) = match names.as_slice() {
            [root, name, rest @ ..] if root == "local" => (*self.locals.get(name.as_str())?, rest),
            [root, name, rest @ ..] if root == "var" => (*self.variables.get(name.as_str())?, rest),
            [root, rest @ ..] if root == "each" => (self.each.as_ref()?, rest),
            _ => return Some(expr),
        };
        let value = self.follow(value, steps)?;
        fields.iter().try_fold(value, |value, field| self.follow(value.get(field)?, steps))
    }

    fn evaluate(&self, expr: &Expr, steps: &mut u32) -> Option<String> {
        match self.follow(expr, steps)? {
            Expr::Text(text) => (text.len() <= TEXT_BYTES).then(|| text.clone()),
            Expr::Template(parts) => parts.iter().map(|part| self.evaluate(part, steps)).collect(),
            Expr::Reference(names) => match names.join(".").as_str() {
                "path.module" => self.module_path.clone(),
                "path.root" | "path.cwd" => Some(".".to_owned()),
                "terraform.workspace" | "terraform.env" | "tofu.workspace" => {
                    self.workspace.map(str::to_owned)
                }
                _ => None,
            },
            Expr::Call(name, args) => match (name.as_str(), args.as_slice()) {
                ("abspath", [path]) => self.evaluate(path, steps),
                _ => None,
            },
            _ => None,
        }
    }
}
