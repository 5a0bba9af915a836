//! Calling a provider about one resource instance.

mod calls;
mod identity;
mod plan_change;

use std::sync::Arc;

pub use plan_change::ForcedReplacement;
use sluice_engine_module::address::Instance;
use sluice_engine_module::{Removed, Resource};
use sluice_engine_provider::{
    CallSubject, ChangeRequest, Provider, ProviderDiagnostic, ProviderDiagnostics, ResourceType,
};
use sluice_engine_schema::BlockSchema;
use sluice_engine_state::{ObjectAddress, ProviderAddress, StateObject};
use sluice_engine_syntax::{Body, Diagnostic, Span};
use sluice_engine_value::Value;

use crate::graph::DeclaredResource;
use crate::object::{InstanceObject, stored_value};
use crate::walk::{EvalScope, WalkContext};
use crate::{ChangeAction, EngineResult, OperationControl, ProgressEvent, ResourceChange};

/// An operation on one resource instance, with the provider and the schema that it needs.
#[derive(Clone)]
pub struct InstanceOp<'a> {
    pub control: &'a OperationControl,
    pub object_address: ObjectAddress,
    /// The resource block, or `None` if the configuration no longer has it.
    pub block: Option<&'a Resource>,
    pub address: Arc<ProviderAddress>,
    pub subject: CallSubject,
    pub provider: Arc<dyn Provider>,
}

/// Gives each of a provider's diagnostics its position in the block's body and the address of
/// `subject`. Warnings go to `control`, and errors are returned.
pub fn report_diagnostics(
    reported: ProviderDiagnostics,
    position: Option<(&Body, Span)>,
    subject: &dyn ToString,
    control: &OperationControl,
) -> EngineResult {
    let mut errors = Vec::new();
    for ProviderDiagnostic { mut diagnostic, path } in reported {
        diagnostic.span =
            position.map(|(body, whole)| BlockSchema::locate(body, &path).unwrap_or(whole));
        diagnostic.address = Some(subject.to_string());
        if diagnostic.is_error() { errors.push(diagnostic) } else { control.warn(diagnostic) }
    }
    crate::fail_if_any(errors)
}

impl<'a> InstanceOp<'a> {
    /// An operation on an instance of `declared`, with the provider instance at `address`.
    pub fn declared(
        context: &WalkContext<'a>,
        declared: &DeclaredResource<'a>,
        address: &Arc<ProviderAddress>,
        object_address: ObjectAddress,
    ) -> EngineResult<Self> {
        let mut subject = declared.subject.clone();
        if declared.provider.source.is_built_in() {
            subject.meta = Some(crate::builtin::remote_state_name(&object_address.instance));
        }
        let provider = context.pool.get(address)?;
        Ok(Self {
            control: context.control,
            object_address,
            block: Some(declared.block),
            address: address.clone(),
            subject,
            provider,
        })
    }

    /// An operation on the instance that `scope` is in, with the provider instance that it picks.
    pub fn in_scope(
        scope: EvalScope<'a>,
        declared: &DeclaredResource<'a>,
        instance: &Instance,
    ) -> EngineResult<Self> {
        Self::declared(scope.walk, declared, &scope.provider_of(declared)?, instance.clone().into())
    }

    /// An operation on a stored object, which may be an orphan.
    pub fn stored(
        context: &WalkContext<'a>,
        address: &Arc<ProviderAddress>,
        object_address: ObjectAddress,
    ) -> EngineResult<Self> {
        if let Some(declared) = context.graph.declared(&object_address.instance) {
            return Self::declared(context, declared, address, object_address);
        }
        let resource_type = context
            .project
            .providers
            .resource_type(&address.source, &object_address.instance.resource)?;
        let subject = CallSubject { resource_type, meta: None };
        let provider = context.pool.get(address)?;
        Ok(Self {
            control: context.control,
            object_address,
            block: None,
            address: address.clone(),
            subject,
            provider,
        })
    }

    pub fn resource_type(&self) -> &ResourceType {
        &self.subject.resource_type
    }

    /// Whether the resource block has `destroy = false`.
    pub fn has_skip_destroy(&self) -> bool {
        self.block.is_some_and(|block| block.lifecycle.skip_destroy)
    }

    pub fn report(&self, event: ProgressEvent, object: Option<&Value>) {
        self.control.report(&self.object_address, event, object);
    }

