//! Each route, from end to end, with the real engines.

use futures::future::join_all;
use serde_json::Value;

use super::*;

#[tokio::test]
#[ignore = "takes long: scripts/test --all"]
async fn a_monorepo_goes_from_terraform_to_opentofu_with_every_id_and_rolls_back() {
    let moto = Moto::start().await;
    let pin = "terraform {\n  required_version = \"= 1.5.7\"\n}\n".to_owned();
    let mut projects = Vec::new();
    for stage in ["dev", "staging", "prod"] {
        let network = format!("{stage}/network");
        let app = format!(
            "data \"terraform_remote_state\" \"network\" {{\n  backend = \"s3\"\n  config = {}\n}}\n\
             resource \"null_resource\" \"server\" {{\n  count = 51\n  \
             triggers = {{ subnet = data.terraform_remote_state.network.outputs.subnets[count.index] }}\n}}\n",
            moto.settings(&network)
        );
        let output = "output \"subnets\" {\n  value = random_pet.name[*].id\n}\n";
        projects
            .extend([(network, pin.clone() + &pets(51) + output), (format!("{stage}/app"), app)]);
    }
    let (copy, setup) = on_terraform(&moto, &projects).await;
    let states = async || join_all(projects.iter().map(|(name, _)| stored(&moto, name))).await;
    let before = states().await;
    assert_eq!(before.iter().flat_map(ids).count(), 306);
    let rig = setup.start().await;

    let mr = rig.open("opentofu", &copy.switch(&["--to", "opentofu@1.11.5"])).await;
    assert_has(
        &mr.summary("6 projects ready to switch").await,
        &["**Terraform 1.5.7 to OpenTofu 1.11.5**", "✅ 51 resources"],
    );
    assert_eq!(states().await, before, "a dry run writes nothing");
    assert_has(&mr.command("apply").await, &["✅ Switched and verified 6 projects"]);
    mr.status_is("sluice/apply", State::Success).await;
    let order =
        ["dev/app", "dev/network", "staging/app", "staging/network", "prod/app", "prod/network"];
    assert_eq!(started(&rig, "apply").await, order);
    let switched = states().await;
    for (((name, _), before), after) in projects.iter().zip(&before).zip(&switched) {
        assert_eq!(engine_of(&rig, &mr, name, after).await, OPENTOFU);
        assert_eq!(
            (ids(after), &after["lineage"], &after["outputs"]),
            (ids(before), &before["lineage"], &before["outputs"])
        );
    }
    copy.run("base/bin/tofu", "prod/app", &["plan", "-detailed-exitcode"]);

    assert_has(&mr.command("rollback").await, &["↩️ Rolled back 6 projects"]);
    assert!(started(&rig, "rollback").await.iter().rev().eq(order));
    for (at, restored) in states().await.iter().enumerate() {
        assert_eq!(engine_of(&rig, &mr, &projects[at].0, restored).await, TERRAFORM);
        assert_eq!(restored["resources"], before[at]["resources"]);
        assert!(restored["serial"].as_u64() > switched[at]["serial"].as_u64());
    }
    assert_eq!((rig.locks().await.len(), moto.held_locks().await), (0, 0));
    let mr = rig.open("more", &[write("prod/app/more.tf", thing("a", "1"))]).await;
    assert_has(
        &mr.summary("ready to apply").await,
        &["**1 to add, 0 to change, 0 to destroy**", TERRAFORM],
    );
}

async fn started(rig: &Rig, kind: &str) -> Vec<String> {
    let mut runs = rig.runs(kind).await;
    runs.sort_by_key(|run| run["started_at"].to_string());
    runs.iter().map(|run| run["project"].as_str().unwrap().to_owned()).collect()
}

fn every_terraform() -> String {
    let sets =
        ["terraform", "terraform-0.11", "terraform-0.12", "terraform-0.13", "terraform-1.15"];
    std::env::join_paths(sets.map(|set| tools().join(set).join("bin")))
        .unwrap()
        .into_string()
        .unwrap()
}

#[tokio::test]
async fn a_managed_state_goes_up_within_terraform_then_to_opentofu_and_back() {
    let copy = WorkingCopy::new();
    let secret = "resource \"random_password\" \"db\" {\n  length = 20\n}\n";
    copy.write("app/main.tf", pets(2) + secret);
    copy.write("app/.terraform-version", "1.5.7");
    let rig = Setup::new().await.env("SLUICE_ENGINE_PATH", every_terraform()).start().await;
    rig.roll_out("app", &Vec::from_iter(copy.files().iter().map(|(path, text)| write(path, text))))
        .await;
    let before = rig.state("app").await;
    for (engine, version) in
        [("terraform", "1.15.5"), ("opentofu", "1.11.5"), ("terraform", "1.5.7")]
    {
        let mr = rig.open(version, &copy.switch(&["--to", &format!("{engine}@{version}")])).await;
        if version == "1.5.7" {
            assert_has(
                &mr.summary("found a difference").await,
                &["only which ones the state marks as sensitive"],
            );
            mr.say(WRITER, "accept -p app").await;
        }
        mr.summary("ready to switch").await;
        assert_has(&mr.command("apply").await, &["Switched and verified"]);
        mr.merge().await;
        mr.summary("Merged").await;
        let (state, project) = (rig.state("app").await, rig.project("app").await);
        assert_eq!(ids(&state), ids(&before));
        assert_eq!(
            [&state["terraform_version"], &project["engine_version"], &project["engine"]],
            [version, version, engine]
        );
        assert_has(&mr.answer(WRITER, "rollback").await, &["run `sluice switch --to "]);
    }
    let password = before["resources"][0]["instances"][0]["attributes"]["result"].as_str().unwrap();
    assert!(!rig.all_logs().await.contains(password));
}

