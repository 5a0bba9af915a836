use serde_json::{Value, json};
use sluice_model::state::StateHeader;

use super::*;

const TOFU: Engine = Engine::Opentofu;
const TF: Engine = Engine::Terraform;

fn release(engine: Engine, version: &str) -> Release {
    Release { engine, version: version.parse().unwrap() }
}

/// The default spec, with these fields replaced.
fn spec_with(fields: Value) -> EngineSpec {
    let mut spec = json!(EngineSpec::default());
    for (name, value) in fields.as_object().unwrap() {
        spec[name] = value.clone();
    }
    serde_json::from_value(spec).unwrap()
}

#[derive(Clone, Default)]
struct Case {
    recorded: Option<Release>,
    on_default_branch: Option<EngineSpec>,
    state: Option<StateHeader>,
    defaults: Defaults,
    installed: Vec<Release>,
}

impl Case {
    fn with_state(registries: &[Engine], version: Option<&str>) -> Self {
        let mut state = StateHeader::read(br#"{"version":4,"serial":1,"lineage":"l"}"#).unwrap();
        state.registries = registries.iter().copied().collect();
        state.version = version.map(|version| version.parse().unwrap());
        Self { state: Some(state), ..Self::default() }
    }

    fn on_main(self, spec: Value) -> Self {
        Self { on_default_branch: Some(spec_with(spec)), ..self }
    }

    fn by_default(self, engine: Engine, version: Option<&str>) -> Self {
        let version = version.map(|version| version.parse().unwrap());
        Self { defaults: Defaults::new(Some(engine), version).unwrap(), ..self }
    }

    /// The chosen release, or the switchover, as text.
    fn choose(&self, spec: Value) -> Result<String, Problem> {
        let evidence = Evidence {
            recorded: self.recorded.as_ref(),
            spec: &spec_with(spec),
            on_default_branch: self.on_default_branch.as_ref(),
            state: self.state.as_ref(),
        };
        let published = ["0.13.7", "1.5.7", "1.6.2", "1.9.0", "1.9.1", "1.10.3", "1.11.0-rc1"];
        let resolve = |want| match want {
            WantedRelease::Exactly(release) => Ok(release),
            WantedRelease::Within(range) => {
                range.first_of(&self.installed).map(Ok).unwrap_or_else(|| {
                    range.newest_of(&published.map(|version| version.parse().unwrap()))
                })
            }
        };
        let Decision { leaving, want } = decide(&evidence, &self.defaults)?;
        let from = leaving.map(|from| format!("{from} to "));
        Ok(format!("{}{}", from.unwrap_or_default(), resolve(want)?))
    }

    #[track_caller]
    fn gets(&self, spec: Value, expected: &str) {
        assert_eq!(self.choose(spec).unwrap(), expected);
    }

    #[track_caller]
    fn is_refused(&self, spec: Value, parts: &[&str]) {
        let message = self.choose(spec).unwrap_err().to_string();
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn a_new_project_follows_config_then_files_then_defaults() {
    let new = Case::default();
    new.gets(json!({}), "OpenTofu 1.10.3");
    new.gets(json!({"required": ["~> 1.9.0", "!= 1.9.1"]}), "OpenTofu 1.9.0");
    new.gets(json!({"terraform_file": "1.5.7"}), "Terraform 1.5.7");
    new.gets(json!({"terraform_file": "1.5.7", "opentofu_file": "1.9.0"}), "OpenTofu 1.9.0");
    new.gets(json!({"version": "1.6.2", "opentofu_file": "nonsense"}), "OpenTofu 1.6.2");
    new.gets(json!({"engine": "opentofu", "terraform_file": "1.5.7"}), "OpenTofu 1.10.3");

    let defaulted = new.by_default(TF, Some("1.5.7"));
    defaulted.gets(json!({}), "Terraform 1.5.7");
    defaulted.gets(json!({"required": [">= 1.9"]}), "Terraform 1.10.3");
    defaulted.gets(json!({"has_tofu_files": true}), "OpenTofu 1.10.3");
}

#[test]
fn the_first_installed_match_beats_a_newer_download() {
    let installed = vec![release(TF, "1.9.0"), release(TOFU, "1.6.2"), release(TOFU, "1.9.0")];
    let case = Case { installed, ..Case::default() };
    case.gets(json!({}), "OpenTofu 1.6.2");
    case.gets(json!({"required": [">= 1.8"]}), "OpenTofu 1.9.0");
}

#[test]
fn version_files_take_the_forms_of_version_managers() {
    for (text, expected) in [
        ("\u{feff}# ours\r\nv1.6.2 \r\n", "1.6.2"),
        ("1.11.0-rc1", "1.11.0-rc1"),
        ("latest", "1.10.3"),
        ("latest:^1\\.9", "1.9.1"),
        ("1.9", "1.9.1"),
        ("< 1.9", "1.6.2"),
        ("min-required", "1.6.0"),
    ] {
        let spec = json!({"opentofu_file": text, "required": [">= 1.2", "~> 1.6"]});
        Case::default().gets(spec, &format!("OpenTofu {expected}"));
    }
    for text in ["", "newest", "latest:(", "min-required", "../1.6.0"] {
        Case::default()
            .is_refused(json!({"opentofu_file": text}), &[".opentofu-version", "cannot tell"]);
    }
}

#[test]
fn impossible_requests_are_explained() {
    let new = Case::default();
    new.is_refused(json!({"terraform_file": "0.10.8"}), &["0.11 and later"]);
    new.is_refused(json!({"engine": "terraform", "required": ["< 0.11"]}), &["0.11 and later"]);
    new.is_refused(json!({"version": "1.5.7"}), &["engine: terraform"]);
    new.is_refused(json!({"required": ["~> 1.5.0"]}), &["~> 1.5.0", "engine: terraform"]);
    new.is_refused(json!({"version": "1.6.2", "required": [">= 1.9"]}), &["1.6.2", ">= 1.9"]);
    new.is_refused(json!({"required": ["^1"]}), &["not a version constraint"]);
    new.is_refused(json!({"engine": "terraform", "has_tofu_files": true}), &[".tofu"]);
}

#[test]
fn a_recorded_release_stays_until_the_files_rule_it_out() {
    let case = Case { recorded: Some(release(TF, "1.5.7")), ..Case::default() };
    let case = case.by_default(TOFU, Some("1.9.1"));
    for spec in [json!({}), json!({"terraform_file": "latest"}), json!({"required": [">= 1"]})] {
        case.gets(spec, "Terraform 1.5.7");
    }
    for (spec, to) in [
        (json!({"engine": "opentofu"}), "OpenTofu 1.9.1"),
        (json!({"version": "1.9.1"}), "Terraform 1.9.1"),
        (json!({"terraform_file": "1.5.6"}), "Terraform 1.5.6"),
        (json!({"terraform_file": "1.5.7", "opentofu_file": "1.6.2"}), "OpenTofu 1.6.2"),
        (json!({"required": [">= 1.6"]}), "Terraform 1.10.3"),
    ] {
        case.gets(spec, &format!("Terraform 1.5.7 to {to}"));
    }
    case.is_refused(json!({"engine": "opentofu", "required": ["= 1.5.7"]}), &["no OpenTofu 1.5.7"]);
}

#[test]
fn an_installed_legacy_release_is_taken_only_where_no_later_one_would_do() {
    let installed = vec![release(TF, "0.11.14"), release(TF, "0.12.31"), release(TF, "1.5.7")];
    let case = Case { installed, ..Case::default() };
    for (required, expected) in
        [(">= 0.11", "1.5.7"), ("< 0.13", "0.12.31"), ("~> 0.11.0", "0.11.14")]
    {
        let spec = json!({"engine": "terraform", "required": [required]});
        case.gets(spec, &format!("Terraform {expected}"));
    }
}

#[test]
fn the_files_declare_their_oldest_release() {
    for (spec, expected) in [
        (json!({"terraform_file": "0.11.14"}), Some(("terraform@0.11.14", true))),
        (json!({"required": ["= 1.5.7"]}), Some(("terraform@1.5.7", true))),
        (json!({"required": [">= 0.12.26", "< 2"]}), Some(("terraform@0.12.26", false))),
        (json!({"engine": "opentofu", "required": ["~> 1.9.0"]}), Some(("tofu@1.9.0", false))),
        (json!({"required": [">= 1.6"]}), None),
        (json!({"engine": "terraform"}), None),
    ] {
        let found = declared(&spec_with(spec));
        let expected = expected
            .map(|(spec, is_pinned)| DeclaredRelease { release: spec.parse().unwrap(), is_pinned });
        assert_eq!(found, expected);
    }
}

#[test]
fn an_existing_state_keeps_what_wrote_it() {
    Case::with_state(&[TF], Some("1.9.0")).gets(json!({"required": [">= 1"]}), "Terraform 1.9.0");
    Case::with_state(&[TOFU], Some("1.9.0")).gets(json!({}), "OpenTofu 1.9.0");
    Case::with_state(&[], Some("1.5.7")).gets(json!({}), "Terraform 1.5.7");
    let case = Case::with_state(&[TF], Some("1.5.7"));
    let case = Case { installed: vec![release(TF, "1.10.3")], ..case };
    case.gets(json!({"required": [">= 1.5.0"], "terraform_file": "latest"}), "Terraform 1.5.7");
    case.is_refused(json!({"required": [">= 1.6"]}), &["1.5.7 wrote", "does not fit", ">= 1.6"]);
    case.is_refused(json!({"engine": "embedded"}), &["the state's version says Terraform"]);
    let raised = json!({"required": [">= 1.6"]});
    case.clone().on_main(json!({})).gets(raised.clone(), "Terraform 1.5.7 to Terraform 1.10.3");
    case.clone().on_main(raised.clone()).gets(json!({"version": "1.5.7"}), "Terraform 1.5.7");
    case.on_main(raised).gets(json!({"version": "1.9.0"}), "Terraform 1.9.0");
    Case::with_state(&[TF], Some("0.12.31")).gets(json!({}), "Terraform 0.12.31");
}

#[test]
fn a_pin_may_be_newer_than_the_state_but_not_older() {
    let case = Case::with_state(&[TF], Some("1.6.2"));
    case.gets(json!({"terraform_file": "1.9.1"}), "Terraform 1.9.1");
    case.is_refused(json!({"terraform_file": "1.5.7"}), &["says 1.5.7", "engine_version: 1.6.2"]);
    case.is_refused(json!({"required": ["< 1.6"]}), &["1.6.2 wrote", "< 1.6"]);
}

#[test]
fn an_unrecorded_state_switches_from_what_the_default_branch_says() {
    let case = Case::with_state(&[TF], None).on_main(json!({"terraform_file": "1.9.0"}));
    case.gets(json!({}), "Terraform 1.9.0");
    case.gets(json!({"terraform_file": "1.9.1"}), "Terraform 1.9.0 to Terraform 1.9.1");
    let to_opentofu = json!({"engine": "opentofu", "names_registry": true});
    case.gets(to_opentofu, "Terraform 1.9.0 to OpenTofu 1.10.3");
    let ranged = Case::with_state(&[TF], None).on_main(json!({"required": ["~> 1.9.0"]}));
    ranged.gets(json!({"version": "1.9.0"}), "Terraform 1.9.0");
    ranged.is_refused(json!({"required": [">= 1"]}), &["cannot read which version"]);
    for spec in [json!({"version": "1.10.3"}), json!({"opentofu_file": "1.9.0"})] {
        ranged.is_refused(spec, &["cannot read which version", "Merge that first"]);
    }
    let read = Case::with_state(&[TF], Some("1.9.0")).on_main(json!({"required": ["~> 1.9.0"]}));
    read.gets(json!({"version": "1.10.3"}), "Terraform 1.9.0 to Terraform 1.10.3");
    read.gets(json!({"opentofu_file": "1.9.0"}), "Terraform 1.9.0 to OpenTofu 1.9.0");
}

#[test]
fn a_disagreement_is_asked_about_and_the_offered_lines_settle_it() {
    let answer = || json!({"engine": "terraform", "version": "1.9.0", "opentofu_file": "1.9.1"});
    let state = || Case::with_state(&[TF], Some("1.9.0"));
    for (case, spec, said) in [
        (state(), json!({"opentofu_file": "1.9.1"}), ".opentofu-version says OpenTofu"),
        (state(), json!({"engine": "opentofu"}), "registry says Terraform"),
        (state().by_default(TOFU, None), json!({}), "default says OpenTofu"),
        (state().by_default(TF, Some("1.9.1")), json!({}), "default says 1.9.1"),
        (state(), json!({"names_registry": true}), "nothing tells"),
    ] {
        let case = case.on_main(spec.clone());
        case.is_refused(spec, &[said, "`engine: terraform` and `engine_version: 1.9.0`"]);
        case.gets(answer(), "Terraform 1.9.0");
    }
}

#[test]
fn a_version_that_cannot_be_read_is_asked_for_and_never_guessed() {
    let case = Case { installed: vec![release(TF, "1.9.1")], ..Case::with_state(&[TF], None) };
    for case in [case.clone(), case.by_default(TF, Some("1.9.1"))] {
        for spec in [json!({}), json!({"required": ["~> 1.5"]}), json!({"terraform_file": "1.9"})] {
            case.is_refused(spec, &["cannot read which version", "engine_version: X.Y.Z"]);
        }
        let case = case.on_main(json!({}));
        case.gets(json!({"version": "1.6.2"}), "Terraform 1.6.2");
        case.gets(json!({"terraform_file": "1.6.2"}), "Terraform 1.6.2");
    }
}

#[test]
fn a_state_from_an_earlier_embedded_engine_needs_no_switchover() {
    let recorded = Case { recorded: Some(release(Engine::Embedded, "1.11.5")), ..Case::default() };
    let unrecorded = Case::with_state(&[TF], Some("1.11.5")).on_main(json!({"engine": "embedded"}));
    for case in [&recorded, &unrecorded] {
        for spec in [
            json!({"engine": "embedded"}),
            json!({"engine": "embedded", "version": "1.11.5"}),
            json!({"engine": "embedded", "required": ["~> 1.11.0"]}),
            json!({"engine": "embedded", "required": [">= 1.12"]}),
        ] {
            case.gets(spec, "Sluice engine 1.12.6");
        }
    }
    recorded.gets(json!({}), "Sluice engine 1.12.6");
    recorded.is_refused(json!({"engine": "embedded", "version": "1.9.0"}), &["There is no"]);
}
