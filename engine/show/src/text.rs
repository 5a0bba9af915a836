//! For people. A plan reads as it does in a merge request, with nothing cut.

use std::collections::BTreeMap;

use sluice_core::{Providers, stored_value};
use sluice_module::address::Mode;
use sluice_plan::Plan;
use sluice_state::{Output, Record, Slot};
use sluice_syntax::Diagnostic;
use sluice_value::Text;

pub const NO_CHANGES: &str = "No changes. Your infrastructure matches the configuration.";

pub fn plan_text(json: &str) -> Result<String, Diagnostic> {
    let plan = Plan::parse(json.as_bytes()).map_err(|why| Diagnostic::error("The plan cannot be shown", why.to_string()))?;
    let summary = plan.in_full(&plan.secrets().masker());
    let (mut parts, count) = (Vec::new(), summary.changes);
    for (heading, changes) in [("Changed outside the code:", summary.drift), ("Planned changes:", summary.resources)] {
        parts.extend((!changes.is_empty()).then(|| heading.to_owned()));
        parts.extend(changes.into_iter().map(|it| it.diff));
    }
    parts.extend((!summary.outputs.is_empty()).then(|| format!("Changes to Outputs:\n{}", summary.outputs)));
    let rare = |number, what| if number > 0 { format!("{number} to {what}, ") } else { String::new() };
    let (import, forget) = (rare(count.import, "import"), rare(count.forget, "forget"));
    parts.push(match count.is_empty() {
        true => NO_CHANGES.to_owned(),
        false => format!("Plan: {import}{forget}{} to add, {} to change, {} to destroy.", count.add, count.change, count.destroy),
    });
    Ok(parts.join("\n\n"))
}

pub fn outputs_text(outputs: &BTreeMap<Text, Output>) -> String {
    let line = |(name, it): (_, &Output)| if it.is_sensitive { format!("{name} = <sensitive>") } else { format!("{name} = {}", it.value) };
    Vec::from_iter(outputs.iter().map(line)).join("\n")
}

pub fn resource_text(slot: &Slot, record: &Record, providers: &Providers) -> Result<String, Diagnostic> {
    let name = &slot.instance.resource;
    let value = stored_value(record, &*providers.kind(&record.provider.source, name)?);
    let value = value.map_err(|why| Diagnostic::error("Unreadable object in the state", format!("{slot}: {why}.")))?;
    let set = Vec::from_iter(value.entries().iter().filter(|it| !it.1.is_null()));
    let width = set.iter().map(|it| it.0.len()).max().unwrap_or(0);
    let lines = set.iter().map(|(name, it)| format!("  {name:width$} = {}\n", it.to_string().replace('\n', "\n  ")));
    let (keyword, taint) = (if name.mode == Mode::Data { "data" } else { "resource" }, if record.is_tainted { " (tainted)" } else { "" });
    Ok(format!("# {slot}:{taint}\n{keyword} \"{}\" \"{}\" {{\n{}}}", name.kind, name.name, String::from_iter(lines)))
}
