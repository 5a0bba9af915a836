//! What the summary comment says about the policies, and about destroying what is protected.

use std::collections::BTreeSet;

use sluice_model::address::Address;
use sluice_model::policy::PolicyResult;
use sluice_model::run::PlanOutput;
use sluice_model::text::count;

use super::{PlanReview, PolicyCheck, PolicyStatus};
use crate::command::quote;
use crate::features::apply::requirements;
use crate::record::MrProject;
use crate::render::comment::SummaryComment;
use crate::render::markup::{Level, alert, block, code, name, name_list};
use crate::render::text;

/// With more protected instances than this, a command names whole blocks in their place.
const MAX_NAMED_INSTANCES: usize = 5;
/// With more addresses than this, a command would be too long to read or to be accepted.
const MAX_NAMED_ADDRESSES: usize = 40;

impl SummaryComment<'_> {
    /// An alert for each policy set that has something to say about the project's plan.
    pub(crate) fn policy_alerts(&self, project: &MrProject, room: usize) -> Vec<String> {
        let Some(plan) = project.ready_plan().or(project.previewed()) else { return Vec::new() };
        let results = match self.output_of(plan.run) {
            Some(PlanOutput::Plan(planned)) => planned.review.policies.as_slice(),
            Some(PlanOutput::OperationDryRun(dry_run)) => &dry_run.policies,
            _ => &[],
        };
        let alert_for = |check: &PolicyCheck| {
            let result = results.iter().find(|result| result.set == check.set.name)?;
            policy_alert(project.name(), check, result, room)
        };
        plan.review.policies.iter().filter_map(alert_for).collect()
    }

    pub(crate) fn how_to_destroy_protected(&self) -> Vec<String> {
        let record = self.record;
        let step = |project: &MrProject| {
            let review = &project.ready_plan().filter(|_| project.destroy.is_none())?.review;
            if !record.may_apply || review.protected.is_empty() || !project.has_usable_plan() {
                return None;
            }
            let is_merged_first = project.applies_after_merge() && record.is_open();
            Some(format!(
                "{} destroys what is protected. Push a fix or, if you mean it, {}comment {}.{}",
                name(project.name()),
                if is_merged_first { "merge, then " } else { "" },
                apply_destroying(project, review),
                requirements::summary(self.record, &[project])
            ))
        };
        let mut size = 0;
        let fits = |step: &String| {
            size += step.len();
            size < self.forge.comment_limit() / 10
        };
        record.projects_in_order().filter_map(step).take_while(fits).collect()
    }
}

fn policy_alert(
    project: &str,
    check: &PolicyCheck,
    result: &PolicyResult,
    room: usize,
) -> Option<String> {
    let failures = result.failures.iter().map(|failure| format!("FAIL {failure}"));
    let warnings = result.warnings.iter().map(|warning| format!("WARN {warning}"));
    let lines: Vec<_> = result.error.iter().cloned().chain(failures).chain(warnings).collect();
    let fix = match check.status {
        PolicyStatus::Broken => {
            "**Fix:** Have the operator fix it, then comment `sluice plan`.".to_owned()
        }
        _ if check.lets_plan_pass() => String::new(),
        _ => format!("**Fix:** {}", how_to_pass(check, project)),
    };
    let (project, set) = (name(project), name(&result.set));
    let (level, heading) = match check.status {
        PolicyStatus::Passed if lines.is_empty() => return None,
        PolicyStatus::Passed => {
            (Level::Warning, format!("The policy set {set} warns of {project}."))
        }
        PolicyStatus::Broken => (
            Level::Caution,
            format!("The policy set {set} did not run, so {project} cannot be applied."),
        ),
        PolicyStatus::Failed if check.lets_plan_pass() => {
            let owners = name_list(&check.approvers);
            (
                Level::Note,
                format!("{project} fails the policy set {set}, and {owners} approved that."),
            )
        }
        PolicyStatus::Failed => (Level::Caution, format!("{project} fails the policy set {set}.")),
    };
    Some(alert(level, &format!("**{heading}**\n{}\n{fix}", block("", &lines.join("\n"), room))))
}

/// How to get a plan past a policy set that it fails.
pub(crate) fn how_to_pass(check: &PolicyCheck, project: &str) -> String {
    let set = &check.set;
    let owners = name_list(set.owners.difference(&check.approvers).chain(&set.teams));
    if owners.is_empty() {
        return "Push a fix; the set has no owner who could approve.".to_owned();
    }
    format!(
        "Push a fix, or have {} ({owners}) comment {}.",
        count(set.approve_count - check.approvers.len(), "owner"),
        text::command("approve_policies", Some(project))
    )
}

/// The command that applies the project's plan, and names all the protected resources in it.
pub(crate) fn apply_destroying(project: &MrProject, review: &PlanReview) -> String {
    let names_blocks = review.protected.len() > MAX_NAMED_INSTANCES;
    let addresses: BTreeSet<&str> = review
        .protected
        .iter()
        .map(|address| if names_blocks { Address::of(address).block } else { address })
        .collect();
    let flag = |address: &&str| format!(" --destroy {}", quote(address));
    let flags: String = addresses.iter().take(MAX_NAMED_ADDRESSES).map(flag).collect();
    let name = quote(project.name());
    let command = code(&match project.destroy {
        Some(_) => format!("sluice destroy -p {name} --confirm{flags}"),
        None => format!("sluice apply -p {name}{flags}"),
    });
    match addresses.len().saturating_sub(MAX_NAMED_ADDRESSES) {
        0 => command,
        more => format!("{command}, with a `--destroy` for each of the other {more}"),
    }
}
