//! The [`Provider`] that calls a plugin process over gRPC.

use std::sync::Arc;

use prost::Message;
use sluice_engine_module::address::Mode;
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{Error, Value};
use tokio::runtime::Handle;

use crate::convert::{
    collect_diagnostics, decode, decode_identity, encode, encode_for_provider, encode_identity,
    lease, path, raw,
};
use crate::process::PluginProcess;
use crate::{
    CallLog, CallSubject, ChangeRequest, ChangeResponse, EphemeralLease, FunctionSignature,
    ImportTarget, MoveSource, Provider, ProviderDiagnostics, ProviderObject, ProviderSchema,
    ResourceType, StoredAttributes, wire,
};

const CAPABILITIES: Option<wire::ClientCapabilities> =
    Some(wire::ClientCapabilities { takes_write_only: true });

pub(crate) fn failure(summary: &str, name: &str, why: &str) -> Diagnostic {
    Diagnostic::error(summary, format!("{name}: {why}\n\nSet TF_LOG=debug to see its log."))
}

/// The gRPC path of a method. `names` are its names in protocol versions 5 and 6.
pub(crate) fn method(process: &PluginProcess, names: [&str; 2]) -> String {
    format!("/tfplugin{}.Provider/{}", process.protocol, names[usize::from(process.protocol - 5)])
}

pub struct PluginClient {
    name: String,
    process: PluginProcess,
    provider_schema: Arc<ProviderSchema>,
    runtime: Handle,
    engine_version: &'static str,
    calls: Arc<CallLog>,
}

impl Drop for PluginClient {
    fn drop(&mut self) {
        self.runtime.block_on(self.process.shut_down());
    }
}

impl PluginClient {
    pub(crate) fn new(
        name: &str,
        process: PluginProcess,
        provider_schema: Arc<ProviderSchema>,
        runtime: Handle,
        engine_version: &'static str,
        calls: Arc<CallLog>,
    ) -> Self {
        Self { name: name.to_owned(), process, provider_schema, runtime, engine_version, calls }
    }

