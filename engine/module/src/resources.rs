//! `resource`, `data` and `ephemeral` blocks.

use std::sync::Arc;

use sluice_engine_syntax::{
    Block, Body, Diagnostic, Expr, ExprKind, Span, StepKind, TraversalStep,
};
use sluice_engine_value::{Path, PathStep, Text};

use crate::ProviderName;
use crate::Provisioner;
use crate::address::{Mode, ResourceName};
use crate::reader::{BodyReader, BodySchema};
use crate::reference::Reference;
use crate::{Condition, Expression};

const ARGUMENTS: &[&str] = &["count", "for_each", "provider", "depends_on"];
const MANAGED: BodySchema = BodySchema {
    attributes: ARGUMENTS,
    blocks: &[("locals", 0), ("lifecycle", 0), ("connection", 0), ("provisioner", 1), ("_", 0)],
};
const DATA: BodySchema =
    BodySchema { attributes: ARGUMENTS, blocks: &[("locals", 0), ("lifecycle", 0), ("_", 0)] };
const CONDITIONS: &[(&str, usize)] = &[("precondition", 0), ("postcondition", 0)];
const LIFECYCLE: BodySchema = BodySchema {
    attributes: &[
        "create_before_destroy",
        "prevent_destroy",
        "destroy",
        "ignore_changes",
        "replace_triggered_by",
        "enabled",
    ],
    blocks: CONDITIONS,
};
const DATA_LIFECYCLE: BodySchema = BodySchema { attributes: &["enabled"], blocks: CONDITIONS };

#[derive(Clone, Debug)]
pub enum Repetition {
    Once,
    Count(Expression),
    ForEach(Expression),
    Enabled(Expression),
}

impl Repetition {
    pub(crate) fn read(reader: &mut BodyReader, body: &Body, lifecycle: &Body) -> Self {
        let ways: [(_, fn(_) -> _); 3] = [
            (body.get("count"), Self::Count),
            (body.get("for_each"), Self::ForEach),
            (lifecycle.get("enabled"), Self::Enabled),
        ];
        let mut given = ways.into_iter().filter_map(|(attribute, way)| Some((attribute?, way)));
        let first = given.next();
        if let Some((second, _)) = given.next() {
            reader.error(
                "Invalid combination of arguments",
                second.name.span,
                "Only one of count, for_each and enabled may be set.",
            );
        }
        first.map_or(Self::Once, |(attribute, way)| way(attribute.value.clone()))
    }

    pub fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Once => None,
            Self::Count(expr) | Self::ForEach(expr) | Self::Enabled(expr) => Some(expr),
        }
    }
}

#[derive(Debug)]
pub struct Resource {
    pub name: ResourceName,
    pub span: Span,
    /// The arguments and blocks that the provider defines.
    pub body: Arc<Body>,
    pub repetition: Repetition,
    pub provider: ProviderName,
    /// Selects the provider's instance, if the provider block has `for_each`.
    pub provider_key: Option<Expr>,
    pub depends_on: Vec<Expr>,
    pub lifecycle: Lifecycle,
    pub connection: Option<Arc<Body>>,
    pub provisioners: Vec<Provisioner>,
    /// The name of the `check` block that holds this data source, if any.
    pub check: Option<Text>,
}

#[derive(Debug, Default)]
pub struct Lifecycle {
    pub create_before_destroy: Option<bool>,
    pub prevent_destroy: Option<Expression>,
    /// Set by `destroy = false`: an object is forgotten where it would be destroyed.
    pub skip_destroy: bool,
    pub ignored: IgnoreChanges,
    pub replace_triggered_by: Vec<Expr>,
    pub preconditions: Vec<Condition>,
    pub postconditions: Vec<Condition>,
}

#[derive(Debug, Default)]
pub enum IgnoreChanges {
    #[default]
    Nothing,
    Paths(Vec<(Path, Span)>),
    All,
}

fn is_static(steps: &[TraversalStep]) -> bool {
    steps.iter().all(|step| {
        matches!(
            &step.kind,
            StepKind::Attribute(_) | StepKind::Index(Expr { kind: ExprKind::Literal(_), .. })
        )
    })
}

pub(crate) fn depends_on(reader: &mut BodyReader, body: &Body) -> Vec<Expr> {
    let mut items = reader.list(body, "depends_on");
    for item in items.extract_if(
        ..,
        |item| !matches!(&item.kind, ExprKind::Reference(_, steps) if is_static(steps)),
    ) {
        reader.error(
            "Invalid depends_on reference",
            item.span,
            "It must name a resource or a module, with nothing to compute.",
        );
    }
    items
}

