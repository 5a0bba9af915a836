//! What `sluice check` reports about a tree on its own.

use std::collections::BTreeSet;
use std::rc::Rc;

use sluice_model::discovery::Problem;
use sluice_model::project::Project;
use sluice_model::rules::{ProjectRules, RepoRules};
use uuid::Uuid;

use crate::discover::sorted_unique;
use crate::graph::DependencyGraph;
use crate::hcl::Code;
use crate::inference::Inference;
use crate::module;
use crate::project_rules::RulesResolver;
use crate::scan::{Candidate, ProjectOrigin, Scan, Shared};
use crate::terragrunt::{STACK_DIR, Stacks, WithStacks};
use crate::tree::Tree;
use crate::unclaimed::{self, Claims, Unplanned};
use crate::watch::ChangedPaths;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checked {
    /// The projects, sorted by name.
    pub projects: Vec<CheckedProject>,
    pub warnings: Vec<Problem>,
    /// Notes about code that no project uses.
    pub notes: Vec<Problem>,
    /// The stages in order. The last is production.
    pub stages: Vec<String>,
    /// The path of the config file, which need not exist.
    pub config_file: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckedProject {
    /// The project, whose state key is scoped to the nil repository id.
    pub project: Project,
    pub project_rules: ProjectRules,
    /// `managed`, the type of its backend, or `unknown`.
    pub backend: String,
    /// The projects that this one reads or depends on directly, by name.
    pub needs: Vec<String>,
    /// Why the project cannot run.
    pub problem: Option<Problem>,
}

/// Validates `tree` and lists its projects, as if it were the default branch and the target `branch`.
pub fn check(tree: &dyn Tree, rules: &RepoRules, branch: &str) -> Result<Checked, Vec<Problem>> {
    let shared = Shared::new(Uuid::nil(), rules, Some(branch));
    let with_stacks = WithStacks::new(tree);
    let (scan, graph) = validated(&with_stacks, with_stacks.stacks.clone(), &shared)?;
    let resolver = RulesResolver::new(rules, &scan, &graph);
    resolver.check_operators_stages()?;
    let inference = Inference::new(&scan, std::iter::empty());
    let mut claims = Claims::default();
    let mut unknown_paths = Vec::new();
    let checked = |project: &Candidate| {
        let project_rules = resolver.inherited(project);
        let inputs = inference.inputs(project);
        claims.add(&scan, project, &inputs);
        unknown_paths.extend(
            inputs.anything.as_ref().filter(|_| project.when_modified.is_none()).map(unknown_path),
        );
        let watch = inference.watch(project, &inputs);
        CheckedProject {
            project: scan.project(project, &graph, watch),
            needs: Vec::from_iter(graph.needed_by(&scan, project.at)),
            backend: project.state.backend.clone(),
            problem: project
                .problem
                .clone()
                .or_else(|| resolver.pool_problem(project, &project_rules)),
            project_rules,
        }
    };
    let mut projects: Vec<_> = scan.projects.iter().map(checked).collect();
    projects.sort_by(|a, b| a.project.id.cmp(&b.project.id));
    let unparsed = scan.projects.iter().flat_map(|project| scan.unparsed(project));
    let unclear = first_few(sorted_unique(
        graph.nodes.iter().flat_map(|node| node.unclear.clone()).collect(),
    ));
    let gaps = first_few(sorted_unique(
        scan.projects.iter().flat_map(|project| gaps(&scan, project)).collect(),
    ));
    let missing = scan.missing.iter().map(|(_, problem)| problem);
    let mut warnings = sorted_unique(
        scan.warnings
            .iter()
            .chain(missing)
            .chain(unparsed)
            .chain(&unclear)
            .chain(&gaps)
            .cloned()
            .collect(),
    );
    let files = Vec::from_iter(tree.entries().iter().map(|entry| entry.path.clone()));
    let Unplanned { unclaimed, left_out, notes } = claims.unplanned(&scan, &files);
    warnings.extend(unclaimed.into_iter().chain(left_out));
    Ok(Checked {
        projects,
        warnings,
        notes: first_few(sorted_unique(unknown_paths))
            .into_iter()
            .chain(notes)
            .chain(unlisted(&scan))
            .chain(among_modules(&scan))
            .collect(),
        stages: scan.config.stages.names.clone(),
        config_file: scan.config.file.clone(),
    })
}

/// Keeps the first few problems, so that hundreds of one kind do not bury the rest.
fn first_few(mut problems: Vec<Problem>) -> Vec<Problem> {
    const SHOWN: usize = 10;
    let more = problems.len().saturating_sub(SHOWN);
    problems.truncate(SHOWN);
    if let Some(last) = problems.last_mut().filter(|_| more > 0) {
        last.message += &format!(". There are {more} more like this");
    }
    problems
}

/// What a project takes from a script or another tool, and would lack in Sluice.
fn gaps(scan: &Scan, project: &Candidate) -> Vec<Problem> {
    let dir = project.id.dir.as_str();
    let config = &scan.config.file;
    if project.workflow.is_some()
        || project.settings.workflow.is_some()
        || scan.rules.hooks.run_before_plans()
    {
        return Vec::new();
    }
    let calls =
        module::closure(&scan.modules, dir).into_iter().flat_map(|(_, module)| &module.calls);
    let missing = calls
        .filter(|called| {
            scan.index.existing_dir(called).is_none() && !scan.roots.is_in_submodule(called)
        })
        .take(1)
        .map(|called| {
            let fix = "Commit it, make it a submodule, or fetch it in a workflow.";
            Problem::new(
                format!("this calls the module {called}, which is not in the repository"),
                fix,
            )
            .at(dir, None)
        });
    let partial = project.state.is_partial.then(|| {
        let fix = format!(
            "If a script passes the rest, declare each such project in {config}, with \
             `backend_config`."
        );
        Problem::new(
            "this backend block does not say where the state is, and no backend file \
             does",
            fix,
        )
        .at(dir, None)
    });
    let terramate = crate::paths::child(dir, "stack.tm.hcl");
    let is_order =
        |block: &Rc<Code>| block.argument("after").or(block.argument("before")).is_some();
    let has_order = scan.index.has(&terramate)
        && scan.index.code(&terramate).is_ok_and(|code| code.blocks.iter().any(is_order));
    let order = (has_order && project.settings.depends_on.is_empty()).then(|| {
        Problem::new(
            "Sluice does not read the order of Terramate's stacks",
            format!("Write it in {config}, with `depends_on`."),
        )
        .at(terramate, None)
    });
    missing.chain(partial).chain(order).collect()
}

fn unlisted(scan: &Scan) -> Option<Problem> {
    let dirs = BTreeSet::from_iter(
        scan.projects
            .iter()
            .filter(|project| scan.may_stand_for_others(project))
            .map(|project| project.id.dir.as_str()),
    );
    (!dirs.is_empty()).then(|| {
        Problem::new(
            format!(
                "The code in {} is written for named workspaces, which only its backend knows.",
                unclaimed::list(&dirs)
            ),
            "Leave it to its first plan, which lists them and makes a project of each. \
             Or declare each.",
        )
    })
}

fn among_modules(scan: &Scan) -> Option<Problem> {
    let is_doubtful = |project: &&Candidate| {
        project.origin == ProjectOrigin::Discovered
            && project.state.is_managed()
            && project.id.dir.split('/').any(|segment| segment == "modules")
    };
    let dirs = BTreeSet::from_iter(
        scan.projects.iter().filter(is_doubtful).map(|project| project.id.dir.as_str()),
    );
    (!dirs.is_empty()).then(|| {
        Problem::new(
            format!(
                "{} lies among modules and has no backend, but counts as a project: it \
                 configures a provider, and nothing calls it.",
                unclaimed::list(&dirs)
            ),
            "If it is only a module, add it to `autodiscover.ignore_paths`.",
        )
    })
}

fn unknown_path(place: &crate::location::CodeLocation) -> Problem {
    place.problem(
        "this reads a path that cannot be worked out, so a change to any file but \
         code plans its project",
        "To plan less, start the path with a directory that is written out, or set \
         `autoplan.when_modified`.",
    )
}

/// What a change to one file would mean.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explained {
    /// The name of each project that the change affects, and why.
    pub projects: Vec<(String, String)>,
    /// Files that no project claims. With any, the change could not pass.
    pub unclaimed: Vec<Problem>,
    pub notes: Vec<Problem>,
}

