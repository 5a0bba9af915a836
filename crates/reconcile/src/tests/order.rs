//! Stages, dependencies, the production queue and applies after the merge.

use sluice_model::run::{Applied, Failure, Output, PlanOutput, StaleReason, Task};

use super::*;

fn one_change(_: &str) -> Outcome {
    planned(1, 0, 1)
}

fn applied(_: &str) -> Outcome {
    Outcome::Finished(Output::Apply(Applied))
}

fn new_output(_: &str) -> Outcome {
    let mut outcome = planned(1, 0, 1);
    if let Outcome::Finished(Output::Plan(PlanOutput::Plan(planned))) = &mut outcome {
        let summary = &mut planned.summary;
        summary.changes.outputs = 1;
    }
    outcome
}

fn failure(changed_nothing: bool) -> Outcome {
    Outcome::Failed(Failure { changed_nothing, ..Default::default() })
}

fn three_stages() -> [FoundProject; 3] {
    ["prod", "dev", "staging"].map(|name| staged(name, &[]))
}

#[test]
fn a_bare_apply_walks_the_stages_but_a_project_goes_before_the_earliest_that_reads_it() {
    let projects = [&three_stages()[..], &[staged("prod-dns", &["staging"])]].concat();
    let mut scenario = Scenario::of(&projects, one_change);
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["dev", "prod-dns", "staging", "prod"]);
    assert!(scenario.is_green() && scenario.would_merge());
}

#[test]
fn a_stage_that_cannot_go_holds_the_later_ones_unless_they_are_named() {
    let plan = |name: &str| if name == "staging" { failure(true) } else { one_change(name) };
    let mut scenario = Scenario::of(&three_stages(), plan);
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["dev"]);
    assert_has(scenario.last_reply(), "`prod`: its stage or group comes after that of `staging`");
    scenario.say("apply -p prod");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["prod"]);
}

#[test]
fn naming_a_project_or_cancelling_another_does_not_get_it_past_what_it_reads() {
    let projects = [staged("a", &[]), staged("net", &["app"]), staged("app", &[])];
    let mut scenario = Scenario::of(&projects, one_change);
    scenario.say("apply -p app");
    assert_has(scenario.last_reply(), "it depends on `net`");
    scenario.say("apply");
    scenario.say("cancel -p net");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["a"]);
}

#[test]
fn the_example_of_a_single_apply_does_not_wait_for_another_projects_approval() {
    let mut projects = [staged("a-net", &["b-app"]), staged("b-app", &[]), staged("z-dns", &[])];
    projects[0].project_rules.requirements.insert(sluice_model::rules::Requirement::Approved);
    let scenario = Scenario::of(&projects, one_change);
    assert_has(&scenario.comment(), "for just one, `sluice apply -p z-dns`");
}

#[test]
fn new_outputs_invalidate_the_dependents_and_hold_back_the_later_stages() {
    let projects = [staged("dev-net", &["dev-app"]), staged("dev-app", &[]), staged("prod", &[])];
    let mut scenario = Scenario::of(&projects, new_output);
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["dev-net"]);
    scenario.end_all(RunKind::Plan, one_change);
    assert_has(&scenario.comment(), "Planned again, as outputs that it reads changed");
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["dev-app", "prod"]);
}

#[test]
fn a_dependent_that_was_not_changed_follows_across_a_push_until_it_is_unlocked() {
    let projects =
        [staged("net", &["app"]), FoundProject { affected: false, ..staged("app", &[]) }];
    let mut scenario = Scenario::of(&projects, new_output);
    scenario.apply();
    assert!(!scenario.is_green());
    scenario.replan(&projects, one_change);
    scenario.change(|mr| mr.head = sha(2));
    scenario.replan(&projects, |name| planned((name == "app").into(), 0, 1));
    assert_eq!((scenario.locks(), scenario.is_green()), (vec!["app", "net"], false));
    scenario.say("unlock -p app");
    assert!(scenario.is_green());
}

#[test]
fn later_stages_wait_for_a_dependent_that_joins() {
    let dependent = FoundProject { affected: false, ..staged("dev-app", &[]) };
    let projects = [staged("dev-net", &["dev-app"]), dependent, staged("prod", &[])];
    let mut scenario = Scenario::of(&projects, new_output);
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["dev-net"]);
    scenario.replan(&projects, one_change);
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["dev-app", "prod"]);
}

#[test]
fn only_a_production_failure_that_changed_something_stops_the_queue() {
    for (project, changed_nothing, stops) in
        [("prod", false, 1), ("prod", true, 0), ("dev", false, 0)]
    {
        let mut scenario = Scenario::of(&[staged(project, &[])], one_change);
        scenario.say("apply");
        scenario.walk(RunKind::Apply, |_| failure(changed_nothing));
        assert_eq!(
            scenario.context.production_queue.stopped_by.len(),
            stops,
            "{project} {changed_nothing}"
        );
        assert_eq!(scenario.context.production_queue.running, None);
    }
}

#[test]
fn the_project_that_stopped_the_queue_goes_first_and_restarts_it() {
    let projects = [staged("prod-a", &[]), staged("prod-z", &[])];
    let mut scenario = Scenario::of(&projects, one_change);
    scenario.say("apply -p prod-z");
    scenario.walk(RunKind::Apply, |_| failure(false));
    scenario.say("plan -p prod-z -- -target=pet.one");
    scenario.replan(&projects, one_change);
    scenario.say("apply -p prod-z");
    scenario.walk(RunKind::Apply, applied);
    assert_eq!(
        scenario.context.production_queue.stopped_by.len(),
        1,
        "a part of the project is not the project"
    );
    scenario.say("plan -p prod-z");
    scenario.replan(&projects, one_change);
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["prod-z", "prod-a"]);
    assert_eq!(scenario.context.production_queue, Default::default());
}

