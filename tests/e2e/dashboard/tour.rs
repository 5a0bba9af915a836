//! Every page, with a busy day's data: light, dark and narrow. `scripts/screenshots` keeps the pictures.

use std::path::Path;

use serde_json::json;

use super::*;

const LOOKS: [(&str, u32, &str); 3] =
    [("light", 1280, "light"), ("dark", 1280, "dark"), ("narrow", 390, "light")];

fn reads(project: &str) -> String {
    format!(
        "data \"terraform_remote_state\" \"{project}\" {{\n  backend = \"local\"\n  config = {{ path = \"../{project}/terraform.tfstate\" }}\n}}\n"
    )
}

fn shop(replicas: u8, zone: &str) -> String {
    let module = format!(
        "module \"shop\" {{\n  source = \"../../modules/service\"\n  name = \"shop\"\n  replicas = {replicas}\n  database_zone = \"{zone}\"\n}}\n"
    );
    reads("network")
        + &reads("queue")
        + &module
        + "output \"servers\" {\n  value = module.shop.servers\n}\n"
}

fn certificates(key: &str, algorithm: &str) -> Edit {
    let code =
        format!("resource \"tls_private_key\" \"ca\" {{\n  algorithm = \"{algorithm}\"\n}}\n");
    write("prod/certs/main.tf", code + &thing(key, "internal.example.com"))
}

fn fleet() -> Vec<Edit> {
    let output = "output \"ready\" {\n  value = true\n}\n";
    let mut files = vec![write(
        "modules/service/main.tf",
        include_str!("../../../demo/first/modules/service/main.tf"),
    )];
    for stage in ["dev", "prod"] {
        let projects = [
            ("network", thing("vpc", "10.0.0.0/16") + output),
            ("queue", reads("network") + &thing("broker", "3 nodes") + output),
            ("shop", shop(2, "eu-west-1a")),
            ("search", reads("network") + &thing("index", "products")),
            ("dns", thing("zone", "example.com")),
        ];
        files.extend(projects.map(|(name, code)| write(format!("{stage}/{name}/main.tf"), code)));
        files.push(write(format!("{stage}/dns/.terraform-version"), "1.5.7"));
    }
    files.push(certificates("domain", "ED25519"));
    files
}

async fn have_a_busy_day(rig: &Rig) {
    let propose = async |title: &'static str, edits: &[Edit], expected| {
        let branch = title.replace(' ', "-");
        rig.repo.push(&branch, edits).await;
        let mr = rig.follow(rig.repo.open_titled(&branch, title).await);
        mr.summary(expected).await;
        rig.settle().await;
        mr
    };
    let first = propose("Add the shop to dev and prod", &fleet(), "").await;
    // Each apply lets the dependents of what it has applied be planned.
    while !first.command("apply").await.contains("✅ Applied 11 projects") {
        assert!(rig.runs("apply").await.len() < 11);
    }
    first.merge().await;
    first.summary("Merged").await;
    let scale = propose(
        "Scale the shop for the sale",
        &[write("dev/shop/main.tf", shop(4, "eu-west-1a"))],
        "ready to apply",
    )
    .await;
    scale.command("apply").await;
    scale.merge().await;
    scale.summary("Merged").await;
    propose(
        "Move the production database",
        &[write("prod/shop/main.tf", shop(3, "eu-west-1b"))],
        "ready to apply",
    )
    .await;
    propose(
        "Cache product pages",
        &[write("prod/shop/cache.tf", thing("cache", "2 GB"))],
        "Waiting for a lock",
    )
    .await;
    propose(
        "Add a dead-letter queue",
        &[write("dev/queue/dead.tf", thing("dead", "${var.retention}"))],
        "Plan failed",
    )
    .await;
    let pins =
        ["dev", "prod"].map(|stage| write(format!("{stage}/dns/.opentofu-version"), "1.11.5"));
    propose("Switch DNS to OpenTofu", &pins, "ready to switch")
        .await
        .command("apply -p dev/dns")
        .await;
    let peering = propose(
        "Peer with the warehouse",
        &[write("prod/network/peer.tf", thing("peer", "10.1.0.0/16"))],
        "ready to apply",
    )
    .await;
    propose("Renew the authority", &[certificates("zone", "ECDSA")], "Data would be lost")
        .await
        .command("state mv terraform_data.domain terraform_data.zone")
        .await;
    rig.repo.push("main", &[write("dev/search/more.tf", thing("replica", "products"))]).await;
    let repo = rig.project("dev/search").await["repo_id"].as_str().unwrap().to_owned();
    Visitor::signed_in(rig, WRITER).await.post(&format!("/repos/{repo}/drift"), &[]).await;
    rig.settle().await;
    let rebuild = [
        write("prod/search/rebuild.tf", on_apply("rebuild", "sh rebuild.sh")),
        write(
            "prod/search/rebuild.sh",
            format!("seq -f 'indexed %g,000 products' 12; {}", barrier("index")),
        ),
    ];
    propose("Rebuild the search index", &rebuild, "ready to apply")
        .await
        .say(WRITER, "apply")
        .await;
    rig.reached("index").await;
    peering.say(REVIEWER, "apply").await;
    peering.summary("Waiting for").await;
}

