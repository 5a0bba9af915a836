//! The projects of one tree.

mod declared;
mod discovered;
mod variables;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use sluice_model::discovery::{ExternalFacts, Problem};
use sluice_model::limits::PROJECTS;
use sluice_model::project::{DEFAULT_WORKSPACE, ProjectRef, is_valid_workspace};
use sluice_model::rules::{NamedWorkflow, RepoRules};
use sluice_model::state::StateKey;
use sluice_model::workflow::Workflow;
use sluice_model::workspaces::Workspaces;
use uuid::Uuid;

use crate::facts::Parsed;
use crate::files::{CONFIG_FILE, ProjectSettings, RepoConfig, config_files, why_unsafe};
use crate::index::Index;
use crate::module::{self, Modules};
use crate::paths::{self, ROOT};
use crate::pattern::{self, Globs, Pattern, PatternMap};
use crate::roots::Roots;
use crate::state::{StateIdentity, StateInputs};
use crate::terragrunt::{STACK_DIR, Stacks, WithStacks};
use crate::tools::Tools;
use crate::tree::Tree;
use crate::{inputs, workflow};

#[derive(Clone, Copy, PartialEq)]
pub enum ProjectOrigin {
    /// A project that the config declares, with the line of its entry.
    Declared(Option<u32>),
    Discovered,
    /// A project made for a command that named its directory, or carried over from the target
    /// branch.
    AdHoc,
}

pub struct Candidate {
    /// The project's index in [`Scan::projects`], once it is there.
    pub at: usize,
    pub id: ProjectRef,
    pub origin: ProjectOrigin,
    /// The index of the project's entry in the config.
    pub entry: Option<usize>,
    pub is_from_glob: bool,
    pub settings: Rc<ProjectSettings>,
    /// The patterns of `when_modified`, from the repository's root.
    pub when_modified: Option<Vec<String>>,
    pub is_named: bool,
    pub workflow: Option<Workflow>,
    /// The project's variable files and backend files, which may name its stage.
    pub input_files: Vec<String>,
    pub state: StateIdentity,
    pub problem: Option<Problem>,
    /// For a discovered project: the name of its backend file, if its directory has several.
    pub environment: Option<String>,
    /// Whether the project is one of its directory's environments or workspaces, and no variable
    /// file is named after it.
    pub lacks_file: bool,
    /// The workspaces, for a discovered project whose backend can have them.
    pub workspaces: Option<Rc<Workspaces>>,
}

pub struct Scan<'t> {
    pub repo: Uuid,
    pub rules: Rc<RepoRules>,
    pub index: Index<'t>,
    pub config: RepoConfig,
    pub modules: Modules<'t>,
    pub roots: Roots,
    pub stacks: Stacks,
    pub tools: Tools<'t>,
    pub external_facts: Rc<ExternalFacts>,
    /// The entries whose `dir` is a glob, by their index in the config.
    pub glob_dirs: PatternMap<usize>,
    pub ignored: PatternMap<()>,
    declared_dirs: HashSet<String>,
    split_dirs: HashSet<String>,
    pub dirs_with_named_workspaces: HashSet<String>,

    pub projects: Vec<Candidate>,
    by_name: HashMap<String, usize>,
    by_place: HashMap<(String, String), Vec<usize>>,
    by_state: HashMap<StateKey, usize>,
    /// See [`StateIdentity::settings`].
    by_settings: HashMap<String, usize>,

    /// Where the config and the files do not fit. The projects' rules can still be worked out.
    pub errors: Vec<Problem>,
    /// Declared directories that hold no configuration.
    pub missing: Vec<(String, Problem)>,
    pub warnings: Vec<Problem>,
}

/// What the scans of one discovery share.
#[derive(Default)]
pub struct Shared {
    repo: Uuid,
    rules: Rc<RepoRules>,
    /// The target branch.
    branch: Option<String>,
    pub external_facts: Rc<ExternalFacts>,
    parsed: std::cell::RefCell<Parsed>,
    /// Every tree of a discovery matches the same globs, so their indexes share one cache.
    globs: Rc<Globs>,
}

impl Shared {
    pub fn new(repo: Uuid, rules: &RepoRules, branch: Option<&str>) -> Self {
        Self {
            repo,
            rules: Rc::new(rules.clone()),
            branch: branch.map(Into::into),
            ..Self::default()
        }
    }
}

