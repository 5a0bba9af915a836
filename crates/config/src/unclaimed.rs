//! Infrastructure files that no project claims, so that a change to one would pass with nothing planned.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use sluice_model::discovery::Problem;

use crate::environments::{is_backend_file, is_sample, is_variable_file};
use crate::inference::Inputs;
use crate::pattern::{Pattern, PatternMap, is_code, is_documentation};
use crate::scan::{Candidate, Scan};
use crate::watch::ChangedPaths;
use crate::{inputs, module, paths, roots};

/// The most paths that one message names.
const NAMED: usize = 15;

/// What the projects of one tree are made of, all together.
#[derive(Default)]
pub struct Claims<'a> {
    patterns: HashSet<String>,
    /// The patterns of `when_modified`.
    written: HashSet<String>,
    modules: HashSet<&'a str>,
    /// The directories where an engine loads variable files automatically.
    roots: HashSet<&'a str>,
    /// The directories where a script or a hook could pass any file on.
    scripted: HashSet<&'a str>,
}

#[derive(Default)]
pub struct Unplanned {
    /// A merge request with any of these cannot pass.
    pub unclaimed: Vec<Problem>,
    pub left_out: Option<Problem>,
    pub notes: Vec<Problem>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum UnclaimedKind {
    Unloaded,
    Tool(&'static str),
    UnknownStack,
}

impl<'a> Claims<'a> {
    pub fn add(&mut self, scan: &Scan<'a>, project: &Candidate, inputs: &Inputs<'a>) {
        self.modules.extend(&inputs.dirs);
        self.patterns.extend(inputs.others.keys().chain(&inputs.stacks).cloned());
        self.written.extend(
            project
                .when_modified
                .iter()
                .flatten()
                .filter(|pattern| !pattern.starts_with('!'))
                .cloned(),
        );
        self.roots.extend(scan.root_modules(project).into_iter().map(|(dir, _)| dir));
        let has_hooks = scan.rules.hooks.run_before_plans();
        let has_unknown_workflow = scan.rules.is_guessed && project.settings.workflow.is_some();
        let has_unknown_inputs = scan.modules[inputs.dirs[0]].unit.has_unknown_inputs;
        self.scripted.extend(
            (inputs.has_scripts || has_hooks || has_unknown_workflow || has_unknown_inputs)
                .then_some(inputs.dirs[0]),
        );
    }

    /// What nothing plans among `files`, which need not exist any more.
    pub fn unplanned(&self, scan: &Scan, files: &[String]) -> Unplanned {
        let as_map = |all: &HashSet<String>| {
            PatternMap::from_iter(all.iter().map(|text| (Pattern::new(text), ())))
        };
        let patterns = as_map(&self.patterns);
        let written = as_map(&self.written);
        let mut files = files.to_vec();
        files.retain(|file| {
            !(scan.ignored.covers(file, &scan.index.globs)
                || written.covers(file, &scan.index.globs)
                || scan.roots.is_in_submodule(file)
                || is_documentation(file))
        });
        let unknown_parts =
            scan.stacks.unknown.iter().flat_map(|(_, read)| read.patterns.keys().cloned());
        let unknown_parts = as_map(&unknown_parts.collect());

        let mut by_kind: BTreeMap<UnclaimedKind, BTreeSet<&str>> = BTreeMap::new();
        for file in &files {
            if paths::upwards(file).any(|dir| self.scripted.contains(dir)) {
                continue;
            }
            let kind = if unknown_parts.covers(file, &scan.index.globs) {
                Some(UnclaimedKind::UnknownStack)
            } else if patterns.covers(file, &scan.index.globs) {
                None
            } else {
                self.kind_of(scan, file)
            };
            if let Some(kind) = kind {
                by_kind.entry(kind).or_default().insert(file);
            }
        }
        let (left_out, unused) = self.unused_modules(scan, &files, &patterns);
        let (excluded, uncalled): (BTreeSet<_>, BTreeSet<_>) =
            unused.into_iter().partition(|dir| scan.is_excluded(dir));
        let config = &scan.config.file;
        Unplanned {
            unclaimed: by_kind
                .into_iter()
                .map(|(kind, files)| kind.problem(&files, config))
                .collect(),
            left_out: (!left_out.is_empty()).then(|| {
                Problem::new(
                    format!(
                        "Sluice does not plan {}, which the config leaves out.",
                        list(&left_out)
                    ),
                    format!(
                        "To plan what is not declared too, set `autodiscover: {{mode: \
                         enabled}}` in {config}. To leave it out quietly, add it to \
                         `autodiscover.ignore_paths`."
                    ),
                )
            }),
            notes: [uncalled_note(&uncalled, config), excluded_note(&excluded)]
                .into_iter()
                .flatten()
                .collect(),
        }
    }

    fn kind_of(&self, scan: &Scan, file: &str) -> Option<UnclaimedKind> {
        let owner = owner(scan, file);
        let is_in_project = owner.is_some_and(|dir| self.modules.contains(dir));
        if let Some(tool) =
            scan.tools.reading(&scan.index, file).filter(|_| !roots::is_among_samples(file))
        {
            // Such a tool's file lies beside the code that it generates, and a change plans that.
            let is_beside_code = is_in_project && owner == Some(paths::parent(file));
            return (!is_beside_code).then_some(UnclaimedKind::Tool(tool));
        }
        let is_loaded = self.roots.contains(paths::parent(file))
            && inputs::is_auto_loaded(paths::file_name(file));
        // The files of a module, or of a directory that is left out, are noted with it.
        let is_of_no_project = owner.is_some_and(|dir| {
            let is_own =
                dir == paths::parent(file) || scan.roots.is_root(&scan.modules, dir, paths::ROOT);
            is_own && !self.roots.contains(dir) && !scan.modules[dir].files.is_empty()
        });
        let is_input = || {
            is_variable_file(file)
                || (file.contains("backend") && is_backend_file(&scan.index, file))
        };
        let is_exempt =
            is_loaded || is_of_no_project || is_sample(file) || roots::is_among_samples(file);
        (!is_exempt && scan.index.has(file) && is_input()).then_some(UnclaimedKind::Unloaded)
    }

    /// The root modules that `files` change though they are no projects, and the modules that
    /// not even those call.
    fn unused_modules<'s>(
        &self,
        scan: &'s Scan,
        files: &'s [String],
        patterns: &PatternMap<()>,
    ) -> (BTreeSet<&'s str>, BTreeSet<&'s str>) {
        let is_input = |file: &&String| is_code(file);
        let mut changed = BTreeSet::from_iter(
            files
                .iter()
                .filter(is_input)
                .filter(|file| !patterns.covers(file, &scan.index.globs))
                .filter_map(|file| owner(scan, file)),
        );
        let changes = ChangedPaths::new(files, &scan.index.globs);
        let owners = BTreeSet::from_iter(files.iter().filter_map(|file| owner(scan, file)));
        let mut left_out = BTreeSet::new();
        let is_left_out = |dir: &&&str| {
            !scan.discovers() && !self.roots.contains(**dir) && scan.is_undeclared_root(dir)
        };
        for &dir in scan.modules.keys().filter(is_left_out) {
            let closure = module::closure(&scan.modules, dir);
            let stack = scan
                .stacks
                .units
                .get(dir)
                .into_iter()
                .flat_map(|unit| [&unit.copied, &unit.defined_by]);
            let read = stack
                .chain([&scan.modules[dir].unit.read])
                .flat_map(|read| read.patterns.keys().cloned());
            let has_changed = |(used, _): &(&str, _)| {
                if *used == dir { owners.contains(used) } else { changed.contains(used) }
            };
            if closure.iter().any(has_changed) || changes.touch(&Vec::from_iter(read)) {
                left_out.insert(dir);
            }
        }
        for (used, _) in left_out.iter().flat_map(|dir| module::closure(&scan.modules, dir)) {
            changed.remove(used);
        }
        changed.retain(|dir| {
            let is_sample = roots::is_among_samples(&paths::child(dir, "main.tf"));
            !self.modules.contains(dir) && scan.tools.running(dir).is_none() && !is_sample
        });
        (left_out, changed)
    }
}

/// The nearest directory of code around `file`.
fn owner<'t>(scan: &Scan<'t>, file: &str) -> Option<&'t str> {
    paths::upwards(paths::parent(file)).find_map(|dir| Some(*scan.modules.get_key_value(dir)?.0))
}

