//! A merge request that touches 40 small projects, against Atlantis's default way as a script.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use sluice_test_forges::{TestRepo, write};
use tokio::time::sleep;

use crate::rig::{OFFLINE, Rig, Times, succeed};
use crate::webhooks::HeldWebhooks;

const PROJECTS: usize = 40;
const ROUNDS: usize = 5;
const MIN_RATIO: f64 = 8.0;
const QUIET: Duration = Duration::from_secs(2);

const PROJECT: &str = r#"
resource "random_pet" "name" {
  count = 2
}
resource "null_resource" "server" {
  count    = 2
  triggers = { name = random_pet.name[count.index].id }
}
"#;

/// Providers are linked from a mirror, which costs no more than Atlantis's plugin cache.
const SCRIPT: &str = r#"
git clone --quiet --depth=1 --branch=change "$REPO" .
for dir in project-*; do
    "$ENGINE" -chdir="$dir" init -input=false -plugin-dir="$MIRROR"
    "$ENGINE" -chdir="$dir" plan -input=false -out=plan
done"#;

pub async fn run(rig: &Rig) -> bool {
    let files = Vec::from_iter((0..PROJECTS).map(|n| format!("project-{n}/main.tf")));
    let mut first = Vec::from_iter(files.iter().map(|file| (file.as_str(), PROJECT)));
    first.push(("sluice.yaml", "projects:\n  - {dir: 'project-*', engine: embedded}\n"));
    let repo = rig.forge.create_repo("many", &first).await;
    repo.push("change", &[write("README.md", "")]).await;
    let (mr, mut hooks) = (repo.open("change").await, HeldWebhooks::start().await);
    repo.set_webhook(Some(&hooks.url)).await;
    let engines = ["terraform-1.15/bin/terraform", "base/bin/tofu"].map(|it| rig.tools.join(it));

    // Terraform's, OpenTofu's and Sluice's. The first round warms the caches.
    let mut times: [Times; 3] = Default::default();
    for round in 0..=ROUNDS {
        let code = format!("{PROJECT}output \"round\" {{\n  value = {round}\n}}\n");
        let head = mr.push(&Vec::from_iter(files.iter().map(|file| write(file, &code)))).await;
        let hook = hooks.of_push(&head).await;
        for side in (0..3).map(|n| (n + round) % 3) {
            let dir = tempfile::tempdir().unwrap();
            sleep(QUIET).await;
            let started = Instant::now();
            if let Some(engine) = engines.get(side) {
                by_script(rig, &repo, engine, dir.path());
            } else {
                hooks.pass_on(rig, hook.clone()).await;
                rig.shown(&head, PROJECTS as i64).await;
            }
            if round > 0 {
                times[side].add(started.elapsed());
            }
        }
        let board = mr.bot_comments().await.remove(0).body;
        assert!(
            board.contains(&format!("**{} to add", 4 * PROJECTS)) && board.contains(&head[..8]),
            "{board}"
        );
    }
    let [terraform, opentofu, sluice] = &times;
    let ratios = [terraform, opentofu].map(|script| script.median() / sluice.median());
    println!("{PROJECTS} projects: medians of {ROUNDS} rounds, with the range\nSluice {sluice}");
    println!("the script on Terraform {terraform}   ratio {:.1} (at least {MIN_RATIO})", ratios[0]);
    println!(
        "the script on OpenTofu  {opentofu}   ratio {:.1} (at least {MIN_RATIO})\n",
        ratios[1]
    );
    ratios.iter().all(|ratio| *ratio >= MIN_RATIO)
}

fn by_script(rig: &Rig, repo: &TestRepo, engine: &Path, dir: &Path) {
    let mut script = Command::new("sh");
    script.args(["-ec", SCRIPT]).current_dir(dir).envs(OFFLINE).envs(rig.git_credentials());
    script
        .env("REPO", repo.clone_url())
        .env("ENGINE", engine)
        .env("MIRROR", rig.tools.join("mirror"));
    succeed(script.env("TF_CLI_CONFIG_FILE", "/dev/null"));
}
