//! The files in `scenarios/`.
//!
//! `## name` starts a scenario, and `-- step FLAGS` a step. A step that must fail starts with `--
//! plan fails` or `-- apply fails` instead. The text that follows is the new `main.tf`, if there is
//! any. `-- file PATH` starts another file, and `-- shell` a script that runs before the plan.
//!
//! The scenarios in `opentofu_1_12.txt` need a later OpenTofu than the tests install. Its answers are
//! in `answers/`.

use std::path::Path;

use libtest_mimic::Trial;

use crate::pair::{EnginePair, ScenarioStep, StepOutcome};
use crate::workdir::LAB;

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for entry in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/engine/scenarios")).unwrap()
    {
        let path = entry.unwrap().path();
        for scenario in
            format!("\n{}", std::fs::read_to_string(&path).unwrap()).split("\n## ").skip(1)
        {
            let name = format!(
                "scenarios::{}::{}",
                path.file_stem().unwrap().display(),
                scenario.lines().next().unwrap().replace(' ', "_")
            );
            let steps = steps(scenario);
            let answers = name.strip_prefix("scenarios::opentofu_1_12::").map(|title| {
                Path::new(env!("CARGO_MANIFEST_DIR"))
                    .join(format!("tests/engine/answers/{title}.jsonl"))
            });
            trials.push(Trial::test(name, move || {
                Ok(match answers {
                    Some(file) => EnginePair::with_recording(&file, |pair| run_steps(pair, &steps)),
                    None => run_steps(&EnginePair::new(), &steps),
                }?)
            }));
        }
    }
    trials
}

fn steps(scenario: &str) -> Vec<(ScenarioStep, StepOutcome)> {
    let mut steps = Vec::<(ScenarioStep, StepOutcome)>::new();
    for part in scenario.split("\n-- ").skip(1) {
        let (head, text) = part.split_once('\n').unwrap_or((part, ""));
        let starts = [
            ("step", StepOutcome::Applied),
            ("plan fails", StepOutcome::PlanFailed),
            ("apply fails", StepOutcome::ApplyFailed),
        ];
        if let Some((flags, end)) =
            starts.into_iter().find_map(|(word, end)| Some((head.strip_prefix(word)?, end)))
        {
            steps.push((ScenarioStep { flags: flags.to_owned(), ..ScenarioStep::default() }, end));
        }
        let step = &mut steps.last_mut().unwrap().0;
        let name = head.strip_prefix("file ").unwrap_or("main.tf");
        match head {
            "shell" => step.script = text.to_owned(),
            _ if text.trim().is_empty() => {}
            _ => step.files.push((name.to_owned(), format!("{text}\n"))),
        }
        if name.ends_with("main.tf") && text.contains("\"lab_") {
            step.files.push((name.replace("main.tf", "lab.tf"), LAB.to_owned()));
        }
    }
    steps
}

fn run_steps(pair: &EnginePair, steps: &[(ScenarioStep, StepOutcome)]) -> Result<(), String> {
    for (number, (step, expected)) in (1..).zip(steps) {
        let end = pair.step(step).map_err(|why| format!("step {number}: {why}"))?;
        if end != *expected {
            return Err(format!("step {number}: both engines end with {end:?}"));
        }
    }
    pair.check_our_state()
}
