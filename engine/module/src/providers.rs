//! `provider` blocks, and references to them.

use std::fmt;
use std::sync::Arc;

use sluice_engine_syntax::{
    Block, Body, Diagnostic, Expr, ExprKind, Name, Span, StepKind, TraversalStep,
};
use sluice_engine_value::Text;

use crate::reader::{BodyReader, BodySchema};
use crate::settings::{VersionRequirement, check_local_name};
use crate::{Expression, Module};

const PROVIDER: BodySchema = BodySchema {
    attributes: &["alias", "version", "for_each", "count", "depends_on", "source"],
    blocks: &[("_", 0), ("lifecycle", 0), ("locals", 0)],
};

/// The name of a provider configuration within one module: `aws` or `aws.west`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProviderName {
    pub local: Text,
    pub alias: Option<Text>,
}

impl fmt::Display for ProviderName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.local.fmt(f)?;
        match &self.alias {
            Some(alias) => write!(f, ".{alias}"),
            None => Ok(()),
        }
    }
}

impl ProviderName {
    /// Reads a provider reference, and the key in brackets that may follow its alias.
    pub(crate) fn read(reader: &mut BodyReader, expr: &Expr) -> Option<(Self, Option<Expr>)> {
        let parts = match reader.unquote(expr).kind {
            ExprKind::Reference(local, steps) => match &steps[..] {
                [] => Some((local, None, None)),
                [TraversalStep { kind: StepKind::Attribute(alias), .. }] => {
                    Some((local, Some(alias.clone()), None))
                }
                [
                    TraversalStep { kind: StepKind::Attribute(alias), .. },
                    TraversalStep { kind: StepKind::Index(key), .. },
                ] => Some((local, Some(alias.clone()), Some(key.clone()))),
                _ => None,
            },
            _ => None,
        };
        let invalid = || {
            Diagnostic::error(
                "Invalid provider reference",
                "It must be a provider's name, perhaps with an alias, as in aws.west.",
            )
            .at(expr.span)
        };
        reader.ok(parts.ok_or_else(invalid)).map(|(local, alias, key)| (Self { local, alias }, key))
    }
}

#[derive(Debug)]
pub struct ProviderConfig {
    pub name: ProviderName,
    pub span: Span,
    pub version: Option<VersionRequirement>,
    pub for_each: Option<Expression>,
    pub body: Arc<Body>,
}

impl ProviderConfig {
    pub(crate) fn read(reader: &mut BodyReader, block: &Block) -> Self {
        let (own, rest) = reader.split(&block.body, &PROVIDER);
        check_local_name(reader, &block.labels[0]);
        reader.reserved(&own, &["count", "depends_on", "source", "lifecycle", "locals"]);
        let alias = reader.text(&own, "alias");
        match (&alias, own.expr("alias"), own.get("for_each")) {
            (Some(text), Some(expr), _) => {
                reader.check_name(&Name { text: text.clone(), span: expr.span })
            }
            (_, None, Some(for_each)) => reader.error(
                "Alias required",
                for_each.name.span,
                "A provider with for_each needs an alias.",
            ),
            _ => {}
        }
        if let Some(version) = own.get("version") {
            reader.diagnostics.push(
                Diagnostic::warning(
                    "Version in a provider block is deprecated",
                    "Move it to required_providers.",
                )
                .at(version.name.span),
            );
        }
        Self {
            name: ProviderName { local: block.labels[0].text.clone(), alias },
            span: block.header(),
            version: own
                .expr("version")
                .and_then(|expr| VersionRequirement::of_provider(reader, expr)),
            for_each: own.expr("for_each").cloned(),
            body: reader.unescaped(&own, rest).into(),
        }
    }
}

/// Checks that a provider is named with a key exactly if its block has `for_each`.
pub(crate) fn check_instance_keys(module: &Module, reader: &mut BodyReader) {
    let resources = module.resources.values().map(|it| (&it.provider, &it.provider_key, it.span));
    let passed = module.calls.values().flat_map(|call| {
        call.providers.iter().flatten().map(|(_, outer, key)| (outer, key, call.span))
    });
    for (name, key, span) in resources.chain(passed) {
        let has_for_each = module.providers.get(name).is_some_and(|it| it.for_each.is_some());
        match key {
            None if has_for_each => {
                let detail =
                    format!("{name} has for_each, so name one instance, as in {name}[each.key].");
                reader.error("Missing provider instance key", span, detail);
            }
            Some(key) if !has_for_each => {
                let detail = format!("{name} has no for_each in this module. Remove the key.");
                reader.error("Unexpected provider instance key", key.span, detail);
            }
            _ => {}
        }
    }
}
