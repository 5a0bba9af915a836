//! Each project's error or diff, in a `<details>` element that gets a fair share of the room.

use sluice_model::grouping::{by_block, group_by, group_changes};
use sluice_model::plan::{PlanSummary, ResourceChange};
use sluice_model::run::{PlanOutput, Planned};
use sluice_model::text::{count, list, shorten};
use uuid::Uuid;

use super::SummaryComment;
use super::shared::{SharedChanges, SharedFold};
use crate::features::{state_ops, switchover};
use crate::record::{MrProject, Phase};
use crate::render::markup::{block, html_code, name};
use crate::render::text;

/// A fold with less room than this would show next to nothing.
const SMALLEST_FOLD: usize = 700;
/// Errors are shown unfolded only while there are no more than this.
const MAX_OPEN_ERRORS: usize = 3;
const NAMED_IN_A_TITLE: usize = 3;
const MAX_NAMED_PROJECTS: usize = 100;
/// How many blocks a group of changes names, and how many instances of each.
const NAMED_IN_A_GROUP: usize = 20;

/// The content of a `<details>` element.
pub(crate) struct Fold {
    /// HTML that follows the project's name in the `<summary>`.
    pub summary: String,
    /// Markdown.
    pub body: String,
}

/// The run whose outcome the project's fold shows.
pub(super) fn run_to_show(project: &MrProject) -> Option<Uuid> {
    match &project.phase {
        Phase::PlanFailed { run } | Phase::ApplyFailed { run } => Some(*run),
        Phase::Unchanged(plan) if !plan.review.has_findings && !plan.has_script_output => None,
        Phase::Pending { .. } => project.preview_run(),
        phase => phase.plan().map(|plan| plan.run),
    }
}

/// What one `<details>` element is about.
enum Topic<'a> {
    /// One project, or several that have failed with the same error.
    Projects(Vec<&'a MrProject>),
    Shared(&'a SharedFold<'a>),
}

impl<'a> Topic<'a> {
    fn projects(&self) -> &[&'a MrProject] {
        match self {
            Self::Projects(projects) => projects,
            Self::Shared(shared) => &shared.projects,
        }
    }

    fn has_failed(&self) -> bool {
        self.projects()[0].phase.has_failed()
    }
}

