//! What the pages say, and what they make of bad input.

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

#[tokio::test]
async fn links_from_the_comment_and_the_statuses_work_after_a_restart() {
    let mut rig = Setup::new().await.start().await;
    let mr = rig.open("app", &[write("app/main.tf", thing("a", "1"))]).await;
    let summary = mr.summary("ready to apply").await;
    mr.status_is("sluice/plan", State::Success).await;
    let status = mr.status("sluice/plan").await.unwrap().url.unwrap();
    let log = summary.split("[plan](").nth(1).unwrap().split(')').next().unwrap().to_owned();
    let reader = Visitor::signed_in(&rig, READER).await;
    let sluice = rig.sluice.as_mut().unwrap();
    sluice.signal(Signal::KILL);
    sluice.await_end().await;
    rig.start().await;
    assert_has(
        &reader.page(&log.replace(&rig.url(), "")).await,
        &["Plan app", "terraform_data.a", "Plan: 1 to add"],
    );
    assert_has(
        &reader.page(&status.replace(&rig.url(), "")).await,
        &["1 project ready to apply", "Plan app"],
    );
}

#[tokio::test]
async fn a_bad_filter_or_cursor_gets_400_with_the_cause() {
    let rig = Setup::new().await.start().await;
    let reader = Visitor::signed_in(&rig, READER).await;
    for (query, cause) in [
        ("runs?status=done", "unknown variant"),
        ("runs?merge_request=x", "merge_request"),
        ("runs?limit=0", "limit"),
        ("runs?from=yesterday", "from"),
        ("runs?project=%00", "control character"),
        ("locks?cursor=nonsense", "cursor"),
    ] {
        for answer in [reader.get(&format!("/{query}")).await, rig.get(query).await] {
            assert_eq!(answer.status(), 400, "{query}");
            assert_has(&answer.text().await.unwrap(), &[cause]);
        }
    }
    assert_has(&reader.page("/runs?repo=&project=+&kind=").await, &["No run"]);
    assert_eq!(rig.get("runs?staus=failed").await.status(), 400);
    for page in ["", "runs", "locks", "projects", "resources", "drift", "production", "workers"] {
        reader.page(&format!("/{page}?utm_source=slack")).await;
    }
    assert_eq!(rig.get("nothing").await.status(), 404);
}

#[tokio::test]
async fn state_history_masks_its_diffs_and_guards_a_restore() {
    let rig = Setup::new().await.start().await;
    let mr = with_history(&rig).await;
    let state = rig.state("app").await;
    let password =
        state["resources"][0]["instances"][0]["attributes"]["bcrypt_hash"].as_str().unwrap();
    let path = format!("/projects/{}/state", id(&rig.project("app").await));
    let (writer, admin) =
        (Visitor::signed_in(&rig, WRITER).await, Visitor::signed_in(&rig, ADMIN).await);
    let (plain, full) =
        (writer.page(&format!("{path}/2")).await, admin.page(&format!("{path}/2")).await);
    assert_has(&full, &["random_password.db", "first-value", "second-value"]);
    assert_has(&plain, &["random_password.db", "terraform_data.a"]);
    assert!(!full.contains(password) && !plain.contains("second-value"));

    let restore = async |current, confirm| {
        let answer = admin
            .post(
                &format!("{path}/1/restore"),
                &[("current", current), ("confirm", confirm), ("reason", "a bad apply")],
            )
            .await;
        (answer.status().as_u16(), answer.text().await.unwrap())
    };
    assert_eq!(restore("2", "ap").await.0, 400);
    assert_eq!(restore("1", "app").await.0, 409);
    mr.push(&[write("app/more.tf", on_apply("b", &barrier("apply")))]).await;
    mr.summary("ready to apply").await;
    mr.say(WRITER, "apply").await;
    rig.reached("apply").await;
    assert_eq!(restore("2", "app").await.0, 409);
    rig.release("apply");
    mr.summary("✅ Applied").await;
    assert_eq!(restore("3", "app").await.0, 409);
    mr.merge().await;
    mr.summary("Merged").await;
    assert_eq!(restore("2", "app").await.0, 409);
    assert_eq!(restore("3", "app").await, (303, String::new()));
    let restored = rig.state("app").await;
    assert!(
        restored["serial"].as_u64() > state["serial"].as_u64()
            && restored["resources"].as_array().unwrap().len() == 1
    );
    assert_has(&admin.page("/audit").await, &["restore state", "a bad apply"]);
    assert_has(
        &admin.page(path.trim_end_matches("/state")).await,
        &["who restored", "a bad apply"],
    );
    let download = admin.get(&format!("{path}/1/download")).await;
    assert_has(
        download.headers()["content-disposition"].to_str().unwrap(),
        &["app-version-1.tfstate"],
    );
}

#[tokio::test]
async fn a_long_log_is_shown_in_windows_and_its_slow_readers_hold_up_nobody() {
    let rig = Setup::new().await.start().await;
    let script = format!("seq -f '%0999g' 12000; {}; echo the-end", barrier("apply"));
    let mr = rig.open("app", &[write("app/main.tf", on_apply("a", &script))]).await;
    mr.summary("ready to apply").await;
    mr.say(WRITER, "apply").await;
    rig.reached("apply").await;
    let (reader, run) = (
        Visitor::signed_in(&rig, READER).await,
        format!("/runs/{}", id(&rig.runs("apply").await[0])),
    );
    until("the log to arrive", async || reader.page(&run).await.contains("012000")).await;

    // More than the server has connections to its database.
    let mut stalled = Vec::new();
    for _ in 0..25 {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut stream = socket.connect(([127, 0, 0, 1], rig.port).into()).await.unwrap();
        stream
            .write_all(
                format!("GET {run}/log HTTP/1.1\r\nhost: x\r\ncookie: {}\r\n\r\n", reader.cookie)
                    .as_bytes(),
            )
            .await
            .unwrap();
        stream.read_exact(&mut [0; 1000]).await.unwrap();
        stalled.push(stream);
    }
    rig.release("apply");
    mr.summary("✅ Applied").await;
    let page = reader.page(&run).await;
    assert!(page.len() < 200_000 && page.contains("the-end") && !page.contains("0007777"));
    assert_has(&reader.page(&format!("{run}?q=0007777")).await, &["1 matching line"]);
}
