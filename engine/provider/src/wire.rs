//! The messages of the plugin protocol, with the fields that the engine uses. In those fields,
//! versions 5 and 6 differ only within [`Attribute`].
//!
//! The messages are written by hand because the protocol's `.proto` files are under MPL-2.0, which
//! this project's licence policy does not accept.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

#[derive(Clone, Message)]
pub struct DynamicValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub msgpack: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub json: Bytes,
}

#[derive(Clone, Message)]
pub struct Diagnostic {
    #[prost(int32, tag = "1")]
    pub severity: i32,
    #[prost(string, tag = "2")]
    pub summary: String,
    #[prost(string, tag = "3")]
    pub detail: String,
    #[prost(message, optional, tag = "4")]
    pub attribute: Option<AttributePath>,
}

#[derive(Clone, Message)]
pub struct AttributePath {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<AttributePathStep>,
}

#[derive(Clone, Message)]
pub struct AttributePathStep {
    #[prost(string, optional, tag = "1")]
    pub attribute: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub key: Option<String>,
    #[prost(int64, optional, tag = "3")]
    pub index: Option<i64>,
}

#[derive(Clone, Message)]
pub struct RawState {
    #[prost(bytes = "vec", tag = "1")]
    pub json: Vec<u8>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub flatmap: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub struct GetProviderSchemaResponse {
    #[prost(bytes = "bytes", tag = "1")]
    pub provider: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub resources: Vec<MapEntry>,
    #[prost(message, repeated, tag = "3")]
    pub data_sources: Vec<MapEntry>,
    #[prost(message, repeated, tag = "4")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(bytes = "bytes", tag = "5")]
    pub meta: Bytes,
    #[prost(message, optional, tag = "6")]
    pub capabilities: Option<ServerCapabilities>,
    #[prost(message, repeated, tag = "7")]
    pub functions: Vec<MapEntry>,
    #[prost(message, repeated, tag = "8")]
    pub ephemeral_resources: Vec<MapEntry>,
    /// The protocol has no such field. It keeps the answer to another call in the same cache entry.
    #[prost(message, repeated, tag = "1000")]
    pub identities: Vec<MapEntry>,
}

/// An entry of a map whose values are decoded only when they are used.
#[derive(Clone, Message)]
pub struct MapEntry {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub encoded: Bytes,
}

#[derive(Clone, Message)]
pub struct Schema {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(message, optional, tag = "2")]
    pub block: Option<Block>,
}

#[derive(Clone, Message)]
pub struct Block {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub attributes: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    pub blocks: Vec<NestedBlock>,
    #[prost(bool, tag = "6")]
    pub is_deprecated: bool,
}

#[derive(Clone, Message)]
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
    #[prost(bool, tag = "4")]
    pub is_required: bool,
    #[prost(bool, tag = "5")]
    pub is_optional: bool,
    #[prost(bool, tag = "6")]
    pub is_computed: bool,
    #[prost(bool, tag = "7")]
    pub is_sensitive: bool,
    #[prost(bool, tag = "9")]
    pub is_deprecated: bool,
}

/// The further fields that an [`Attribute`] has in version 5.
#[derive(Clone, Message)]
pub struct Attribute5 {
    #[prost(bool, tag = "10")]
    pub is_write_only: bool,
}

/// The further fields that an [`Attribute`] has in version 6.
#[derive(Clone, Message)]
pub struct Attribute6 {
    #[prost(message, optional, tag = "10")]
    pub nested: Option<NestedObject>,
    #[prost(bool, tag = "11")]
    pub is_write_only: bool,
}

#[derive(Clone, Message)]
pub struct NestedObject {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub attributes: Vec<Bytes>,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
}

#[derive(Clone, Message)]
pub struct Function {
    #[prost(message, repeated, tag = "1")]
    pub parameters: Vec<Parameter>,
    #[prost(message, optional, tag = "2")]
    pub variadic: Option<Parameter>,
    #[prost(message, optional, tag = "3")]
    pub result: Option<Return>,
}