impl SummaryComment<'_> {
    pub(super) fn details(&self, projects: &[&MrProject], room: usize) -> String {
        let mut room = room.saturating_sub(100);
        let shared = self.shared_changes(projects);
        let own = group_by(projects.iter().copied(), |project| {
            let error =
                project.phase.has_failed().then(|| self.fold(project, &shared, room)).flatten();
            error.map(|fold| (fold.summary, fold.body)).ok_or(project.name().to_owned())
        });
        let mut topics = Vec::from_iter(shared.folds.iter().map(Topic::Shared));
        topics.extend(own.into_iter().map(Topic::Projects));
        topics.sort_by_key(|topic| !topic.has_failed());
        let opens_errors = topics.iter().filter(|it| it.has_failed()).count() <= MAX_OPEN_ERRORS;
        let render = |topic: &Topic, room| self.render_fold(topic, &shared, opens_errors, room);

        let mut folds =
            Vec::from_iter(topics.iter().filter_map(|it| Some((it, render(it, room)?))));
        let total = folds.len();
        let mut least_needed = 0;
        folds.retain(|(_, whole)| {
            least_needed += whole.len().min(SMALLEST_FOLD);
            least_needed <= room
        });
        // The small folds get their room first, and leave what they do not need to the large ones.
        folds.sort_by_key(|(_, whole)| whole.len());
        let mut folds_left = folds.len();
        folds.retain_mut(|(topic, text)| {
            let share = room / folds_left;
            folds_left -= 1;
            if text.len() > share {
                *text = render(topic, share).unwrap_or_default();
            }
            let fits = text.len() <= room;
            if fits {
                room -= text.len();
            }
            fits
        });
        folds.sort_by_key(|(topic, _)| {
            (!topic.has_failed(), matches!(topic, Topic::Projects(_)), topic.projects()[0].name())
        });
        let mut text: String = folds.iter().map(|(_, text)| text.as_str()).collect();
        if folds.len() < total {
            let missing = count(total - folds.len(), "more project");
            text +=
                &format!("There is no room here for the details of {missing}; see their runs.\n\n");
        }
        text
    }

    fn render_fold(
        &self,
        topic: &Topic,
        shared: &SharedChanges,
        opens_errors: bool,
        room: usize,
    ) -> Option<String> {
        let projects = topic.projects();
        let names = projects.iter().map(|project| html_code(&shorten(project.name(), 100)));
        let title = list(names, NAMED_IN_A_TITLE);
        let mut all_names = String::new();
        if projects.len() > NAMED_IN_A_TITLE {
            let names = projects.iter().map(|project| name(project.name()));
            all_names = format!("In {}:\n\n", list(names, MAX_NAMED_PROJECTS.min(room / 250)));
        }
        let room = room.saturating_sub(title.len() + all_names.len() + 200);
        let (Fold { summary, body }, is_open) = match topic {
            Topic::Shared(changes) => (changes.fold(room), false),
            Topic::Projects(_) => {
                let is_operation = projects[0].ready_operation().is_some();
                let is_open = is_operation || (opens_errors && topic.has_failed());
                (self.fold(projects[0], shared, room)?, is_open)
            }
        };
        let open = if is_open { " open" } else { "" };
        Some(format!(
            "<details{open}><summary>{title}: {summary}</summary>\n\n{all_names}{body}\n</details>\n\n"
        ))
    }

    fn fold(&self, project: &MrProject, shared: &SharedChanges, room: usize) -> Option<Fold> {
        let fold = |summary: &str, body| Some(Fold { summary: summary.to_owned(), body });
        match &project.phase {
            _ if self.quick_preview(project).is_some() => self.quick_preview_fold(project, room),
            Phase::CannotPlan(problem) => fold("cannot be planned", text::problem(problem)),
            Phase::Pending { .. } => self.preview_fold(project, shared, room),
            Phase::PlanFailed { .. } if self.record.outputs_wait(project).is_some() => None,
            Phase::PlanFailed { run } => {
                fold("the plan failed", text::failure(self.failure_of(*run)?, room))
            }
            Phase::ApplyFailed { run } if self.record.engine_change_of(project).is_some() => {
                let release = self.record.release_of(project)?;
                let summary = format!("the switch failed, and the state is on {release}");
                fold(&summary, text::failure(self.failure_of(*run)?, room))
            }
            Phase::ApplyFailed { run } if project.cancelled_partway().is_some() => {
                let done = self.what_was_done(*run, room);
                fold("the apply was cancelled", done.unwrap_or("It stopped partway.\n".to_owned()))
            }
            Phase::ApplyFailed { run } => {
                let done = self.what_was_done(*run, room / 4).unwrap_or_default();
                let error = text::failure(self.failure_of(*run)?, room.saturating_sub(done.len()));
                fold("the apply failed", error + &done)
            }
            Phase::Unchanged(plan) if !plan.has_script_output => None,
            phase => match self.output_of(phase.plan()?.run)? {
                PlanOutput::Plan(planned) => {
                    let body = self.plan_diff(project, planned, shared, room)?;
                    let changes = text::changes(&planned.summary.changes);
                    fold(
                        if phase.is_applied() { "the plan that was applied" } else { &changes },
                        body,
                    )
                }
                PlanOutput::OperationDryRun(dry_run) => {
                    Some(state_ops::comment::dry_run_fold(project, dry_run, room))
                }
                PlanOutput::SwitchoverDryRun(dry_run) => {
                    switchover::comment::dry_run_fold(dry_run, room)
                }
                PlanOutput::OtherState(_) => None,
            },
        }
    }

    /// The diff of a plan or a preview. `None` if the shared folds show all of it.
    pub(crate) fn plan_diff(
        &self,
        project: &MrProject,
        planned: &Planned,
        shared: &SharedChanges,
        room: usize,
    ) -> Option<String> {
        let own_section = self.section_of(project, planned);
        let section_of = |address: &str| match own_section(address) {
            Section::Main if shared.has(project, address) => Section::Shared,
            section => section,
        };
        let diff = diff_in_sections(&planned.summary, section_of, room.saturating_sub(100));
        let resources = planned.summary.resources.iter();
        match resources.filter(|change| shared.has(project, &change.address)).count() {
            0 => Some(diff),
            _ if diff.is_empty() => None,
            n => Some(format!(
                "{diff}\nAnd {} that other projects have too, above.\n",
                count(n, "change")
            )),
        }
    }

    fn section_of<'p>(
        &self,
        project: &MrProject,
        planned: &'p Planned,
    ) -> impl Fn(&str) -> Section + use<'p> {
        let [not_own, _] = self.not_own(project, planned);
        let is_applied = project.phase.is_applied();
        move |address| match address {
            _ if is_applied => Section::Main,
            _ if planned.review.reshaped.contains(address) => Section::Reshaped,
            _ if not_own.contains(address) => Section::NotOwn,
            _ => Section::Main,
        }
    }

    pub(super) fn is_in_main_section<'p>(
        &self,
        project: &MrProject,
        planned: &'p Planned,
    ) -> impl Fn(&&ResourceChange) -> bool + use<'p> {
        let section_of = self.section_of(project, planned);
        move |change| section_of(&change.address) == Section::Main
    }
}

