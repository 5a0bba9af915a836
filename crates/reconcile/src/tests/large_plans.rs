//! What the comment shows only once, and where it says that production differs.

use super::*;

fn with_changes(changes: Vec<(Action, String, String)>) -> Outcome {
    let mut outcome = planned(1, 0, 1);
    if let Outcome::Finished(Output::Plan(PlanOutput::Plan(planned))) = &mut outcome {
        let change = |(action, address, line): (Action, String, String)| {
            let head = if action == Action::Update {
                format!("! {address} will be changed")
            } else {
                format!("- {address} will be replaced")
            };
            ResourceChange { diff: format!("{head}\n{line}"), address, action, reason: None }
        };
        planned.summary.resources = changes.into_iter().map(change).collect();
    }
    outcome
}

fn resize(address: &str) -> (Action, String, String) {
    (Action::Update, address.to_owned(), "!   size = 10 -> 20".to_owned())
}

#[test]
fn a_change_that_projects_or_instances_share_is_shown_once() {
    let projects = Vec::from_iter((1..=12).map(|n| found(&format!("shop-{n:02}"))));
    let scenario = Scenario::of(&projects, |name| {
        let disks = (0..36).map(|n| resize(&format!("module.shop.disk.data[{n}]")));
        let own = (Action::Update, "dns.own".to_owned(), "!   ttl = 60 -> 30".to_owned());
        with_changes(disks.chain((name == "shop-07").then_some(own)).collect())
    });
    let comment = scenario.comment();
    assert_eq!((comment.matches("size = 10").count(), comment.matches("ttl = 60").count()), (1, 1));
    assert_has(&comment, "the same 36 changes in each of these 12 projects");
}

#[test]
fn changes_that_are_reported_without_their_diffs_are_still_named() {
    let scenario = Scenario::of(&[found("app")], |_| {
        let mut outcome =
            with_changes((0..9).map(|n| resize(&format!("disk.data[{n}]"))).collect());
        if let Outcome::Finished(Output::Plan(PlanOutput::Plan(planned))) = &mut outcome {
            planned.summary.resources[7..].iter_mut().for_each(|change| change.diff.clear());
        }
        outcome
    });
    assert_has(&scenario.comment(), "each of 7 resources");
    assert_has(&scenario.comment(), "2 more changes:\n    # disk.data[7] and [8]");
}

#[test]
fn an_error_that_projects_or_resources_share_is_shown_once() {
    let error = |n| {
        format!(
            "Error: quota exceeded\n\n  with disk.data[{n}],\n  on main.tf line 1:\n\nAsk for more.\n\n"
        )
    };
    let errors = String::from_iter((0..16).map(error));
    let scenario = Scenario::of(&["a", "b", "c", "d"].map(found), |_| failed(&errors));
    assert_eq!(scenario.comment().matches("Ask for more").count(), 1);
}

#[test]
fn production_is_called_out_only_where_it_does_something_else_than_staging() {
    let names = ["staging/db", "prod/db", "staging/web", "prod/web"];
    let scenario = Scenario::of(&names.map(|name| staged(name, &[])), |name| {
        with_changes(match name {
            "prod/db" => {
                vec![(Action::Replace, "db.main".into(), "!   zone = \"a\" -> \"b\"".into())]
            }
            "staging/db" => vec![resize("db.main")],
            "prod/web" => vec![resize("host.web[0]"), resize("host.web[1]")],
            _ => vec![resize("host.web[0]")],
        })
    });
    let comment = scenario.comment();
    assert_has(
        &comment,
        "`db.main` is replaced in `prod/db`, but changed (`size`) in `staging/db`",
    );
    assert!(!comment.contains("`host.web` is"), "{comment}");
}

#[test]
fn production_is_still_compared_with_what_staging_has_applied_after_a_new_plan() {
    let projects = ["staging/db", "prod/db"].map(|name| staged(name, &[]));
    let replaced = || with_changes(vec![(Action::Replace, "db.main".into(), String::new())]);
    let mut scenario = Scenario::of(&projects, |name| match name {
        "prod/db" => replaced(),
        _ => with_changes(vec![resize("db.main")]),
    });
    scenario.say("apply -p staging/db");
    scenario.walk(RunKind::Apply, |_| Outcome::Finished(Output::Apply(Applied)));
    scenario.say("plan");
    scenario
        .replan(&projects, |name| if name == "prod/db" { replaced() } else { planned(0, 0, 2) });
    assert_has(&scenario.comment(), "but changed (`size`) in `staging/db`");
    assert_has(&scenario.comment(), "Applied earlier, no changes since | 1 |");
}