#[derive(Clone, Message)]
pub struct Parameter {
    #[prost(string, tag = "2")]
    pub ty: String,
    #[prost(bool, tag = "3")]
    pub takes_null: bool,
    #[prost(bool, tag = "4")]
    pub takes_unknown: bool,
}

#[derive(Clone, Message)]
pub struct Return {
    #[prost(string, tag = "1")]
    pub ty: String,
}

#[derive(Clone, Message)]
pub struct ServerCapabilities {
    #[prost(bool, tag = "1")]
    pub plans_destroy: bool,
    #[prost(bool, tag = "2")]
    pub is_schema_optional: bool,
    #[prost(bool, tag = "3")]
    pub moves_state: bool,
}

#[derive(Clone, Message)]
pub struct ClientCapabilities {
    #[prost(bool, tag = "2")]
    pub takes_write_only: bool,
}

#[derive(Clone, Message)]
pub struct DiagnosticsResponse {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Message)]
pub struct ValidateProviderConfigRequest {
    #[prost(message, optional, tag = "1")]
    pub config: Option<DynamicValue>,
}

#[derive(Clone, Message)]
pub struct ConfigureProviderRequest {
    #[prost(string, tag = "1")]
    pub engine_version: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    pub capabilities: Option<ClientCapabilities>,
}

/// The request to validate a resource of any mode, or to open an ephemeral one.
#[derive(Clone, Message)]
pub struct ResourceConfigRequest {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    pub capabilities: Option<ClientCapabilities>,
}

/// The request to upgrade an object, or its identity.
#[derive(Clone, Message)]
pub struct UpgradeResourceStateRequest {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
    #[prost(message, optional, tag = "3")]
    pub state: Option<RawState>,
}

#[derive(Clone, Message)]
pub struct ReadResourceRequest {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub state: Option<DynamicValue>,
    #[prost(bytes = "vec", tag = "3")]
    pub private: Vec<u8>,
    #[prost(message, optional, tag = "4")]
    pub meta: Option<DynamicValue>,
    #[prost(message, optional, tag = "5")]
    pub capabilities: Option<ClientCapabilities>,
    #[prost(message, optional, tag = "6")]
    pub identity: Option<ResourceIdentityData>,
}

#[derive(Clone, Message)]
pub struct ReadDataSourceRequest {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    pub meta: Option<DynamicValue>,
    #[prost(message, optional, tag = "4")]
    pub capabilities: Option<ClientCapabilities>,
}

#[derive(Clone, Message)]
pub struct MoveResourceStateRequest {
    #[prost(string, tag = "1")]
    pub provider: String,
    #[prost(string, tag = "2")]
    pub from_kind: String,
    #[prost(int64, tag = "3")]
    pub version: i64,
    #[prost(message, optional, tag = "4")]
    pub state: Option<RawState>,
    #[prost(string, tag = "5")]
    pub kind: String,
    #[prost(bytes = "vec", tag = "6")]
    pub private: Vec<u8>,
}

/// The response to an upgrade, to a read of a data source, and to a validation of the provider's
/// block.
#[derive(Clone, Message)]
pub struct StateResponse {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
}

/// The response to a read of a resource, and to a move.
#[derive(Clone, Message)]
pub struct ObjectResponse {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(bytes = "vec", tag = "3")]
    pub private: Vec<u8>,
    /// Only a read has this field.
    #[prost(message, optional, tag = "5")]
    pub identity: Option<ResourceIdentityData>,
}

#[derive(Clone, Message)]
pub struct ApplyResourceChangeRequest {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub prior: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    pub next: Option<DynamicValue>,
    #[prost(message, optional, tag = "4")]
    pub config: Option<DynamicValue>,
    #[prost(bytes = "vec", tag = "5")]
    pub private: Vec<u8>,
    #[prost(message, optional, tag = "6")]
    pub meta: Option<DynamicValue>,
    #[prost(message, optional, tag = "7")]
    pub identity: Option<ResourceIdentityData>,
}