const PRODUCER: &str = r#"
provider "random" {
  version = "2.3.0"
}
variable "tls" {
  default = false
}
resource "random_pet" "name" {
  count = 2
}
output "name" {
  value = "${element(random_pet.name.*.id, 0)}"
}
output "tls" {
  value = "${var.tls}"
}
"#;

/// 0.12 wants `equals` and `outputs`, which 0.11 does not know.
fn reader(moto: Option<&Moto>, equals: &str, outputs: &str) -> String {
    let (own, backend, settings) = match moto {
        Some(moto) => {
            // In 0.11 the data source knows fewer settings than the backend.
            let settings = moto.settings("producer");
            let known: Vec<_> = settings
                .lines()
                .filter(|line| !line.contains("_endpoint") && !line.contains("dynamodb"))
                .collect();
            (moto.backend("reader"), "s3", known.join("\n"))
        }
        None => {
            (String::new(), "local", "{\n    path = \"../producer/terraform.tfstate\"\n  }".into())
        }
    };
    format!(
        r#"{own}
provider "null" {{
  version = "2.1.2"
}}
data "terraform_remote_state" "producer" {{
  backend = "{backend}"
  config {equals} {settings}
}}
resource "null_resource" "hook" {{
  triggers {equals} {{
    name = "${{data.terraform_remote_state.producer{outputs}.name}}"
  }}
}}
"#
    )
}

async fn from_0_11_to_opentofu(moto: Option<&Moto>) {
    let setup = match moto {
        Some(moto) => {
            moto.setup().await.env("AWS_IAM_ENDPOINT", &moto.url).env("AWS_STS_ENDPOINT", &moto.url)
        }
        None => Setup::new().await,
    };
    let rig = setup.env("SLUICE_ENGINE_PATH", every_terraform()).start().await;
    let state = async |name: &str| match moto {
        Some(moto) => stored(moto, name).await,
        None => rig.state(name).await,
    };
    let both = async || -> [Value; 2] { [state("reader").await, state("producer").await] };
    let version =
        |project: &str, version: &str| write(format!("{project}/.terraform-version"), version);
    let producer = moto.map(|moto| moto.backend("producer")).unwrap_or_default() + PRODUCER;
    for (name, code) in [("producer", producer), ("reader", reader(moto, "", ""))] {
        rig.roll_out(name, &[write(format!("{name}/main.tf"), code), version(name, "0.11.14")])
            .await;
    }
    let before = both().await;
    assert_eq!((&before[1]["version"], ids(&before[1]).len()), (&3.into(), 2));

    let mr = rig.open("to-0.12", &[version("producer", "1.5.7")]).await;
    mr.summary("The path is Terraform 0.12.31, then Terraform 0.13.7, then Terraform 1.5.7.").await;
    mr.push(&[version("producer", "0.12.31")]).await;
    assert_has(
        &mr.summary("Cannot switch").await,
        &[
            "`reader` reads this state, and Terraform 0.11.14 cannot read what Terraform 0.12.31 writes",
            "`output.tls`: `\"0\"` → `false`. ⚠️ **A boolean is written another way.**",
        ],
    );
    assert_has(&mr.answer(WRITER, "apply").await, &["Nothing was written", "Dependents go first"]);
    mr.push(&[
        version("reader", "0.12.31"),
        write("reader/main.tf", reader(moto, "=", ".outputs")),
    ])
    .await;
    mr.summary("The dry run found a difference in 1 project").await;
    assert_has(&mr.answer(WRITER, "apply").await, &["`producer`: its plan is not empty"]);
    assert_has(&mr.command("accept -p producer").await, &["2 projects ready to switch"]);
    assert_has(&mr.answer(WRITER, "apply -p producer").await, &["dependents are switched first"]);
    assert_eq!(both().await, before);
    assert_has(&mr.command("apply").await, &["Switched and verified 2 projects"]);
    assert_eq!(started(&rig, "apply").await[2..], ["reader", "producer"]);
    assert_eq!(
        state("producer").await["outputs"]["tls"]["value"],
        "0",
        "a difference is not applied"
    );
    assert_has(&mr.command("rollback").await, &["Rolled back 2 projects"]);
    assert_eq!(state("producer").await["modules"], before[1]["modules"]);
    mr.command("plan").await;
    assert_has(&mr.command("apply").await, &["Switched and verified 2 projects"]);
    mr.merge().await;
    mr.summary("Merged").await;
    rig.roll_out("tls", &[write("producer/README.tf", "# The output is now a real boolean.\n")])
        .await;

    let tofu = |project: &str| write(format!("{project}/.opentofu-version"), "1.11.5");
    let to_0_13 = [version("reader", "0.13.7"), version("producer", "0.13.7")];
    for (written_by, edits) in [("0.13.7", to_0_13), ("1.11.5", [tofu("reader"), tofu("producer")])]
    {
        let mr = rig.open(written_by, &edits).await;
        mr.summary("2 projects ready to switch").await;
        assert_has(&mr.command("apply").await, &["Switched and verified 2 projects"]);
        mr.merge().await;
        mr.summary("Merged").await;
        for (after, before) in both().await.iter().zip(&before) {
            assert_eq!(
                (ids(after), &after["terraform_version"]),
                (ids(before), &written_by.into())
            );
        }
    }
}

#[tokio::test]
#[ignore = "takes long: scripts/test --all"]
async fn a_dependent_and_a_producer_go_from_0_11_to_opentofu_in_s3() {
    from_0_11_to_opentofu(Some(&Moto::start().await)).await;
}

#[tokio::test]
async fn a_dependent_and_a_producer_go_from_0_11_to_opentofu_in_managed_state() {
    from_0_11_to_opentofu(None).await;
}
