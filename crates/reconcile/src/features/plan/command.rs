//! The `plan` command. It only asks for a discovery, which then shows which projects it names.

use sluice_model::discovery::Discovery;
use sluice_model::operation::Operation;
use sluice_model::project::Selector;
use sluice_model::text::shorten;

use crate::command::typed_regexp;
use crate::features::discovery::PlanRequest;
use crate::reconciler::Reconciler;
use crate::record::{MrRecord, Phase};
use crate::render::markup::{name, name_list};
use crate::render::text;

impl MrRecord {
    /// Whether projects are planned without a command.
    pub(crate) fn autoplans(&self) -> bool {
        let settings = &self.command_settings;
        let is_wanted = self.subject.merge_request().is_some_and(|mr| {
            !mr.from_fork && (!mr.draft || settings.plans_drafts) && settings.autoplans(mr)
        });
        self.merge.has_work_after_merge()
            || (self.is_open() && is_wanted && settings.allows("plan"))
    }
}

impl Reconciler<'_> {
    pub(crate) fn plan(&mut self, selector: &Selector, args: &[String]) -> String {
        self.request_plan(PlanRequest {
            args: args.to_vec(),
            ..PlanRequest::new(selector.clone())
        });
        if self.record.any_phase(Phase::is_accepted_or_applying) {
            "accepted, and follows the running apply.".to_owned()
        } else if self.record.any_project(|it| {
            self.record.lock_wait.waiting_for().contains_key(it.name())
                && !selector.matches(it.id())
        }) {
            "accepted, but it gets only a preview for now. A merge request takes all of its locks at \
             once, and this one waits for another project's."
                .to_owned()
        } else {
            "accepted.".to_owned()
        }
    }

    pub(crate) fn request_plan(&mut self, request: PlanRequest) {
        for project in self.record.projects.values_mut() {
            // No `apply` may take the old plan while the new one is on its way.
            let has_old_plan = project.phase.is_planning() || project.phase.is_planned();
            if has_old_plan && request.selector.matches(project.id()) {
                project.phase = Phase::PENDING;
            }
        }
        self.record.plans.is_head_approved = true;
        self.record.discovery.request().push(PlanRequest { by: self.actor.clone(), ..request });
    }

    pub(crate) fn may_plan_unchanged_projects(&self) -> bool {
        let record = &*self.record;
        !record.command_settings.plans_only_changes
            || record.api_requests.is_active()
            || record.subject.is_default_branch()
    }

    /// Whether a `-p` that is a regular expression may reach all that it matches. If not, this
    /// refuses the request.
    pub(crate) fn has_allowed_prefix(
        &mut self,
        request: &PlanRequest,
        discovery: &Discovery,
    ) -> bool {
        let Some(typed) = typed_regexp(&request.selector) else { return true };
        let prefixes = &discovery.regexp_prefixes;
        let ids = discovery.found.iter().map(|found| &found.project.id);
        let matched: Vec<_> = ids.filter(|id| request.selector.matches(id)).collect();
        let covers_all = |prefix: &String| {
            typed.starts_with(prefix) && matched.iter().all(|id| id.name.starts_with(prefix))
        };
        if prefixes.is_empty() || matched.len() < 2 || prefixes.iter().any(covers_all) {
            return true;
        }
        let why = format!(
            "A `-p` for several projects must keep to one of these prefixes: {}.",
            name_list(prefixes)
        );
        self.refuse_after_discovery(text::refusal("plan", &why));
        false
    }

    pub(crate) fn refuse_if_unmatched(&mut self, request: &PlanRequest, discovery: &Discovery) {
        let selector = &request.selector;
        let unknown = selector.names.iter().find(|name| !self.record.projects.contains_key(*name));
        let matches_nothing =
            *selector != Selector::default() && self.record.selected(selector).next().is_none();
        let is_as_typed = request.except.is_empty() && !request.only_affected;
        if !is_as_typed || (unknown.is_none() && !matches_nothing) {
            return;
        }
        let plans = if request.destroys { "destroy" } else { "plan" };
        let verb = request.operation.as_ref().map_or(plans, Operation::verb);
        let exists = discovery.found.iter().any(|found| selector.matches(&found.project.id));
        let why = if exists && !self.may_plan_unchanged_projects() {
            "The operator lets a merge request plan only what it changes.".to_owned()
        } else {
            no_such_project(verb, selector, unknown, &discovery.names)
        };
        self.refuse_after_discovery(text::refusal(verb, &why));
    }
}

fn no_such_project(
    verb: &str,
    selector: &Selector,
    unknown: Option<&String>,
    known: &[String],
) -> String {
    let what = match (unknown, &selector.dir, &selector.workspace) {
        (Some(project), ..) => format!("There is no project {}.", name(project)),
        (None, Some(dir), None) => format!("There is no project in {}.", name(dir)),
        (None, Some(dir), Some(workspace)) => {
            format!("There is no project in {} with the workspace {}.", name(dir), name(workspace))
        }
        (None, None, _) if selector.is_explicit() => "No project matches that pattern.".to_owned(),
        (None, None, _) => {
            "No changed project has that workspace. Add `-d DIR` to plan one in it.".to_owned()
        }
    };
    let typed = shorten(unknown.or(selector.dir.as_ref()).map_or("", String::as_str), 100);
    let nearest = known.iter().map(|name| (strsim::levenshtein(&typed, name), name)).min();
    let help = match nearest {
        Some((1..=3, project)) => format!("Did you mean {}?", text::command(verb, Some(project))),
        Some(_) => format!("The projects are {}.", name_list(known)),
        None => "This repository has no root module.".to_owned(),
    };
    format!("{what} {help}")
}
