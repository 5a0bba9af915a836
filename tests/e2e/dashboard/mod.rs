//! The dashboard, sign-in, the API, the commands that use it, and notifications.

mod access;
mod bad_days;
mod browser;
mod client;
mod notifications;
mod pages;
mod sign_in;
mod tour;

use serde_json::Value;

use crate::harness::*;

fn id(item: &Value) -> &str {
    item["id"].as_str().unwrap()
}

/// `app` has two versions of its state, and the second merge request, applied, still holds its lock.
async fn with_history(rig: &Rig) -> Mr<'_> {
    let password = "resource \"random_password\" \"db\" {\n  length = 20\n}\n";
    rig.roll_out("first", &[write("app/main.tf", thing("a", "first-value"))]).await;
    let mr =
        rig.open("second", &[write("app/main.tf", thing("a", "second-value") + password)]).await;
    mr.summary("ready to apply").await;
    assert_has(&mr.command("apply").await, &["✅ Applied"]);
    mr
}
