//! Previews, for a draft and for a merge request that waits for a lock.

use sluice_model::review::Fingerprint;
use sluice_model::run::Task;

use super::unmerged::peer;
use super::*;
use crate::unmerged::UnmergedChange;

pub(super) fn state(name: &str) -> StateKey {
    StateKey::in_backend("s3", name)
}

impl Scenario {
    /// Has the merge request `number` ask for a lock, and returns its id.
    pub(super) fn rival_asks(&mut self, number: u64, project: &str) -> locks::MrId {
        let (rival, table) = (Uuid::from_u128(number.into()), &mut self.context.locks);
        table.peers.extend([(rival, peer(number)), (self.context.mr, peer(7))]);
        table.request(rival, &[(state(project), project.to_owned())].into());
        rival
    }

    pub(super) fn context_changed(&mut self) {
        self.reconcile(vec![Input::Internal(InternalEvent::ContextChanged)]);
    }

    fn waiting_numbers(&self) -> Vec<u64> {
        let table = &self.context.locks;
        table.queue.iter().filter_map(|(mr, _)| table.peers[mr].number).collect()
    }
}

/// Number 3 holds the lock of `app`. The previews are queued.
fn waiting(names: &[&str]) -> Scenario {
    let mut scenario = Scenario::open();
    scenario.rival_asks(3, "app");
    scenario.discover(names);
    scenario
}

fn previewed_draft() -> Scenario {
    let mut scenario = Scenario::open();
    scenario.change(|mr| mr.draft = true);
    scenario.say("plan");
    scenario.discover(&["app"]);
    scenario.discover(&["app"]);
    scenario.end_all(RunKind::Preview, |_| planned(1, 0, 1));
    scenario
}

#[test]
fn a_merge_request_that_waits_gets_previews_keeps_its_place_and_then_gets_a_plan() {
    let mut scenario = waiting(&["app", "free"]);
    scenario.rival_asks(9, "app");
    assert!(scenario.queue.iter().all(|run| run.kind == RunKind::Preview && run.state.is_none()));
    scenario.end_all(RunKind::Preview, |_| planned(1, 0, 1));
    assert_has(&scenario.comment(), "🔒 Waiting for #3, 🔍 Preview");
    assert_eq!((scenario.locks(), scenario.waiting_numbers()), (vec!["app"], vec![7, 9]));
    scenario.say("apply");
    assert_has(scenario.last_reply(), "only a preview until the lock comes free");
    assert!(scenario.queue.is_empty());

    scenario.context.locks.locks.clear();
    scenario.context_changed();
    scenario.replan(&[found("app"), found("free")], |_| planned(2, 0, 1));
    assert!(!scenario.comment().to_lowercase().contains("preview"));
    scenario.apply();
    assert!(scenario.is_green());
}

#[test]
fn rule_11_an_empty_preview_passes_no_status_and_merges_nothing() {
    let mut scenario = Scenario::open();
    scenario.context.rules.command_settings.status_name = Some("sluice".into());
    scenario.rival_asks(3, "app");
    scenario.discover(&["app"]);
    scenario.end_all(RunKind::Preview, |_| planned(0, 0, 0));
    for name in ["plan", "apply", "plan: app/default", "apply: app/default"] {
        assert!(scenario.status(name).starts_with("Pending"), "{name}");
    }
    assert!(!scenario.would_merge());
}

#[test]
fn rule_1_neither_a_test_nor_the_merge_carries_a_preview_out() {
    let mut app = found("app");
    app.project_rules.after_merge = true;
    let mut scenario = Scenario::without_snapshot();
    scenario.rival_asks(3, "app");
    scenario.end_all(RunKind::Discover, |_| discovered(vec![app.clone()]));
    scenario.end_all(RunKind::Preview, |_| planned(1, 0, 1));
    assert!(!scenario.is_green() && scenario.record.plans_in_use().next().is_none());
    scenario.say("sluice test");
    assert_has(scenario.last_reply(), "only a preview");
    scenario.change(|mr| mr.state = MrStatus::Merged);
    assert!(!scenario.queue.iter().any(|run| writes(run.kind)));
}

#[test]
fn rule_12_a_preview_says_whose_change_it_shows_as_undone() {
    let mut scenario = waiting(&["app"]);
    let holder = scenario.context.locks.locks.get_mut(&state("app")).unwrap();
    holder.applied = true;
    let addresses = Some(["pet.number[0]".to_owned()].into());
    let unmerged = vec![UnmergedChange { mr: holder.holder, peer: peer(3), addresses }];
    scenario.context.states.insert(state("app"), StateFacts { unmerged, ..Default::default() });
    scenario.end_all(RunKind::Preview, |_| {
        let mut plan = planned(1, 1, 1).planned().unwrap().clone();
        let fingerprint = Fingerprint { action: "destroyed".into(), digest: String::new() };
        plan.review.fingerprints.insert("pet.number[0]".into(), fingerprint);
        Outcome::Finished(Output::Plan(PlanOutput::Plan(Box::new(plan))))
    });
    assert_has(&scenario.comment(), "`app` changes `pet.number[0]`, which #3 applied");

    // An apply that is still running is on no record yet.
    let mut scenario = waiting(&["app"]);
    scenario.context.locks.locks.get_mut(&state("app")).unwrap().busy = true;
    scenario.end_all(RunKind::Preview, |_| planned(1, 1, 1));
    assert_has(&scenario.comment(), "may hold a change from #3 that is not merged yet");
}

