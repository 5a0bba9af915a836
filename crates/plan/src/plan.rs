//! Reads a plan, and keeps only what changes.

use std::collections::{HashMap, HashSet};
use std::fmt;

use sluice_model::plan::PlanSummary;
use sluice_model::review::{Fingerprints, Review};
use sluice_model::run::Disagreement;
use sluice_model::switchover::Difference;

use crate::callers::{Caller, Code};
use crate::change::{PlannedAction, PlannedChange};
use crate::diff::DiffLimits;
use crate::old_outputs::{self, PlannedOutputs};
use crate::paths::Paths;
use crate::secrets::may_mark;
use crate::text::{clip, visible};
use crate::value::Value;
use crate::{Error, Masker, RemoteRead, ReviewInputs, Schemas, Secrets, Snapshot};
use crate::{difference, disagreement, format, old_plan, review, summary};

/// What `show` prints of a plan file: JSON, or text under Terraform 0.11.
#[derive(Default)]
pub struct Plan {
    pub(crate) resources: Vec<PlannedChange>,
    pub(crate) outputs: Vec<PlannedChange>,
    pub(crate) drift: Vec<PlannedChange>,
    /// For each resource, the attributes that the changes depend on.
    pub(crate) relevant: HashMap<String, Paths>,
    pub(crate) refresh_only: bool,
    /// Whether the engine itself says that there is something to apply.
    pub(crate) applyable: bool,
    pub(crate) knows_moved_blocks: bool,
    pub(crate) callers: Vec<Caller>,
    secrets: Secrets,
    remote_reads: Vec<RemoteRead>,
    /// Whether an apply will meet values that may be secret, and that the plan does not mark.
    has_unmarked_secrets: bool,
    needs_schemas: bool,
    starts_empty: bool,
    /// How many objects the state manages. A plan of Terraform 0.11 does not tell.
    prior_objects: usize,
    origin: PlanFormat,
}

#[derive(Default)]
enum PlanFormat {
    /// Terraform 0.11, whose plans hold neither outputs nor sensitive values.
    Text,
    /// Terraform 0.12 or 0.13.
    OldJson(PlannedOutputs),
    #[default]
    Json,
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("resources", &self.resources.len()).finish_non_exhaustive()
    }
}

