//! What a run can reach, and where secrets go.

use crate::harness::*;

on_every_forge!(private_modules_work_and_the_run_sees_no_token);

/// Shell that notes `NAME allowed` or `NAME denied` for each attempt, in the scratch file `tried`.
fn attempts(attempts: &[(&str, String)]) -> String {
    let note = |(name, command): &(&str, String)| {
        format!(
            "if ( {command} ) >/dev/null 2>&1; then echo {name} allowed; else echo {name} denied; fi >> \"$SCRATCH/tried\"\n"
        )
    };
    attempts.iter().map(note).collect()
}

#[tokio::test]
async fn rule_8_a_run_reaches_neither_the_worker_nor_another_run() {
    let setup = Setup::new().await.env("NOT_LISTED", "1").env("TF_VAR_listed", "1");
    let rig = setup
        .env("SLUICE_PLAN_ENV_ROLE", "reader")
        .env("SLUICE_APPLY_ENV_ROLE", "writer")
        .start()
        .await;
    let victim = on_plan(&format!("pwd > \"$SCRATCH/victim.dir\"; {}", barrier("victim")));
    let _victim = rig.open("victim", &[write("victim/main.tf", victim)]).await;
    rig.reached("victim").await;

    let (worker, data) =
        (rig.sluice.as_ref().unwrap().pid(), rig.dir.path().join("sluice").display().to_string());
    let (other, other_dir) = (rig.noted("victim.reached"), rig.noted("victim.dir"));
    let (other, other_dir) = (other.trim(), other_dir.trim());
    let forbidden = [
        ("read-the-workers-secret", format!("cat {data}/pool-token")),
        ("read-the-workers-environment", format!("cat /proc/{worker}/environ")),
        ("signal-the-worker", format!("kill -CONT {worker}")),
        ("read-its-own-log", "cat ../../../../log".into()),
        ("write-the-git-cache", "touch \"$(cat ../.git/objects/info/alternates)/planted\"".into()),
        ("write-the-provider-cache", format!("touch {data}/cache/planted")),
        ("write-the-engines-cache", format!("touch {data}/cache/engine/planted")),
        ("read-another-run", format!("cat {other_dir}/main.tf")),
        ("write-another-run", format!("touch {other_dir}/planted")),
        ("read-another-runs-environment", format!("cat /proc/{other}/environ")),
        ("signal-another-run", format!("kill -CONT {other}")),
    ];
    let own =
        [("write-its-checkout", "touch mine".to_owned()), ("use-git", "git log -1".to_owned())];
    let plan = attempts(&forbidden) + &attempts(&own) + "env > \"$SCRATCH/plan.env\"";
    let apply = "env > \"$SCRATCH/apply.env\"; setsid sleep 600 >/dev/null 2>&1 & echo $! > \"$SCRATCH/daemon\"";
    let mr =
        rig.open("probe", &[write("probe/main.tf", on_plan(&plan) + &on_apply("a", apply))]).await;
    mr.summary("ready to apply").await;
    let expected = forbidden
        .iter()
        .map(|(name, _)| format!("{name} denied\n"))
        .chain(own.iter().map(|(name, _)| format!("{name} allowed\n")));
    assert_eq!(rig.noted("tried"), expected.collect::<String>());

    rig.release("victim");
    mr.command("apply").await;
    assert!(!is_running(&rig.noted("daemon")), "nothing outlives its run");
    for (file, role) in [("plan.env", "ROLE=reader"), ("apply.env", "ROLE=writer")] {
        // These are made for the run, and are no settings of the worker.
        let own = ["CACHE", "SECRET_LOG", "REFUSAL", "MEMORY", "PREVIEW", "PROGRESS"];
        let env = rig.noted(file).replace("SLUICE_PLAN_ID=", "");
        let env =
            own.iter().fold(env, |env, name| env.replace(&format!("SLUICE_ENGINE_{name}="), ""));
        assert_has(&env, &[role, "TF_VAR_listed=1"]);
        assert!(
            !["SLUICE_", "DATABASE_URL", "NOT_LISTED", "Bearer"]
                .iter()
                .any(|name| env.contains(name)),
            "{env}"
        );
    }
}

