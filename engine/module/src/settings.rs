//! The `terraform` and `language` blocks.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use sluice_engine_syntax::{
    Attribute, Block, Body, Diagnostic, Expr, ExprKind, Name, Sources, Span, did_you_mean,
};
use sluice_engine_value::Text;
use sluice_engine_versions::Constraints;

use crate::ProviderName;
use crate::provider_source::{ProviderSource, is_source_part};
use crate::reader::{BodyReader, BodySchema};

pub(crate) const TERRAFORM: BodySchema = BodySchema {
    attributes: &["required_version", "experiments", "language"],
    blocks: &[
        ("backend", 1),
        ("cloud", 0),
        ("required_providers", 0),
        ("provider_meta", 1),
        ("encryption", 0),
    ],
};
const LANGUAGE: BodySchema =
    BodySchema { attributes: &["edition", "experiments"], blocks: &[("compatible_with", 0)] };
const ENCRYPTION: BodySchema = BodySchema {
    attributes: &[],
    blocks: &[
        ("key_provider", 2),
        ("method", 2),
        ("state", 0),
        ("plan", 0),
        ("remote_state_data_sources", 0),
    ],
};

#[derive(Debug, Default)]
pub struct TerraformSettings {
    /// The constraints on OpenTofu's version. A `required_version` in a `.tf` file is not among them,
    /// since OpenTofu takes that to be about Terraform.
    pub versions: Vec<VersionRequirement>,
    /// The required providers, by local name.
    pub providers: BTreeMap<Text, RequiredProvider>,
    pub backend: Option<BackendBlock>,
    pub provider_meta: Vec<Block>,
    /// The `encryption` blocks, of which later ones override earlier ones.
    pub encryption: Vec<Block>,
}

/// A `backend` block. A `cloud` block counts as a backend of the kind "cloud".
#[derive(Debug)]
pub struct BackendBlock {
    pub kind: Text,
    pub span: Span,
    pub body: Arc<Body>,
}

/// Version constraints, and where they were written.
#[derive(Clone, Debug)]
pub struct VersionRequirement {
    pub constraints: Constraints,
    pub text: Text,
    pub span: Span,
}

impl VersionRequirement {
    fn read(
        reader: &mut BodyReader,
        expr: &Expr,
        parse: fn(&str) -> Option<Constraints>,
    ) -> Option<Self> {
        let text = reader.text_of(expr)?;
        let invalid = || {
            Diagnostic::error(
                "Invalid version constraint",
                "Write it like \">= 1.2, < 2.0\" or \"~> 1.2\".",
            )
            .at(expr.span)
        };
        Some(Self {
            constraints: reader.ok(parse(&text).ok_or_else(invalid))?,
            text,
            span: expr.span,
        })
    }

    pub(crate) fn of_provider(reader: &mut BodyReader, expr: &Expr) -> Option<Self> {
        Self::read(reader, expr, Constraints::parse_for_provider)
    }
}

#[derive(Debug)]
pub struct RequiredProvider {
    pub span: Span,
    pub source: ProviderSource,
    pub version: Option<VersionRequirement>,
    /// The provider configurations that the calling module must pass.
    pub aliases: Vec<ProviderName>,
}

pub(crate) fn check_local_name(reader: &mut BodyReader, name: &Name) {
    if !is_source_part(name) || name.to_lowercase() != **name {
        reader.error(
            "Invalid provider local name",
            name.span,
            "It may hold only small letters, digits, and single dashes between them.",
        );
    }
}

/// Reports repeated `required_providers` and `provider_meta` blocks in the ordinary files. An
/// override file may repeat them.
pub(crate) fn check_repeats(reader: &mut BodyReader, blocks: &[Block]) {
    let mut seen = HashSet::new();
    for outer in blocks.iter().filter(|block| &*block.kind == "terraform") {
        let body = outer.body.with_blocks(|kind| TERRAFORM.labels(kind), &mut Vec::new());
        for block in body.blocks_of("required_providers").chain(body.blocks_of("provider_meta")) {
            if !seen.insert(block.labels.first().map(|label| label.text.clone())) {
                let detail =
                    format!("This module has such a {} block already. Join the two.", block.kind);
                reader.error("Duplicate block", block.header(), detail);
            }
        }
    }
}

