//! Where a production project's plan does something other than that of its counterpart in the stage
//! before. Such a change reaches production untried.

use std::collections::{BTreeMap, BTreeSet};

use sluice_model::address::steps;
use sluice_model::plan::{Action, ResourceChange};

use crate::record::{MrProject, Phase};
use crate::render::comment::SummaryComment;
use crate::render::markup::{Level, alert, name, name_list};

const MAX_LINES: usize = 10;

/// What a plan does to the instances of one block. Values are left out, since stages differ in them.
#[derive(Default, PartialEq)]
struct BlockChange<'a> {
    actions: BTreeSet<Action>,
    updated_attributes: BTreeSet<&'a str>,
}

/// A plan's changes by address without keys, since stages also differ in their number of instances.
fn by_block(changes: &[ResourceChange]) -> BTreeMap<String, BlockChange<'_>> {
    let mut blocks = BTreeMap::<_, BlockChange>::new();
    for change in changes.iter().filter(|change| change.action != Action::Read) {
        let address = Vec::from_iter(steps(&change.address).map(|step| step.name)).join(".");
        let block = blocks.entry(address).or_default();
        block.actions.insert(change.action);
        if change.action == Action::Update {
            block.updated_attributes.extend(change.changed_attributes());
        }
    }
    blocks
}

fn words(change: Option<&BlockChange>) -> String {
    let Some(change) = change else { return "left alone".to_owned() };
    let word = |action: &Action| match action {
        Action::Delete => "destroyed".to_owned(),
        Action::Replace => "replaced".to_owned(),
        Action::Forget => "forgotten".to_owned(),
        Action::Update if change.updated_attributes.is_empty() => "changed".to_owned(),
        Action::Update => format!("changed ({})", name_list(&change.updated_attributes)),
        Action::Create => "created".to_owned(),
        Action::Import => "imported".to_owned(),
        Action::Move => "moved".to_owned(),
        Action::Read => "read".to_owned(),
    };
    Vec::from_iter(change.actions.iter().map(word)).join(" and ")
}

/// The name's words, once for each word that is left out. Two names that differ in one word share one.
fn patterns(project: &MrProject) -> impl Iterator<Item = Vec<&str>> {
    let words = Vec::from_iter(project.name().split(|c: char| !c.is_alphanumeric()));
    (0..words.len()).map(move |at| [&words[..at], &["*"], &words[at + 1..]].concat())
}

impl SummaryComment<'_> {
    pub(crate) fn stage_differences_alert(&self) -> Option<String> {
        let projects = || self.record.projects.values();
        let mut earlier = BTreeMap::<_, Vec<_>>::new();
        for project in projects().filter(|it| it.rules.stage.is_some() && !it.rules.is_production())
        {
            patterns(project).for_each(|pattern| earlier.entry(pattern).or_default().push(project));
        }
        let mut lines = Vec::new();
        for production in
            projects().filter(|it| it.rules.is_production() && !self.record.is_applied(it))
        {
            let alike = patterns(production).filter_map(|pattern| earlier.get(&pattern)).flatten();
            let counterpart = alike.max_by_key(|project| &project.rules.stage);
            lines.extend(
                counterpart.and_then(|it| self.differences(production, it)).into_iter().flatten(),
            );
        }
        lines.sort_by_key(|(is_loss, _)| !is_loss);
        let level = if lines.first()?.0 { Level::Warning } else { Level::Note };
        let mut body = "**Production differs from the stage before it.**\n".to_owned();
        body.extend(lines.iter().take(MAX_LINES).map(|(_, line)| format!("- {line}\n")));
        if let more @ 1.. = lines.len().saturating_sub(MAX_LINES) {
            body += &format!("- and {more} more\n");
        }
        Some(alert(level, &body))
    }

    /// A sentence for each block that the plans treat differently, with whether production loses something.
    fn differences(
        &self,
        production: &MrProject,
        other: &MrProject,
    ) -> Option<Vec<(bool, String)>> {
        let here = self.comparable_changes(production).filter(|changes| !changes.is_empty())?;
        let (here, there) = (by_block(here), by_block(self.comparable_changes(other)?));
        let blocks: BTreeSet<_> = here.keys().chain(there.keys()).collect();
        let difference = |block: &String| {
            let (here, there) = (here.get(block), there.get(block));
            let is_loss = here.is_some_and(|it| it.actions.first() <= Some(&Action::Replace));
            let [block, production, other] = [block, production.name(), other.name()].map(name);
            let (here_words, there_words) = (words(here), words(there));
            let line =
                format!("{block} is {here_words} in {production}, but {there_words} in {other}.");
            (here != there).then_some((is_loss, line))
        };
        Some(blocks.into_iter().filter_map(difference).collect())
    }

    /// `None` unless the project's plan shows the whole of this merge request's change.
    fn comparable_changes(&self, project: &MrProject) -> Option<&[ResourceChange]> {
        if let Some(apply) = self.record.earlier_apply(project).filter(|it| !it.is_partial) {
            return Some(&self.planned(apply.plan)?.summary.resources);
        }
        let plan = project.plan_or_preview().filter(|it| !it.is_partial && it.changes.unread == 0);
        let plan = plan
            .or(project.phase.plan().filter(|it| !it.is_partial && project.phase.is_applied()))?;
        match project.phase {
            _ if project.destroy.is_some() => None,
            Phase::Applied { .. } => Some(&self.planned(plan.run)?.summary.resources),
            _ if self.record.has_live_change(project) => None,
            Phase::Unchanged(_) => Some(&[]),
            _ => Some(&self.planned(plan.run)?.summary.resources),
        }
    }
}
