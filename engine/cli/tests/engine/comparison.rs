//! Finds where two engines' plans, states and applies differ.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::workdir::opentofu_1_12;

/// Lists that OpenTofu gives in no fixed order.
const SETS: [&str; 6] = [
    "replace_paths",
    "sensitive_attributes",
    "problems",
    "failure_messages",
    "references",
    "relevant_attributes",
];
/// Lists of resources that OpenTofu sorts.
const ORDERED: [&str; 4] = [
    "/resource_changes",
    "/planned_values/root_module/resources",
    "/prior_state/values/root_module/resources",
    "/configuration/root_module/resources",
];

pub type Comparison<T = ()> = Result<T, String>;

pub fn same(path: &str, ours: &Value, theirs: &Value) -> Comparison {
    match (ours, theirs) {
        _ if ours == theirs => Ok(()),
        (Value::Object(a), Value::Object(b)) => {
            BTreeSet::from_iter(a.keys().chain(b.keys())).into_iter().try_for_each(|key| {
                same(
                    &format!("{path}.{key}"),
                    a.get(key).unwrap_or(&json!("(absent)")),
                    b.get(key).unwrap_or(&json!("(absent)")),
                )
            })
        }
        _ => Err(format!("{path}:\n      ours: {ours}\n  OpenTofu: {theirs}")),
    }
}

/// Turns lists whose order means nothing into maps.
pub fn keyed(value: &Value) -> Value {
    let name = |item: &Value| {
        Some(format!(
            "{} {}",
            item.get("address")?,
            item.get("deposed").or(item.get("deposed_key")).unwrap_or(&Value::Null)
        ))
    };
    match value {
        Value::Array(items)
            if items.iter().all(|item| name(item).is_some()) && !items.is_empty() =>
        {
            Value::Object(items.iter().map(|item| (name(item).unwrap(), keyed(item))).collect())
        }
        Value::Object(members) => {
            let member = |(key, member): (&String, &Value)| {
                (key.clone(), if SETS.contains(&&**key) { sorted(member) } else { keyed(member) })
            };
            Value::Object(members.iter().map(member).collect())
        }
        other => other.clone(),
    }
}

/// Removes the modules that hold nothing, which OpenTofu's prior state lists.
fn without_empty_modules(module: &mut Value) {
    let Some(children) = module.get_mut("child_modules").and_then(Value::as_array_mut) else {
        return;
    };
    children.iter_mut().for_each(without_empty_modules);
    children.retain(|child| child.as_object().unwrap().len() > 1);
    if children.is_empty() {
        module.as_object_mut().unwrap().remove("child_modules");
    }
}

/// Removes the resource identities from a plan, if the OpenTofu that runs is too old to have them.
pub fn as_opentofu_knows_it(plan: &mut Value) {
    const ADDED: [&str; 4] =
        ["before_identity", "after_identity", "identity", "identity_schema_version"];
    match plan {
        _ if opentofu_1_12().is_some() => {}
        Value::Object(members) => {
            members.retain(|name, _| !ADDED.contains(&name.as_str()));
            members.values_mut().for_each(as_opentofu_knows_it);
        }
        Value::Array(items) => items.iter_mut().for_each(as_opentofu_knows_it),
        _ => {}
    }
}

/// Checks that the whole JSON of two plans says the same.
pub fn same_plans(ours: &Value, theirs: &Value) -> Comparison {
    let [ours, theirs] = [ours, theirs].map(|plan| {
        let mut plan = plan.clone();
        plan.pointer_mut("/prior_state/values/root_module")
            .into_iter()
            .for_each(without_empty_modules);
        let addresses = |list: &str| {
            let list = plan.pointer(list).map_or(&[][..], items);
            Vec::from_iter(list.iter().map(|resource| resource["address"].clone()))
        };
        let order = ORDERED.map(addresses);
        plan["order"] = json!(order);
        for varying in ["/timestamp", "/terraform_version", "/prior_state/terraform_version"] {
            plan.pointer_mut(varying).map(Value::take);
        }
        keyed(&plan)
    });
    same("plan", &ours, &theirs)
}

/// Checks that two plans make the same changes. What each leaves alone may differ.
pub fn same_changes(ours: &Value, theirs: &Value) -> Comparison {
    let [ours, theirs] = [ours, theirs].map(|plan| {
        let does_something = |it: &&Value| {
            it["change"]["actions"] != json!(["no-op"])
                || !it["previous_address"].is_null()
                || !it["change"]["importing"].is_null()
        };
        let resources =
            Vec::from_iter(items(&plan["resource_changes"]).iter().filter(does_something));
        keyed(&json!({"resources": resources, "outputs": plan["output_changes"]}))
    });
    same("changes", &ours, &theirs)
}

