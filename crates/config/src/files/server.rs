//! `repos.yaml`: the operator's rules.

use std::path::Path;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use sluice_model::apply_rules::{ApplyRules, OperatorRule, Scope};
use sluice_model::command_settings::CommandSettings;
use sluice_model::discovery::Problem;
use sluice_model::policy::{PolicyBundle, PolicySet};
use sluice_model::rules::{DEFAULT_WORKFLOW, Overrides, RepoRules};
use sluice_model::text::wildcard_match;

use super::apply_rules::apply_rules;
use super::notifications::{Receiver, receivers};
use super::repo::{discovery_of, repo_path};
use super::scanners;
use super::server_format::{Override, RepoEntry, ServerFile, TeamAuthz};
use super::workflows::{self, Workflows};
use super::yaml::{self, At, ProblemReport};

#[derive(Clone, Debug)]
enum RepoPattern {
    /// In lower case.
    Wildcard(String),
    Regex(Regex),
}

/// What one entry does to the rules so far.
type Amendment = Box<dyn Fn(&mut RepoRules) + Send + Sync>;

#[derive(Default)]
pub struct ServerConfig {
    base: RepoRules,
    entries: Vec<(RepoPattern, Vec<Amendment>)>,
    policies: Vec<PolicyBundle>,
    receivers: Vec<Receiver>,
}

impl std::fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.entries.iter().map(|(id, _)| id)).finish()
    }
}

impl ServerConfig {
    /// Parses `repos.yaml`, and reads the files of its policies, which lie beside `file_name`.
    pub fn parse(file_name: &str, bytes: &[u8]) -> Result<Self, Vec<Problem>> {
        Self::read(file_name, bytes, Some(Path::new(file_name).parent().unwrap_or(Path::new(""))))
    }

    /// Parses `repos.yaml` as Atlantis does, where a policy's relative path starts at each
    /// project's directory.
    pub fn parse_as_atlantis(file_name: &str, bytes: &[u8]) -> Result<Self, Vec<Problem>> {
        Self::read(file_name, bytes, None)
    }

    fn read(file_name: &str, bytes: &[u8], dir: Option<&Path>) -> Result<Self, Vec<Problem>> {
        let file: ServerFile = yaml::parse(file_name, bytes)?;
        let mut report = ProblemReport::new(file_name);
        // A file that a failed template left empty would silently lift every requirement.
        if file.repos.is_none()
            && file.policies.is_none()
            && file.workflows.is_none()
            && file.team_authz.is_none()
            && file.notifications.is_none()
        {
            let fix = "Restore the file, or write `repos: []` for no rules.";
            report.add(None, "there is no list of `repos`", fix);
        }
        let team_authz = file.team_authz.map(|TeamAuthz { command, args }| {
            if command.value.trim().is_empty() {
                report.add(command.line, "this command is empty", "Name a program.");
            }
            [vec![command.value.trim().to_owned()], args.unwrap_or_default()].concat().join(" ")
        });
        let workflows = workflows::workflows(file.workflows, false, &mut report);
        let policies =
            file.policies.map(|policies| policies.load(dir, &mut report)).unwrap_or_default();
        let sets = Vec::from_iter(policies.iter().map(|bundle| bundle.set.clone()));
        let receivers = receivers(file.notifications.unwrap_or_default(), &mut report);
        let mut entries = Vec::new();
        for entry in file.repos.into_iter().flatten() {
            match RepoPattern::parse(entry.id.value.trim()) {
                Ok(id) => entries.push((id, amendments(entry, &workflows, &sets, &mut report))),
                Err(problem) => report.add(entry.id.line, problem.message, problem.fix),
            }
        }
        let base = RepoRules { workflows, policy_sets: sets, team_authz, ..RepoRules::default() };
        report.finish(Self { base, entries, policies, receivers })
    }

    /// What holds for a repository until an entry says otherwise.
    pub fn base(&mut self) -> &mut RepoRules {
        &mut self.base
    }

    /// The command settings, which are the same for every repository.
    pub fn command_settings(&self) -> &CommandSettings {
        &self.base.command_settings
    }