impl<'t> Scan<'t> {
    pub fn new(tree: &'t WithStacks, shared: &Shared) -> Result<Self, Vec<Problem>> {
        Self::of_tree(tree, tree.stacks.clone(), None, shared)
    }

    /// Scans with the tree's own config, unless another is given.
    pub fn of_tree(
        tree: &'t dyn Tree,
        stacks: Stacks,
        config: Option<RepoConfig>,
        shared: &Shared,
    ) -> Result<Self, Vec<Problem>> {
        let index = Index::with_globs(tree, shared.globs.clone());
        let own = || RepoConfig::load(&index, &shared.rules, shared.branch.as_deref());
        let config = config.map_or_else(own, Ok)?;
        check_count(config.projects.len())?;
        let modules = module::load_all(&index, &stacks, &mut shared.parsed.borrow_mut());
        let dirs = config.projects.iter().map(|entry| &entry.dir.value).zip(0..);
        let globs =
            dirs.filter(|(dir, _)| pattern::is_glob(dir) && !modules.contains_key(dir.as_str()));
        let mut scan = Self {
            repo: shared.repo,
            rules: shared.rules.clone(),
            roots: Roots::new(&index, &modules, &stacks),
            stacks,
            tools: Tools::new(&index),
            external_facts: shared.external_facts.clone(),
            glob_dirs: globs.map(|(dir, at)| (Pattern::new(dir), at)).collect(),
            ignored: config.ignore_paths.iter().map(|path| (Pattern::new(path), ())).collect(),
            index,
            config,
            modules,
            declared_dirs: HashSet::new(),
            split_dirs: HashSet::new(),
            dirs_with_named_workspaces: HashSet::new(),
            projects: Vec::new(),
            by_name: HashMap::new(),
            by_place: HashMap::new(),
            by_state: HashMap::new(),
            by_settings: HashMap::new(),
            errors: Vec::new(),
            missing: Vec::new(),
            warnings: Vec::new(),
        };
        scan.add_declared()?;
        scan.add_discovered()?;
        Ok(scan)
    }

    /// Each file that is the tree's config, or would be if it were added.
    pub fn config_files(&self) -> Vec<&str> {
        let mut files = config_files(self.rules.config_file.as_deref());
        if self.index.has(files[0]) {
            files.truncate(1);
        }
        files
    }

    pub fn named(&self, name: &str) -> Option<&Candidate> {
        self.by_name.get(name).map(|&at| &self.projects[at])
    }

    pub fn placed(&self, dir: &str, workspace: &str) -> impl Iterator<Item = &Candidate> {
        let places = self.by_place.get(&(dir.to_owned(), workspace.to_owned()));
        places.into_iter().flatten().map(|&at| &self.projects[at])
    }

    pub fn with_state(&self, state: &StateIdentity) -> Option<&Candidate> {
        self.with_key(state.key.as_ref()?)
    }

    pub fn with_key(&self, key: &StateKey) -> Option<&Candidate> {
        self.by_state.get(key).map(|&at| &self.projects[at])
    }

    /// The project here that is `other` in another tree. The name counts last, since a merge request
    /// can give any name to any code.
    pub fn counterpart(&self, other: &Candidate) -> Option<&Candidate> {
        let named = self.named(&other.id.name);
        (named
            .filter(|candidate| candidate.id == other.id && candidate.state.key == other.state.key))
        .or_else(|| self.with_state(&other.state))
        .or(named.filter(|candidate| candidate.id == other.id))
        .or_else(|| self.in_place_of(other))
        .or(named)
    }

    /// A project in the same directory and workspace, unless it is another environment there.
    pub fn in_place_of(&self, other: &Candidate) -> Option<&Candidate> {
        let is_same = |candidate: &&Candidate| {
            candidate
                .environment
                .as_ref()
                .zip(other.environment.as_ref())
                .is_none_or(|(a, b)| a == b)
        };
        self.placed(&other.id.dir, &other.id.workspace).find(is_same)
    }

