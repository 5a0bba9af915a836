//! Ephemeral resources. Each is opened when a walk needs it, renewed while the operation runs, and
//! closed at its end. Nothing of it reaches a plan or a state.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use sluice_engine_eval::Diagnostics;
use sluice_engine_module::address::Instance;
use sluice_engine_provider::{EphemeralLease, Provider, ProviderDiagnostics, ResourceType};
use sluice_engine_value::{Error, Marks, Value};

use crate::graph::DeclaredResource;
use crate::instance_op::{InstanceOp, report_diagnostics};
use crate::walk::{EvalScope, GraphWalk};
use crate::{Activity, EngineResult, OperationControl, all, fail_if_any, locked};

struct OpenResource {
    instance: Instance,
    provider: Arc<dyn Provider>,
    resource_type: Arc<ResourceType>,
    config: Value,
    value: Value,
    lease: Mutex<EphemeralLease>,
}

/// The ephemeral resources that one operation has opened.
#[derive(Default)]
pub struct OpenEphemerals {
    in_order: Mutex<Vec<Arc<OpenResource>>>,
    /// The walks of one operation share these, since a new token would restart its provider.
    latest: Mutex<HashMap<Instance, Arc<OpenResource>>>,
    renewal_errors: Mutex<Diagnostics>,
}

impl OpenResource {
    fn call(
        &self,
        control: &OperationControl,
        activity: Activity,
        call: impl FnOnce(&mut EphemeralLease, &mut ProviderDiagnostics),
    ) -> EngineResult {
        let work = || {
            let mut reported = Vec::new();
            call(&mut locked(&self.lease), &mut reported);
            report_diagnostics(reported, None, &self.instance, control)
        };
        control.perform(&self.instance.clone().into(), activity, None, work, |()| None)
    }
}

impl OpenEphemerals {
    fn open(&self, op: &InstanceOp, config: &Value) -> EngineResult<Value> {
        let instance = &op.object_address.instance;
        let fits = |it: &&Arc<OpenResource>| {
            it.config == *config && Arc::ptr_eq(&it.provider, &op.provider)
        };
        if let Some(open) = locked(&self.latest).get(instance).filter(fits) {
            return Ok(open.value.clone());
        }
        op.validate(config)?;
        let open = || {
            op.call_provider(|provider, reported| {
                provider.open(op.resource_type(), &config.unmarked_deep(), reported)
            })
        };
        let (value, lease) =
            op.control.perform(&op.object_address, Activity::Open, None, open, |_| None)?;
        let is_valid = !value.is_null() && value.is_wholly_known();
        let value = value.marked_at(&config.paths_marked(Marks::SENSITIVE), Marks::SENSITIVE);
        let open = Arc::new(OpenResource {
            instance: instance.clone(),
            provider: op.provider.clone(),
            resource_type: op.subject.resource_type.clone(),
            config: config.clone(),
            value: value.clone(),
            lease: lease.into(),
        });
        locked(&self.in_order).push(open.clone());
        if !is_valid {
            let why = Error::new("the ephemeral resource is null or not known");
            return Err(op.provider_bug("Provider produced invalid object", &why).into());
        }
        locked(&self.latest).insert(instance.clone(), open);
        Ok(value)
    }

    /// Renews those that are due. A renewal that fails is not repeated, and fails the operation at
    /// its end.
    pub fn renew(&self, control: &OperationControl) {
        let now = SystemTime::now();
        let is_due =
            |open: &&Arc<OpenResource>| locked(&open.lease).renew_at.is_some_and(|at| at <= now);
        let due = Vec::from_iter(locked(&self.in_order).iter().filter(is_due).cloned());
        for open in due {
            let outcome = open.call(control, Activity::Renew, |lease, reported| {
                match open.provider.renew(&open.resource_type, lease, reported) {
                    Some(renewed) => *lease = renewed,
                    None => lease.renew_at = None,
                }
            });
            locked(&self.renewal_errors).extend(outcome.err().into_iter().flatten());
        }
    }

    /// Closes them all, each before those that it may depend on. Adds any errors to `outcome`.
    pub fn close_after<T>(
        &self,
        outcome: EngineResult<T>,
        control: &OperationControl,
    ) -> EngineResult<T> {
        locked(&self.latest).clear();
        let opened = std::mem::take(&mut *locked(&self.in_order));
        let closed = opened.iter().rev().map(|open| {
            open.call(control, Activity::Close, |lease, reported| {
                open.provider.close(&open.resource_type, lease, reported);
            })
        });
        let renewed = fail_if_any(std::mem::take(&mut locked(&self.renewal_errors)));
        match (outcome, all([renewed].into_iter().chain(closed))) {
            (Err(first), Err(more)) => Err([first, more].concat()),
            (outcome, closed) => closed.and(outcome),
        }
    }
}

impl EvalScope<'_> {
    /// Opens an instance whose configuration is known, and gives it its value.
    pub fn open_ephemeral(
        &self,
        declared: &DeclaredResource,
        instance: &Instance,
        config: &Value,
    ) -> EngineResult {
        let op = InstanceOp::in_scope(*self, declared, instance)?;
        if !config.is_wholly_known() {
            return Err(op.unknown_config_error());
        }
        self.finish_instance(declared, instance, &self.walk.pool.ephemerals.open(&op, config)?)
    }
}

impl GraphWalk<'_> {
    /// Opens all instances of a block, in a walk that cannot defer any.
    pub fn open_ephemeral_block(&self, declared: &DeclaredResource) -> EngineResult {
        all(self.expand(declared)?.iter().map(|(instance, frame, key_data)| {
            let scope = self.scope(frame).of(key_data);
            scope.check_preconditions(declared, instance)?;
            let config =
                declared.subject.resource_type.block.decode(&declared.block.body, &scope)?;
            scope.open_ephemeral(declared, instance, &config)
        }))
    }
}
