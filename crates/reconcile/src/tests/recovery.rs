use sluice_model::run::{CANNOT_LOCK, CANNOT_UNLOCK, Failure, Output, Task, Unlocked};
use sluice_model::unsaved::{SaveResult, SaveStateTask, Unsaved};

use super::*;

/// With a production project whose backend has refused the state of a whole apply.
fn unsaved(output: &str) -> Scenario {
    let mut scenario = Scenario::of(&[staged("prod", &[])], |_| planned(1, 0, 1));
    let apply = scenario.begin_apply();
    let unsaved = Some(Unsaved { is_on_server: true, is_fully_applied: true });
    scenario.end(
        &apply,
        Some(Outcome::Failed(Failure {
            unsaved_state: unsaved,
            output: output.into(),
            ..Failure::default()
        })),
    );
    scenario
}

fn next_try(scenario: &mut Scenario) -> (NewRun, SaveStateTask) {
    let [run] = &scenario.take(RunKind::SaveState)[..] else { panic!("two tries at once") };
    let Some(Task::SaveState(task)) = run.task.clone() else { panic!() };
    (run.clone(), task)
}

fn created(address: &str, id: Option<&str>) -> Created {
    Created {
        address: address.into(),
        is_complete: id.is_some(),
        id: id.map(String::from),
        is_id_private: false,
    }
}

#[test]
fn an_unsaved_state_is_tried_again_ever_less_often_and_then_counts_as_applied() {
    let mut scenario = unsaved("");
    assert_has(scenario.last_reply(), "was not saved");
    assert_eq!(scenario.status("apply"), "Failure: The state of 1 project is not saved");
    let mut pauses = Vec::new();
    for tries in 0..9 {
        let (run, task) = next_try(&mut scenario);
        assert_eq!((task.tries, task.frees_lock), (tries, tries > 2));
        pauses.push(run.delay.as_secs());
        scenario.end(&run, Some(failed(if tries == 2 { CANNOT_UNLOCK } else { "Error: 503" })));
    }
    assert_eq!(pauses, [0, 2, 4, 8, 16, 32, 64, 120, 120]);
    assert_has(&scenario.comment(), "Error: 503");
    assert_eq!(
        (scenario.replies().len(), scenario.context.production_queue.stopped_by.len()),
        (1, 1)
    );

    scenario
        .end_all(RunKind::SaveState, |_| Outcome::Finished(Output::SaveState(SaveResult::Stored)));
    assert_has(scenario.last_reply(), "is saved now");
    assert!(
        scenario.is_green()
            && scenario.context.production_queue.stopped_by.is_empty()
            && scenario.queue.is_empty()
    );
}

#[test]
fn the_servers_copy_stays_until_the_try_that_counts_has_stored_it() {
    let mut scenario = unsaved("");
    let (replaced, _) = next_try(&mut scenario);
    scenario.say("unlock --state");
    scenario.end(&replaced, Some(Outcome::Finished(Output::SaveState(SaveResult::Stored))));
    assert!(scenario.saved_states.is_empty());
    let (run, task) = next_try(&mut scenario);
    scenario.end(&run, Some(Outcome::Finished(Output::SaveState(SaveResult::Stored))));
    assert_eq!(scenario.saved_states, [task.apply]);
}

#[test]
fn nothing_plans_or_frees_a_project_whose_state_is_unsaved() {
    let mut scenario = unsaved("");
    scenario.say("plan");
    scenario.end_all(RunKind::Discover, |_| discovered(vec![staged("prod", &[])]));
    scenario.say("apply");
    assert_has(scenario.last_reply(), "not saved yet");
    scenario.say("unlock");
    scenario.change(|mr| mr.state = MrStatus::Closed);
    assert_eq!(scenario.locks(), ["prod"]);
    scenario.change(|mr| mr.state = MrStatus::Open);
    scenario.end_all(RunKind::Discover, |_| discovered(vec![staged("prod", &[])]));
    assert!(scenario.queue.iter().all(|run| run.kind == RunKind::SaveState));

    scenario
        .end_all(RunKind::SaveState, |_| Outcome::Finished(Output::SaveState(SaveResult::Stored)));
    assert_eq!(scenario.take(RunKind::Plan).len(), 1);
}

#[test]
fn a_conflict_waits_for_an_admin_who_must_force_it() {
    let mut scenario = unsaved("");
    let conflict = || {
        Outcome::Finished(Output::SaveState(SaveResult::Conflict {
            missing: vec![created("pet.a[\"x y\"]", Some("id 1"))],
        }))
    };
    scenario.end_all(RunKind::SaveState, |_| conflict());
    let command = "sluice import -p prod 'pet.a[\"x y\"]' 'id 1'";
    assert_has(scenario.last_reply(), command);
    assert_has(&scenario.comment(), command);
    assert!(
        command::parse(command, "bot", &Default::default()).unwrap().is_ok()
            && scenario.queue.is_empty()
    );

    scenario.say("unlock --state");
    let (run, task) = next_try(&mut scenario);
    assert!(task.frees_lock);
    scenario.end(&run, Some(conflict()));
    scenario.say("unlock --state --force");
    assert_has(scenario.last_reply(), "so name it");
    scenario.say("unlock --state --force -p prod");
    assert!(scenario.record.unsaved.is_empty() && !scenario.is_green());
}

#[test]
fn unlock_state_frees_the_lock_that_a_failed_apply_left() {
    let mut scenario = Scenario::planned(&["app"]);
    let first = scenario.begin_apply();
    scenario.end(&first, Some(failed(CANNOT_UNLOCK)));
    assert_has(scenario.last_reply(), "sluice unlock --state -p app");
    scenario.say("plan");
    scenario.replan(&[found("app")], |_| planned(1, 0, 1));
    let second = scenario.begin_apply();
    scenario.end(&second, Some(failed(CANNOT_LOCK)));
    assert_has(&scenario.comment(), "The backend's lock was not released");
    scenario.say("unlock --state");
    assert_eq!(
        scenario
            .walk(RunKind::Unlock, |_| Outcome::Finished(Output::Unlock(Unlocked { freed: true }))),
        ["app"]
    );
    assert!(!scenario.comment().contains("not released"));
}

#[test]
fn what_an_interrupted_apply_created_is_listed_until_the_state_has_it() {
    let mut scenario = Scenario::planned(&["app"]);
    let apply = scenario.begin_apply();
    let private = Created { is_id_private: true, ..created("pet.secret", Some("hunter2")) };
    let made = vec![
        created("pet.number[0]", Some("i-0")),
        created("pet.saved", Some("i-1")),
        created("pet.slow", None),
        private,
    ];
    scenario.created.insert(apply.id, made);
    scenario.end(&apply, None);
    assert_has(scenario.last_reply(), "was interrupted");
    for command in ["'pet.number[0]' i-0", "pet.saved i-1", "pet.slow ID", "pet.secret ID"] {
        assert_has(&scenario.comment(), &format!("sluice import -p app {command}\n"));
    }
    assert!(!scenario.comment().contains("hunter2"));

    scenario.say("unlock --state");
    scenario
        .end_all(RunKind::Unlock, |_| Outcome::Finished(Output::Unlock(Unlocked { freed: true })));
    scenario.say("plan");
    scenario.replan(&[found("app")], |_| planned(1, 0, 1));
    assert_has(&scenario.comment(), "would create again");
    assert_has(&scenario.attention().unwrap().reason.unwrap(), "Before you apply, import");
    assert!(scenario.comment().contains("i-0") && !scenario.comment().contains("i-1"));
    scenario.apply();
    assert!(!scenario.comment().contains("import"));
}