    fn call_method<B: Message + Default + 'static>(
        &self,
        names: [&str; 2],
        kind: &str,
        request: impl Message + 'static,
        reported: &mut ProviderDiagnostics,
    ) -> Option<B> {
        let call = self.process.call(method(&self.process, names), request);
        let response =
            self.calls.time([&self.name, names[1], kind], || self.runtime.block_on(call));
        let name = format!("{}, in {}", self.name, names[1]);
        response
            .map_err(|why| reported.push(failure("The provider failed", &name, &why).into()))
            .ok()
    }

    fn check_fit<T>(
        &self,
        decoded: sluice_engine_value::Result<T>,
        reported: &mut ProviderDiagnostics,
    ) -> Option<T> {
        let summary = "The provider's answer does not fit its schema";
        decoded
            .map_err(|why| reported.push(failure(summary, &self.name, &why.to_string()).into()))
            .ok()
    }

    fn decode_response(
        &self,
        written: Option<wire::DynamicValue>,
        resource_type: &ResourceType,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Value> {
        self.check_fit(decode(written, &resource_type.block.ty), reported)
    }

    fn object(
        &self,
        state: Option<wire::DynamicValue>,
        private: Vec<u8>,
        identity: Option<wire::ResourceIdentityData>,
        resource_type: &ResourceType,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ProviderObject> {
        let value = self.decode_response(state, resource_type, reported)?;
        // An object that an apply has made must reach the state, even with a broken identity.
        let identity = self.check_fit(decode_identity(identity, resource_type), reported).flatten();
        Some(ProviderObject { value, private, identity })
    }

    fn call_for_object(
        &self,
        name: &str,
        resource_type: &ResourceType,
        request: impl Message + 'static,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ProviderObject> {
        let wire::ObjectResponse { state, diagnostics, private, identity } =
            self.call_method([name; 2], &resource_type.name, request, reported)?;
        collect_diagnostics(&diagnostics, reported)?;
        self.object(state, private, identity, resource_type, reported)
    }

    fn meta(
        &self,
        subject: &CallSubject,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Option<wire::DynamicValue>> {
        let Some(block) = &self.provider_schema.meta else { return Some(None) };
        encode_for_provider(subject.meta.as_ref().unwrap_or(&block.null()), &block.ty, reported)
    }

    fn change(
        &self,
        subject: &CallSubject,
        values: ChangeRequest,
        reported: &mut ProviderDiagnostics,
    ) -> Option<wire::ApplyResourceChangeRequest> {
        let ty = &subject.resource_type.block.ty;
        Some(wire::ApplyResourceChangeRequest {
            kind: subject.resource_type.name.to_string(),
            prior: encode_for_provider(values.prior, ty, reported)?,
            next: encode_for_provider(values.next, ty, reported)?,
            config: encode_for_provider(values.config, ty, reported)?,
            private: values.private.to_vec(),
            meta: self.meta(subject, reported)?,
            identity: encode_identity(values.identity, &subject.resource_type, reported)?,
        })
    }
}

impl Provider for PluginClient {
    fn configure(&self, config: &Value, reported: &mut ProviderDiagnostics) -> Option<()> {
        let request = wire::ConfigureProviderRequest {
            engine_version: self.engine_version.to_owned(),
            config: encode_for_provider(config, &self.provider_schema.own.block.ty, reported)?,
            capabilities: CAPABILITIES,
        };
        let response: wire::DiagnosticsResponse =
            self.call_method(["Configure", "ConfigureProvider"], "", request, reported)?;
        collect_diagnostics(&response.diagnostics, reported)
    }

    fn validate(
        &self,
        resource_type: &ResourceType,
        config: &Value,
        reported: &mut ProviderDiagnostics,
    ) -> Option<()> {
        let config = encode_for_provider(config, &resource_type.block.ty, reported)?;
        let (names, capabilities) = match resource_type.mode {
            Some(Mode::Data) => (["ValidateDataSourceConfig", "ValidateDataResourceConfig"], None),
            Some(Mode::Ephemeral) => (["ValidateEphemeralResourceConfig"; 2], None),
            Some(Mode::Managed) => {
                (["ValidateResourceTypeConfig", "ValidateResourceConfig"], CAPABILITIES)
            }
            None => {
                let names = ["PrepareProviderConfig", "ValidateProviderConfig"];
                let response: wire::StateResponse = self.call_method(
                    names,
                    "",
                    wire::ValidateProviderConfigRequest { config },
                    reported,
                )?;
                return collect_diagnostics(&response.diagnostics, reported);
            }
        };
        let request = wire::ResourceConfigRequest {
            kind: resource_type.name.to_string(),
            config,
            capabilities,
        };
        collect_diagnostics(
            &self
                .call_method::<wire::DiagnosticsResponse>(
                    names,
                    &resource_type.name,
                    request,
                    reported,
                )?
                .diagnostics,
            reported,
        )
    }

    fn upgrade(
        &self,
        resource_type: &ResourceType,
        from: u64,
        old: StoredAttributes,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Value> {
        let request = wire::UpgradeResourceStateRequest {
            kind: resource_type.name.to_string(),
            version: from as i64,
            state: raw(old),
        };
        let response: wire::StateResponse =
            self.call_method(["UpgradeResourceState"; 2], &resource_type.name, request, reported)?;
        collect_diagnostics(&response.diagnostics, reported)?;
        self.decode_response(response.state, resource_type, reported)
    }

    fn read(
        &self,
        subject: &CallSubject,
        object: &ProviderObject,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ProviderObject> {
        let request = wire::ReadResourceRequest {
            kind: subject.resource_type.name.to_string(),
            state: encode_for_provider(&object.value, &subject.resource_type.block.ty, reported)?,
            private: object.private.clone(),
            meta: self.meta(subject, reported)?,
            capabilities: CAPABILITIES,
            identity: encode_identity(object.identity.as_ref(), &subject.resource_type, reported)?,
        };
        self.call_for_object("ReadResource", &subject.resource_type, request, reported)
    }

    fn plan(
        &self,
        subject: &CallSubject,
        values: ChangeRequest,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ChangeResponse> {
        if values.next.is_null() && !self.provider_schema.capabilities.plans_destroy {
            let object = ProviderObject {
                value: values.next.clone(),
                private: values.private.to_vec(),
                identity: None,
            };
            return Some(ChangeResponse { object, requires_replace: Vec::new(), is_legacy: false });
        }
        let wire::ApplyResourceChangeRequest { kind, prior, next, config, private, meta, identity } =
            self.change(subject, values, reported)?;
        let request = wire::PlanResourceChangeRequest {
            kind,
            prior,
            next,
            config,
            private,
            meta,
            capabilities: CAPABILITIES,
            identity,
        };
        let response: wire::PlanResourceChangeResponse = self.call_method(
            ["PlanResourceChange"; 2],
            &subject.resource_type.name,
            request,
            reported,
        )?;
        collect_diagnostics(&response.diagnostics, reported)?;
        let wire::PlanResourceChangeResponse { state, private, identity, .. } = response;
        Some(ChangeResponse {
            object: self.object(state, private, identity, &subject.resource_type, reported)?,
            requires_replace: response.requires_replace.iter().map(path).collect(),
            is_legacy: response.is_legacy,
        })
    }

    fn apply(
        &self,
        subject: &CallSubject,
        values: ChangeRequest,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ChangeResponse> {
        let request = self.change(subject, values, reported)?;
        let response: wire::ApplyResourceChangeResponse = self.call_method(
            ["ApplyResourceChange"; 2],
            &subject.resource_type.name,
            request,
            reported,
        )?;
        collect_diagnostics(&response.diagnostics, reported);
        let wire::ApplyResourceChangeResponse { state, private, identity, .. } = response;
        let object = self.object(state, private, identity, &subject.resource_type, reported)?;
        Some(ChangeResponse { object, requires_replace: Vec::new(), is_legacy: response.is_legacy })
    }

    fn import(
        &self,
        resource_type: &ResourceType,
        target: &ImportTarget,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Vec<ProviderObject>> {
        let (id, identity) = match target {
            ImportTarget::Id(id) => (id.clone(), None),
            ImportTarget::Identity(identity) => (String::new(), Some(identity)),
        };
        let request = wire::ImportResourceStateRequest {
            kind: resource_type.name.to_string(),
            id,
            capabilities: CAPABILITIES,
            identity: encode_identity(identity, resource_type, reported)?,
        };
        let response: wire::ImportResourceStateResponse =
            self.call_method(["ImportResourceState"; 2], &resource_type.name, request, reported)?;
        collect_diagnostics(&response.diagnostics, reported)?;
        let object = |imported: wire::ImportedResource| {
            if *imported.kind != *resource_type.name {
                return Some(resource_type.block.null().into());
            }
            self.object(
                imported.state,
                imported.private,
                imported.identity,
                resource_type,
                reported,
            )
        };
        response.objects.into_iter().map(object).collect()
    }

    fn move_state(
        &self,
        resource_type: &ResourceType,
        origin: MoveSource,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ProviderObject> {
        if !self.provider_schema.capabilities.moves_state {
            let detail = format!("{} cannot take over a {}.", self.name, origin.kind);
            reported.push(Diagnostic::error("Unsupported move between types", detail).into());
            return None;
        }
        let request = wire::MoveResourceStateRequest {
            provider: origin.provider,
            from_kind: origin.kind.to_owned(),
            version: origin.version as i64,
            state: raw(origin.stored),
            kind: resource_type.name.to_string(),
            private: origin.private.to_vec(),
        };
        self.call_for_object("MoveResourceState", resource_type, request, reported)
    }

    fn read_data(
        &self,
        subject: &CallSubject,
        config: &Value,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Value> {
        let request = wire::ReadDataSourceRequest {
            kind: subject.resource_type.name.to_string(),
            config: encode_for_provider(config, &subject.resource_type.block.ty, reported)?,
            meta: self.meta(subject, reported)?,
            capabilities: CAPABILITIES,
        };
        let response: wire::StateResponse = self.call_method(
            ["ReadDataSource"; 2],
            &subject.resource_type.name,
            request,
            reported,
        )?;
        collect_diagnostics(&response.diagnostics, reported)?;
        self.decode_response(response.state, &subject.resource_type, reported)
    }

    fn call(
        &self,
        function: &FunctionSignature,
        arguments: &[Value],
    ) -> sluice_engine_value::Result<Value> {
        let parameters = function.parameters.iter().chain(function.rest.iter().cycle());
        let arguments = arguments
            .iter()
            .zip(parameters)
            .map(|(argument, parameter)| encode(argument, &parameter.ty));
        let arguments = arguments.collect::<Result<_, _>>()?;
        let request = wire::CallFunctionRequest { name: function.name.clone(), arguments };
        let call = self.process.call(method(&self.process, ["CallFunction"; 2]), request);
        let response: wire::CallFunctionResponse =
            self.runtime.block_on(call).map_err(Error::refusal)?;
        match response.error {
            Some(error) => Err(Error::new(error.text)),
            None => decode(response.result, &function.result),
        }
    }

    fn upgrade_identity(
        &self,
        resource_type: &ResourceType,
        from: u64,
        json: &str,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Value> {
        let request = wire::UpgradeResourceStateRequest {
            kind: resource_type.name.to_string(),
            version: from as i64,
            state: raw(StoredAttributes::Json(json)),
        };
        let response: wire::UpgradeResourceIdentityResponse = self.call_method(
            ["UpgradeResourceIdentity"; 2],
            &resource_type.name,
            request,
            reported,
        )?;
        collect_diagnostics(&response.diagnostics, reported)?;
        self.check_fit(decode_identity(response.identity, resource_type), reported)?
    }

    fn open(
        &self,
        resource_type: &ResourceType,
        config: &Value,
        reported: &mut ProviderDiagnostics,
    ) -> Option<(Value, EphemeralLease)> {
        let request = wire::ResourceConfigRequest {
            kind: resource_type.name.to_string(),
            config: encode_for_provider(config, &resource_type.block.ty, reported)?,
            capabilities: CAPABILITIES,
        };
        let response: wire::OpenEphemeralResourceResponse =
            self.call_method(["OpenEphemeralResource"; 2], &resource_type.name, request, reported)?;
        collect_diagnostics(&response.diagnostics, reported)?;
        let value = self.decode_response(response.result, resource_type, reported)?;
        Some((value, lease(response.private, response.renew_at)))
    }

    fn renew(
        &self,
        resource_type: &ResourceType,
        old: &EphemeralLease,
        reported: &mut ProviderDiagnostics,
    ) -> Option<EphemeralLease> {
        let kind = &resource_type.name;
        let request =
            wire::EphemeralResourceRequest { kind: kind.to_string(), private: old.private.clone() };
        let response: wire::RenewEphemeralResourceResponse =
            self.call_method(["RenewEphemeralResource"; 2], kind, request, reported)?;
        collect_diagnostics(&response.diagnostics, reported)?;
        Some(lease(response.private, response.renew_at))
    }

    fn close(
        &self,
        resource_type: &ResourceType,
        lease: &EphemeralLease,
        reported: &mut ProviderDiagnostics,
    ) {
        let kind = &resource_type.name;
        let request = wire::EphemeralResourceRequest {
            kind: kind.to_string(),
            private: lease.private.clone(),
        };
        let response: Option<wire::DiagnosticsResponse> =
            self.call_method(["CloseEphemeralResource"; 2], kind, request, reported);
        collect_diagnostics(&response.unwrap_or_default().diagnostics, reported);
    }

    fn interrupt(&self) {
        self.call_method::<()>(["Stop", "StopProvider"], "", (), &mut Vec::new());
    }
}
