//! What Sluice says about who may apply, and about whose approval is missing.

use std::collections::BTreeMap;

use sluice_model::apply_rules::{Approvals, People, Place};
use sluice_model::forge::ForgeKind;
use sluice_model::text::count;

use super::judge::{UnmetRule, strictest};
use crate::features::apply::requirements::approve_again_note;
use crate::record::{MrProject, MrRecord, Subject};
use crate::render::markup::{code, name, name_list, prose};

/// The most sentences about rules in the summary comment. A refusal names the rest.
const MAX_SENTENCES: usize = 8;

fn who(people: &People) -> String {
    let teams = Vec::from_iter(people.teams.difference(&people.users));
    let team = if teams.len() == 1 { "the team" } else { "the teams" };
    match (name_list(&people.users), name_list(teams)) {
        (users, teams) if teams.is_empty() => users,
        (users, teams) if users.is_empty() => format!("{team} {teams}"),
        (users, teams) => format!("{users} or {team} {teams}"),
    }
}

fn place(Place { file, line }: &Place) -> String {
    line.map_or_else(|| name(file), |line| format!("{}, line {line}", name(file)))
}

fn approvals(Approvals { count: number, from }: &Approvals) -> String {
    let from = if from.is_empty() { String::new() } else { format!(" from {}", who(from)) };
    count(*number, "approval") + &from
}

impl UnmetRule {
    /// Markdown that starts in lower case.
    pub(crate) fn explain(&self, subject: &Subject, forge: ForgeKind) -> String {
        match self {
            Self::NotAllowed { login: Some(login), allowed } => format!(
                "only {} may apply it ({}), and not {}. Ask them to {}.",
                who(allowed),
                place(&allowed.place),
                code(login),
                if subject.is_default_branch() { "apply it" } else { "comment" }
            ),
            Self::NotAllowed { login: None, allowed } => format!(
                "only {} may apply it ({}), with a comment on a merge request.",
                who(allowed),
                place(&allowed.place)
            ),
            Self::LacksApprovals { needed, approved_by } => {
                let mut missing = needed.clone();
                missing.count -= approved_by.len();
                for login in approved_by {
                    missing.from.users.remove(&login.to_lowercase());
                    missing.from.teams.remove(&login.to_lowercase());
                }
                let besides = match name_list(approved_by) {
                    names if names.is_empty() => names,
                    names => format!(", besides that of {names}"),
                };
                let lacks = format!(
                    "still needs {}{besides} ({})",
                    approvals(&missing),
                    place(&needed.from.place)
                );
                if subject.is_default_branch() {
                    return format!(
                        "its plan {lacks}. Whoever asked for the plan cannot give one."
                    );
                }
                format!(
                    "commit {} {lacks}. The author's own does not count.{}",
                    code(subject.head().short()),
                    approve_again_note(forge)
                )
            }
            Self::ChangesRequested(logins) => {
                format!("it needs approval, but {} has requested changes.", name_list(logins))
            }
            Self::TeamUnknown { team, place: written, why: Some(why) } => format!(
                "Sluice cannot tell who is in the team {} ({}). {}.",
                name(team),
                place(written),
                prose(why)
            ),
            Self::TeamUnknown { team, why: None, .. } => {
                format!("Sluice has not read the team {} yet. Comment again.", name(team))
            }
            Self::CodeOwnersUnknown => "its code owners must approve, and Sluice has not read who \
                they are. Fix any warning about `CODEOWNERS`, then comment `sluice plan`."
                .to_owned(),
        }
    }
}

/// Who may apply `projects`, with which approvals and when, as sentences to append to a next step.
pub(crate) fn summary(record: &MrRecord, projects: &[&MrProject]) -> String {
    let mut by_rules: BTreeMap<Vec<String>, Vec<&str>> = BTreeMap::new();
    for project in projects {
        let rules = &project.rules.apply_rules;
        let clauses = Vec::from_iter(
            (strictest(rules).filter(|_| !record.has_judged_approvals(project)))
                .map(|rule| format!("needs {}", approvals(rule)))
                .chain(rules.apply_by.iter().map(|it| format!("is only for {}", who(it))))
                .chain(
                    rules
                        .windows
                        .iter()
                        .map(|it| format!("must start in {}", name(&it.to_string()))),
                )
                .take(MAX_SENTENCES),
        );
        if !clauses.is_empty() {
            by_rules.entry(clauses).or_default().push(project.name());
        }
    }
    let sentence = |(clauses, names): (Vec<String>, Vec<&str>)| {
        let of = if names.len() == projects.len() {
            String::new()
        } else {
            format!(" of {}", name_list(names))
        };
        format!(" The apply{of} {}.", clauses.join(", and "))
    };
    by_rules.into_iter().take(MAX_SENTENCES).map(sentence).collect()
}