#[test]
fn a_preview_is_made_again_for_new_code_and_not_for_less() {
    let mut scenario = Scenario::without_snapshot();
    scenario.rival_asks(3, "app");
    scenario.discover(&["app"]);
    scenario.rival_asks(9, "app");
    let old = scenario.take(RunKind::Preview).remove(0);
    scenario.change(|mr| mr.head = sha(2));
    scenario.end(&old, Some(planned(5, 0, 1)));
    assert!(!scenario.comment().contains("5 to add"));
    scenario.discover(&["app"]);
    scenario.end_all(RunKind::Preview, |_| failed("Error: no such variable"));
    assert_has(&scenario.comment(), "Error: no such variable");

    for stale in [false, true] {
        scenario.reconcile(vec![Input::TargetMoved { tip: None }]);
        let app = FoundProject { stale, ..found("app") };
        scenario.end_all(RunKind::Discover, |_| discovered(vec![app.clone()]));
        assert_eq!(scenario.has_queued(RunKind::Preview), stale);
    }
    assert_eq!(scenario.waiting_numbers(), [7, 9]);
    scenario.say("cancel");
    assert!(scenario.queue.is_empty());
    assert_eq!(scenario.waiting_numbers(), [9]);
}

#[test]
fn a_draft_gets_a_preview_and_a_plan_once_it_is_ready() {
    let mut scenario = previewed_draft();
    assert!(scenario.locks().is_empty() && scenario.attention().is_none());
    assert_eq!(scenario.status("plan"), "Pending: Only previewed, as this is a draft");
    scenario.say("apply");
    assert_has(scenario.last_reply(), "`sluice plan --lock`");

    scenario.change(|mr| mr.draft = false);
    scenario.replan(&[found("app")], |_| planned(1, 0, 1));
    assert_eq!(scenario.locks(), ["app"]);
    scenario.apply();
    assert!(scenario.is_green());
}

#[test]
fn a_draft_is_applied_on_request_and_then_keeps_real_plans() {
    let mut scenario = previewed_draft();
    scenario.transcript = None;
    scenario.say("plan --lock");
    scenario.replan(&[found("app")], |_| planned(1, 0, 1));
    scenario.say("unlock");
    scenario.say("plan");
    scenario.discover(&["app"]);
    assert!(scenario.has_queued(RunKind::Preview) && scenario.locks().is_empty());

    scenario.say("plan --lock");
    scenario.replan(&[found("app")], |_| planned(1, 0, 1));
    scenario.apply();
    scenario.change(|mr| mr.draft = false);
    scenario.change(|mr| (mr.draft, mr.head) = (true, sha(2)));
    assert_eq!(scenario.locks(), ["app"], "what is applied stays locked");
    scenario.say("plan");
    scenario.discover(&["app"]);
    assert!(scenario.has_queued(RunKind::Plan));
}

#[test]
fn marking_as_a_draft_frees_the_locks_and_leaves_the_queue() {
    let mut holder = Scenario::planned(&["app"]);
    holder.change(|mr| mr.draft = true);
    holder.end_all(RunKind::Preview, |_| failed("Error: no such variable"));
    assert!(holder.locks().is_empty());
    assert_eq!(holder.status("plan"), "Failure: 1 project could not be previewed");

    let mut waiter = waiting(&["app"]);
    waiter.transcript = None;
    waiter.change(|mr| mr.draft = true);
    assert!(waiter.waiting_numbers().is_empty());
    assert_eq!(waiter.take(RunKind::Preview).len(), 1);
}

#[test]
fn a_draft_that_atlantis_would_plan_gets_previews_without_a_command() {
    let mut scenario = Scenario::without_snapshot();
    scenario.context.rules.command_settings.plans_drafts = true;
    scenario.change(|mr| (mr.draft, mr.head) = (true, sha(2)));
    scenario.discover(&["app"]);
    scenario.end_all(RunKind::Preview, |_| planned(1, 0, 1));
    assert!(scenario.locks().is_empty());
    scenario.change(|mr| mr.draft = false);
    assert!(scenario.has_queued(RunKind::Plan) && scenario.locks() == ["app"]);
}

#[test]
fn a_state_operation_in_a_draft_takes_its_lock() {
    let mut scenario = previewed_draft();
    scenario.transcript = None;
    scenario.say("state rm -p app pet.a");
    scenario.discover(&["app"]);
    assert!(scenario.has_queued(RunKind::Plan) && scenario.locks() == ["app"]);
}

#[test]
fn rule_6_a_preview_meets_the_requirements_of_a_plan_and_runs_in_the_pool_of_its_state() {
    let mut copy = found("copy");
    copy.project.state = Some(state("app"));
    let preview_under = |rules| {
        let mut scenario = Scenario::without_snapshot();
        let owner = Some(StateOwner { repo: Uuid::nil(), project: Some("app".into()), rules });
        scenario.context.states.insert(state("app"), StateFacts { owner, ..Default::default() });
        scenario.rival_asks(3, "app");
        scenario.end_all(RunKind::Discover, |_| discovered(vec![copy.clone()]));
        let head = scenario.mr().head.clone();
        scenario.reconcile(vec![Input::Checks { head, checks: CHECKS }]);
        scenario.queue.pop()
    };
    let mut rules = found("app").project_rules;
    rules.pool = "production".into();
    let run = preview_under(rules.clone()).unwrap();
    assert!(matches!(run.task, Some(Task::Plan(task)) if task.kind.is_preview()));
    assert_eq!(run.pool, "production");
    rules.plan_requirements.insert(sluice_model::rules::Requirement::Approved);
    assert!(preview_under(rules).is_none());
}
