//! What the pages say, in real Chromium, when something has gone wrong.

use super::*;

/// Waits for each selector to show its text on the open page, and then has axe-core check the page.
async fn shows(browser: &Browser, expected: &[(&str, &str)]) {
    for (selector, text) in expected {
        browser.sees(selector, text).await;
    }
    assert_eq!([browser.barriers().await, browser.complaints().await].concat(), [""; 0]);
}

async fn open_last(browser: &Browser, rig: &Rig, kind: &str) {
    browser.go(&format!("{}/runs/{}", rig.url(), id(&rig.runs(kind).await.pop().unwrap()))).await;
}

/// Three resources, one after the other. The second runs `script`.
fn chain(script: &str) -> String {
    let after = |code: String, other: &str| {
        code.replacen('\n', &format!("\n  depends_on = [terraform_data.{other}]\n"), 1)
    };
    thing("first", "1")
        + &after(on_apply("second", script), "first")
        + &after(thing("third", "3"), "second")
}

#[tokio::test]
async fn a_cancelled_a_failed_and_an_interrupted_apply_each_say_what_was_done_and_what_to_do() {
    let rig = Setup::new().await.prepare().await;
    let _server = rig.serve("server", "server", rig.port).await;
    let worker = rig.worker("worker", &rig.url(), &[]);
    rig.send_webhooks().await;
    let browser = Browser::start().await;
    browser.sign_in_as_operator(&rig.url()).await;
    let apply = async |project: &str, script: &str| {
        let mr = rig.open(project, &[write(format!("{project}/main.tf"), chain(script))]).await;
        mr.summary("ready to apply").await;
        mr.say(WRITER, "apply").await;
        open_last(&browser, &rig, "apply").await;
        mr
    };

    let cancelled = apply("cache", &barrier("cache")).await;
    for count in ["1 in progress", "1 not started", "1 done"] {
        browser.sees("#progress", count).await;
    }
    // A search of the log must not stop the page from following the run.
    browser.type_in("#log [type=search]", "creating\n").await;
    browser.sees("#log", "matching line").await;
    cancelled.say(REVIEWER, "cancel").await;
    let by_whom = format!("{REVIEWER} cancelled this run partway");
    let asked = format!("Requested by {WRITER}");
    shows(&browser, &[("#fate", &by_whom), ("#facts", &asked), ("#progress", "1 done")]).await;
    browser.click("See what to do next").await;
    shows(&browser, &[("#projects", "cancelled partway"), ("#next", "To plan the rest")]).await;
    assert_has(&cancelled.summary("Apply cancelled").await, &["created terraform_data.first"]);

    let failed = apply("prod", "echo quota exceeded; exit 1").await;
    shows(&browser, &[("#progress", "1 failed"), ("#progress", "1 not started")]).await;
    failed.merge().await;
    failed.summary("the apply did not finish").await;
    rig.checks_are(&["prod pending"]).await;
    browser.click("Production").await;
    shows(
        &browser,
        &[("#lines", "Stopped"), ("#lines", &format!("which {WRITER} asked for, failed"))],
    )
    .await;

    apply("queue", &barrier("queue")).await;
    browser.sees("#progress", "1 in progress").await;
    drop(worker);
    shows(&browser, &[("#fate", "was interrupted"), ("#progress", "1 unknown")]).await;
    browser.click("Now").await;
    let needs = [
        "Production stopped",
        "Interrupted",
        "import what",
        "The last apply did not finish",
        "Apply cancelled",
    ];
    shows(&browser, &needs.map(|text| ("#needs", text))).await;
}

#[tokio::test]
async fn a_stale_plan_the_graph_after_a_merge_and_a_failed_drift_check_show_as_they_are() {
    let config = |needs: &str| {
        write(
            "sluice.yaml",
            format!("projects: [{{dir: net}}, {{dir: db}}, {{dir: app, depends_on: [{needs}]}}]"),
        )
    };
    let setup = Setup::new()
        .await
        .files(["net", "db", "app"].map(|dir| (format!("{dir}/main.tf"), String::new())));
    let rig = setup.start().await;
    rig.repo.push("main", &[config("net")]).await;
    let browser = Browser::start().await;
    browser.sign_in_as_operator(&format!("{}/projects#graph", rig.url())).await;
    shows(&browser, &[("#all", "app")]).await;
    assert_eq!(browser.eval("return location.hash").await, "#graph");

    let code = |value| write("app/main.tf", thing("same", "1") + &thing("size", value));
    let mr = rig.open("app", &[code("small"), config("db")]).await;
    mr.summary("ready to apply").await;
    open_last(&browser, &rig, "plan").await;
    mr.push(&[code("large")]).await;
    mr.summary("ready to apply").await;
    let plans = rig.list("runs?kind=plan&project=app").await;
    browser.go(&format!("{}/runs/{}", rig.url(), id(&plans[1]))).await;
    shows(&browser, &[("#status", "Replaced"), ("#fate", "cannot be applied")]).await;
    browser.click("what differs").await;
    shows(&browser, &[("#totals", "1 resource, and have 1 change in common"), (".sides", "large")])
        .await;

    // The graph is the default branch's, so it changes only with the merge.
    let drawn = async || {
        let names =
            "return [...document.querySelectorAll('.graph text')].map(it => it.textContent).join()";
        browser.eval(names).await
    };
    browser.click("Projects").await;
    browser.sees("h1", "Projects").await;
    assert_eq!(drawn().await, "app,net");
    mr.command("apply").await;
    mr.merge().await;
    until("the graph to follow the merge", async || drawn().await == "app,db").await;
    browser.eval("document.querySelector('.graph a').focus()").await;
    let marked = "return document.querySelector('.graph .upstream text')?.textContent";
    until("what it reads to be marked", async || browser.eval(marked).await == "db").await;

    rig.settle().await;
    browser.click("Check for drift").await;
    shows(&browser, &[("#others", "No drift"), ("#others", "never been applied")]).await;
    rig.repo.push("main", &[write("sluice.yaml", "projects: [")]).await;
    shows(&browser, &[("#failure", "The last check failed"), ("#failure", "sluice.yaml")]).await;
    assert!(!browser.eval("return document.body.innerText").await.to_string().contains("No drift"));
    let listed = rig.list("drift").await;
    assert!(!listed.is_empty() && listed.iter().all(|item| item["status"] == "failed"));
}