/// Sorts a list. The error for a missing remote state is cut short, since each engine words it
/// differently.
fn sorted(list: &Value) -> Value {
    let missing = "Unable to find remote state";
    let texts = items(list).iter().map(Value::to_string);
    let shortened = texts.map(|text| if text.contains(missing) { missing.into() } else { text });
    json!(BTreeSet::from_iter(shortened))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], |items| items)
}

/// Keeps what the plan knew of a value. The rest differs on each apply.
fn known_in_plan(value: &Value, unknown: &Value) -> Value {
    match value {
        _ if *unknown == true => json!("(unknown)"),
        Value::Object(members) => Value::Object(
            members
                .iter()
                .map(|(key, member)| (key.clone(), known_in_plan(member, &unknown[key])))
                .collect(),
        ),
        Value::Array(_) if unknown.to_string().contains("true") => json!("(partly unknown)"),
        other => other.clone(),
    }
}

/// Replaces each UUID, since `terraform_data` makes a new one on each apply.
fn without_uuids(text: &str) -> String {
    let words = text.split_inclusive(|it: char| !it.is_ascii_hexdigit() && it != '-');
    let word = |word: &str| match word.get(36..) {
        Some(end) if word.matches('-').count() == 4 && end.len() < 2 => format!("(uuid){end}"),
        _ => word.to_owned(),
    };
    words.map(word).collect()
}

/// The parts of the address of an object in a state.
fn instance_name(resource: &Value, object: &Value) -> Value {
    let [module, mode, kind, name] = ["module", "mode", "type", "name"].map(|it| &resource[it]);
    json!([module, mode, kind, name, object["index_key"]])
}

/// The planned change of the instance `name`: of its deposed object with that key, or for null, of
/// its current object.
fn planned_change<'a>(plan: &'a Value, name: &Value, deposed: &Value) -> Option<&'a Value> {
    items(&plan["resource_changes"]).iter().find(|change| {
        let names = ["module_address", "mode", "type", "name", "index"].map(|it| &change[it]);
        *name == json!(names) && change["deposed"] == *deposed
    })
}

/// OpenTofu's state, without one known difference. With `create_before_destroy`, OpenTofu leaves an
/// object deposed if its replacement fails before the creation starts. This engine keeps it current.
pub fn without_early_deposals(state: &str, plan: &Value, apply_log: &str) -> String {
    let Ok(mut parsed) = serde_json::from_str::<Value>(state) else { return state.to_owned() };
    let started = timeline(apply_log);
    let has_not_started = |change: &Value| {
        change["change"]["actions"] == json!(["create", "delete"])
            && !started.contains_key(change["address"].as_str().unwrap())
    };
    for resource in parsed["resources"].as_array_mut().into_iter().flatten() {
        let header = resource.clone();
        for object in resource["instances"].as_array_mut().into_iter().flatten() {
            let name = instance_name(&header, object);
            if planned_change(plan, &name, &object["deposed"]).is_none()
                && planned_change(plan, &name, &Value::Null).is_some_and(has_not_started)
            {
                object.as_object_mut().unwrap().remove("deposed");
            }
        }
    }
    parsed.to_string()
}

/// One object of a state, with the fields of its resource.
fn comparable_object(resource: &Value, object: &Value, plan: &Value) -> (String, Value) {
    let name = instance_name(resource, object);
    let change = planned_change(plan, &name, &Value::Null).unwrap_or(&Value::Null);
    let mut object = object.clone();
    // The test provider gives both engines the same values, so all of its attributes count.
    if !resource["type"].as_str().unwrap().starts_with("lab_")
        && !resource["provider"].to_string().contains("/lab")
    {
        for (name, value) in object["attributes"].as_object_mut().unwrap() {
            let unknown = &change["change"]["after_unknown"][name];
            // A dynamic value is stored with its type, where the plan has it bare.
            let is_typed = value.get("type").and(value.get("value")).is_some() && *unknown != true;
            let bare = if is_typed { &mut value["value"] } else { value };
            *bare = known_in_plan(bare, unknown);
        }
    }
    let is_deposed = object.as_object_mut().unwrap().remove("deposed").is_some();
    let own = resource.as_object().unwrap().iter().filter(|(name, _)| *name != "instances");
    object["resource"] = Value::from_iter(own.map(|(name, value)| (name.clone(), value.clone())));
    (format!("{name} {is_deposed}"), keyed(&object))
}

