//! Takes both engines through the same steps.

use std::cell::RefCell;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::comparison::{
    Comparison, check_order, items, keyed, same, same_calls, same_changes, same_plans, same_states,
    timeline, without_early_deposals,
};
use crate::lab::calls::CALLS;
use crate::workdir::{CommandOutput, Engine, Workdir, opentofu_1_12};

const STATE: &str = "terraform.tfstate";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepOutcome {
    Applied,
    PlanFailed,
    ApplyFailed,
}

#[derive(Default)]
pub struct ScenarioStep {
    pub files: Vec<(String, String)>,
    /// A shell script that runs first, in both directories.
    pub script: String,
    pub flags: String,
}

/// All that one engine did in one step.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Answer {
    /// `None` if the plan failed.
    plan: Option<Value>,
    /// The graph of the apply, from OpenTofu.
    graph: String,
    exit_code: Option<i32>,
    apply_log: String,
    /// The test provider's logs.
    order: String,
    calls: String,
    state: String,
    #[serde(skip)]
    errors: String,
}

pub struct EnginePair {
    ours: Workdir,
    tofu: Workdir,
    /// OpenTofu's answers so far.
    answers: RefCell<Vec<Answer>>,
    /// What OpenTofu 1.12 has answered, if that stands in for a run of it.
    recorded: Option<Vec<Answer>>,
}

/// How many operations an apply of `plan` has.
fn operations(plan: &Value) -> usize {
    let actions =
        items(&plan["resource_changes"]).iter().flat_map(|it| items(&it["change"]["actions"]));
    actions.filter(|action| ![json!("no-op"), json!("forget")].contains(action)).count()
}

fn answer(workdir: &Workdir, engine: Engine, step: &ScenarioStep) -> Answer {
    step.files.iter().for_each(|(name, text)| workdir.write(name, text));
    workdir.shell(&format!("rm -f order.log {CALLS}\n{}", step.script)).ok();
    let (plan, graph, done) = match EnginePair::plan(workdir, engine, &step.flags) {
        Err(failure) => (None, String::new(), failure),
        Ok(plan) => {
            let has_order = engine == Engine::Tofu && operations(&plan) > 1;
            let graph = has_order.then(|| workdir.run(engine, "graph -plan=saved").ok());
            let edges = graph
                .iter()
                .flat_map(|it| it.split_inclusive('\n'))
                .filter(|it| it.contains(" -> "));
            (Some(plan), edges.collect(), workdir.run(engine, "apply saved"))
        }
    };
    let [order, calls, state] = ["order.log", CALLS, STATE].map(|name| workdir.read(name));
    Answer {
        plan,
        graph,
        exit_code: done.code,
        apply_log: done.out,
        order,
        calls,
        state,
        errors: done.err,
    }
}

impl EnginePair {
    pub fn new() -> Self {
        let pair = Self::with(|_| {});
        Self { ours: pair.ours.with_previews(), ..pair }
    }

    /// A pair that makes no quick previews, and whose directories `prepare` has set up.
    pub fn with(prepare: impl Fn(&mut Workdir)) -> Self {
        let (mut ours, mut tofu) = (Workdir::new(), Workdir::new());
        prepare(&mut ours);
        prepare(&mut tofu);
        Self { ours, tofu, answers: RefCell::default(), recorded: None }
    }

    /// Runs `steps` against the answers of OpenTofu 1.12 in `file`. If that release is given, it runs
    /// instead, and the file is written anew.
    pub fn with_recording(file: &Path, steps: impl FnOnce(&Self) -> Comparison) -> Comparison {
        if opentofu_1_12().is_none() {
            let text = std::fs::read_to_string(file).unwrap();
            let recorded = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            return steps(&Self { recorded: Some(recorded), ..Self::new() });
        }
        let pair = Self::new();
        steps(&pair)?;
        let lines =
            pair.answers.take().into_iter().map(|it| serde_json::to_string(&it).unwrap() + "\n");
        std::fs::write(file, String::from_iter(lines)).unwrap();
        Ok(())
    }

