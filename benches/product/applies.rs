//! How long a merge request's applies take, and how their work grows with the number of projects.

use std::time::{Duration, Instant};

use sluice_test_forges::{Edit, TestMr, write};
use tokio::time::sleep;

use crate::fixture::{Fixture, QUIET, Times};

const ROUNDS: usize = 3;
const APPLY_SECONDS: u32 = 5;
/// Dev and staging take a round each, and production takes four.
const ROUNDS_OF_TWELVE: u32 = 6;
const MAX_OVER_ORDER: f64 = 1.25;
const FEW: usize = 30;
const MANY: usize = 300;
const MAX_GROWTH: f64 = 11.0;

/// A merge request in a new repository, which adds `edits` as projects to `other_files`.
async fn planned(fixture: &Fixture, name: &str, edits: &[Edit], other_files: &[Edit]) -> TestMr {
    let config = "projects:\n  - {dir: '*/*', engine: embedded, cross_check: false}\n";
    let repo = fixture.forge.create_repo(name, &[("sluice.yaml", config)]).await;
    if !other_files.is_empty() {
        repo.push("main", other_files).await;
    }
    repo.set_webhook(Some(&fixture.webhook_url())).await;
    let head = repo.push("change", edits).await;
    let mr = repo.open("change").await;
    fixture.wait_for_plans(&head, edits.len() as i64).await;
    let is_idle = "select count(*) = $1 from runs where status in ('queued', 'running')";
    fixture.until(is_idle, 0).await;
    sleep(QUIET).await;
    mr
}

/// Four projects in each of three stages.
pub async fn twelve(fixture: &Fixture) -> bool {
    let code = format!(
        "resource \"terraform_data\" \"slow\" {{\n  provisioner \"local-exec\" {{\n    \
         command = \"sleep {APPLY_SECONDS}\"\n  }}\n}}\n"
    );
    let paths = ["dev", "staging", "prod"]
        .into_iter()
        .flat_map(|stage| (0..4).map(move |number| format!("{stage}/app-{number}/main.tf")));
    let edits = Vec::from_iter(paths.map(|path| write(path, &code)));
    let mut times = Times::default();
    for round in 0..ROUNDS {
        let mr = planned(fixture, &format!("twelve-{round}"), &edits, &[]).await;
        let started = Instant::now();
        fixture.apply(&mr).await;
        times.add(started.elapsed());
    }
    let ratio = times.median() / f64::from(ROUNDS_OF_TWELVE * APPLY_SECONDS);
    println!("Twelve applies of {APPLY_SECONDS} s, from the command to the status: {times}");
    println!("That is {ratio:.2} times what their order needs (at most {MAX_OVER_ORDER})\n");
    ratio <= MAX_OVER_ORDER
}

/// The time that all processors have been busy, so Postgres and Gitea count too.
fn machine_cpu() -> Duration {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks = stat.split_whitespace().skip(1).take(3).map(|it| it.parse::<u64>().unwrap());
    Duration::from_millis(10 * ticks.sum::<u64>())
}

/// In `dev` the projects go side by side, and in `prod` one at a time. Both sizes have a repository
/// of as many files, since `checkouts` measures what those cost.
pub async fn many(fixture: &Fixture) -> bool {
    let mut is_met = true;
    println!("Processor time to apply many projects: medians of {ROUNDS} rounds, with the range");
    for stage in ["dev", "prod"] {
        let [mut few, mut many]: [Times; 2] = Default::default();
        for round in 0..ROUNDS {
            for (projects, times) in [(FEW, &mut few), (MANY, &mut many)] {
                let code = "resource \"terraform_data\" \"a\" {}\n";
                let edits = Vec::from_iter(
                    (0..projects).map(|n| write(format!("{stage}/app-{n}/main.tf"), code)),
                );
                let other_files = Vec::from_iter(
                    (projects..MANY).map(|n| write(format!("{stage}/app-{n}/notes.txt"), code)),
                );
                let name = format!("{stage}-{projects}-{round}");
                let mr = planned(fixture, &name, &edits, &other_files).await;
                let before = machine_cpu();
                fixture.apply(&mr).await;
                times.add(machine_cpu() - before);
            }
        }
        let ratio = many.median() / few.median();
        println!(
            "{stage:5} {FEW} projects {few}   {MANY} projects {many}   ratio {ratio:.1} (at most {MAX_GROWTH})"
        );
        is_met &= ratio <= MAX_GROWTH;
    }
    is_met
}
