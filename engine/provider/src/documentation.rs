//! A provider's schemas with their descriptions, for `providers schema`. A plan needs none of the
//! descriptions, so its own messages skip them.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use sluice_engine_syntax::Diagnostic;

use crate::launcher::check;
use crate::{PluginLauncher, wire};

pub struct Documentation {
    protocol: u8,
    pub schemas: Schemas,
    pub identities: BTreeMap<String, Identity>,
}

impl PluginLauncher {
    pub fn document(&self, name: &str, program: &Path) -> Result<Documentation, Diagnostic> {
        let (protocol, schemas, identities): (_, Schemas, Identities) =
            self.fetch_schemas(name, program, Path::new("."))?;
        check(&schemas.diagnostics)?;
        Ok(Documentation { protocol, schemas, identities: identities.by_type })
    }
}

impl Documentation {
    /// Decodes one of the `attributes` of a [`Block`] or a [`NestedObject`].
    pub fn attribute(&self, encoded: &[u8]) -> Option<(Attribute, AttributeDetails)> {
        let details = if self.protocol == 5 {
            let Details5 { is_write_only, deprecation } = Message::decode(encoded).ok()?;
            AttributeDetails { nested: None, is_write_only, deprecation }
        } else {
            Message::decode(encoded).ok()?
        };
        Some((Message::decode(encoded).ok()?, details))
    }
}

#[derive(Clone, Message)]
pub struct Schemas {
    #[prost(message, optional, tag = "1")]
    pub provider: Option<Schema>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub resources: BTreeMap<String, Schema>,
    #[prost(btree_map = "string, message", tag = "3")]
    pub data_sources: BTreeMap<String, Schema>,
    #[prost(message, repeated, tag = "4")]
    diagnostics: Vec<wire::Diagnostic>,
    #[prost(btree_map = "string, message", tag = "7")]
    pub functions: BTreeMap<String, Function>,
    #[prost(btree_map = "string, message", tag = "8")]
    pub ephemeral_resources: BTreeMap<String, Schema>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Schema {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(message, optional, tag = "2")]
    pub block: Option<Block>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Block {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub attributes: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    pub blocks: Vec<NestedBlock>,
    #[prost(string, tag = "4")]
    pub description: String,
    #[prost(bool, tag = "5")]
    pub is_markdown: bool,
    #[prost(bool, tag = "6")]
    pub is_deprecated: bool,
    #[prost(string, tag = "7")]
    pub deprecation: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NestedBlock {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub block: Option<Block>,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
    #[prost(int64, tag = "4")]
    pub min_items: i64,
    #[prost(int64, tag = "5")]
    pub max_items: i64,
}

#[derive(Clone, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub ty: String,
    #[prost(string, tag = "3")]
    pub description: String,
    #[prost(bool, tag = "4")]
    pub is_required: bool,
    #[prost(bool, tag = "5")]
    pub is_optional: bool,
    #[prost(bool, tag = "6")]
    pub is_computed: bool,
    #[prost(bool, tag = "7")]
    pub is_sensitive: bool,
    #[prost(bool, tag = "8")]
    pub is_markdown: bool,
    #[prost(bool, tag = "9")]
    pub is_deprecated: bool,
}

/// The fields of an attribute that the two protocols number differently, as version 6 has them.
#[derive(Clone, Message)]
pub struct AttributeDetails {
    #[prost(message, optional, tag = "10")]
    pub nested: Option<NestedObject>,
    #[prost(bool, tag = "11")]
    pub is_write_only: bool,
    #[prost(string, tag = "12")]
    pub deprecation: String,
}

#[derive(Clone, Message)]
struct Details5 {
    #[prost(bool, tag = "10")]
    is_write_only: bool,
    #[prost(string, tag = "11")]
    deprecation: String,
}

#[derive(Clone, Message)]
pub struct NestedObject {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub attributes: Vec<Bytes>,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(message, repeated, tag = "1")]
    pub parameters: Vec<Parameter>,
    #[prost(message, optional, tag = "2")]
    pub variadic: Option<Parameter>,
    #[prost(message, optional, tag = "3")]
    pub result: Option<Return>,
    #[prost(string, tag = "4")]
    pub summary: String,
    #[prost(string, tag = "5")]
    pub description: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Parameter {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub ty: String,
    #[prost(bool, tag = "3")]
    pub takes_null: bool,
    #[prost(string, tag = "5")]
    pub description: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Return {
    #[prost(string, tag = "1")]
    pub ty: String,
}

#[derive(Clone, Message)]
struct Identities {
    #[prost(btree_map = "string, message", tag = "1")]
    by_type: BTreeMap<String, Identity>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Identity {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<IdentityAttribute>,
}

#[derive(Clone, PartialEq, Message)]
pub struct IdentityAttribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub ty: String,
    #[prost(bool, tag = "3")]
    pub is_required: bool,
    #[prost(bool, tag = "4")]
    pub is_optional: bool,
    #[prost(string, tag = "5")]
    pub description: String,
}
