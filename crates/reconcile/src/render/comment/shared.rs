//! The changes that several projects have in common, as when they call one module. The comment shows
//! each of those once.

use std::collections::HashSet;

use sluice_model::grouping::group_by;
use sluice_model::plan::ResourceChange;

use super::details::grouped_diff;
use super::{Fold, SummaryComment};
use crate::record::MrProject;
use crate::render::markup::block;

/// Fewer projects than this read better one by one.
const FEWEST_PROJECTS: usize = 3;
/// With more folds than this, a reader could not piece a project's plan together.
const MAX_FOLDS: usize = 12;

/// The changes that exactly these projects have.
pub(super) struct SharedFold<'a> {
    pub projects: Vec<&'a MrProject>,
    changes: Vec<&'a ResourceChange>,
}

#[derive(Default)]
pub(crate) struct SharedChanges<'a> {
    pub(super) folds: Vec<SharedFold<'a>>,
    /// The project's name and the address of each change in the folds.
    shown: HashSet<(&'a str, &'a str)>,
}

impl SharedChanges<'_> {
    pub(super) fn has(&self, project: &MrProject, address: &str) -> bool {
        self.shown.contains(&(project.name(), address))
    }
}

impl SharedFold<'_> {
    pub fn summary(&self) -> String {
        let state = if self.projects[0].phase.is_applied() { "applied in" } else { "in each of" };
        let changes = match self.changes.len() {
            1 => "change".to_owned(),
            many => format!("{many} changes"),
        };
        format!("the same {changes} {state} these {} projects", self.projects.len())
    }

    /// Each project has objects of its own, so this leaves out the first one's ids.
    pub fn diff(&self) -> String {
        grouped_diff(self.changes.iter().copied(), |it| it.effect().diff(&it.address))
    }

    pub fn fold(&self, room: usize) -> Fold {
        Fold { summary: self.summary(), body: block("diff", &self.diff(), room) }
    }
}

impl SummaryComment<'_> {
    pub(super) fn shared_changes<'a>(&'a self, projects: &[&'a MrProject]) -> SharedChanges<'a> {
        let mut all = Vec::new();
        for &project in projects.iter().filter(|project| self.quick_preview(project).is_none()) {
            let plan = project.phase.plan().or(project.previewed());
            let Some(planned) = plan.and_then(|plan| self.planned(plan.run)) else { continue };
            // The other sections of a diff say something about their own project.
            let changes =
                planned.summary.resources.iter().filter(self.is_in_main_section(project, planned));
            all.extend(changes.filter(|it| !it.diff.is_empty()).map(|change| (project, change)));
        }
        let same = group_by(all, |&(project, change): &(&MrProject, &'a ResourceChange)| {
            (
                &change.address,
                change.effect(),
                project.phase.is_applied(),
                project.phase.is_pending(),
            )
        });
        let common = same.into_iter().filter(|group| group.len() >= FEWEST_PROJECTS);
        let names =
            |group: &Vec<(&'a MrProject, _)>| Vec::from_iter(group.iter().map(|it| it.0.name()));
        let mut by_projects = group_by(common, names);
        by_projects.sort_by_key(|groups| std::cmp::Reverse(groups.len() * groups[0].len()));
        by_projects.truncate(MAX_FOLDS);

        let each = by_projects.iter().flatten().flatten();
        let shown =
            each.map(|(project, change)| (project.name(), change.address.as_str())).collect();
        let fold = |groups: &Vec<Vec<(&'a MrProject, &'a ResourceChange)>>| SharedFold {
            projects: groups[0].iter().map(|(project, _)| *project).collect(),
            changes: groups.iter().map(|group| group[0].1).collect(),
        };
        SharedChanges { folds: by_projects.iter().map(fold).collect(), shown }
    }
}
