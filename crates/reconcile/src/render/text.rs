//! Sentences and fragments that several features use. All of them are Markdown.

use sluice_model::created::Created;
use sluice_model::discovery::Problem;
use sluice_model::forge::ForgeKind;
use sluice_model::grouping::group_errors;
use sluice_model::plan::Changes;
use sluice_model::run::{Failure, StaleReason};
use sluice_model::text::{count, shorten};
use uuid::Uuid;

use super::markup::{block, code, name, name_list, prose};
use crate::command::quote;
use crate::features::locks::table::Peer;
use crate::record::Subject;

const MAX_IMPORT_COMMANDS: usize = 30;

/// A command for people to copy. The project's name is never shortened here.
pub fn command(verb: &str, project: Option<&str>) -> String {
    match project {
        Some(name) => code(&format!("sluice {verb} -p {}", quote(name))),
        None => code(&format!("sluice {verb}")),
    }
}

pub fn refusal(verb: &str, why: &str) -> String {
    format!("**Cannot `{verb}`.** {why}")
}

pub fn changes(changes: &Changes) -> String {
    if changes.is_empty() {
        return "no changes".to_owned();
    }
    let Changes { add, change, destroy, .. } = changes;
    let is_counted = !Changes { unread: 0, ..*changes }.is_empty();
    let mut parts = Vec::from_iter(
        is_counted.then(|| format!("{add} to add, {change} to change, {destroy} to destroy")),
    );
    parts.extend(other_changes(changes));
    parts.join(", ")
}

/// The changes that are not an addition, a change or a destruction.
pub fn other_changes(changes: &Changes) -> Vec<String> {
    let counted = [(changes.import, "import"), (changes.moved, "move"), (changes.forget, "forget")];
    let mut parts: Vec<_> =
        counted.iter().filter(|(n, _)| *n > 0).map(|(n, verb)| format!("{n} to {verb}")).collect();
    if changes.outputs > 0 && changes.add + changes.change + changes.destroy == 0 {
        parts.push(count(changes.outputs as usize, "output"));
    }
    if changes.unread > 0 {
        parts.push(format!("{} not saved", count(changes.unread as usize, "plan")));
    }
    parts
}

/// Names another merge request. It is a link only within the repository, because in another
/// repository the same number would point at something else.
pub fn peer(peer: &Peer, repo: Uuid, forge: ForgeKind) -> String {
    match peer.number {
        Some(number) if peer.repo != repo => {
            format!("merge request {number} of {}", code(&peer.repo_path))
        }
        number => forge.mention(number),
    }
}

pub fn problem(problem: &Problem) -> String {
    let place = match (&problem.file, problem.line) {
        (Some(file), Some(line)) => format!("{}, line {line}: ", name(file)),
        (Some(file), None) => format!("{}: ", name(file)),
        (None, _) => String::new(),
    };
    format!("{place}{}\n\n**Fix:** {}\n", passage(&problem.message), passage(&problem.fix))
}

pub fn problem_on_one_line(problem: &Problem) -> String {
    prose(&format!("{} {}", problem.message, problem.fix))
}

/// The first line of `text` is a sentence. Any further lines are a listing, or text to paste.
fn passage(text: &str) -> String {
    match text.trim().split_once('\n') {
        Some((sentence, lines)) => {
            format!(
                "{}\n\n{}",
                prose(&shorten(sentence, 1_000)),
                block("", lines, 2_000).trim_end()
            )
        }
        None => prose(&shorten(text, 1_000)),
    }
}

pub fn failure(failure: &Failure, max_bytes: usize) -> String {
    let mut text = String::new();
    for (index, item) in failure.problems.iter().enumerate() {
        let item = problem(item);
        if index > 0 && text.len() + item.len() > max_bytes {
            text += &format!("And {}.\n\n", count(failure.problems.len() - index, "more problem"));
            break;
        }
        text = text + &item + "\n";
    }
    if !failure.output.is_empty() {
        text += &block(
            "",
            &group_errors(&failure.output),
            max_bytes.saturating_sub(text.len()).max(200),
        );
    }
    text
}

/// A clause that follows "because".
pub fn stale_reason(reason: StaleReason) -> &'static str {
    match reason {
        StaleReason::TargetChanged => "the target branch changed it",
        StaleReason::ConfigChanged => "the repository's config changed on the default branch",
        StaleReason::StateChanged => "its state changed",
        StaleReason::StateCreated => "its first, empty state was created",
        StaleReason::OutputsChanged => "outputs that it reads changed",
        StaleReason::SecretsChanged => "a secret that sets one of its variables changed",
        StaleReason::Expired => "its saved plan was older than Sluice keeps one",
        StaleReason::WorkspacesChanged => "its backend has other workspaces",
        StaleReason::LockLost => "an older merge request needed its lock",
    }
}

/// Why a merge request into a branch that the operator has not allowed cannot apply.
pub fn only_plans(subject: &Subject) -> String {
    format!(
        "A merge request into {} only plans. To apply, target {}, or have the operator add the \
         branch to `apply_branches` in `repos.yaml`.",
        name(subject.target_branch()),
        name(subject.default_branch())
    )
}

pub fn merged_unapplied(projects: &[&str]) -> String {
    format!(
        "**merged without applying {}.** To catch up, comment `sluice plan` here.",
        name_list(projects)
    )
}

pub fn merged_undestroyed(projects: &[&str]) -> String {
    format!(
        "**merged without destroying {}**, so the resources are orphaned. To destroy them, put the \
         files back in a new merge request, and comment {}.",
        name_list(projects),
        command("destroy", projects.first().copied())
    )
}

pub fn apply_failed(project: &str, failure: Option<&Failure>) -> String {
    let mut reply = format!("**The apply of {} failed.**", name(project));
    if let Some(failure) = failure {
        if let Some(problem) = failure.problems.first() {
            reply += &format!(" {}", prose(&shorten(&problem.message, 300)));
        } else if let Some(error) = failure.output.lines().find(|line| line.starts_with("Error: "))
        {
            reply += &format!(" {}", code(&shorten(error, 300)));
        }
    }
    reply += "\n\nSluice's comment says what to do next.";
    if failure.is_some_and(Failure::left_lock) {
        reply += &format!(" {}", backend_still_locked(project));
    }
    reply
}

pub fn backend_still_locked(project: &str) -> String {
    format!(
        "The backend's lock was not released. Once the backend answers, an admin comments {}.",
        command("unlock --state", Some(project))
    )
}

/// An `import` command for each resource, in a block to copy from.
pub fn import_commands(project: &str, resources: &[&Created]) -> String {
    let mut lines = String::new();
    for resource in resources.iter().take(MAX_IMPORT_COMMANDS) {
        let id = resource.public_id().map_or("ID".to_owned(), quote);
        lines +=
            &format!("sluice import -p {} {} {id}\n", quote(project), quote(&resource.address));
    }
    let mut text = block("", &lines, 8_000);
    if let more @ 1.. = resources.len().saturating_sub(MAX_IMPORT_COMMANDS) {
        text += &format!("And {}.\n", count(more, "more resource"));
    }
    text
}