    /// The variable files and backend files that `settings` give a project, as written.
    fn input_files(
        &self,
        id: &ProjectRef,
        settings: &ProjectSettings,
        workflow: Option<&Workflow>,
    ) -> Vec<String> {
        let names = self.index.files_in(&id.dir).iter().map(|path| paths::file_name(path));
        let automatic = names.filter(|name| inputs::is_automatic(name));
        let named = settings.files().map(|file| file.value.as_str());
        let mut files = Vec::from_iter(automatic.chain(named).map(String::from));
        files.extend(workflow.iter().flat_map(|workflow| workflow.input_files(&id.workspace)));
        files
    }

    /// The input files in the `extra_args` of the workflow that `settings` choose.
    pub fn workflow_files(&self, settings: &ProjectSettings, workspace: &str) -> Vec<String> {
        let chosen = workflow::chosen(settings, &self.config, &self.rules).unwrap_or_default();
        workflow::stages(chosen, false)
            .map(|workflow| workflow.input_files(workspace))
            .unwrap_or_default()
    }

    /// The project that a command would get for an undeclared root module.
    pub fn ad_hoc(&self, dir: &str, workspace: &str) -> Option<Candidate> {
        (is_valid_workspace(workspace) && self.is_undeclared_root(dir)).then(|| {
            self.candidate(
                project_ref(None, dir, workspace),
                ProjectOrigin::AdHoc,
                self.ad_hoc_settings(dir, workspace),
            )
        })
    }

    pub fn add_ad_hoc(&mut self, dir: &str, workspace: &str) {
        let project = self.ad_hoc(dir, workspace);
        if let Some(project) = project.filter(|project| self.named(&project.id.name).is_none()) {
            self.add(project);
        }
    }

    /// Whether `dir` holds configuration that nothing calls.
    pub fn stands_alone(&self, dir: &str) -> bool {
        self.modules.contains_key(dir) && !self.roots.is_part(dir)
    }

    pub fn is_excluded(&self, dir: &str) -> bool {
        self.modules.get(dir).is_some_and(|module| module.unit.is_excluded)
    }

    /// Adds another tree's project, with its settings there. Its directory must be a module here.
    pub fn carry_over(&mut self, other: &Candidate) {
        let project =
            self.candidate(other.id.clone(), ProjectOrigin::AdHoc, other.settings.clone());
        self.add(Candidate {
            is_named: other.is_named,
            when_modified: other.when_modified.clone(),
            is_from_glob: other.is_from_glob,
            environment: other.environment.clone(),
            ..project
        });
    }

    pub fn is_undeclared_root(&self, dir: &str) -> bool {
        !self.declared_dirs.contains(dir)
            && self.tools.running(dir).is_none()
            && self.roots.is_root(&self.modules, dir, ROOT)
            && !self.ignored.covers(dir, &self.index.globs)
    }

    /// The project's workflow. `None` if Sluice's own driver does all that is asked. `dir` must be
    /// a module.
    fn workflow_of(&self, dir: &str, settings: &ProjectSettings) -> Option<Workflow> {
        let chosen = workflow::chosen(settings, &self.config, &self.rules);
        self.stages_in(dir, chosen.unwrap_or_default())
    }

    /// What the chosen workflow runs in `dir`, which may be a Terragrunt unit.
    fn stages_in(&self, dir: &str, chosen: Option<&NamedWorkflow>) -> Option<Workflow> {
        workflow::stages(chosen, self.modules[dir].terragrunt_file.is_some())
    }

    fn state_of(
        &self,
        id: &ProjectRef,
        settings: &ProjectSettings,
        workflow: Option<&Workflow>,
    ) -> StateIdentity {
        let subject = StateInputs {
            config_file: &self.config.file,
            workflow,
            has_scripts: self.rules.hooks.run_before_plans()
                || (self.rules.is_guessed && settings.workflow.is_some()),
            repo: self.repo,
            index: &self.index,
            id,
            module: &self.modules[id.dir.as_str()],
            settings,
            is_terragrunt_source: self.roots.is_terragrunt_source(&id.dir),
            may_be_terragrunt_source: self.roots.has_hidden_terragrunt_source(),
        };
        subject.state()
    }

