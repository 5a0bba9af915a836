//! What Sluice says when an apply cannot start, or does not finish.

use sluice_model::progress::Step;
use sluice_model::rules::Requirement;

use super::*;
use crate::attention::AttentionKind;
use crate::production_queue::{QueueEntry, QueuePurpose};

#[track_caller]
fn assert_attention(scenario: &Scenario, kind: AttentionKind, advice: &str) {
    let attention = scenario.attention().unwrap();
    assert_eq!(attention.kind, kind);
    assert_has(&attention.reason.unwrap(), advice);
    assert_has(&scenario.comment(), advice);
}

#[test]
fn a_cancelled_apply_says_who_stopped_it_and_what_it_had_done() {
    let mut scenario = Scenario::of(&[found("app")], |_| planned(4, 0, 1));
    let apply = scenario.begin_apply();
    scenario.say("cancel");
    let note = |(number, is_complete)| ProgressNote {
        address: format!("pet.number[{number}]"),
        step: Some(Step::Create),
        is_complete,
        id: None,
        is_id_private: false,
        at: None,
    };
    scenario.progress.insert(apply.id, [(0, true), (1, true), (2, false)].map(note).into());
    scenario.end(&apply, Some(Outcome::Cancelled));
    assert_has(&scenario.comment(), "cancelled partway by `admin`");
    assert_has(&scenario.comment(), "It had finished 2 changes");
    assert_attention(&scenario, AttentionKind::ApplyCancelled, "To plan the rest");
    assert_eq!(apply.asked_by.as_deref(), Some("admin"));
    assert_eq!(scenario.stop_causes, [StopCause::CancelledBy("admin".into())]);
}

#[test]
fn an_apply_that_a_hook_refuses_keeps_its_plan() {
    let mut scenario = Scenario::planned(&["app"]);
    let apply = scenario.begin_apply();
    scenario.end_unbegun(&apply, failed("no change ticket"));
    assert_has(scenario.last_reply(), "did not start");
    scenario.apply();
    assert!(scenario.is_green());
}

#[test]
fn a_plan_is_ready_only_once_it_is_approved_and_thawed() {
    let mut app = found("app");
    app.project_rules.requirements.insert(Requirement::Approved);
    let mut scenario = Scenario::of(&[app], |_| planned(1, 0, 1));
    assert!(scenario.events.iter().any(|(_, event)| matches!(event, InternalEvent::ReviewsWanted)));
    let report = |scenario: &mut Scenario, approvers| {
        let head = scenario.mr().head.clone();
        scenario.reconcile(vec![Input::Reviews { head, checks: Checks { approvers, ..CHECKS } }]);
    };
    report(&mut scenario, Vec::new());
    assert_has(&scenario.comment(), "ready to apply once approved");
    assert_attention(&scenario, AttentionKind::NeedsApproval, "approv");
    report(&mut scenario, vec![User { id: 3.into(), login: "reviewer".into() }]);
    assert_attention(&scenario, AttentionKind::ReadyToApply, "`sluice apply`");
    assert!(!scenario.comment().contains("approval"));
    scenario.say("freeze --reason holidays");
    assert_has(&scenario.comment(), "ready to apply after the freeze");
    assert_attention(&scenario, AttentionKind::Held, "holidays");
    scenario.say("apply");
    assert_eq!(scenario.audit.last().unwrap().action, "refused");
}

#[test]
fn an_apply_that_waits_for_a_thaw_also_names_the_stop() {
    let mut scenario = Scenario::of(&[staged("prod", &[])], |_| planned(1, 0, 1));
    let stop = QueueEntry {
        mr: Uuid::from_u128(9),
        number: Some(9),
        project: "prod/db".into(),
        state: StateKey::in_backend("s3", "db"),
        is_production: true,
        purpose: QueuePurpose::Apply,
        is_outcome_unknown: false,
        timing: Default::default(),
        asked_at: scenario.context.now,
        other_repo: None,
    };
    scenario.context.production_queue.stop(stop);
    scenario.say("apply");
    scenario.say("freeze --reason incident");
    assert_has(
        &scenario.comment(),
        "`prod/db` did not finish in #9. This goes on after an admin's",
    );
}

#[test]
fn a_thaw_or_a_restart_says_what_still_holds_applies() {
    let mut scenario = Scenario::of(&[staged("prod", &[])], |_| planned(1, 0, 1));
    let apply = scenario.begin_apply();
    scenario.end(&apply, Some(failed("Error: quota exceeded")));
    scenario.say("freeze --reason incident");
    scenario.say("thaw");
    assert_has(&scenario.comment(), "The production queue is stopped by `prod`");
    scenario.say("rollback");
    assert_has(scenario.last_reply(), "revert the change");
}
