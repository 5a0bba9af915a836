//! A provider's schemas. A provider may have thousands and a project uses a few, so each is decoded
//! on first use.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use prost::Message;
use sluice_engine_eval::functions::Parameter;
use sluice_engine_module::address::Mode;
use sluice_engine_schema::{BlockSchema, Field, NestedSchema, Nesting};
use sluice_engine_value::json::decode_type;
use sluice_engine_value::{Error, Result, Text, Type, fail, limits};

use crate::wire;

/// The schema of a resource type of any mode, or of a provider's own block.
#[derive(Debug)]
pub struct ResourceType {
    /// The resource mode, or `None` for a provider's own block.
    pub mode: Option<Mode>,
    pub name: Text,
    pub version: u64,
    pub block: BlockSchema,
    pub identity: Option<IdentitySchema>,
}

/// The attributes by which a provider tells one object of a type from another. Those that an import
/// must give are required.
#[derive(Debug)]
pub struct IdentitySchema {
    pub version: u64,
    pub block: BlockSchema,
}

#[derive(Clone)]
pub struct FunctionSignature {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub rest: Option<Parameter>,
    pub result: Type,
}

type LazySchema = (Bytes, OnceLock<Result<Arc<ResourceType>>>);

/// All schemas of one provider: its own block, its resource types, its data sources and its
/// functions.
pub struct ProviderSchema {
    pub own: Arc<ResourceType>,
    pub meta: Option<BlockSchema>,
    kinds: HashMap<(Mode, Text), LazySchema>,
    identities: HashMap<String, Bytes>,
    functions: HashMap<String, FunctionSignature>,
    protocol: u8,
    pub(crate) capabilities: wire::ServerCapabilities,
}

fn decode_error(why: prost::DecodeError) -> Error {
    Error::new(why)
}

impl ProviderSchema {
    /// The schema of a provider that runs within the engine.
    pub fn of(kinds: Vec<ResourceType>, functions: Vec<FunctionSignature>) -> Self {
        let entry = |kind: ResourceType| {
            let key = (kind.mode.unwrap_or(Mode::Managed), kind.name.clone());
            (key, (Bytes::new(), OnceLock::from(Ok(Arc::new(kind)))))
        };
        Self {
            own: ResourceType {
                mode: None,
                name: "".into(),
                version: 0,
                block: BlockSchema::new([]),
                identity: None,
            }
            .into(),
            meta: None,
            kinds: kinds.into_iter().map(entry).collect(),
            identities: HashMap::new(),
            functions: functions
                .into_iter()
                .map(|function| (function.name.clone(), function))
                .collect(),
            protocol: 6,
            capabilities: wire::ServerCapabilities::default(),
        }
    }

    /// Reads what [`crate::PluginLauncher::describe`] returns: the protocol version in one byte,
    /// and then the provider's response.
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let Some(&protocol @ (5 | 6)) = bytes.first() else { fail!("the protocol is not 5 or 6") };
        let all = wire::GetProviderSchemaResponse::decode(Bytes::from(bytes).slice(1..))
            .map_err(decode_error)?;
        let entries = [
            (Mode::Managed, all.resources),
            (Mode::Data, all.data_sources),
            (Mode::Ephemeral, all.ephemeral_resources),
        ];
        let kinds = entries.into_iter().flat_map(|(mode, entries)| {
            entries
                .into_iter()
                .map(move |entry| ((mode, entry.name.into()), (entry.encoded, OnceLock::new())))
        });
        let functions =
            all.functions.into_iter().map(|entry| Ok((entry.name.clone(), signature(entry)?)));
        let meta = (!all.meta.is_empty()).then(|| kind(protocol, None, "", &all.meta));
        Ok(Self {
            own: kind(protocol, None, "", &all.provider)?.into(),
            meta: meta.transpose()?.map(|meta| meta.block),
            kinds: kinds.collect(),
            identities: all.identities.into_iter().map(|it| (it.name, it.encoded)).collect(),
            functions: functions.collect::<Result<_>>()?,
            protocol,
            capabilities: all.capabilities.unwrap_or_default(),
        })
    }

    pub fn resource_type(&self, mode: Mode, name: &Text) -> Option<Result<Arc<ResourceType>>> {
        let (encoded, decoded) = self.kinds.get(&(mode, name.clone()))?;
        let decode = || {
            let identity = self.identities.get(&**name).filter(|_| mode == Mode::Managed);
            let identity = identity.map(identity_schema).transpose()?;
            Ok(Arc::new(ResourceType {
                identity,
                ..kind(self.protocol, Some(mode), name, encoded)?
            }))
        };
        Some(decoded.get_or_init(decode).clone())
    }

    pub fn has_type(&self, mode: Mode, name: &Text) -> bool {
        self.kinds.contains_key(&(mode, name.clone()))
    }

    pub fn names(&self, mode: Mode) -> impl Iterator<Item = &Text> {
        self.kinds.keys().filter(move |(own, _)| *own == mode).map(|(_, name)| name)
    }

    pub fn function(&self, name: &str) -> Option<&FunctionSignature> {
        self.functions.get(name)
    }
}