    pub fn error(&self, summary: &str, detail: impl Into<String>) -> Diagnostic {
        let mut error = Diagnostic::error(summary, detail);
        error.span = self.block.map(|block| block.span);
        error.address = Some(self.object_address.to_string());
        error
    }

    pub fn unknown_config_error(&self) -> Vec<Diagnostic> {
        let detail = "Something that it refers to was not applied. Plan again.";
        self.error("Configuration contains unknown value", detail).into()
    }

    /// An error that says that the provider has broken the protocol.
    pub fn provider_bug(&self, summary: &str, why: &sluice_engine_value::Error) -> Diagnostic {
        let position =
            if why.path.is_empty() { String::new() } else { format!("At {}, ", why.path) };
        self.error(
            summary,
            format!(
                "{position}{}. This is a bug in {}: report it there.",
                why.message, self.address.source
            ),
        )
    }

    /// Calls the provider. A call can have both a response and errors, so both are returned.
    pub fn try_call_provider<T>(
        &self,
        call: impl FnOnce(&dyn Provider, &mut ProviderDiagnostics) -> Option<T>,
    ) -> (Option<T>, EngineResult) {
        let mut reported = Vec::new();
        let response = call(&*self.provider, &mut reported);
        (
            response,
            report_diagnostics(
                reported,
                self.block.map(|block| (&*block.body, block.span)),
                &self.object_address,
                self.control,
            ),
        )
    }

    pub fn call_provider<T>(
        &self,
        call: impl FnOnce(&dyn Provider, &mut ProviderDiagnostics) -> Option<T>,
    ) -> EngineResult<T> {
        let (response, outcome) = self.try_call_provider(call);
        outcome.and_then(|()| {
            response.ok_or_else(|| self.error("The provider failed", "It gave no reason.").into())
        })
    }

    pub fn change(&self, action: ChangeAction, before: Value, after: Value) -> ResourceChange {
        let provider = self.address.clone();
        let resource_type = self.subject.resource_type.clone();
        ResourceChange {
            provider,
            resource_type,
            action,
            reason: None,
            before,
            after,
            replace_paths: Vec::new(),
            private: Vec::new(),
            importing: None,
            before_identity: None,
            after_identity: None,
        }
    }

    pub fn record(&self, object: &InstanceObject) -> EngineResult<Arc<StateObject>> {
        Ok(object
            .record(&self.address, self.resource_type())
            .map_err(|why| self.provider_bug("The object cannot be stored", &why))?)
    }

    pub fn decode(&self, record: &StateObject) -> EngineResult<InstanceObject> {
        let value = stored_value(record, self.resource_type())
            .map_err(|why| self.error("Unreadable object in the state", format!("{why}.")))?;
        Ok(InstanceObject::of(record, value))
    }

    pub fn plan_delete(&self, object: &InstanceObject) -> EngineResult<ResourceChange> {
        let prior = object.value.unmarked_deep();
        let null = self.resource_type().block.null();
        let before_identity = self.identity_of(object);
        let request = ChangeRequest {
            prior: &prior,
            next: &null,
            config: &null,
            private: &object.private,
            identity: before_identity.as_ref(),
        };
        let planned = self
            .call_provider(|provider, reported| provider.plan(&self.subject, request, reported))?
            .object;
        if !planned.value.is_null() {
            return Err(self
                .provider_bug(
                    "Provider produced invalid plan",
                    &sluice_engine_value::Error::new("it plans to keep what is to be destroyed"),
                )
                .into());
        }
        Ok(ResourceChange {
            private: planned.private,
            before_identity,
            after_identity: planned.identity,
            ..self.change(ChangeAction::Delete, object.value.clone(), null)
        })
    }

    /// Plans to delete the object, or to forget it if its resource has or had `destroy = false`. A
    /// `removed` block has the last word.
    pub fn plan_removal(
        &self,
        object: &InstanceObject,
        removed: Option<&Removed>,
    ) -> EngineResult<ResourceChange> {
        let reason = if self.has_skip_destroy() {
            Some("forgot_because_lifecycle_destroy_in_config")
        } else {
            object.skip_destroy.then_some("forgot_because_lifecycle_destroy_in_state")
        };
        if removed.map_or(reason.is_none(), |removed| removed.destroys) {
            return self.plan_delete(object);
        }
        let null = self.resource_type().block.null();
        Ok(ResourceChange {
            reason,
            before_identity: self.identity_of(object),
            ..self.change(ChangeAction::Forget, object.value.clone(), null)
        })
    }
}
