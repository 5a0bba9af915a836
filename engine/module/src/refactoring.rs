//! `moved`, `import` and `removed` blocks.

use sluice_engine_syntax::{Block, Body, Diagnostic, Expr, Span};

use crate::Expression;
use crate::ProviderName;
use crate::Provisioner;
use crate::address::{Address, Key, Mode};
use crate::reader::{BodyReader, BodySchema};

const MOVED: BodySchema = BodySchema { attributes: &["from", "to"], blocks: &[] };
const IMPORT: BodySchema =
    BodySchema { attributes: &["provider", "id", "identity", "to", "for_each"], blocks: &[] };
const REMOVED: BodySchema =
    BodySchema { attributes: &["from"], blocks: &[("lifecycle", 0), ("provisioner", 1)] };
const REMOVED_LIFECYCLE: BodySchema = BodySchema { attributes: &["destroy"], blocks: &[] };

fn address(reader: &mut BodyReader, block: &Block, body: &Body, name: &str) -> Option<Address> {
    let expr = reader.required(block, body, name);
    body.get(name).and_then(|_| reader.ok(Address::parse(&expr.unquoted())))
}

fn is_managed(address: &Address) -> bool {
    address.resource.as_ref().is_none_or(|(name, _)| name.mode == Mode::Managed)
}

#[derive(Debug)]
pub struct Moved {
    pub span: Span,
    pub from: Address,
    pub to: Address,
}

impl Moved {
    pub(crate) fn read(reader: &mut BodyReader, block: &Block) -> Option<Self> {
        let body = reader.only(&block.body, &MOVED);
        let (from, to) =
            address(reader, block, &body, "from").zip(address(reader, block, &body, "to"))?;
        if from.resource.is_some() != to.resource.is_some() {
            reader.error(
                "Invalid moved addresses",
                block.header(),
                "Both must be resources, or both modules.",
            );
        }
        Some(Self { span: block.header(), from, to })
    }
}

#[derive(Debug)]
pub struct Import {
    pub span: Span,
    /// The target address, whose keys may be expressions.
    pub to: Expr,
    /// The target address without its keys.
    pub resource: Address,
    /// The `id`, or else the `identity`.
    pub object: Expression,
    pub is_by_identity: bool,
    pub for_each: Option<Expression>,
    pub provider: Option<ProviderName>,
}

impl Import {
    /// The local name of the provider that the block names or implies.
    pub fn provider_local_name(&self) -> Option<&str> {
        match &self.provider {
            Some(provider) => Some(&provider.local),
            None => Some(self.resource.resource.as_ref()?.0.implied_provider()),
        }
    }

    pub(crate) fn read(reader: &mut BodyReader, block: &Block) -> Option<Self> {
        let body = reader.only(&block.body, &IMPORT);
        let identity = body.expr("identity");
        if let Some((identity, _)) = identity.zip(body.get("id")) {
            reader.error("Invalid import", identity.span, "Give id or identity, and not both.");
        }
        let object = identity.cloned().unwrap_or_else(|| reader.required(block, &body, "id"));
        let to = reader.required(block, &body, "to").unquoted();
        let resource = Address::parse_with(&to, &mut |_| Ok(Key::None)).and_then(|address| {
            if address.resource.is_some() && is_managed(&address) {
                Ok(address)
            } else {
                Err(Diagnostic::error(
                    "Invalid import address",
                    "Only a resource block can be imported into.",
                )
                .at(to.span))
            }
        });
        let provider = body
            .expr("provider")
            .and_then(|expr| ProviderName::read(reader, expr))
            .map(|(name, _)| name);
        let resource = body.get("to").and_then(|_| reader.ok(resource))?;
        Some(Self {
            span: block.header(),
            to,
            resource,
            object,
            is_by_identity: identity.is_some(),
            for_each: body.expr("for_each").cloned(),
            provider,
        })
    }
}

#[derive(Debug)]
pub struct Removed {
    pub span: Span,
    pub from: Address,
    pub destroys: bool,
    pub provisioners: Vec<Provisioner>,
}

impl Removed {
    pub(crate) fn read(reader: &mut BodyReader, block: &Block) -> Option<Self> {
        let body = reader.only(&block.body, &REMOVED);
        let span = block.header();
        let from = address(reader, block, &body, "from")?;
        if from.has_keys() || !is_managed(&from) {
            reader.error(
                "Invalid removed address",
                span,
                "It must name a module or a resource block, with no keys.",
            );
        }
        let lifecycle = reader
            .at_most_one(&body, "lifecycle")
            .map(|lifecycle| reader.only(&lifecycle.body, &REMOVED_LIFECYCLE))
            .unwrap_or_default();
        let destroys = reader.flag(&lifecycle, "destroy");
        let provisioners = Provisioner::all(reader, &body);
        for provisioner in provisioners
            .iter()
            .filter(|provisioner| !provisioner.is_on_destroy || from.resource.is_none())
        {
            reader.error(
                "Invalid provisioner",
                provisioner.span,
                "Here it must be for a resource, and have when = destroy.",
            );
        }
        Some(Self { span, from, destroys: destroys.unwrap_or(false), provisioners })
    }
}