    pub fn policies(&self) -> &[PolicyBundle] {
        &self.policies
    }

    pub fn receivers(&self) -> &[Receiver] {
        &self.receivers
    }

    /// The rules for `repo`, which is `host/owner/repo`. Case is ignored, as the forges ignore it.
    pub fn rules_for(&self, repo: &str) -> RepoRules {
        let repo = repo.to_lowercase();
        let mut rules = self.base.clone();
        let matching = self.entries.iter().filter(|(id, _)| id.matches(&repo));
        matching.flat_map(|(_, all)| all).for_each(|amend| amend(&mut rules));
        // As in Atlantis, the program takes the place of the teams in the flags.
        if rules.team_authz.is_some() {
            rules.command_settings.teams.clear();
        }
        rules
    }
}

/// Reads the length of time in `key`. `Some(None)` is `off`, and `None` is a mistake.
fn interval(key: &str, text: &At<String>, report: &mut ProblemReport) -> Option<Option<Duration>> {
    if ["off", "false"].contains(&text.value.trim()) {
        return Some(None);
    }
    let is_sensible = |time: &Duration| (60..=366 * 86_400).contains(&time.as_secs());
    let interval = humantime::parse_duration(text.value.trim()).ok().filter(is_sensible);
    if interval.is_none() {
        let message = format!("{key} {:?} is no time from a minute to a year", text.value);
        report.add(text.line, message, "Write one such as 12h or 7d, or off.");
    }
    interval.map(Some)
}

impl RepoPattern {
    fn parse(id: &str) -> Result<Self, Problem> {
        if let Some(regex) = id.strip_prefix('/').and_then(|id| id.strip_suffix('/')) {
            let regex = RegexBuilder::new(regex).case_insensitive(true).build();
            return regex.map(Self::Regex).map_err(|error| {
                Problem::new(format!("this id is not valid: {error}"), "Correct the expression.")
            });
        }
        // An id that can match nothing would drop its rules in silence.
        let is_whole = id.contains('*') || id.split('/').count() >= 3;
        if !is_whole || id.starts_with('!') || id.split('/').any(str::is_empty) {
            return Err(Problem::new(
                format!("id {id:?} can match no repository"),
                "Write host/owner/repo with no scheme, a pattern with *, or /a regular \
                 expression/.",
            ));
        }
        Ok(Self::Wildcard(id.to_lowercase()))
    }

    fn matches(&self, repo: &str) -> bool {
        match self {
            Self::Wildcard(pattern) => wildcard_match(pattern, repo),
            Self::Regex(regex) => regex.is_match(repo),
        }
    }
}

/// Replaces a rule, if the entry has the key for it.
fn set<T: Clone + Send + Sync + 'static>(
    rule: fn(&mut RepoRules) -> &mut T,
    value: Option<T>,
) -> Option<Amendment> {
    let value = value?;
    Some(Box::new(move |rules| rule(rules).clone_from(&value)))
}

