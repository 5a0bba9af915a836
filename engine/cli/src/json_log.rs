//! `-json` on `plan` and `apply`: one JSON message on each line, as in OpenTofu's machine-readable UI.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use serde_json::{Value, json};
use sluice_engine_core::{Activity, ApplyCounts, Progress, ProgressEvent};
use sluice_engine_module::address::{Instance, Key};
use sluice_engine_state::{OPENTOFU_VERSION, OutputValue};
use sluice_engine_syntax::{Diagnostic, Sources};
use sluice_engine_value::Text;

use crate::commands::validate::diagnostic_json;

static IS_ON: AtomicBool = AtomicBool::new(false);

pub fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

pub fn start() {
    IS_ON.store(true, Ordering::Relaxed);
    let fields = json!({"tofu": OPENTOFU_VERSION, "ui": "1.2"});
    emit("version", &format!("Sluice engine {OPENTOFU_VERSION}"), fields);
}

fn emit(kind: &str, message: &str, mut fields: Value) {
    fields["@level"] = match fields["diagnostic"]["severity"].as_str() {
        Some("error") => "error",
        Some(_) => "warn",
        None => "info",
    }
    .into();
    without_nulls(&mut fields);
    fields["@message"] = message.into();
    fields["@module"] = "tofu.ui".into();
    fields["@timestamp"] = humantime::format_rfc3339_micros(SystemTime::now()).to_string().into();
    fields["type"] = kind.into();
    _ = writeln!(std::io::stdout().lock(), "{fields}");
}

fn without_nulls(object: &mut Value) {
    object.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
}

pub fn log(text: &str) {
    emit("log", text.trim(), json!({}));
}

pub fn diagnostic(diagnostic: &Diagnostic, sources: &Sources) {
    let mut fields: Value =
        serde_json::from_str(&diagnostic_json(diagnostic, sources).0).unwrap_or_default();
    fields["address"] = json!(diagnostic.address);
    without_nulls(&mut fields);
    let word = if diagnostic.is_error() { "Error" } else { "Warning" };
    emit("diagnostic", &format!("{word}: {}", diagnostic.summary), json!({"diagnostic": fields}));
}

fn resource(instance: &Instance) -> Value {
    let Instance { resource, key, .. } = instance;
    json!({
        "addr": instance.to_string(),
        "module": instance.module_address().to_string(),
        "resource": format!("{resource}{key}"),
        "implied_provider": resource.implied_provider(),
        "resource_type": *resource.kind,
        "resource_name": *resource.name,
        "resource_key": match key {
            Key::None => Value::Null,
            Key::Index(index) => json!(index),
            Key::Name(name) => json!(**name),
        },
    })
}

pub fn progress(progress: &Progress) {
    let of_activity = |kind, activity, time: Option<std::time::Duration>| {
        let action = match activity {
            Activity::Create => "create",
            Activity::Update => "update",
            Activity::Delete => "delete",
            Activity::Read => "read",
            Activity::Open | Activity::Renew | Activity::Close => {
                let kind = match kind {
                    "apply_start" => "ephemeral_action_started",
                    "apply_progress" => "log",
                    _ => "ephemeral_action_complete",
                };
                let line = progress.to_string();
                return (kind, json!({"Msg": line.rsplit(": ").next()}));
            }
        };
        (kind, json!({"action": action, "elapsed_seconds": time.map(|time| time.as_secs())}))
    };
    let of_provisioner =
        |kind, output| (kind, json!({"provisioner": "local-exec", "output": output}));
    let (kind, mut hook) = match progress.event {
        ProgressEvent::Start(activity) => of_activity("apply_start", activity, None),
        ProgressEvent::Still(activity, time) => of_activity("apply_progress", activity, Some(time)),
        ProgressEvent::Complete(activity, time) => {
            of_activity("apply_complete", activity, Some(time))
        }
        ProgressEvent::Errored(activity, time) => {
            of_activity("apply_errored", activity, Some(time))
        }
        ProgressEvent::RefreshStart => ("refresh_start", json!({})),
        ProgressEvent::RefreshComplete => ("refresh_complete", json!({})),
        ProgressEvent::ProvisionStart => of_provisioner("provision_start", None),
        ProgressEvent::ProvisionOutput(line) => of_provisioner("provision_progress", Some(line)),
        ProgressEvent::ProvisionComplete => of_provisioner("provision_complete", None),
        ProgressEvent::ProvisionErrored => of_provisioner("provision_errored", None),
        ProgressEvent::Note(_) => return log(&progress.to_string()),
    };
    let (id_key, id_value) = progress.id.unzip();
    (hook["id_key"], hook["id_value"]) = (json!(id_key), json!(id_value));
    hook["resource"] = resource(&progress.object_address.instance);
    without_nulls(&mut hook);
    emit(kind, &progress.to_string(), json!({"hook": hook}));
}