/// Returns what is wrong with the page that is open.
async fn inspect(browser: &Browser, name: &str) -> Vec<String> {
    let mut faults = Vec::new();
    for (look, width, scheme) in LOOKS {
        browser.look_like(width, 640, scheme).await;
        let is_too_wide =
            browser.eval("return document.documentElement.scrollWidth > innerWidth").await == true;
        let found = [browser.barriers().await, browser.complaints().await]
            .concat()
            .into_iter()
            .chain(is_too_wide.then(|| "it scrolls sideways".to_owned()));
        faults.extend(found.map(|fault| format!("{name}, {look}: {fault}")));
        if let Some(dir) = std::env::var_os("SLUICE_SCREENSHOTS") {
            for (part, max_height) in [("whole", 4_000), ("top", 760)] {
                std::fs::write(
                    Path::new(&dir).join(format!("{part}/{name}-{look}.png")),
                    browser.screenshot(max_height).await,
                )
                .unwrap();
            }
        }
    }
    faults
}

#[tokio::test]
#[ignore = "takes long: scripts/test --all"]
async fn every_page_passes_axe_in_light_dark_and_narrow() {
    let rig = Setup::with(TestForge::gitea("acme").await).prepare().await;
    let _server = rig.serve("server", "server", rig.port).await;
    let _worker = rig.worker("runner-1", &rig.url(), &[]);
    let browser = Browser::start().await;
    browser.go(&rig.url()).await;
    let mut faults = inspect(&browser, "sign-in").await;
    browser.sign_in_through_gitea(ADMIN).await;
    faults.extend(inspect(&browser, "empty").await);

    rig.send_webhooks().await;
    have_a_busy_day(&rig).await;
    Visitor::signed_in(&rig, ADMIN).await.token("read", "").await;
    crate::variables::set(&rig, "API_TOKEN --stage prod --phase apply", "a value");
    let run =
        async |filter: &str| format!("runs/{}", id(&rig.list(&format!("runs?{filter}")).await[0]));
    let shop = rig.project("dev/shop").await;
    let (project, repo) = (format!("projects/{}", id(&shop)), shop["repo_id"].as_str().unwrap());
    let sections = [
        "runs",
        "locks",
        "projects",
        "drift",
        "production",
        "workers",
        "secrets",
        "audit",
        "tokens",
    ]
    .map(|name| (name, name.to_owned()));
    let details = [
        ("now", String::new()),
        ("plan", run("project=prod/shop&merge_request=3&kind=plan").await),
        ("apply", run("status=running").await),
        ("failure", run("merge_request=5&status=failed").await),
        ("rehearsal", run("project=prod/dns&kind=plan").await),
        ("operation", run("project=prod/certs&kind=plan").await),
        (
            "findings",
            format!("runs/{}", id(&rig.list("runs?project=prod/certs&kind=plan").await[1])),
        ),
        ("merge-request", format!("repos/{repo}/merge-requests/3")),
        ("resources", "resources?q=shop".to_owned()),
        ("state", format!("{project}/state/2")),
        ("project", project),
        ("error", "runs?status=done".to_owned()),
    ];
    for (name, path) in details.into_iter().chain(sections) {
        browser.go(&format!("{}/{path}", rig.url())).await;
        if name == "locks" {
            browser.click("Unlock").await;
        }
        faults.extend(inspect(&browser, name).await);
    }
    rig.release("index");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Two stages of fifty projects. In each, a network is read by seven platforms, and each of those by
/// six services. The last service plans 500 changes in production, and 100 in staging.
fn large_fleet(size: &str) -> Vec<Edit> {
    let mut files = vec![write("modules/base/main.tf", thing("host", size))];
    let mut projects = Vec::new();
    for (stage, count) in [("staging", 50), ("prod", 250)] {
        for number in 0..50 {
            let name = |number| match number {
                0 => format!("{stage}/network"),
                1..8 => format!("{stage}/platform-{number}"),
                _ => format!("{stage}/service-{number}"),
            };
            let needs = (number > 0).then(|| name(if number < 8 { 0 } else { 1 + number % 7 }));
            projects.push(json!({"dir": name(number), "depends_on": Vec::from_iter(needs), "cross_check": false}));
            let mut code = "module \"base\" {\n  source = \"../../modules/base\"\n}\n".to_owned();
            if number == 49 {
                let each = thing("disk", "100 GB") + &thing("record", "host-${count.index}");
                code += &each.replace("  input", &format!("  count = {count}\n  input"));
            }
            files.push(write(format!("{}/main.tf", name(number)), code));
        }
    }
    files.push(write("sluice.yaml", json!({"projects": projects}).to_string()));
    files
}

#[tokio::test]
#[ignore = "takes long: scripts/test --all"]
async fn every_page_passes_axe_with_100_projects_and_500_changes() {
    let rig = Setup::new().await.start().await;
    rig.repo.push("main", &large_fleet("small")).await;
    let mr = rig.open("larger", &[write("modules/base/main.tf", thing("host", "large"))]).await;
    mr.summary("100 projects ready to apply").await;
    mr.command("plan -p prod/service-49 -- -target=terraform_data.record").await;
    mr.command("plan -p prod/service-49").await;
    mr.command("apply -p staging/network").await;
    let browser = Browser::start().await;
    browser.sign_in_as_operator(&rig.url()).await;
    let platform = rig.project("prod/platform-1").await;
    let plan = format!("runs/{}", id(&rig.list("runs?kind=plan&project=prod/service-49").await[0]));
    let mut faults = Vec::new();
    for (name, path) in [
        ("now", String::new()),
        (
            "merge-request",
            format!("repos/{}/merge-requests/1", platform["repo_id"].as_str().unwrap()),
        ),
        ("compare", format!("{plan}/compare")),
        ("filtered-plan", format!("{plan}?text=host-24&expand=all")),
        ("plan", plan),
        ("project", format!("projects/{}", id(&platform))),
        ("projects", "projects".to_owned()),
        ("drift", "drift".to_owned()),
        ("runs", "runs".to_owned()),
        ("locks", "locks".to_owned()),
    ] {
        browser.go(&format!("{}/{path}", rig.url())).await;
        faults.extend(inspect(&browser, &format!("large-{name}")).await);
    }
    let summary = mr.current_summary().await;
    assert_eq!(summary.matches("\"large\"").count(), 2, "{summary}");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