    /// Builds a project. `id.dir` must be a module.
    fn candidate(
        &self,
        id: ProjectRef,
        origin: ProjectOrigin,
        settings: Rc<ProjectSettings>,
    ) -> Candidate {
        let chosen = workflow::chosen(&settings, &self.config, &self.rules);
        let named = chosen.as_ref().ok().copied().flatten();
        let workflow = self.stages_in(&id.dir, named);
        let state = self.state_of(&id, &settings, workflow.as_ref());
        let bad_dir = why_unsafe(&id.dir).map(|why| {
            Problem::new(format!("the directory {:?} {why}", id.dir), "Rename the directory.")
        });
        let bad_engine =
            workflow.as_ref().and_then(|_| workflow::engine_problem(&settings, &self.config));
        let problem = bad_dir.or(chosen.err()).or(bad_engine).or_else(|| state.problem.clone());
        Candidate {
            input_files: self.input_files(&id, &settings, workflow.as_ref()),
            at: self.projects.len(),
            id,
            origin,
            entry: None,
            is_from_glob: false,
            settings,
            when_modified: None,
            is_named: false,
            workflow,
            state,
            problem,
            environment: None,
            lacks_file: false,
            workspaces: None,
        }
    }

    /// The project that has had `project`'s state before it, and what that state is.
    fn first_with_state(&mut self, project: &Candidate) -> Option<(usize, String)> {
        let StateIdentity { key, settings, .. } = &project.state;
        let by_key = key
            .as_ref()
            .map(|key| (*self.by_state.entry(key.clone()).or_insert(project.at), key.to_string()));
        let by_settings = settings.clone().map(|settings| {
            let why = "since their backends have the same settings and the same environment";
            (*self.by_settings.entry(settings).or_insert(project.at), why.to_owned())
        });
        by_key.into_iter().chain(by_settings).find(|(first, _)| *first != project.at)
    }

    fn add(&mut self, mut project: Candidate) {
        let at = project.at;
        let first = *self.by_name.entry(project.id.name.clone()).or_insert(at);
        if let Some(other) = self.projects.get(first) {
            let problem = Problem::new(
                format!("two projects are named {:?}", project.id.name),
                "Give each its own name, or narrow the globs that both match it.",
            );
            self.errors.push(problem.at(&self.config.file, project.line().or(other.line())));
        } else if let Some((first, state)) = self.first_with_state(&project)
            && !self.tell_apart_by_workspaces(first, &mut project)
            && let Some(other) = self.projects.get_mut(first)
        {
            let problem = Problem::new(
                format!(
                    "{:?} and {:?} have the same state, {state}",
                    other.id.name, project.id.name
                ),
                "Give each its own backend key or workspace, or keep only one as a project.",
            );
            match (other.origin, project.origin) {
                (ProjectOrigin::Declared(_), ProjectOrigin::Declared(line)) => {
                    self.errors.push(problem.at(&self.config.file, line));
                }
                // A command must not be able to stop the project that it collides with.
                (_, ProjectOrigin::AdHoc) => project.problem = Some(problem),
                _ => {
                    other.problem.get_or_insert_with(|| problem.clone());
                    project.problem.get_or_insert(problem);
                }
            }
        }
        let place = (project.id.dir.clone(), project.id.workspace.clone());
        self.by_place.entry(place).or_default().push(at);
        self.projects.push(project);
    }
}

impl Candidate {
    pub fn line(&self) -> Option<u32> {
        match self.origin {
            ProjectOrigin::Declared(line) => line,
            ProjectOrigin::Discovered | ProjectOrigin::AdHoc => None,
        }
    }
}

pub fn project_ref(name: Option<&str>, dir: &str, workspace: &str) -> ProjectRef {
    let short = dir.replace(&format!("{STACK_DIR}/"), "");
    let name = match name {
        Some(name) => name.to_owned(),
        None if workspace == DEFAULT_WORKSPACE => short,
        None => format!("{short}@{workspace}"),
    };
    ProjectRef { name, dir: dir.to_owned(), workspace: workspace.to_owned() }
}

fn check_count(projects: usize) -> Result<(), Vec<Problem>> {
    if projects <= PROJECTS {
        return Ok(());
    }
    Err(vec![Problem::new(
        format!("the repository has more projects than the limit of {PROJECTS}"),
        format!("Leave some out with autodiscover.ignore_paths in {CONFIG_FILE}, or split it."),
    )])
}