fn signature(entry: wire::MapEntry) -> Result<FunctionSignature> {
    let function = wire::Function::decode(entry.encoded).map_err(decode_error)?;
    let parameter = |parameter: &wire::Parameter| {
        Ok(Parameter {
            takes_null: parameter.takes_null,
            takes_unknown: parameter.takes_unknown,
            takes_untyped: parameter.takes_null || parameter.takes_unknown,
            ..Parameter::of(decode_type(&parameter.ty)?)
        })
    };
    Ok(FunctionSignature {
        name: entry.name,
        parameters: function.parameters.iter().map(parameter).collect::<Result<_>>()?,
        rest: function.variadic.as_ref().map(parameter).transpose()?,
        result: decode_type(&function.result.unwrap_or_default().ty)?,
    })
}

fn kind(protocol: u8, mode: Option<Mode>, name: &str, encoded: &Bytes) -> Result<ResourceType> {
    let schema = wire::Schema::decode(encoded.clone()).map_err(decode_error)?;
    let block = block(protocol, schema.block.unwrap_or_default(), 0)?;
    // A data source is always read again and never upgraded, so its version does not matter.
    let version = if mode == Some(Mode::Data) { 0 } else { schema.version as u64 };
    Ok(ResourceType { mode, name: name.into(), version, block, identity: None })
}

fn identity_schema(encoded: &Bytes) -> Result<IdentitySchema> {
    let schema = wire::ResourceIdentitySchema::decode(encoded.clone()).map_err(decode_error)?;
    let field = |attribute: &wire::IdentityAttribute| {
        let is_required = attribute.is_required_for_import;
        let field = Field::optional(&attribute.name, decode_type(&attribute.ty)?);
        Ok(Field { is_required, is_optional: !is_required, ..field })
    };
    let fields = schema.attributes.iter().map(field).collect::<Result<Vec<_>>>()?;
    Ok(IdentitySchema { version: schema.version as u64, block: BlockSchema::new(fields) })
}

fn nesting(number: i32) -> Result<Nesting> {
    let all = [Nesting::Single, Nesting::List, Nesting::Set, Nesting::Map, Nesting::Group];
    let found = (1..).zip(all).find(|&(own, _)| own == number);
    found
        .map(|(_, nesting)| nesting)
        .ok_or_else(|| Error::new(format!("{number} is no way to nest")))
}

fn block(protocol: u8, written: wire::Block, depth: usize) -> Result<BlockSchema> {
    if depth > limits::NESTING / 4 {
        fail!("the schema is nested too deeply");
    }
    let attributes =
        written.attributes.into_iter().map(|encoded| attribute(protocol, encoded, depth));
    let blocks = written.blocks.into_iter().map(|written| {
        let most = usize::try_from(written.max_items).ok().filter(|most| *most > 0);
        let is_deprecated = written.block.as_ref().is_some_and(|block| block.is_deprecated);
        let nested = NestedSchema {
            nesting: nesting(written.nesting)?,
            block: block(protocol, written.block.unwrap_or_default(), depth + 1)?,
            repeats: Some(written.min_items.max(0) as usize..=most.unwrap_or(usize::MAX)),
        };
        Ok(Field { is_deprecated, ..Field::nested(&written.name, nested) })
    });
    attributes.chain(blocks).collect::<Result<Vec<_>>>().map(BlockSchema::new)
}

fn attribute(protocol: u8, encoded: Bytes, depth: usize) -> Result<Field> {
    let common = wire::Attribute::decode(encoded.clone()).map_err(decode_error)?;
    let (nested, is_write_only) = match protocol {
        5 => wire::Attribute5::decode(encoded).map(|attribute| (None, attribute.is_write_only)),
        _ => wire::Attribute6::decode(encoded)
            .map(|attribute| (attribute.nested, attribute.is_write_only)),
    }
    .map_err(decode_error)?;
    let field = match nested {
        Some(object) => {
            let inner = wire::Block { attributes: object.attributes, ..Default::default() };
            let nesting = nesting(object.nesting)?;
            let block = block(protocol, inner, depth + 1)?;
            Field::nested(&common.name, NestedSchema { nesting, block, repeats: None })
        }
        None => Field::optional(&common.name, decode_type(&common.ty)?),
    };
    Ok(Field {
        is_required: common.is_required,
        is_optional: common.is_optional,
        is_computed: common.is_computed,
        is_sensitive: common.is_sensitive,
        is_write_only,
        is_deprecated: common.is_deprecated,
        ..field
    })
}
