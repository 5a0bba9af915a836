//! Whether `pulumi preview --json` shows that Pulumi has the objects, and would keep them.

use std::collections::BTreeMap;

use serde::Deserialize;
use sluice_model::discovery::Problem;
use sluice_model::text::count;

use super::Handover;
use super::matching::{Match, match_all};
use crate::format;
use crate::summary::shown;

pub const PREVIEW_FILE: &str = "pulumi-preview.json";
/// Without `--show-sames`, what stays as it is would not be listed.
pub const PREVIEW_COMMAND: &str = "pulumi preview --json --show-sames > pulumi-preview.json";
/// The harmless operations. Any other could create, delete or replace. A pending `import` has not
/// made an object Pulumi's yet.
const HARMLESS: [&str; 5] = ["same", "update", "read", "refresh", "diff"];
const LISTED: usize = 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preview {
    #[serde(default)]
    steps: Vec<PreviewStep>,
    #[serde(default)]
    diagnostics: Vec<PreviewDiagnostic>,
    /// A preview that failed may have a summary too, which counts the steps until then.
    change_summary: Option<BTreeMap<String, u64>>,
    #[serde(default)]
    maybe_corrupt: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PreviewStep {
    op: String,
    pub urn: String,
    pub old_state: Option<PreviewResource>,
    new_state: Option<PreviewResource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PreviewResource {
    pub r#type: String,
    pub id: String,
    pub provider: String,
    pub external: bool,
    protect: bool,
    outputs: serde_json::Value,
}

impl PreviewResource {
    /// An output that is text, and that the preview does not hide.
    pub fn output(&self, name: &str) -> Option<&str> {
        self.outputs[name].as_str().filter(|text| !["", "[secret]"].contains(text))
    }
}

#[derive(Deserialize)]
struct PreviewDiagnostic {
    #[serde(default)]
    severity: String,
}

#[derive(Debug, Default)]
pub struct Adoption {
    /// The addresses of the objects that Pulumi has, not masked.
    pub adopted: Vec<String>,
    pub blockers: Vec<Problem>,
    /// Notes for the user, with backticks around code.
    pub notes: Vec<String>,
}

impl Handover<'_> {
    pub fn check(&self, preview: &[u8]) -> Adoption {
        match read(preview) {
            Ok(preview) => self.judge(&preview),
            Err(why) => {
                let problem = Problem::new(
                    format!("This is no finished preview: {why}."),
                    format!("Make it again with `{PREVIEW_COMMAND}`, and push."),
                );
                Adoption { blockers: vec![problem.at(PREVIEW_FILE, None)], ..Adoption::default() }
            }
        }
    }

    fn judge(&self, preview: &Preview) -> Adoption {
        let mut adoption = Adoption::default();
        let mut block = |message: &str, lines: Vec<String>, fix: &str| {
            let listed = lines.iter().take(LISTED).map(|line| shown(line, self.masker));
            let more = (lines.len() > LISTED).then(|| format!("and {} more", lines.len() - LISTED));
            let listed = Vec::from_iter(listed.chain(more)).join("\n");
            let problem =
                (!lines.is_empty()).then(|| Problem::new(format!("{message}\n{listed}"), fix));
            adoption.blockers.extend(problem);
        };
        block(
            "Pulumi's preview would create, delete or replace something:",
            harm(preview),
            "Change the Pulumi program until it matches what was imported. Then push a \
             new preview.",
        );
        let mut unclear = Vec::new();
        let mut missing = Vec::new();
        let mut unprotected = Vec::new();
        let mut deposed = Vec::new();
        for (object, found) in self.objects.iter().zip(match_all(&self.objects, &preview.steps)) {
            let address = object.address.clone();
            match found {
                _ if object.is_deposed => deposed.push(address),
                Match::One(step) => {
                    let is_protected = step.new_state.as_ref().is_none_or(|state| state.protect);
                    unprotected
                        .extend((object.holds_data && !is_protected).then(|| address.clone()));
                    adoption.adopted.push(address);
                }
                Match::Unclear => unclear.push(address),
                Match::Missing if object.import.is_some() => missing.push(address),
                Match::Missing => {}
            }
        }
        block(
            "Pulumi's preview does not show that it has these:",
            missing,
            &format!(
                "Import them, run `{PREVIEW_COMMAND}`, and push. An object with the same id in \
                 another region or account does not count."
            ),
        );
        block(
            "Pulumi's preview does not tell these apart from another object with the same id:",
            unclear,
            "Import each with the provider that its import file names, and push a new preview. If \
             two addresses are one object, first remove one with `sluice state rm`.",
        );
        block(
            "These hold data, and the Pulumi program does not protect them:",
            unprotected,
            "Give each the option `protect`. Then push a new preview.",
        );
        block(
            "These have an object left over from a replacement that failed:",
            deposed,
            "Comment `sluice unlock`, and have an ordinary apply clear that up first.",
        );
        let updates = preview.steps.iter().filter(|step| step.op == "update").count();
        adoption.notes.extend((updates > 0).then(|| {
            format!("Pulumi's next `up` would update {} in place.", count(updates, "resource"))
        }));
        adoption
    }
}

/// The operations that would create, delete or replace. The totals count too, in case the steps
/// were filtered.
fn harm(preview: &Preview) -> Vec<String> {
    let is_harmful = |op: &String| !HARMLESS.contains(&op.as_str());
    let steps = preview.steps.iter().filter(|step| is_harmful(&step.op));
    let steps: Vec<_> = steps.map(|step| format!("{} {}", step.op, step.urn)).collect();
    let totals =
        preview.change_summary.iter().flatten().filter(|(op, n)| is_harmful(op) && **n > 0);
    if steps.is_empty() { totals.map(|(op, n)| format!("{op}: {n}")).collect() } else { steps }
}

fn read(bytes: &[u8]) -> Result<Preview, String> {
    if bytes.starts_with(&[0xff, 0xfe]) {
        return Err(
            "it is in UTF-16, as Windows PowerShell writes, and must be in UTF-8".to_owned()
        );
    }
    let preview: Preview = format::read(bytes).map_err(|error| error.json_problem())?;
    let has_failed = preview.diagnostics.iter().any(|diagnostic| diagnostic.severity == "error");
    // A protected resource that would be replaced fails the preview, and the harm says more.
    if !harm(&preview).is_empty() {
        return Ok(preview);
    }
    if has_failed || preview.maybe_corrupt {
        return Err("Pulumi reports an error in it".to_owned());
    }
    let Some(summary) = &preview.change_summary else {
        return Err("it has no `changeSummary`".to_owned());
    };
    // The stack itself is always listed.
    let listed = preview.steps.iter().filter(|step| step.op == "same").count();
    if listed <= 1 && summary.get("same").is_some_and(|same| *same > 1) {
        return Err("it was made without `--show-sames`".to_owned());
    }
    Ok(preview)
}