#[test]
fn not_even_an_admin_restarts_the_queue_while_a_lost_worker_may_be_applying() {
    let mut scenario = Scenario::of(&[staged("prod", &[])], one_change);
    scenario.say("apply");
    let run = scenario.take(RunKind::Apply).remove(0);
    scenario.end(&run, None);
    scenario.say("unlock");
    assert_has(&scenario.comment(), "The production queue is stopped");
    scenario.end(&run, Some(Outcome::Finished(Output::Apply(Applied))));
    assert_eq!(scenario.context.production_queue, Default::default());
}

#[test]
fn a_freeze_refuses_new_applies_and_pauses_those_that_were_accepted() {
    let mut scenario = Scenario::of(&three_stages(), one_change);
    scenario.say("apply -p dev -p staging");
    scenario.say("sluice freeze --reason year end");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["dev"]);
    assert_has(&scenario.comment(), "🧊 Waiting for a thaw");
    scenario.say("apply -p prod");
    assert_has(scenario.last_reply(), "frozen by `admin`: `year end`");
    scenario.say("thaw");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["staging"]);
}

fn prod_after_merge() -> [FoundProject; 2] {
    let mut prod = staged("prod", &[]);
    prod.project_rules.after_merge = true;
    [staged("dev", &[]), prod]
}

#[test]
fn the_merge_applies_what_waits_for_it_and_then_frees_the_lock() {
    let mut scenario = Scenario::of(&prod_after_merge(), one_change);
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["dev"]);
    assert!(scenario.is_green() && !scenario.would_merge());
    scenario.change(|mr| mr.state = MrStatus::Merged);
    assert_eq!(scenario.locks(), ["prod"]);
    assert!(matches!(&scenario.queue[0].task, Some(Task::Apply(task)) if task.is_merged));
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["prod"]);
    assert!(scenario.locks().is_empty() && !scenario.record.may_plan_and_apply());
}

#[test]
fn a_plan_that_is_stale_at_the_merge_is_made_again_and_waits_for_a_comment() {
    let mut scenario = Scenario::of(&prod_after_merge(), one_change);
    scenario.apply();
    scenario.change(|mr| mr.state = MrStatus::Merged);
    scenario.walk(RunKind::Apply, |_| Outcome::Stale(StaleReason::TargetChanged));
    scenario.replan(
        &prod_after_merge().map(|it| FoundProject { stale: true, affected: false, ..it }),
        one_change,
    );
    assert_has(scenario.last_reply(), "Merged, but not applied: `prod`.");
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["prod"]);
    assert!(scenario.locks().is_empty());
}

#[test]
fn a_merge_of_unplanned_code_or_past_an_unapplied_stage_applies_nothing() {
    for head in [sha(0xc0ffee), sha(2)] {
        let mut scenario = Scenario::of(&prod_after_merge(), one_change);
        scenario.change(|mr| (mr.state, mr.head) = (MrStatus::Merged, head));
        assert!(scenario.walk(RunKind::Apply, applied).is_empty());
        assert_eq!(scenario.locks(), ["prod"]);
    }
}

#[test]
fn after_a_restore_nothing_that_was_accepted_or_asked_for_by_api_goes_on() {
    let restored = || vec![Input::Internal(crate::InternalEvent::Restored)];
    let mut scenario = Scenario::of(&three_stages(), one_change);
    scenario.say("apply");
    scenario.reconcile(restored());
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["dev"]);
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["staging", "prod"], "their plans are kept");

    for (inputs, expected) in [(Vec::new(), 3), (restored(), 0)] {
        let mut scenario = Scenario::of(&three_stages(), one_change);
        let selectors = vec![Default::default()];
        let request = crate::ApiRequest {
            id: uuid::Uuid::nil(),
            selectors,
            applies: true,
            is_merged_code: true,
        };
        let checks = CHECKS;
        scenario.reconcile(vec![Input::ApiRequest {
            request,
            head: scenario.mr().head.clone(),
            checks,
        }]);
        scenario.reconcile(inputs);
        scenario.replan(&three_stages(), one_change);
        assert_eq!(scenario.walk(RunKind::Apply, applied).len(), expected);
    }
}

#[test]
fn a_merge_before_the_projects_are_found_still_plans_those_that_wait_for_it() {
    let mut scenario = Scenario::open();
    scenario.change(|mr| mr.state = MrStatus::Merged);
    assert!(matches!(&scenario.queue[0].task, Some(Task::Discover(task)) if task.is_late));
    scenario.replan(&prod_after_merge(), one_change);
    assert_has(scenario.last_reply(), "Merged, but not applied: `prod`.");
    scenario.say("apply");
    assert_eq!(scenario.walk(RunKind::Apply, applied), ["prod"]);
    assert!(scenario.locks().is_empty() && !scenario.record.may_plan_and_apply());
    assert!(!scenario.is_green(), "nobody has applied dev");
}

#[test]
fn the_comment_offers_no_apply_that_would_be_refused() {
    let mut scenario = Scenario::of(&three_stages(), one_change);
    scenario.say("apply");
    scenario.walk(RunKind::Apply, |_| failed("no"));
    assert!(!scenario.comment().contains("comment `sluice apply`"), "{}", scenario.comment());
}