/// The one word for a change of a plan's JSON.
fn action(change: &Value) -> &str {
    match change["actions"].as_array().map_or(&[][..], |actions| actions) {
        [only] if only == "no-op" => "noop",
        [only] if only == "forget" => "remove",
        [only] => only.as_str().unwrap_or_default(),
        _ => "replace",
    }
}

fn change(planned: &Value) -> Value {
    let resource_at =
        |name| planned[name].as_str().and_then(|it| it.parse().ok()).map(|it| resource(&it));
    let (previous, importing) = (resource_at("previous_address"), &planned["change"]["importing"]);
    let action = match action(&planned["change"]) {
        "noop" if previous.is_some() => "move",
        "noop" if !importing.is_null() => "import",
        action => action,
    };
    let reason = planned["action_reason"].as_str().map(|reason| match reason {
        "replace_by_request" => "requested",
        "replace_by_triggers" => "replace_triggered_by",
        _ => reason.trim_start_matches("replace_because_"),
    });
    let mut change = json!({
        "resource": resource_at("address"),
        "previous_resource": previous,
        "action": action,
        "reason": reason,
        "importing": importing,
    });
    without_nulls(&mut change);
    change
}

fn items<'a>(plan: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    plan[name].as_array().into_iter().flatten()
}

/// Reports what a saved plan has left to do. Its moves and imports are in its state already.
pub fn saved_plan(plan: &Value) {
    planned_changes(plan, &["noop", "move", "import"]);
}

fn planned_changes(plan: &Value, left_out: &[&str]) {
    let is_shown = |change: &Value| left_out.iter().all(|action| change["action"] != *action);
    for change in items(plan, "resource_changes").map(change).filter(is_shown) {
        let [address, action] = [&change["resource"]["addr"], &change["action"]]
            .map(|it| it.as_str().unwrap_or_default());
        emit("planned_change", &format!("{address}: Plan to {action}"), json!({"change": change}));
    }
}

/// Reports a plan's drift, its changes, their sum and its outputs.
pub fn plan(plan: &Value) {
    for change in items(plan, "resource_drift").map(change) {
        let [address, action] = [&change["resource"]["addr"], &change["action"]]
            .map(|it| it.as_str().unwrap_or_default());
        emit(
            "resource_drift",
            &format!("{address}: Drift detected ({action})"),
            json!({"change": change}),
        );
    }
    planned_changes(plan, &["noop"]);
    let changes = || items(plan, "resource_changes").map(|it| &it["change"]);
    let count =
        |action| changes().flat_map(|it| items(it, "actions")).filter(|it| *it == action).count();
    let [added, changed, destroyed, forgotten] =
        ["create", "update", "delete", "forget"].map(count);
    let imported = changes().filter(|it| !it["importing"].is_null()).count();
    let first = if imported > 0 { format!("{imported} to import, ") } else { String::new() };
    let last = if forgotten > 0 { format!(", {forgotten} to forget") } else { String::new() };
    let message =
        format!("Plan: {first}{added} to add, {changed} to change, {destroyed} to destroy{last}.");
    summary("plan", &message, ApplyCounts { imported, added, changed, destroyed, forgotten });
    if let Some(changes) = plan["output_changes"].as_object() {
        let output = |(name, it): (&String, &Value)| {
            (name.clone(), json!({"sensitive": it["after_sensitive"], "action": action(it)}))
        };
        let outputs = Value::from_iter(changes.iter().map(output));
        emit("outputs", &format!("Outputs: {}", changes.len()), json!({"outputs": outputs}));
    }
}

pub fn summary(operation: &str, message: &str, counts: ApplyCounts) {
    let changes = json!({
        "add": counts.added,
        "change": counts.changed,
        "import": counts.imported,
        "remove": counts.destroyed,
        "forget": counts.forgotten,
        "operation": operation,
    });
    emit("change_summary", message, json!({"changes": changes}));
}

/// Reports the outputs after an apply, without the values of the sensitive ones.
pub fn outputs(outputs: &BTreeMap<Text, OutputValue>) {
    let mut all: BTreeMap<String, serde_json::Map<_, _>> =
        serde_json::from_str(&sluice_engine_show::outputs_json(outputs).0).unwrap_or_default();
    all.values_mut().filter(|it| it["sensitive"] == true).for_each(|it| _ = it.remove("value"));
    emit("outputs", &format!("Outputs: {}", all.len()), json!({"outputs": all}));
}