    pub fn plan(workdir: &Workdir, engine: Engine, flags: &str) -> Result<Value, CommandOutput> {
        let plan = || workdir.run(engine, &format!("plan -out=saved {flags}"));
        let mut done = plan();
        if !done.is_ok() && done.err.contains("init") {
            done = Some(workdir.run(engine, "init -upgrade"))
                .filter(|done| !done.is_ok())
                .unwrap_or_else(plan);
        }
        if done.is_ok() { Ok(workdir.run(engine, "show -json saved").json()) } else { Err(done) }
    }

    /// Plans and applies one step with both engines, each from the state that OpenTofu left.
    pub fn step(&self, step: &ScenarioStep) -> Comparison<StepOutcome> {
        let answers = &mut *self.answers.borrow_mut();
        self.ours.write(STATE, answers.last().map_or("", |last| &last.state));
        self.ours.take_preview();
        let ours = answer(&self.ours, Engine::Ours, step);
        let theirs = match &self.recorded {
            Some(recorded) => {
                recorded.get(answers.len()).ok_or("this step is not recorded")?.clone()
            }
            None => answer(&self.tofu, Engine::Tofu, step),
        };
        answers.push(theirs.clone());
        let (our_plan, their_plan) = match (&ours.plan, &theirs.plan) {
            (Some(ours), Some(theirs)) => (ours, theirs),
            (None, None) if ours.exit_code == Some(1) => return Ok(StepOutcome::PlanFailed),
            (None, _) => return Err(format!("only our plan fails:\n{}", ours.errors)),
            (_, None) => return Err(format!("only OpenTofu's plan fails:\n{}", theirs.errors)),
        };
        same_plans(our_plan, their_plan)?;
        let preview = self.ours.take_preview();
        if let Some(preview) = preview.as_ref().filter(|_| our_plan["resource_drift"].is_null()) {
            same_changes(preview, our_plan).map_err(|why| format!("the preview differs: {why}"))?;
        }
        let outcome =
            if ours.exit_code == Some(0) { StepOutcome::Applied } else { StepOutcome::ApplyFailed };
        // With -target or -exclude, OpenTofu may leave out changes that its plan has. This engine
        // applies them all.
        let is_partial = ["-target", "-exclude"].iter().any(|flag| step.flags.contains(flag));
        if is_partial
            && timeline(&theirs.apply_log).len() < operations(their_plan)
            && theirs.exit_code == Some(0)
        {
            return Ok(outcome);
        }
        if ours.exit_code != theirs.exit_code {
            return Err(format!(
                "only one apply fails:\n{}\nOpenTofu:\n{}",
                ours.errors, theirs.errors
            ));
        }
        check_order(&ours.apply_log, &theirs.apply_log, &theirs.graph)
            .map_err(|why| format!("{why}\n{}\nOpenTofu:\n{}", ours.apply_log, theirs.apply_log))?;
        same("order.log", &ours.order.into(), &theirs.order.into())?;
        same_calls(&ours.calls, &theirs.calls, preview.is_some())?;
        let their_state = without_early_deposals(&theirs.state, their_plan, &theirs.apply_log);
        same_states(&ours.state, &their_state, their_plan)
            .map_err(|why| format!("{why}\n{}\nOpenTofu:\n{}", ours.errors, theirs.errors))?;
        Ok(outcome)
    }

    /// Checks that both engines plan the same changes on our state. A recording cannot tell that.
    pub fn check_our_state(&self) -> Comparison {
        if self.recorded.is_some() {
            return Ok(());
        }
        match [Engine::Ours, Engine::Tofu].map(|engine| Self::plan(&self.ours, engine, "")) {
            [Ok(ours), Ok(theirs)] => same(
                "next plan",
                &keyed(&ours["resource_changes"]),
                &keyed(&theirs["resource_changes"]),
            ),
            [Err(_), Err(_)] => Ok(()),
            [Err(done), _] | [_, Err(done)] => {
                Err(format!("only one can plan on our state:\n{}", done.err))
            }
        }
    }
}