impl Plan {
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        Self::parse_with(json, &Schemas::default())
    }

    /// Parses a plan that [needs schemas](Plan::needs_schemas).
    pub fn parse_with(json: &[u8], schemas: &Schemas) -> Result<Self, Error> {
        let version = format::read::<format::Header>(json)?.format_version;
        if !matches!(version.split('.').next(), Some("0" | "1")) {
            return Err(Error::UnknownFormat(clip(&visible(&version), 40)));
        }
        let mut source: format::Plan = format::read(json)?;
        if source.errored {
            return Err(Error::Errored);
        }
        let planned = source.planned_values.take().ok_or(Error::NotAPlan)?;
        let prior = &source.prior_state.values;
        let prior_resources = prior.root_module.resources();
        let mut numbers = source.terraform_version.split('.').map(|part| part.parse::<u32>().ok());
        let engine_version = numbers.next().flatten().zip(numbers.next().flatten());

        let mut plan = Self {
            // The JSON does not name the mode, but any other one lists each resource that it
            // refreshed among the changes, if only as a no-op.
            refresh_only: source.resource_changes.iter().all(|change| change.mode != "managed")
                && source.applyable != Some(false),
            applyable: source.applyable == Some(true),
            knows_moved_blocks: engine_version.is_none_or(|version| version >= (1, 1)),
            needs_schemas: engine_version.is_some_and(|version| version < (1, 5)),
            starts_empty: prior_resources.iter().all(|(_, resource)| resource.mode == "data"),
            prior_objects: prior_resources.iter().filter(|(_, it)| it.mode != "data").count(),
            ..Self::default()
        };
        plan.resources = plan.read_changes(source.resource_changes, schemas)?;
        plan.drift = plan.read_changes(source.resource_drift, schemas)?;
        for invocation in source.action_invocations {
            let change = PlannedChange::of_invocation(invocation)?;
            plan.secrets.add_marked(&change.after);
            plan.resources.push(change);
        }
        let mut root = source.configuration.root_module;
        if engine_version.is_some_and(|version| version < (0, 14)) {
            plan.origin =
                PlanFormat::OldJson(root.outputs.keys().map(|name| (name.clone(), None)).collect());
        }
        for (name, change) in source.output_changes {
            let mut change =
                PlannedChange::new(name, PlannedAction::parse(&change.actions)?, change)?;
            // Up to 0.14, Terraform marks an output only among the values.
            for (values, value) in [(prior, &mut change.before), (&planned, &mut change.after)] {
                if values.outputs.get(&change.address).is_some_and(|output| output.sensitive) {
                    value.hide();
                }
                plan.secrets.add_marked(value);
            }
            if let PlanFormat::OldJson(outputs) = &mut plan.origin {
                outputs.insert(change.address.clone(), Some(change.after.clone()));
            }
            plan.outputs.extend(change.does_something().then_some(change));
        }
        for relevant in source.relevant_attributes {
            let paths = plan.relevant.entry(relevant.resource).or_default();
            paths.insert(&relevant.attribute.unwrap_or_default());
        }

        plan.secrets.add_values(prior, schemas)?;
        plan.secrets.add_values(&planned, schemas)?;
        if engine_version == Some((0, 14)) {
            root.variables.values_mut().for_each(|variable| variable.sensitive = true);
        }
        plan.secrets.add_module(&root, &|name| source.variables.get(name)?.value)?;

        let deferred = plan.resources.iter().filter(|change| change.verb == PlannedAction::Read);
        let deferred: HashSet<_> = deferred.map(|change| &change.address).collect();
        plan.has_unmarked_secrets = root.has_ephemeral_values()
            || deferred.iter().any(|address| address.contains("data.terraform_remote_state."));
        let providers = &source.configuration.provider_config;
        let code = Code { providers, root: &root, variables: &source.variables };
        plan.callers = Caller::read_all(&prior_resources, &code)?;
        for (module, resource) in prior_resources {
            if resource.mode == "data"
                && resource.kind == "terraform_remote_state"
                && let address = resource.address(module)
                && !deferred.contains(&address)
            {
                plan.remote_reads.push(RemoteRead::parse(address, resource)?);
            }
        }
        Ok(plan)
    }

    /// Reads `show -no-color PLANFILE` of Terraform 0.11. That text holds no outputs, no sensitive
    /// values and no data source that has been read, so the plan has no secrets or remote reads.
    pub fn parse_text(shown: &[u8]) -> Result<Self, Error> {
        Ok(Self {
            resources: old_plan::changes(shown)?,
            origin: PlanFormat::Text,
            ..Self::default()
        })
    }

    /// The plans of Terraform 0.12 and 0.13 call every output new. This replaces their output
    /// changes by a comparison with `state`, the one that was planned against, if there is one.
    /// For those and 0.11, it adds the state's sensitive outputs to the secrets. It does nothing
    /// for a later engine.
    pub fn compare_outputs_with(&mut self, state: Option<&Snapshot>) {
        match &self.origin {
            PlanFormat::Json => return,
            PlanFormat::Text => {}
            PlanFormat::OldJson(planned) => {
                let stored = state.map(Snapshot::outputs).unwrap_or_default();
                self.outputs = old_outputs::changes(planned, &stored);
            }
        }
        if let Some(state) = state {
            self.secrets.add_stored_outputs(&state.file());
        }
    }

    /// Notes the secrets in all the changes, and returns those that do something.
    fn read_changes(
        &mut self,
        resources: Vec<format::ResourceChange>,
        schemas: &Schemas,
    ) -> Result<Vec<PlannedChange>, Error> {
        let mut changes = Vec::new();
        // An ephemeral resource is opened and closed in each run, and changes nothing.
        for resource in resources.into_iter().filter(|resource| resource.mode != "ephemeral") {
            let verb = PlannedAction::parse(&resource.change.actions)?;
            if verb == PlannedAction::NoOp
                && resource.previous_address.is_none()
                && resource.change.importing.is_none()
                && !may_mark(resource.change.before_sensitive)
                && !may_mark(resource.change.after_sensitive)
            {
                continue;
            }
            // Old versions list a data source that leaves the state, but neither show nor count it.
            let unshown = resource.mode == "data" && verb == PlannedAction::Delete;
            let change = PlannedChange::of_resource(resource, verb, schemas)?;
            self.secrets.add_marked(&change.before);
            self.secrets.add_marked(&change.after);
            changes.extend((change.does_something() && !unshown).then_some(change));
        }
        Ok(changes)
    }

    /// Every value that the plan marks as sensitive. Terraform 0.14 does not say which variables
    /// are, so in its plans all root variables count.
    ///
    /// The engines do not mark the sensitive outputs that `terraform_remote_state` reads. Add
    /// those with [`RemoteRead::secrets`].
    pub fn secrets(&self) -> Secrets {
        self.secrets.clone()
    }

    /// Whether the engine, a Terraform before 1.5, may leave out of its JSON that a provider's
    /// schema makes a value sensitive. If so, parse again with [`Plan::parse_with`].
    pub fn needs_schemas(&self) -> bool {
        self.needs_schemas
    }

    /// Whether the values have the flat names of Terraform 0.11.
    pub(crate) fn is_flat(&self) -> bool {
        matches!(self.origin, PlanFormat::Text)
    }

    /// Whether the state is known to manage nothing yet.
    pub fn starts_empty(&self) -> bool {
        self.starts_empty
    }

    /// Whether the state would manage nothing after the apply.
    pub fn ends_empty(&self) -> bool {
        use PlannedAction::{Delete, Forget, Invoke, NoOp, Read};
        let verbs = || self.resources.iter().map(|change| change.verb);
        verbs().all(|verb| matches!(verb, Delete | Forget | Invoke | NoOp | Read))
            && verbs().filter(|verb| matches!(verb, Delete | Forget)).count() >= self.prior_objects
    }

    /// Whether some sensitive value is unknown until the apply, whose output the plan's secrets
    /// are then not enough to mask. Under Terraform 0.11, any change may bring one.
    pub fn has_secrets_to_come(&self) -> bool {
        match self.origin {
            PlanFormat::Text => !self.resources.is_empty(),
            _ if self.has_unmarked_secrets => true,
            _ => self.resources.iter().chain(&self.outputs).any(PlannedChange::has_secret_to_come),
        }
    }

    /// Whether the plan's diff can hold a value of the state that it was planned against.
    pub fn shows_old_values(&self) -> bool {
        let mut changes = self.resources.iter().chain(&self.outputs).chain(&self.drift);
        changes.any(|change| !matches!(change.before, Value::Null))
    }

    /// Summarises the plan. The counts are the engine's own, and are empty when
    /// `-detailed-exitcode` gives 0.
    ///
    /// A plan that changes only the state, as a refresh-only one does, counts its drift under
    /// `change`. A plan that only reads data sources, as one with a `check` block does every
    /// time, is empty although the engine exits with 2.
    pub fn summary(&self, masker: &Masker) -> PlanSummary {
        summary::summarise(self, masker, DiffLimits::COMMENT)
    }

    /// Reviews the plan, except against the policies.
    pub fn review(&self, masker: &Masker, inputs: ReviewInputs) -> Review {
        review::of(self, masker, inputs)
    }

    /// What a later plan's review compares itself with.
    pub fn fingerprints(&self, masker: &Masker) -> Fingerprints {
        review::fingerprints(self, masker)
    }

    /// The plan as text for a terminal or a log. It reads as in a comment, with no diff cut short.
    pub fn in_words(&self) -> String {
        summary::in_words(summary::summarise(self, &self.secrets.masker(), DiffLimits::LOG))
    }

    /// What the plan would change, unless its summary is empty.
    ///
    /// The digest covers `salt` and each change with its values in clear, in any order, but no
    /// read of a data source, and drift only if the summary counts it. Of an object that stays or
    /// is replaced, only the attributes that change count, and of those that become unknown only
    /// the old `id`. Terraform 0.11 prints no sensitive value, so its digest covers none.
    pub fn difference(&self, masker: &Masker, salt: &str) -> Option<Difference> {
        difference::of(self, masker, salt)
    }

    /// Where `opentofu` would do something other than this plan of the embedded engine.
    ///
    /// `again` is a plan that the embedded engine has made after OpenTofu's. Whatever differs between
    /// that and this one, such as a timestamp, would differ between any two plans, and is left out.
    pub fn disagreements(
        &self,
        opentofu: &Self,
        again: Option<&Self>,
        masker: &Masker,
    ) -> Vec<Disagreement> {
        disagreement::between(self, opentofu, again.unwrap_or(self), masker)
    }

    /// Each `terraform_remote_state` that was read for this plan, in any module.
    pub fn remote_reads(&self) -> Vec<RemoteRead> {
        self.remote_reads.clone()
    }
}
