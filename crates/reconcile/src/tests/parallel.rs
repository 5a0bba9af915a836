//! Applies side by side.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const APPLIED: Option<Outcome> = Some(Outcome::Finished(Output::Apply(Applied)));

fn plan_in_parallel(scenario: &mut Scenario, projects: &[FoundProject]) {
    let mut outcome = discovered(projects.to_vec());
    if let Outcome::Finished(Output::Discover(found)) = &mut outcome {
        found.discovery.parallel_apply = true;
    }
    scenario.end_all(RunKind::Discover, |_| outcome.clone());
    scenario.end_all(RunKind::Plan, |_| planned(1, 0, 1));
}

fn with_parallel_applies(names: &[&str]) -> Scenario {
    let mut scenario = Scenario::open();
    plan_in_parallel(&mut scenario, &Vec::from_iter(names.iter().map(|name| staged(name, &[]))));
    scenario
}

fn names(runs: &[NewRun]) -> Vec<&str> {
    runs.iter().filter_map(|run| run.project.as_deref()).collect()
}

#[test]
fn rule_5_a_stage_goes_together_but_not_its_dependents_and_not_production() {
    let mut scenario = Scenario::without_snapshot();
    let mut projects = Vec::from(
        ["dev-a", "dev-z", "staging-a", "staging-b", "iam", "dns", "prod-a", "prod-b"]
            .map(|it| staged(it, &[])),
    );
    projects.push(staged("dev-net", &["dev-a"]));
    plan_in_parallel(&mut scenario, &projects);
    scenario.say("apply");
    let mut rounds = Vec::new();
    while scenario.has_queued(RunKind::Apply) {
        rounds.push(names(&scenario.queue).join(" "));
        scenario.end_all(RunKind::Apply, |_| APPLIED.unwrap());
    }
    assert_eq!(
        rounds,
        ["dev-net dev-z", "dev-a", "staging-a staging-b", "dns iam", "prod-a", "prod-b"]
    );
    assert!(scenario.is_green());
}

#[test]
fn after_a_failure_those_that_have_begun_finish_and_nothing_new_starts() {
    let mut scenario = with_parallel_applies(&["dev-a", "dev-b", "dev-c", "staging"]);
    scenario.say("apply");
    let [failing, begun, queued] = &scenario.take(RunKind::Apply)[..] else { panic!() };
    assert!(!failing.ranks_with_plans && begun.ranks_with_plans && queued.ranks_with_plans);
    scenario.end(failing, Some(failed("Error: no")));
    scenario.end_unbegun(queued, Outcome::Cancelled);
    assert_has(
        scenario.last_reply(),
        "`dev-c` was dropped:** the apply of `dev-a` did not succeed",
    );
    scenario.end(begun, APPLIED);
    assert!(!scenario.has_queued(RunKind::Apply));
}

#[test]
fn cancelling_one_that_has_not_begun_holds_back_later_stages_and_not_its_own() {
    let mut scenario = with_parallel_applies(&["dev-a", "dev-b", "staging"]);
    scenario.transcript = None;
    scenario.say("apply");
    let [first, second] = &scenario.take(RunKind::Apply)[..] else { panic!() };
    scenario.say("cancel -p dev-b");
    scenario.end_unbegun(second, Outcome::Cancelled);
    assert_has(
        scenario.last_reply(),
        "`staging` was dropped:** the apply of `dev-b` was cancelled",
    );
    scenario.end(first, APPLIED);
    assert!(!scenario.has_queued(RunKind::Apply));
}

#[test]
fn cancelling_a_production_apply_that_has_not_begun_drops_the_rest() {
    let mut scenario = with_parallel_applies(&["prod-a", "prod-b"]);
    scenario.transcript = None;
    scenario.say("apply");
    let [first] = &scenario.take(RunKind::Apply)[..] else { panic!() };
    scenario.say("cancel -p prod-a");
    scenario.end_unbegun(first, Outcome::Cancelled);
    assert_has(
        scenario.last_reply(),
        "`prod-b` was dropped:** the apply of `prod-a` was cancelled",
    );
    assert!(!scenario.has_queued(RunKind::Apply));
}

#[test]
fn an_earlier_stage_that_is_accepted_later_waits_for_those_that_run() {
    let mut scenario = with_parallel_applies(&["dev", "staging-a", "staging-b"]);
    scenario.transcript = None;
    scenario.say("apply -p staging-a");
    let first = scenario.take(RunKind::Apply);
    scenario.say("apply");
    assert!(!scenario.has_queued(RunKind::Apply));
    scenario.end(&first[0], APPLIED);
    assert_eq!(names(&scenario.queue), ["dev"]);
}

#[test]
fn a_freeze_keeps_an_apply_from_joining_one_that_runs() {
    let mut scenario = Scenario::without_snapshot();
    let projects = [staged("dev-a", &["dev-b"]), staged("dev-b", &[]), staged("dev-z", &[])];
    plan_in_parallel(&mut scenario, &projects);
    scenario.say("apply");
    let running = scenario.take(RunKind::Apply);
    scenario.say("freeze --stage dev");
    scenario.end(&running[0], APPLIED);
    assert!(!scenario.has_queued(RunKind::Apply));
    scenario.say("thaw");
    assert_eq!(names(&scenario.queue), ["dev-b"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn rule_5_whatever_ends_first_the_order_holds(
        stages in prop::collection::vec(0..4usize, 2..9),
        links in prop::collection::vec((0..9usize, 0..9usize), 0..6),
        ends in prop::collection::vec((0..9usize, prop::bool::weighted(0.9)), 9),
    ) {
        let name = |at: usize| format!("{}-{at}", ["dev", "staging", "other", "prod"][stages[at]]);
        let links = Vec::from_iter(links.into_iter().filter(|(read, by)| read < by && *by < stages.len()));
        let project = |at| {
            let dependents = Vec::from_iter(links.iter().filter(|it| it.0 == at).map(|it| name(it.1)));
            staged(&name(at), &Vec::from_iter(dependents.iter().map(String::as_str)))
        };
        let mut scenario = Scenario::without_snapshot();
        plan_in_parallel(&mut scenario, &Vec::from_iter((0..stages.len()).map(project)));
        scenario.say("apply");
        let (mut applied, mut has_failed) = (Vec::new(), false);
        for (which, succeeds) in ends {
            let running = Vec::from_iter(names(&scenario.queue).into_iter().map(|it| it[it.len() - 1..].parse::<usize>().unwrap()));
            let Some(&first) = running.first() else { break };
            prop_assert!(running.iter().all(|at| stages[*at] == stages[first]));
            prop_assert!(stages[first] != 3 || running.len() == 1);
            prop_assert!(links.iter().all(|(read, by)| !running.contains(by) || applied.contains(read)));
            let earlier = (0..stages.len()).filter(|at| stages[*at] < stages[first]);
            prop_assert!(!links.is_empty() || earlier.into_iter().all(|at| applied.contains(&at)));
            let run = scenario.queue.remove(which % running.len());
            scenario.end(&run, if succeeds { APPLIED } else { Some(failed("Error: no")) });
            applied.extend(succeeds.then(|| running[which % running.len()]));
            has_failed |= !succeeds;
            prop_assert!(!has_failed || scenario.queue.len() < running.len());
        }
        prop_assert_eq!(scenario.is_green(), !has_failed);
    }
}
