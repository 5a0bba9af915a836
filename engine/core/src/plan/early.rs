//! Which objects are refreshed before the walk reaches them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::Scope;

use sluice_engine_module::address::Mode;
use sluice_engine_state::{ObjectAddress, ProviderAddress};

use super::reads::EarlyReaders;
use super::{PlanInputs, provider_of};
use crate::graph::{DeclaredResource, VertexId};
use crate::instance_op::InstanceOp;

/// The stored objects of one provider configuration.
pub struct EarlyRefresh<'a> {
    pub provider_id: VertexId,
    provider: Arc<ProviderAddress>,
    objects: Vec<&'a ObjectAddress>,
}

/// Only the walk tells which instance of a provider a resource uses now. And an `external` data source
/// may prepare what a refresh then finds, such as a file or a tunnel.
fn must_wait_for_walk(declared: &DeclaredResource) -> bool {
    declared.provider_key.is_some()
        || declared.dependencies.iter().any(|name| name.contains("data.external."))
}

impl<'a> PlanInputs<'a> {
    pub(super) fn early_refreshes(&self) -> Vec<EarlyRefresh<'a>> {
        // What depends on an excluded resource is not refreshed either, and only the walk tells that.
        let has_excludes = !self.options.targets.excluded.is_empty();
        if self.options.skips_refresh || self.options.is_parallelism_a_cap || has_excludes {
            return Vec::new();
        }
        let (graph, targets) = (self.context.graph, &self.options.targets);
        let mut by_provider = BTreeMap::new();
        for (object_address, record) in &self.old.objects {
            let instance = &object_address.instance;
            if instance.resource.mode == Mode::Managed
                && targets.include(instance)
                && !graph.declared(instance).is_some_and(must_wait_for_walk)
                && let Ok((provider, provider_id)) =
                    provider_of(&self.context, object_address, record)
                && !provider.source.is_built_in()
            {
                let new = || EarlyRefresh { provider_id, provider, objects: Vec::new() };
                by_provider.entry(provider_id).or_insert_with(new).objects.push(object_address);
            }
        }
        by_provider.into_values().collect()
    }

    /// Starts the refreshes of a provider that has just been configured.
    pub(super) fn start_early<'s>(&'s self, scope: &'s Scope<'s, '_>, early: &'s EarlyRefresh) {
        let Ok(configured) = self.context.pool.get(&early.provider) else { return };
        let refreshes = early.objects.iter().filter_map(move |&object_address| {
            let op =
                InstanceOp::stored(&self.context, &early.provider, object_address.clone()).ok()?;
            let request = self.refresh_request(object_address)?;
            Arc::ptr_eq(&op.provider, &configured).then_some((op, request))
        });
        EarlyReaders::start(&self.reads, scope, refreshes);
    }
}
