//! Discovery: the run that finds a merge request's projects, and the `plan` commands that wait for it.

mod comment;
mod lost_state;
mod projects;
mod runs;

use serde::{Deserialize, Serialize};
use sluice_model::discovery::Problem;
use sluice_model::forge::Sha;
use sluice_model::operation::Operation;
use sluice_model::order::Needs;
use sluice_model::project::Selector;
use sluice_model::run::Source;
use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DiscoveryState {
    /// What the last successful discovery of this head found.
    result: Option<DiscoveryResult>,
    /// The run of the last discovery, if it failed.
    failed_run: Option<Uuid>,
    running: Option<RunningDiscovery>,
    /// Set if another discovery is to start, with the `plan` commands that wait for it.
    requested: Option<Vec<PlanRequest>>,
    /// The head was merged before its projects were found. Only projects that are applied after the
    /// merge are then looked for.
    is_late: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RunningDiscovery {
    run: Uuid,
    requests: Vec<PlanRequest>,
}

/// A `plan` command or a state operation, until discovery shows which projects it names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlanRequest {
    pub selector: Selector,
    pub args: Vec<String>,
    pub operation: Option<Operation>,
    /// Whether the command is `destroy`.
    pub destroys: bool,
    /// The projects that a later `cancel` or `unlock` has taken out of the request.
    pub except: Vec<Selector>,
    /// Whether the request reaches only projects that the merge request changes, whatever its selector.
    pub only_affected: bool,
    /// The login of whoever asked.
    pub by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DiscoveryResult {
    pub source: Source,
    /// The default branch's config file, from which the projects' rules were read.
    pub config_blob: Option<Sha>,
    /// Whether the merge request changes any infrastructure code, in a project or not.
    pub changes_code: bool,
    pub automerge: bool,
    pub parallel_apply: bool,
    pub deletes_branch: bool,
    pub warnings: Vec<Problem>,
    /// The changed infrastructure files that belong to no project.
    pub unclaimed: Vec<Problem>,
    pub notes: Vec<Problem>,
    pub orphaned: Vec<OrphanedProject>,
    pub needs: Needs,
}

/// A project that the merge request deletes while its state may still manage something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OrphanedProject {
    pub name: String,
    /// `None` if the state is in the project's own backend, where Sluice cannot count them.
    pub objects: Option<usize>,
    /// False for a project that only this merge request has had, so that no code of it is left.
    pub is_on_target: bool,
}

impl PlanRequest {
    pub fn new(selector: Selector) -> Self {
        Self { selector, ..Self::default() }
    }
}

impl DiscoveryState {
    pub fn result(&self) -> Option<&DiscoveryResult> {
        self.result.as_ref()
    }

    pub fn run(&self) -> Option<Uuid> {
        self.running.as_ref().map(|running| running.run)
    }

    pub fn failed_run(&self) -> Option<Uuid> {
        self.failed_run
    }

    pub fn is_late(&self) -> bool {
        self.is_late
    }

    /// Whether a discovery is running or is to start.
    pub fn is_pending(&self) -> bool {
        self.running.is_some() || self.requested.is_some()
    }

    /// Whether every project that the merge request affects is known.
    pub fn is_complete(&self) -> bool {
        self.result.is_some()
            && !self.is_late
            && self.failed_run.is_none()
            && self.unclaimed().is_empty()
    }

    pub fn unclaimed(&self) -> &[Problem] {
        self.result.as_ref().map_or(&[], |result| &result.unclaimed)
    }

    pub fn config_blob(&self) -> Option<Sha> {
        self.result.as_ref()?.config_blob.clone()
    }

    /// The names of the projects that `project` reads or depends on.
    pub fn needs_of(&self, project: &str) -> impl Iterator<Item = &str> + use<'_> {
        let needs = self.result.as_ref().and_then(|result| result.needs.get(project));
        needs.into_iter().flatten().map(String::as_str)
    }

    /// Has another discovery start. Returns the `plan` commands that wait for it.
    pub fn request(&mut self) -> &mut Vec<PlanRequest> {
        self.requested.get_or_insert_default()
    }

    pub fn request_after_merge(&mut self) {
        self.is_late = true;
        self.request();
    }

    /// Takes `selector` out of the waiting `plan` commands. Returns whether one had just that selector.
    pub fn withdraw(&mut self, selector: &Selector) -> bool {
        let mut was_requested = false;
        let running = self.running.iter_mut().map(|running| &mut running.requests);
        for requests in running.chain(&mut self.requested) {
            was_requested |= requests.iter().any(|request| request.selector == *selector);
            requests.retain(|request| request.selector != *selector);
            requests.iter_mut().for_each(|request| request.except.push(selector.clone()));
        }
        was_requested
    }

    /// Gives up the running discovery. Its `plan` commands wait for the next one.
    pub fn postpone(&mut self) {
        if let Some(running) = self.running.take() {
            self.request().splice(0..0, running.requests);
        }
    }

    /// Gives up the running and the requested discovery, with their `plan` commands.
    pub fn cancel(&mut self) {
        self.running = None;
        self.requested = None;
    }

    /// Forgets all that was found for the previous head.
    pub fn reset(&mut self, keeps_plan_commands: bool) {
        self.postpone();
        let requested =
            self.requested.take().filter(|requests| keeps_plan_commands && !requests.is_empty());
        *self = Self { requested, ..Self::default() };
    }
}
