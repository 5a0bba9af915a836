//! In random histories, the comment, the statuses and the dashboard say the same of each project.
//! They are compared by their words, as a person would compare them.

use super::replay::Game;
use super::*;
use crate::attention::AttentionKind;
use crate::comment::ProjectRow;

/// How a row starts, and how the project's `plan` or `apply` status must then start.
const ROW_IMPLIES_STATUS: [(&str, &str, &str); 11] = [
    ("⏳ Planning", "plan", "Running"),
    ("❌ Plan failed", "plan", "Failure"),
    ("❌ Cannot plan", "plan", "Failure"),
    ("📋 Planned", "plan", "Success"),
    ("No changes", "plan", "Success"),
    ("⏳ Applying", "apply", "Running"),
    ("⏳ Queued to apply", "apply", "Running"),
    ("❌ Apply", "apply", "Failure"),
    ("🛑", "apply", "Failure"),
    ("Not planned", "apply", "Pending"),
    ("Unlocked, not applied", "apply", "Pending"),
];

/// How a project's status starts, and the marks of which its row must then start with one.
const STATUS_IMPLIES_ROW: [(&str, &str, &str); 4] = [
    ("plan", "Failure", "❌🛑"),
    ("apply", "Failure", "❌🛑↩⏳"),
    ("apply", "Running", "⏳🚦❄🕒"),
    ("apply", "Success: Applied", "✅"),
];

/// The last status of that name that the head has got, as `State: description`.
fn status_of_head(scenario: &Scenario, name: &str) -> String {
    let describe = |message: &Message| match message {
        Message::Status(it) | Message::FirstStatus(it)
            if it.name == name && it.commit == scenario.mr().head =>
        {
            Some(format!("{:?}: {}", it.state, it.description))
        }
        _ => None,
    };
    scenario.messages.iter().rev().find_map(describe).unwrap_or_default()
}

fn statuses_agree(scenario: &Scenario, row: &ProjectRow) -> Result<usize, String> {
    let status = |kind| status_of_head(scenario, &format!("sluice/{kind}: {}/default", row.name));
    // A closed merge request's commit may be another's by now, so its statuses only have to end.
    if !scenario.record.is_open() {
        let is_left_running =
            status("apply").starts_with("Running") && !row.status.starts_with('⏳');
        return if is_left_running { Err("its apply status still runs".to_owned()) } else { Ok(0) };
    }
    let by_row = ROW_IMPLIES_STATUS.iter().filter(|rule| row.status.starts_with(rule.0));
    let by_status = STATUS_IMPLIES_ROW.iter().filter(|rule| status(rule.0).starts_with(rule.1));
    let mut verdicts =
        Vec::from_iter(by_row.map(|(_, kind, start)| status(kind).starts_with(start)));
    verdicts.extend(by_status.map(|(.., marks)| row.status.starts_with(|c| marks.contains(c))));
    if verdicts.contains(&false) {
        return Err(format!("its statuses are {:?} and {:?}", status("plan"), status("apply")));
    }
    Ok(verdicts.len())
}

fn first_page_agrees(scenario: &Scenario, row: &ProjectRow) -> Result<(), String> {
    let attention = scenario.attention();
    let has = |words: &str| row.status.contains(words);
    let kind = attention.as_ref().map(|it| it.kind);
    let is_named = attention.as_ref().is_some_and(|it| it.projects.contains(&row.name));
    let is_true_of_row = match kind.filter(|_| is_named) {
        Some(AttentionKind::UnsavedState) => has("State not saved") || has("⏳"),
        Some(AttentionKind::ApplyFailed) => has("❌") && !has("cancelled"),
        Some(AttentionKind::ApplyCancelled) => has("cancelled partway"),
        Some(AttentionKind::PlanFailed) => has("❌"),
        Some(AttentionKind::NeedsApproval) => has("needs approval"),
        Some(AttentionKind::Held) => has("frozen"),
        Some(AttentionKind::ReadyToApply) => {
            !row.status.starts_with('❌') && !has("needs approval") && !has("frozen")
        }
        _ => true,
    };
    let needs_a_person = has("❌ Apply") || has("🛑");
    let is_listed = kind.is_some_and(|kind| kind <= AttentionKind::ApplyCancelled);
    if is_true_of_row && (is_listed || !needs_a_person || !scenario.record.may_plan_and_apply()) {
        return Ok(());
    }
    Err(format!("the first page has {attention:?}"))
}

#[test]
fn the_comment_the_statuses_and_the_dashboard_agree_on_each_project() {
    let seeds = std::env::var("SLUICE_ROUNDS").map_or(30, |rounds| rounds.parse().unwrap());
    let (mut compared, mut faults) = (0, BTreeMap::new());
    for seed in 0..seeds {
        let mut game = Game::new(seed);
        game.scenario.replays = false;
        game.scenario.context.rules.command_settings.status_name = Some("sluice".to_owned());
        let (mut posted, mut sent) = (String::new(), 0);
        for step in 0..70 {
            game.step();
            let scenario = &game.scenario;
            // The forge keeps the old comment unless the reconciler asks for a new one.
            if scenario.messages[sent..].iter().any(|it| matches!(it, Message::SummaryComment(_))) {
                posted = scenario.comment();
            }
            sent = scenario.messages.len();
            for row in scenario.rendered(|comment| comment.page()).projects {
                let in_table = format!("| `{}` | {} |", row.name, row.status);
                // A switchover's table is a checklist.
                let verdict = if posted.contains(&in_table) || scenario.record.is_switchover() {
                    first_page_agrees(scenario, &row).and(statuses_agree(scenario, &row))
                } else {
                    Err(format!(
                        "the comment has {:?}",
                        posted.lines().find(|it| it.contains(&in_table[..7]))
                    ))
                };
                match verdict {
                    Ok(rules) => compared += rules,
                    Err(why) => {
                        _ = faults
                            .entry(format!("{}, but {why}", row.status))
                            .or_insert((seed, step))
                    }
                }
            }
        }
    }
    assert!(faults.is_empty(), "by seed and step: {faults:#?}");
    assert!(compared > seeds as usize * 20, "only {compared} statuses were compared");
}
