//! A worker whose disk is really full: a small tmpfs, in a mount namespace of its own.

use super::*;

const FULL: &str = "The disk of the worker `small` is full.";
const MOUNT: &str = r#"mkdir "$SLUICE_DATA_DIR" && mount -t tmpfs -o size=48m tmpfs "$SLUICE_DATA_DIR" && exec "$@""#;

#[tokio::test]
async fn a_full_disk_fails_the_run_with_the_cause_and_the_worker_recovers() {
    let rig = Setup::new().await.prepare().await;
    let _server = rig.serve("server", "server", rig.port).await;
    rig.send_webhooks().await;
    let worker = rig.command("worker", "small", &[("SLUICE_URL", &rig.url())]);
    let mut confined = in_env_of(&worker, "unshare");
    confined
        .args(["--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"])
        .arg(worker.get_program())
        .arg("worker");
    let mut worker = Process::spawn(confined, rig.dir.path().join("small.log"));

    let filler = on_plan("head -c 100000000 /dev/zero > filler || true");
    let mr = rig.open("app", &[write("app/main.tf", filler + &counted("app"))]).await;
    mr.summary(FULL).await;

    // The plan fits, but an apply would be left with too little room to be sure of saving its state.
    mr.push(&[write(
        "app/main.tf",
        on_plan("head -c 20000000 /dev/zero > filler") + &counted("app"),
    )])
    .await;
    mr.summary("ready to apply").await;
    assert_has(&mr.answer(WRITER, "apply").await, &[FULL]);
    assert_eq!(rig.noted("applied"), "");

    // A repository that fits, but stays in the cache and leaves too little room for any other's apply.
    let large = rig.forge.create_repo("large", &[("README.md", "")]).await;
    large.set_webhook(Some(&format!("{}/events/gitlab", rig.url()))).await;
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(26_000_000).collect();
    large.push("noise", &[write("noise", noise)]).await;
    large.open("noise").await;
    until("the cache to be emptied", async || worker.log().contains("from the caches")).await;

    mr.push(&[write("app/main.tf", counted("app"))]).await;
    mr.summary("ready to apply").await;
    assert_has(&mr.command("apply").await, &["Applied 1 project"]);
    assert!(rig.noted("applied") == "app\n" && !worker.has_ended());
}