impl Resource {
    pub(crate) fn read(reader: &mut BodyReader, block: &Block, mode: Mode) -> Self {
        for label in &block.labels {
            reader.check_name(label);
        }
        let [kind, name] = [0, 1].map(|at| block.labels[at].text.clone());
        let (own, rest) =
            reader.split(&block.body, if mode == Mode::Data { &DATA } else { &MANAGED });
        reader.reserved(
            &own,
            if mode == Mode::Ephemeral {
                &["locals", "connection", "provisioner"]
            } else {
                &["locals"]
            },
        );
        let lifecycle = reader
            .at_most_one(&own, "lifecycle")
            .map(|lifecycle| {
                reader.only(
                    &lifecycle.body,
                    if mode == Mode::Managed { &LIFECYCLE } else { &DATA_LIFECYCLE },
                )
            })
            .unwrap_or_default();
        let name = ResourceName { mode, kind, name };
        let implied = ProviderName { local: name.implied_provider().into(), alias: None };
        let (provider, provider_key) = own
            .expr("provider")
            .and_then(|expr| ProviderName::read(reader, expr))
            .unwrap_or((implied, None));
        Self {
            name,
            span: block.header(),
            body: reader.unescaped(&own, rest).into(),
            repetition: Repetition::read(reader, &own, &lifecycle),
            provider,
            provider_key,
            depends_on: depends_on(reader, &own),
            lifecycle: Lifecycle::read(reader, &lifecycle),
            connection: reader
                .at_most_one(&own, "connection")
                .map(|connection| connection.body.clone()),
            provisioners: Provisioner::all(reader, &own),
            check: None,
        }
    }
}

impl Lifecycle {
    fn read(reader: &mut BodyReader, body: &Body) -> Self {
        let replace_triggered_by = reader.list(body, "replace_triggered_by");
        for trigger in &replace_triggered_by {
            let mut used = Vec::new();
            trigger.visit_uses(&mut Vec::new(), &mut |expr| {
                used.push(if let ExprKind::Reference(root, steps) = &expr.kind {
                    Reference::parse(root, steps, expr.span).ok()
                } else {
                    None
                })
            });
            let is_resource = matches!(trigger.kind, ExprKind::Reference(..))
                && matches!(used.first(), Some(Some((Reference::Resource(_), _))));
            if !is_resource
                || !used[1..].iter().all(|reference| {
                    matches!(reference, Some((Reference::CountIndex | Reference::EachKey, _)))
                })
            {
                reader.error(
                    "Invalid replace_triggered_by expression",
                    trigger.span,
                    "It must name a resource or one of its attributes. A key may use \
                     count.index or each.key.",
                );
            }
        }
        Self {
            create_before_destroy: reader.flag(body, "create_before_destroy"),
            prevent_destroy: body.expr("prevent_destroy").cloned(),
            skip_destroy: reader.flag(body, "destroy") == Some(false),
            ignored: IgnoreChanges::read(reader, body),
            replace_triggered_by,
            preconditions: Condition::all(reader, body, "precondition"),
            postconditions: Condition::all(reader, body, "postcondition"),
        }
    }
}

impl IgnoreChanges {
    fn read(reader: &mut BodyReader, body: &Body) -> Self {
        match body.expr("ignore_changes") {
            None => return Self::Nothing,
            Some(expr) if expr.keyword().as_deref() == Some("all") => return Self::All,
            Some(_) => {}
        }
        let path = |item: Expr| match &item.kind {
            ExprKind::Reference(root, steps) if is_static(steps) => {
                let steps = steps.iter().filter_map(|step| match &step.kind {
                    StepKind::Index(Expr { kind: ExprKind::Literal(key), .. }) => {
                        Some(PathStep::Index(key.clone()))
                    }
                    _ => step.attribute().map(PathStep::from),
                });
                Ok((Path([root.into()].into_iter().chain(steps).collect()), item.span))
            }
            _ => Err(Diagnostic::error(
                "Invalid ignore_changes item",
                "It must name an argument, such as tags[\"owner\"]. For all of them, write \
                 ignore_changes = all.",
            )
            .at(item.span)),
        };
        Self::Paths(
            reader
                .list(body, "ignore_changes")
                .into_iter()
                .filter_map(|item| reader.ok(path(item)))
                .collect(),
        )
    }
}