/// All of a state but its header, and the values that a real provider makes anew on each apply.
fn comparable_state(state: &str, plan: &Value) -> Value {
    let state = without_uuids(state).replace("registry.opentofu.org", "registry.terraform.io");
    let mut state: Value = serde_json::from_str(&state).unwrap_or(json!({"version": 4}));
    let mut objects = BTreeMap::<_, Vec<_>>::new();
    for resource in items(&state["resources"]) {
        for object in items(&resource["instances"]) {
            let (name, object) = comparable_object(resource, object, plan);
            objects.entry(name).or_default().push(object);
        }
    }
    // The plan does not tell what was unknown in each of several deposed objects.
    let objects = objects.into_iter().map(|(name, mut all)| {
        (name, if all.len() == 1 { all.remove(0) } else { all.len().into() })
    });
    state["resources"] = Value::from_iter(objects);
    let outputs = state["outputs"].as_object().into_iter().flatten().map(|(name, output)| {
        let mut output = output.clone();
        // A null that comes from an object that is gone has no type in OpenTofu.
        if output["value"].is_null() {
            output["type"] = Value::Null;
        }
        output["value"] =
            known_in_plan(&output["value"], &plan["output_changes"][name]["after_unknown"]);
        (name.clone(), output)
    });
    state["outputs"] = Value::from_iter(outputs);
    let checks = items(&state["check_results"]).iter().map(|check| {
        let mut check = check.clone();
        let objects =
            items(&check["objects"]).iter().map(|it| (it["object_addr"].to_string(), keyed(it)));
        check["objects"] = Value::from_iter(objects);
        (check["config_addr"].to_string(), check)
    });
    state["check_results"] = Value::from_iter(checks);
    for header in ["serial", "lineage", "terraform_version"] {
        state[header] = Value::Null;
    }
    state
}

/// Checks that two states say the same, after applies of `plan`.
pub fn same_states(ours: &str, theirs: &str, plan: &Value) -> Comparison {
    same("state", &comparable_state(ours, plan), &comparable_state(theirs, plan))
}

/// Checks that the test provider got the same calls from both engines, in any order. A quick preview
/// adds calls that only plan.
pub fn same_calls(ours: &str, theirs: &str, has_preview: bool) -> Comparison {
    let [ours, theirs] =
        [ours, theirs].map(|log| BTreeSet::from_iter(log.lines().map(without_uuids)));
    let only_ours = ours.difference(&theirs).filter(|it| !(has_preview && it.starts_with("Plan")));
    let only_ours = only_ours.map(|call| format!("\n      only ours: {call}"));
    let only_theirs = theirs.difference(&ours).map(|call| format!("\n  only OpenTofu: {call}"));
    match String::from_iter(only_ours.chain(only_theirs)) {
        differences if differences.is_empty() => Ok(()),
        differences => Err(format!("calls to the provider:{differences}")),
    }
}

/// The log lines at which each operation began and ended, by its name in OpenTofu's graph.
pub fn timeline(log: &str) -> BTreeMap<String, (usize, Option<usize>)> {
    let mut spans = BTreeMap::new();
    for (at, (subject, message)) in log.lines().filter_map(|line| line.split_once(": ")).enumerate()
    {
        let name = match subject.split_once(" (deposed") {
            Some((address, _)) => format!("{address} (deposed)"),
            None if message.starts_with("Destr") => format!("{subject} (destroy)"),
            None => subject.to_owned(),
        };
        if ["Creating...", "Modifying...", "Destroying...", "Reading..."]
            .iter()
            .any(|verb| message.starts_with(verb))
        {
            spans.entry(name).or_insert((at, None));
        } else if message.contains(" complete after ") {
            spans.entry(name).and_modify(|span: &mut (_, _)| span.1 = Some(at));
        }
    }
    spans
}

/// Checks that our apply did what OpenTofu's did, and waited wherever OpenTofu's graph says to.
pub fn check_order(ours: &str, theirs: &str, graph: &str) -> Comparison {
    let ours = timeline(ours);
    let theirs = timeline(theirs);
    same("operations", &json!(Vec::from_iter(ours.keys())), &json!(Vec::from_iter(theirs.keys())))?;
    let name = |node: &str| {
        let node =
            node.trim().trim_matches('"').trim_start_matches("[root] ").replace("\\\"", "\"");
        node.split_once(" (destroy deposed")
            .map_or(node.clone(), |(address, _)| format!("{} (deposed)", address))
    };
    let mut needs = BTreeMap::<_, Vec<_>>::new();
    for (from, to) in graph.lines().filter_map(|line| line.split_once(" -> ")) {
        needs.entry(name(from)).or_default().push(name(to));
    }
    for (operation, (start, _)) in &ours {
        let mut open = vec![operation];
        let mut seen = BTreeSet::from([operation]);
        while let Some(node) = open.pop() {
            open.extend(needs.get(node).into_iter().flatten().filter(|need| seen.insert(need)));
            if node != operation
                && ours.get(node).is_some_and(|(_, end)| end.is_none_or(|end| end > *start))
            {
                return Err(format!("{operation} did not wait for {node}"));
            }
        }
    }
    Ok(())
}
