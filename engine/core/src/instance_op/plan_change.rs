//! Planning the change that makes an object fit its configuration.

use sluice_engine_module::IgnoreChanges;
use sluice_engine_provider::{ChangeRequest, ChangeResponse as Planned};
use sluice_engine_schema::keep_prior;
use sluice_engine_value::{Error, Marks, Path, PathStep, Value};

use super::InstanceOp;
use crate::object::InstanceObject;
use crate::{ChangeAction, EngineResult, ResourceChange};

const INVALID: &str = "Provider produced invalid plan";

/// The `action_reason` of a replacement that is forced whatever the provider plans.
pub type ForcedReplacement = Option<&'static str>;

/// The value at `path`. Attribute steps and key steps count alike, since providers mix them up.
fn find(value: &Value, path: &[PathStep]) -> Option<Value> {
    let Some((step, rest)) = path.split_first().filter(|_| value.is_known()) else {
        return Some(value.clone());
    };
    let other = match step {
        PathStep::Attribute(name) => PathStep::Index(name.into()),
        PathStep::Index(key) => key.as_text().map_or(step.clone(), PathStep::from),
    };
    find(value.part(value.position_of(step).or_else(|| value.position_of(&other))?), rest)
}

impl InstanceOp<'_> {
    /// Plans the change from `object` to `config`, which the caller must have validated.
    pub fn plan_change(
        &self,
        config: &Value,
        object: Option<&InstanceObject>,
        forced: ForcedReplacement,
        has_create_before_destroy: bool,
    ) -> EngineResult<ResourceChange> {
        let schema = &self.resource_type().block;
        let untainted = object.filter(|object| !object.is_tainted);
        let prior = untainted.map_or(schema.null(), |object| object.value.clone());
        let wanted = self.apply_ignore_changes(&prior, config, |prior| schema.as_config(prior));
        let bare_prior = prior.unmarked_deep();
        let sensitive = wanted.paths_marked(Marks::SENSITIVE);
        let before_identity = object.and_then(|object| self.identity_of(object));
        let mut planned = self.plan(
            &bare_prior,
            &wanted.unmarked_deep(),
            untainted.map_or(&[], |object| &object.private),
            untainted.and(before_identity.as_ref()),
        )?;
        if planned.is_legacy {
            planned.object.value =
                self.apply_ignore_changes(&bare_prior, &planned.object.value, Value::clone);
        }
        let replace_paths = self.replace_paths(&bare_prior, &planned)?;
        let reason = match object {
            Some(object) if object.is_tainted => Some("replace_because_tainted"),
            Some(_) => {
                forced.or((!replace_paths.is_empty()).then_some("replace_because_cannot_update"))
            }
            None => None,
        };
        let is_replanned = untainted.is_some() && reason.is_some();
        if is_replanned {
            planned =
                self.plan(&schema.null(), &config.unmarked_deep(), &planned.object.private, None)?;
        }
        let after = planned.object.value.marked_at(&sensitive, Marks::SENSITIVE);
        let after = if is_replanned { after } else { schema.mark(&after) };
        let is_same = || {
            planned.object.value.equals(&bare_prior) == Some(true)
                && after.paths_marked(Marks::SENSITIVE) == prior.paths_marked(Marks::SENSITIVE)
        };
        let action = match (object, reason) {
            (None, _) => ChangeAction::Create,
            (_, Some(_)) if self.has_skip_destroy() => ChangeAction::ForgetThenCreate,
            (_, Some(_)) if has_create_before_destroy => ChangeAction::CreateThenDelete,
            (_, Some(_)) => ChangeAction::DeleteThenCreate,
            _ if is_same() => ChangeAction::NoOp,
            _ => ChangeAction::Update,
        };
        let before = object.map_or(prior, |object| object.value.clone());
        Ok(ResourceChange {
            reason,
            replace_paths,
            private: planned.object.private,
            before_identity,
            after_identity: planned.object.identity,
            ..self.change(action, before, after)
        })
    }

    /// Returns `value` with the parts that `ignore_changes` names taken from `prior`.
    fn apply_ignore_changes(
        &self,
        prior: &Value,
        value: &Value,
        whole: impl Fn(&Value) -> Value,
    ) -> Value {
        match self.block.map(|block| &block.lifecycle.ignored).filter(|_| !prior.is_null()) {
            Some(IgnoreChanges::All) => whole(prior),
            Some(IgnoreChanges::Paths(paths)) => {
                paths.iter().fold(value.clone(), |value, (path, _)| keep_prior(prior, &value, path))
            }
            _ => value.clone(),
        }
    }

    fn plan(
        &self,
        prior: &Value,
        config: &Value,
        private: &[u8],
        identity: Option<&Value>,
    ) -> EngineResult<Planned> {
        let schema = &self.resource_type().block;
        let request = ChangeRequest {
            prior,
            next: &schema.propose(prior, config),
            config,
            private,
            identity,
        };
        let planned = self
            .call_provider(|provider, reported| provider.plan(&self.subject, request, reported))?;
        let value = &planned.object.value;
        let validity = if value.is_null() || !value.is_known() {
            Err(Error::new("it plans no object"))
        } else if schema.holds_write_only(value) {
            Err(Error::new("it plans a write-only value"))
        } else if planned.is_legacy {
            Ok(())
        } else {
            schema.check_plan(prior, config, value)
        };
        validity.map_err(|why| self.provider_bug(INVALID, &why))?;
        Ok(planned)
    }

    /// The paths that force a replacement. A provider may also name paths whose values do not
    /// change, and those are left out.
    fn replace_paths(&self, prior: &Value, planned: &Planned) -> EngineResult<Vec<Path>> {
        let mut paths = Vec::new();
        for path in planned.requires_replace.iter().filter(|_| !prior.is_null()) {
            let differs = match (find(prior, path), find(&planned.object.value, path)) {
                (Some(old), Some(new)) => old.equals(&new) != Some(true),
                (Some(only), None) | (None, Some(only)) => !only.is_null(),
                (None, None) => {
                    let why = Error {
                        path: path.clone(),
                        ..Error::new("it asks for a replacement for what is not there")
                    };
                    return Err(self.provider_bug(INVALID, &why).into());
                }
            };
            if (differs || self.resource_type().block.is_write_only(path)) && !paths.contains(path)
            {
                paths.push(path.clone());
            }
        }
        Ok(paths)
    }
}