/// Where a resource's change stands in a diff.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    Main,
    NotOwn,
    Reshaped,
    /// In a fold that several projects share.
    Shared,
}

pub(crate) fn diff(summary: &PlanSummary, room: usize) -> String {
    diff_in_sections(summary, |_| Section::Main, room)
}

fn diff_in_sections(
    summary: &PlanSummary,
    section_of: impl Fn(&str) -> Section,
    room: usize,
) -> String {
    let section_of = &section_of;
    let resources = |section: Section| {
        let changes = summary.resources.iter();
        whole_diffs(changes.filter(|change| section_of(&change.address) == section))
    };
    let outputs =
        (!summary.outputs.is_empty()).then(|| format!("  # outputs\n{}", summary.outputs));
    let unlisted =
        summary.may_be_cut().then(|| "# Only the log has all of the changes.".to_owned());
    let changes = join_diffs([resources(Section::Main)].into_iter().chain(unlisted).chain(outputs));
    let mut text = String::new();
    if !changes.is_empty() {
        text += &block("diff", &changes, room - summary.printed.len().min(room / 3));
    }
    for (title, diffs) in [
        ("Not this merge request's own", resources(Section::NotOwn)),
        ("Changed in type or shape alone", resources(Section::Reshaped)),
        ("Changed outside the code", whole_diffs(&summary.drift)),
        ("Its workflow printed", summary.printed.trim().to_owned()),
    ] {
        let room = room.saturating_sub(text.len() + 40);
        if !diffs.is_empty() && room > 200 {
            text += &format!("\n{title}:\n\n{}", block("diff", &diffs, room));
        }
    }
    text
}

fn whole_diffs<'a>(changes: impl IntoIterator<Item = &'a ResourceChange>) -> String {
    grouped_diff(changes, |change| change.diff.clone())
}

/// The diffs of `changes`, with one for all that have the same effect. `single` gives any other's diff.
pub(super) fn grouped_diff<'a>(
    changes: impl IntoIterator<Item = &'a ResourceChange>,
    single: impl Fn(&ResourceChange) -> String,
) -> String {
    let diff = |group: Vec<&ResourceChange>| {
        let [first, _, ..] = group[..] else { return single(group[0]) };
        let blocks = block_lines(&group);
        let mut effect = first.effect();
        effect.lines.splice(..0, blocks.iter().map(String::as_str));
        effect.diff(&format!("each of {} resources", group.len()))
    };
    // The worker reports the last changes of a very large plan without their diffs.
    let (bare, shown): (Vec<_>, Vec<_>) = changes.into_iter().partition(|it| it.diff.is_empty());
    let rest = (!bare.is_empty()).then(|| {
        let more = count(bare.len(), "more change");
        format!("# The log has the diff of {more}:\n{}", block_lines(&bare).join("\n"))
    });
    join_diffs(group_changes(shown).into_iter().map(diff).chain(rest))
}

/// The addresses of `changes`, as comments in a diff.
fn block_lines(changes: &[&ResourceChange]) -> Vec<String> {
    let mut blocks = by_block(changes, NAMED_IN_A_GROUP);
    if blocks.len() > NAMED_IN_A_GROUP {
        let more = blocks.split_off(NAMED_IN_A_GROUP).len();
        blocks.push(format!("and {more} more"));
    }
    blocks.iter().map(|block| format!("    # {block}")).collect()
}

fn join_diffs(diffs: impl Iterator<Item = String>) -> String {
    let diffs = diffs.map(|diff| diff.trim_end().to_owned()).filter(|diff| !diff.is_empty());
    diffs.collect::<Vec<_>>().join("\n\n")
}