#[derive(Clone, Message)]
pub struct PlanResourceChangeRequest {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub prior: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    pub next: Option<DynamicValue>,
    #[prost(message, optional, tag = "4")]
    pub config: Option<DynamicValue>,
    #[prost(bytes = "vec", tag = "5")]
    pub private: Vec<u8>,
    #[prost(message, optional, tag = "6")]
    pub meta: Option<DynamicValue>,
    #[prost(message, optional, tag = "7")]
    pub capabilities: Option<ClientCapabilities>,
    #[prost(message, optional, tag = "8")]
    pub identity: Option<ResourceIdentityData>,
}

#[derive(Clone, Message)]
pub struct PlanResourceChangeResponse {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub requires_replace: Vec<AttributePath>,
    #[prost(bytes = "vec", tag = "3")]
    pub private: Vec<u8>,
    #[prost(message, repeated, tag = "4")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(bool, tag = "5")]
    pub is_legacy: bool,
    #[prost(message, optional, tag = "7")]
    pub identity: Option<ResourceIdentityData>,
}

#[derive(Clone, Message)]
pub struct ApplyResourceChangeResponse {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(bytes = "vec", tag = "2")]
    pub private: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(bool, tag = "4")]
    pub is_legacy: bool,
    #[prost(message, optional, tag = "5")]
    pub identity: Option<ResourceIdentityData>,
}

#[derive(Clone, Message)]
pub struct ResourceIdentityData {
    #[prost(message, optional, tag = "1")]
    pub data: Option<DynamicValue>,
}

#[derive(Clone, Message)]
pub struct GetResourceIdentitySchemasResponse {
    #[prost(message, repeated, tag = "1")]
    pub identities: Vec<MapEntry>,
}

#[derive(Clone, Message)]
pub struct ResourceIdentitySchema {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<IdentityAttribute>,
}

#[derive(Clone, Message)]
pub struct IdentityAttribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub ty: String,
    #[prost(bool, tag = "3")]
    pub is_required_for_import: bool,
}

#[derive(Clone, Message)]
pub struct UpgradeResourceIdentityResponse {
    #[prost(message, optional, tag = "1")]
    pub identity: Option<ResourceIdentityData>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Message)]
pub struct ImportResourceStateRequest {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub id: String,
    #[prost(message, optional, tag = "3")]
    pub capabilities: Option<ClientCapabilities>,
    #[prost(message, optional, tag = "4")]
    pub identity: Option<ResourceIdentityData>,
}

#[derive(Clone, Message)]
pub struct ImportResourceStateResponse {
    #[prost(message, repeated, tag = "1")]
    pub objects: Vec<ImportedResource>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Message)]
pub struct ImportedResource {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, optional, tag = "2")]
    pub state: Option<DynamicValue>,
    #[prost(bytes = "vec", tag = "3")]
    pub private: Vec<u8>,
    #[prost(message, optional, tag = "4")]
    pub identity: Option<ResourceIdentityData>,
}

#[derive(Clone, Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

#[derive(Clone, Message)]
pub struct OpenEphemeralResourceResponse {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(message, optional, tag = "2")]
    pub renew_at: Option<Timestamp>,
    #[prost(message, optional, tag = "3")]
    pub result: Option<DynamicValue>,
    #[prost(bytes = "vec", tag = "4")]
    pub private: Vec<u8>,
}

/// The request to renew an ephemeral resource, or to close it.
#[derive(Clone, Message)]
pub struct EphemeralResourceRequest {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(bytes = "vec", tag = "2")]
    pub private: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct RenewEphemeralResourceResponse {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(message, optional, tag = "2")]
    pub renew_at: Option<Timestamp>,
    #[prost(bytes = "vec", tag = "3")]
    pub private: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct CallFunctionRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub arguments: Vec<DynamicValue>,
}

#[derive(Clone, Message)]
pub struct CallFunctionResponse {
    #[prost(message, optional, tag = "1")]
    pub result: Option<DynamicValue>,
    #[prost(message, optional, tag = "2")]
    pub error: Option<FunctionError>,
}

#[derive(Clone, Message)]
pub struct FunctionError {
    #[prost(string, tag = "1")]
    pub text: String,
}
