//! Every command, event and kind of project, in a seeded random order.

use fastrand::Rng;
use sluice_model::discovery::Problem;
use sluice_model::operation::{DependentCode, Operation};
use sluice_model::policy::PolicyResult;
use sluice_model::project::Selector;
use sluice_model::rules::Requirement;
use sluice_model::run::{
    Applied, CrossChecked, Failure, KeyHeld, Output, PlanKind, PlanOutput, Planned, StaleReason,
    Task, Tested, Unlocked,
};
use sluice_model::switchover::Side;
use sluice_model::unsaved::{SaveResult, Unsaved};

use super::review::{failing, operation_dry_run, reviewed, set};
use super::switchover::{dry_run_done, switch_result, switching};
use super::*;

const COMMENTS: [&str; 36] = [
    "destroy -p prod",
    "destroy -p prod --confirm",
    "destroy -p prod --confirm --destroy pet.number",
    "plan",
    "plan",
    "plan -p dev",
    "plan -p nowhere",
    "plan -p prod -- -target=pet.a",
    "apply",
    "apply",
    "apply",
    "apply",
    "apply",
    "apply -p prod",
    "apply -p dev",
    "apply -p prod --destroy pet.number",
    "cancel",
    "cancel -p dev",
    "unlock",
    "unlock -p prod",
    "unlock --state",
    "unlock --state --force -p dev",
    "accept -p dev",
    "rollback",
    "approve_policies",
    "sluice test",
    "sluice version",
    "state rm -p dev pet.a",
    "state encrypt -p dev",
    "sluice handover -p prod",
    "freeze",
    "freeze --stage prod",
    "apply --stage dev",
    "apply -p '*d*' --emergency --reason outage",
    "thaw",
    "thaw",
];

pub struct Game {
    rng: Rng,
    pub scenario: Scenario,
    projects: Vec<FoundProject>,
    is_switchover: bool,
}