impl UnclaimedKind {
    fn problem(&self, files: &BTreeSet<&str>, config: &str) -> Problem {
        let files = list(files);
        let ignore = "If nothing should plan it, add it to `autodiscover.ignore_paths`.";
        match self {
            Self::Unloaded => Problem::new(
                format!("No project loads {files}."),
                format!(
                    "In {config}, declare the project that does, with the file in its \
                     `var_files` or `backend_config`. {ignore}"
                ),
            ),
            Self::Tool(tool) => Problem::new(
                format!("No project claims {files}, which only {tool} can turn into a plan."),
                format!(
                    "In {config}, declare each project that it affects, with the file in \
                     its `autoplan.when_modified` and a `workflow` that runs the tool. \
                     {ignore}"
                ),
            ),
            Self::UnknownStack => Problem::new(
                format!("Sluice cannot tell which units a Terragrunt stack makes from {files}."),
                format!(
                    "Make sure that `terragrunt stack generate` works with no credentials. \
                     Or, in {config}, declare a project that plans it, with the file in \
                     its `autoplan.when_modified`. {ignore}"
                ),
            ),
        }
    }
}

fn uncalled_note(dirs: &BTreeSet<&str>, config: &str) -> Option<Problem> {
    (!dirs.is_empty()).then(|| {
        Problem::new(
            format!("No project here uses {}, so a change to it plans nothing.", list(dirs)),
            format!(
                "If it is a root module, declare it in {config}. To have no such note, add \
                 it to `autodiscover.ignore_paths`."
            ),
        )
    })
}

fn excluded_note(dirs: &BTreeSet<&str>) -> Option<Problem> {
    (!dirs.is_empty()).then(|| {
        Problem::new(
            format!("Terragrunt excludes {}, so Sluice does not plan it.", list(dirs)),
            "To have it planned, change its `exclude` block.",
        )
    })
}

/// A note for projects that use a changed file which their `when_modified` leaves out.
pub fn not_watched(projects: &BTreeSet<&str>, config: &str) -> Option<Problem> {
    (!projects.is_empty()).then(|| {
        Problem::new(
            format!(
                "This changes a file of {}, but `when_modified` keeps that from being planned.",
                list(projects)
            ),
            format!(
                "If that is not meant, remove `when_modified` in {config}, or add the file to it."
            ),
        )
    })
}

/// A warning for a project that is planned without the variable files that lie beside it.
pub fn not_loaded(project: &str, files: &[&str], config: &str) -> Option<Problem> {
    (!files.is_empty()).then(|| {
        Problem::new(
            format!("`{project}` is planned without {}.", list(&files.iter().copied().collect())),
            format!(
                "If it needs one, declare it in {config}, with `var_files`. Otherwise add \
                 them to `autodiscover.ignore_paths`."
            ),
        )
    })
}

pub fn list(paths: &BTreeSet<&str>) -> String {
    let named = Vec::from_iter(
        paths.iter().take(NAMED).map(|path| format!("`{}`", path.replace('`', "'"))),
    )
    .join(", ");
    match paths.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