fn amendments(
    entry: RepoEntry,
    workflows: &Workflows,
    all_sets: &[PolicySet],
    report: &mut ProblemReport,
) -> Vec<Amendment> {
    for pool in entry.pool.iter().chain(entry.allowed_pools.iter().flatten()) {
        report.check_name("pool", pool);
    }
    entry.production_queue.iter().for_each(|name| report.check_name("production_queue", name));
    for name in entry.workflow.iter().chain(entry.allowed_workflows.iter().flatten()) {
        if name.value != DEFAULT_WORKFLOW && !workflows.contains_key(&name.value) {
            let fix = yaml::suggest(&name.value, &Vec::from_iter(workflows.keys()));
            report.add(name.line, format!("workflow {:?} is not defined", name.value), fix);
        }
    }
    let values = |all: Vec<At<String>>| Some(all.into_iter().map(|name| name.value).collect());
    let requirements = |names: Option<Vec<_>>| names.as_deref().map(yaml::requirements);
    let sets = entry.policy_check.map(|is_on| if is_on { all_sets.to_vec() } else { Vec::new() });
    let config_file =
        entry.repo_config_file.map(|file| repo_path("repo_config_file", &file, report));
    let before = workflows::hooks(entry.pre_workflow_hooks);
    let after = workflows::hooks(entry.post_workflow_hooks);
    let for_all = apply_rules(entry.apply_by, entry.approvals, entry.windows, report);
    let mut added = vec![OperatorRule { scope: Scope::Repository, rules: for_all }];
    added.extend(entry.stages.into_iter().flatten().map(|stage| stage.read_as_operators(report)));
    added.extend(entry.projects.into_iter().flatten().map(|it| it.value.read(it.line, report)));
    added.retain(|rule| rule.rules != ApplyRules::default());
    let add_up: Amendment = Box::new(move |rules| {
        rules.apply_rules.extend_from_slice(&added);
        rules.hooks.before.extend_from_slice(&before);
        rules.hooks.after.extend_from_slice(&after);
    });
    let all = [
        Some(add_up),
        set(
            |rules| &mut rules.branch,
            entry.branch.map(|pattern| report.regexp("branch", &pattern)),
        ),
        set(|rules| &mut rules.config_file, config_file.map(|file| Some(file.value))),
        set(|rules| &mut rules.apply_requirements, requirements(entry.apply_requirements)),
        set(|rules| &mut rules.plan_requirements, requirements(entry.plan_requirements)),
        set(|rules| &mut rules.import_requirements, requirements(entry.import_requirements)),
        set(|rules| &mut rules.overrides, entry.allowed_overrides.as_deref().map(overrides)),
        set(|rules| &mut rules.workflow, entry.workflow.map(|name| Some(name.value))),
        set(|rules| &mut rules.allowed_workflows, entry.allowed_workflows.map(values)),
        set(|rules| &mut rules.allow_custom_workflows, entry.allow_custom_workflows),
        set(
            |rules| &mut rules.autodiscover,
            entry.autodiscover.map(|written| Some(discovery_of(written, report))),
        ),
        set(|rules| &mut rules.pool, entry.pool.map(|pool| pool.value)),
        set(|rules| &mut rules.allowed_pools, entry.allowed_pools.map(values)),
        set(|rules| &mut rules.allow_forks, entry.allow_forks),
        set(|rules| &mut rules.automerge, entry.automerge),
        set(|rules| &mut rules.deletes_branch, entry.delete_source_branch_on_merge),
        set(|rules| &mut rules.apply_branches, entry.apply_branches),
        set(|rules| &mut rules.module_repos, entry.module_repos.map(Some)),
        set(
            |rules| &mut rules.protect,
            entry.protect.map(|all| report.address_patterns(all.iter())),
        ),
        set(|rules| &mut rules.policy_sets, sets),
        set(|rules| &mut rules.scanners, entry.scanners.map(|all| scanners::read(all, report))),
        set(|rules| &mut rules.cost, entry.cost.map(|cost| cost.read(report))),
        set(|rules| &mut rules.shared_queue, entry.production_queue.map(|name| Some(name.value))),
        set(|rules| &mut rules.has_custom_policies, entry.custom_policy_check),
        set(
            |rules| &mut rules.drift_interval,
            entry.drift_interval.and_then(|text| interval("drift_interval", &text, report)),
        ),
        set(
            |rules| &mut rules.lock_expiry,
            entry.lock_expiry.and_then(|text| interval("lock_expiry", &text, report)),
        ),
    ];
    all.into_iter().flatten().collect()
}

fn overrides(keys: &[Override]) -> Overrides {
    Overrides {
        apply_requirements: keys.contains(&Override::ApplyRequirements),
        plan_requirements: keys.contains(&Override::PlanRequirements),
        import_requirements: keys.contains(&Override::ImportRequirements),
        workflow: keys.contains(&Override::Workflow),
        deletes_branch: keys.contains(&Override::DeleteSourceBranchOnMerge),
        policy_check: keys.contains(&Override::PolicyCheck),
        custom_policy_check: keys.contains(&Override::CustomPolicyCheck),
    }
}