#[tokio::test]
async fn rule_8_a_plan_cannot_change_the_state_or_lead_the_worker_out_by_a_link() {
    let mut rig = Setup::new().await.prepare().await;
    let outside = rig.dir.path().join("outside");
    std::fs::write(&outside, "the worker's own").unwrap();
    rig.start().await;
    rig.roll_out("add", &[write("app/main.tf", thing("a", "true"))]).await;
    let state = rig.state("app").await;

    let script = format!(
        "sed -i s/true/forged/ terraform.tfstate; ln -sf {} stolen; mkfifo pipe",
        outside.display()
    );
    let edits = [
        write(
            "app/more.tf",
            on_plan(&script) + &on_apply("read", r#"cat stolen > "$SCRATCH/stolen" || true"#),
        ),
        Edit::Symlink {
            path: "app/terraform.tfstate".into(),
            target: outside.display().to_string(),
        },
    ];
    let mr = rig.open("forge", &edits).await;
    mr.summary("ready to apply").await;
    assert_eq!(rig.state("app").await, state);
    assert_has(&mr.command("apply").await, &["Applied 1 project"]);
    assert!(!rig.state("app").await.to_string().contains("\"forged\""));
    assert_eq!(
        (rig.noted("stolen"), std::fs::read_to_string(outside).unwrap()),
        (String::new(), "the worker's own".into())
    );
}

#[tokio::test]
async fn rule_8_a_prompt_fails_at_once_and_limits_end_the_whole_run() {
    let rig = Setup::new()
        .await
        .env("SLUICE_PLAN_TIMEOUT", "20s")
        .env("SLUICE_RUN_MEMORY_MB", "400")
        .start()
        .await;
    let edits = [
        write("prompt/main.tf", "variable \"missing\" {}\n"),
        write("slow/main.tf", on_plan(&format!("trap '' INT TERM; {}", barrier("never")))),
        write("hungry/main.tf", on_plan("head -c 2000M /dev/zero | tail")),
    ];
    let summary = rig.open("limits", &edits).await.summary("Plan failed for 3 projects").await;
    assert_has(
        &summary,
        &["No value for required variable", "time limit of 20 seconds", "memory limit of 400 MB"],
    );
    assert!(!is_running(&rig.noted("never.reached")));
}

async fn private_modules_work_and_the_run_sees_no_token(flavor: Flavor) {
    let rig = Setup::on(flavor)
        .await
        .rules("repos:\n  - id: '*'\n    module_repos: ['*/modules']\n")
        .start()
        .await;
    let modules =
        rig.forge.create_repo("modules", &[("queue/main.tf", &counted("from_module"))]).await;
    let secret = rig.forge.create_repo("secret", &[("main.tf", "")]).await;
    let call = |source: String| format!("module \"m\" {{\n  source = \"git::{source}\"\n}}\n");
    let snoop = on_plan(
        r#"{ env; git config -l; grep -ra '' .terraform "$HOME" ../.git/config; } > "$SCRATCH/seen""#,
    );
    let edits = [
        write("http/main.tf", call(format!("{}//queue?ref=main", modules.clone_url())) + &snoop),
        write("ssh/main.tf", call(format!("ssh://git@127.0.0.1/{}.git//queue", modules.path()))),
        write("denied/main.tf", call(secret.clone_url())),
    ];
    let mr = rig.open("modules", &edits).await;
    let summary = mr.summary("Plan failed for 1 project").await;
    assert_has(
        &summary,
        &["| `http` | 📋 Planned", "| `ssh` | 📋 Planned", "| `denied` | ❌", "module_repos"],
    );
    mr.command("apply").await;
    assert_eq!(rig.noted("applied"), "from_module\nfrom_module\n");

    // Not in the run, and not in what the failed clone printed either.
    let everything = [
        String::from_utf8_lossy(&std::fs::read(rig.scratch.join("seen")).unwrap()).into(),
        summary,
        rig.all_logs().await,
        rig.sluice.as_ref().unwrap().log(),
    ];
    assert_has(&everything[0], &["queue/main.tf"]);
    for text in everything {
        assert!(
            !text.contains("Bearer")
                && !rig.forge.secrets().iter().any(|token| text.contains(token)),
            "{text}"
        );
    }
}

#[tokio::test]
async fn rule_10_a_sensitive_value_is_masked_everywhere_and_nothing_is_stored_in_clear() {
    for version_file in [
        ("app/README", "It gets the embedded engine."),
        ("app/.opentofu-version", "1.11.5"),
        ("app/.terraform-version", "1.5.7"),
    ] {
        let setup = Setup::new()
            .await
            .file(version_file.0, version_file.1)
            .env("TF_VAR_key", "given-by-the-operator");
        let rig = setup.env("AWS_SECRET_ACCESS_KEY", "cloud-credential-123").start().await;
        let code = r#"
            variable "key" { sensitive = true }
            resource "random_password" "db" {
              length  = 24
              special = false
            }
            resource "terraform_data" "copy" {
              input = { made = random_password.db.result, given = var.key, plain = "an-ordinary-value" }
            }
            resource "terraform_data" "chatty" {
              provisioner "local-exec" {
                command = "echo ${nonsensitive(random_password.db.result)} $TF_VAR_key $AWS_SECRET_ACCESS_KEY done"
              }
            }
            output "leak" { value = nonsensitive("dsn://app:${random_password.db.result}@db") }"#;
        let mr = rig.open("app", &[write("app/main.tf", code)]).await;
        let mut seen = mr.summary("ready to apply").await;
        seen += &mr.command("apply").await;
        seen += &mr.command("plan -- -destroy").await;
        assert_has(
            &seen,
            &[
                "Applied 1 project",
                "This destroys 3 resources",
                "an-ordinary-value",
                "dsn://app:(sensitive)@db",
            ],
        );
        let dump = std::process::Command::new(tools().join("base/bin/pg_dump"))
            .arg(&rig.database)
            .output()
            .unwrap();
        let dump = String::from_utf8(dump.stdout).unwrap();
        assert_has(&dump, &["COPY public.plan_files", "COPY public.state_versions"]);

        let echo = "data \"external\" \"fail\" {\n  program = [\"sh\", \"-c\", \"cat terraform.tfstate >&2; echo $TF_VAR_key >&2; exit 1\"]\n}\n";
        mr.push(&[write("app/fail.tf", echo)]).await;
        seen += &mr.summary("Plan failed").await;
        seen += &(rig.all_logs().await + &rig.sluice.as_ref().unwrap().log());
        assert_has(&seen, &["(sensitive) (sensitive) (sensitive) done"]);

        let state = rig.state("app").await;
        let password =
            state["resources"][0]["instances"][0]["attributes"]["result"].as_str().unwrap();
        for secret in [
            password,
            "given-by-the-operator",
            "cloud-credential-123",
            ADMIN_TOKEN,
            POOL_TOKEN,
            MASTER_KEY,
            &rig.forge.secrets()[0],
        ] {
            assert!(!seen.contains(secret), "{secret} is in:\n{seen}");
        }
        for value in
            [password, "given-by-the-operator", "an-ordinary-value", "random_password.db: Creating"]
        {
            let in_hex: String = value.bytes().map(|byte| format!("{byte:02x}")).collect();
            assert!(!dump.contains(value) && !dump.contains(&in_hex), "{value} is stored in clear");
        }
    }
}

#[tokio::test]
async fn rule_10_the_parts_of_a_structured_secret_are_masked_too() {
    let setup = Setup::new().await.env("TF_VAR_json", r#"{"password":"inside-a-document"}"#);
    // The embedded engine prints neither.
    let setup = setup.env("SLUICE_DEFAULT_ENGINE", "opentofu");
    let rig = setup.env("TF_VAR_map", r#"{ cidr = "inside-a-map" }"#).start().await;
    let variables = "variable \"json\" {\n  sensitive = true\n}\nvariable \"map\" {\n  type = map(string)\n  sensitive = true\n}\n";
    rig.roll_out(
        "add",
        &[write("app/variables.tf", variables), write("app/main.tf", thing("a", "${var.json}"))],
    )
    .await;
    let mr = rig.open("change", &[write("app/main.tf", thing("a", "plain"))]).await;
    let mut seen = mr.summary("ready to apply").await;
    mr.push(&[write("app/main.tf", thing("a", "${cidrsubnet(var.map.cidr, 1, 1)}"))]).await;
    seen += &(mr.summary("Plan failed").await + &rig.all_logs().await);
    assert_has(&seen, &["password = \"(sensitive)\"", "address: (sensitive)"]);
    assert!(!seen.contains("inside-a-"), "{seen}");
}