/// Checks the arguments that are kept for later editions of the language.
fn check_edition(reader: &mut BodyReader, body: &Body, argument: &str, only: &str) {
    for experiment in reader.list(body, "experiments") {
        reader.error(
            "Unknown experiment",
            experiment.span,
            "No experiment is under way. Remove this.",
        );
    }
    if let Some(edition) = body.expr(argument).filter(|it| it.keyword().as_deref() != Some(only)) {
        reader.error(
            "Unsupported language edition",
            edition.span,
            format!("The only one is {only}."),
        );
    }
}

impl TerraformSettings {
    pub(crate) fn add_language(&mut self, reader: &mut BodyReader, block: &Block) {
        let body = reader.only(&block.body, &LANGUAGE);
        check_edition(reader, &body, "edition", "tofu2024");
        // Any other argument in it is for other software.
        let required =
            reader.at_most_one(&body, "compatible_with").and_then(|it| it.body.expr("opentofu"));
        self.versions.extend(
            required.and_then(|expr| VersionRequirement::read(reader, expr, Constraints::parse)),
        );
    }

    pub(crate) fn add(&mut self, reader: &mut BodyReader, block: &Block, sources: &Sources) {
        let body = reader.only(&block.body, &TERRAFORM);
        let file = sources.get(block.header().file).map_or("", |file| &file.name);
        let is_for_opentofu = file.ends_with(".tofu") || file.ends_with(".tofu.json");
        let required = body.expr("required_version").filter(|_| is_for_opentofu);
        self.versions.extend(
            required.and_then(|expr| VersionRequirement::read(reader, expr, Constraints::parse)),
        );
        check_edition(reader, &body, "language", "TF2021");
        for inner in body.blocks {
            match &*inner.kind {
                "required_providers" => reader
                    .attributes(&inner.body)
                    .iter()
                    .for_each(|entry| self.require(reader, entry)),
                "provider_meta" => {
                    check_local_name(reader, &inner.labels[0]);
                    for argument in reader.attributes(&inner.body) {
                        reader.value(&argument.value);
                    }
                    self.provider_meta.push(inner);
                }
                "encryption" => {
                    reader.only(&inner.body, &ENCRYPTION);
                    self.encryption.push(inner);
                }
                _ if self.backend.is_some() => reader.error(
                    "Duplicate backend",
                    inner.header(),
                    "A module may have one backend or cloud block.",
                ),
                _ => {
                    self.backend = Some(BackendBlock {
                        kind: inner.labels.first().unwrap_or(&inner.kind).text.clone(),
                        span: inner.header(),
                        body: inner.body,
                    })
                }
            }
        }
    }

    fn require(&mut self, reader: &mut BodyReader, Attribute { name, value, .. }: &Attribute) {
        const KEYS: [&str; 3] = ["source", "version", "configuration_aliases"];
        check_local_name(reader, name);
        let mut requirement = RequiredProvider {
            span: name.span,
            source: ProviderSource::implied(name),
            version: None,
            aliases: Vec::new(),
        };
        let entries = if let ExprKind::Object(entries) = &value.kind {
            &entries[..]
        } else {
            requirement.version = VersionRequirement::of_provider(reader, value);
            &[]
        };
        for (key, value) in entries {
            match (key.as_text().map_or("", |key| key), &value.kind) {
                ("version", _) => {
                    requirement.version = VersionRequirement::of_provider(reader, value)
                }
                ("source", _) => {
                    match reader.text_of(value).map(|text| ProviderSource::parse(&text)) {
                        Some(Some(source)) => requirement.source = source,
                        Some(None) => reader.error(
                            "Invalid provider source",
                            value.span,
                            "Write it like \"hashicorp/aws\", perhaps after a host, and with no \
                             \"terraform-provider-\".",
                        ),
                        None => {}
                    }
                }
                ("configuration_aliases", ExprKind::Tuple(items)) => {
                    for (alias, item) in items
                        .iter()
                        .filter_map(|item| Some((ProviderName::read(reader, item)?.0, item)))
                        .collect::<Vec<_>>()
                    {
                        if alias.local != name.text {
                            reader.error(
                                "Invalid configuration alias",
                                item.span,
                                format!("It must start with {name}."),
                            );
                        }
                        requirement.aliases.push(alias);
                    }
                }
                (other, _) => reader.error(
                    "Invalid provider requirement",
                    key.span,
                    format!(
                        "It takes source, version, and a list as configuration_aliases.{}",
                        did_you_mean(other, KEYS)
                    ),
                ),
            }
        }
        if self.providers.insert(name.text.clone(), requirement).is_some() {
            reader.error(
                "Duplicate required provider",
                name.span,
                format!("{name} is required already."),
            );
        }
    }
}