/// Explains a change to `file`, which is a clean path from the repository's root and need not
/// exist.
pub fn explain(
    tree: &dyn Tree,
    rules: &RepoRules,
    branch: &str,
    file: &str,
) -> Result<Explained, Vec<Problem>> {
    let shared = Shared::new(Uuid::nil(), rules, Some(branch));
    let tree = WithStacks::new(tree);
    let (scan, _) = validated(&tree, tree.stacks.clone(), &shared)?;
    let inference = Inference::new(&scan, std::iter::empty());
    let files = [file.to_owned()];
    let changes = ChangedPaths::new(&files, &scan.index.globs);
    let mut claims = Claims::default();
    let mut unwatched = Vec::new();
    let affected = |project: &Candidate| {
        let inputs = inference.inputs(project);
        claims.add(&scan, project, &inputs);
        let why = match &project.when_modified {
            _ if file == scan.config.file => {
                Some("it holds its settings, if the change is to those".to_owned())
            }
            Some(patterns) => {
                changes.touch(patterns).then(|| "it matches its when_modified".to_owned())
            }
            None => inference.reason(&inputs, &changes),
        };
        unwatched.extend(
            (why.is_none() && inference.is_certainly_touched(&inputs, &changes))
                .then(|| project.id.name.clone()),
        );
        Some((project.id.name.clone(), why?))
    };
    let mut projects = Vec::from_iter(scan.projects.iter().filter_map(affected));
    projects.sort();
    let Unplanned { unclaimed, left_out, notes } = claims.unplanned(&scan, &files);
    let unwatched =
        unclaimed::not_watched(&unwatched.iter().map(String::as_str).collect(), &scan.config.file);
    Ok(Explained {
        projects,
        unclaimed,
        notes: left_out.into_iter().chain(notes).chain(unwatched).collect(),
    })
}

pub fn validated<'t>(
    tree: &'t dyn Tree,
    stacks: Stacks,
    shared: &Shared,
) -> Result<(Scan<'t>, DependencyGraph<'t>), Vec<Problem>> {
    let scan = Scan::of_tree(tree, stacks, None, shared)?;
    let graph = DependencyGraph::new(&scan);
    // Atlantis passes over an entry whose directory is missing for as long as nothing in it
    // changes.
    let is_strict = !scan.config.is_atlantis(&scan.rules);
    // An inventory scan leaves the units of stacks out, since it could not edit them.
    let is_unit = |dir: &str| scan.stacks.units.is_empty() && dir.contains(STACK_DIR);
    let missing = scan
        .missing
        .iter()
        .filter(|(dir, _)| is_strict && !is_unit(dir))
        .map(|(_, problem)| problem);
    let errors: Vec<Problem> =
        scan.errors.iter().chain(missing).chain(&graph.errors).cloned().collect();
    if errors.is_empty() { Ok((scan, graph)) } else { Err(sorted_unique(errors)) }
}