impl Game {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut one_in = |n: u8| rng.u8(..n) == 0;
        let mut scenario = Scenario::without_snapshot();
        scenario.replays = true;
        let (mut dev, mut prod) = (switching("dev", &["web"]), switching("prod", &[]));
        let web = switching("web", &[]);
        let code = DependentCode { project: web.project.clone(), pool: "p".into(), blocks: vec![] };
        dev.links.dependents[0].code = Some(Box::new(code));
        dev.project.state.take_if(|_| one_in(6));
        dev.project.writing_key = one_in(8).then(|| "new".to_owned());
        dev.project_rules.plan_requirements.extend(one_in(8).then_some(Requirement::Approved));
        prod.project_rules.requirements.extend(one_in(5).then_some(Requirement::Approved));
        prod.project_rules.after_merge = one_in(4);
        scenario.context.rules.policy_sets.extend(one_in(4).then(|| set(&["admin"], 1)));
        scenario.context.rules.command_settings.status_name =
            one_in(4).then(|| "sluice".to_owned());
        let is_switchover = one_in(4);
        let projects = vec![dev, prod, FoundProject { affected: !one_in(3), ..web }];
        Self { rng, scenario, projects, is_switchover }
    }

    fn one_in(&mut self, n: u8) -> bool {
        self.rng.u8(..n) == 0
    }

    pub fn step(&mut self) {
        let is_busy = !self.scenario.queue.is_empty();
        let which = self.rng.u8(..if is_busy { 120 } else { 30 });
        let (scenario, rng) = (&mut self.scenario, &mut self.rng);
        match which {
            0 | 1 => scenario.change(|mr| mr.head = sha(rng.u32(..))),
            2 => scenario.change(|mr| {
                mr.state = match mr.state {
                    MrStatus::Open if rng.bool() => MrStatus::Merged,
                    MrStatus::Open => MrStatus::Closed,
                    MrStatus::Closed => MrStatus::Open,
                    MrStatus::Merged => MrStatus::Merged,
                }
            }),
            3 => scenario.reconcile(vec![Input::TargetMoved { tip: None }]),
            4 => scenario.reconcile(vec![Input::Checks {
                head: scenario.mr().head.clone(),
                checks: CHECKS,
            }]),
            5 => {
                let request = ApiRequest {
                    id: Uuid::from_u128(rng.u128(..)),
                    selectors: vec![Selector { names: vec!["dev".into()], ..Selector::default() }],
                    applies: rng.bool(),
                    is_merged_code: false,
                };
                scenario.reconcile(vec![Input::ApiRequest {
                    request,
                    head: scenario.mr().head.clone(),
                    checks: CHECKS,
                }]);
            }
            6..30 => scenario.say(COMMENTS[rng.usize(..COMMENTS.len())]),
            _ => {
                let run = scenario.queue.remove(rng.usize(..scenario.queue.len()));
                let outcome = self.outcome(&run);
                self.scenario.end(&run, outcome);
                if outcome_is_lost(&self.scenario, &run) && self.one_in(2) {
                    // Its worker will report after all.
                    self.scenario
                        .queue
                        .extend(matches!(run.task, Some(Task::Apply(_))).then_some(run));
                }
            }
        }
    }

    fn outcome(&mut self, run: &NewRun) -> Option<Outcome> {
        let task = run.task.as_ref().unwrap();
        let side = if self.one_in(5) { Side::Old } else { Side::New };
        Some(match (task, self.rng.u8(..14)) {
            (_, 0) => failed("Error: Unable to find remote state"),
            (_, 1) if writes(run.kind) => return None,
            (Task::Discover(_), how) => {
                let mut projects = self.projects.clone();
                projects[1].stale = how == 1;
                discovered(projects)
            }
            (Task::Locate(_), _) => {
                Outcome::Finished(Output::Locate(StateKey::in_backend("s3", "dev")))
            }
            (Task::KeyCheck(_), _) => Outcome::Finished(Output::KeyCheck(KeyHeld)),
            (Task::Drift(_), _) => unreachable!("a merge request checks for no drift"),
            (Task::Plan(task), how) => match &task.kind {
                PlanKind::Operation(operation) => {
                    let blockers =
                        Vec::from_iter((how == 1).then(|| Problem::new("No.", "Fix it.")));
                    operation_dry_run(operation.clone(), &blockers)
                }
                PlanKind::Rekey => operation_dry_run(Operation::Encrypt, &[]),

                _ if self.is_switchover => dry_run_done((how == 1).then_some("difference")),
                _ => self.plan(how),
            },
            (Task::Apply(_) | Task::Operate(_) | Task::Test(_), 2) => {
                Outcome::Stale(StaleReason::StateChanged)
            }
            (Task::Apply(_) | Task::Test(_), 3) => Outcome::Cancelled,
            (Task::Apply(_), 4) => {
                let unsaved = Unsaved { is_on_server: !self.one_in(4), is_fully_applied: true };
                Outcome::Failed(Failure { unsaved_state: Some(unsaved), ..Failure::default() })
            }
            (Task::Apply(_) | Task::Operate(_), _) => Outcome::Finished(Output::Apply(Applied)),
            (Task::Test(_), _) => Outcome::Finished(Output::Test(Tested { passed: 2 })),
            (Task::CrossCheck(_), how) => Outcome::Finished(Output::CrossCheck(CrossChecked {
                release: Release::EMBEDDED,
                disagreements: Vec::new(),
                total: usize::from(how < 4),
            })),
            (Task::Switch(_), how) if run.kind == RunKind::Rollback => {
                switch_result(Side::Old, how == 2)
            }
            (Task::Switch(_), how) => switch_result(side, how == 2),
            (Task::Unlock(_), _) => Outcome::Finished(Output::Unlock(Unlocked { freed: true })),
            (Task::SaveState(_), 1) => {
                Outcome::Finished(Output::SaveState(SaveResult::Conflict { missing: Vec::new() }))
            }
            (Task::SaveState(_), _) => Outcome::Finished(Output::SaveState(SaveResult::Stored)),
        })
    }

    fn plan(&mut self, how: u8) -> Outcome {
        let mut outcome = planned(u32::from(how > 2), u32::from(how == 3), 1);
        if let Outcome::Finished(Output::Plan(PlanOutput::Plan(planned))) = &mut outcome {
            let Planned { release, summary, .. } = &mut **planned;
            summary.changes.outputs = u32::from(how == 4);
            if self.one_in(4) {
                *release = Release::EMBEDDED;
            }
        }
        let result = if self.one_in(3) { failing() } else { PolicyResult::default() };
        reviewed(outcome, |review| {
            review.policies =
                vec![PolicyResult { set: "tags".into(), digest: "1".into(), ..result }];
            review.protected.extend((how == 3).then(|| "pet.number[0]".to_owned()));
            review.mocked.extend((how == 5).then(|| "vpc".to_owned()));
        })
    }
}

fn outcome_is_lost(scenario: &Scenario, run: &NewRun) -> bool {
    !scenario.outcomes.contains_key(&run.id)
}

#[test]
fn whatever_happens_each_reconciliation_replays_and_the_record_reads_back_whole() {
    for seed in 0..30 {
        let mut game = Game::new(seed);
        for _ in 0..70 {
            game.step();
            let record = &game.scenario.record;
            let stored = sluice_documents::write(record).unwrap();
            assert_eq!(&sluice_documents::read::<MrRecord>(stored.as_bytes()).unwrap(), record);
        }
    }
}
