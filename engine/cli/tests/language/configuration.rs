//! Blocks, override files, and variables.

use sluice_engine_module::{IgnoreChanges, Module, Repetition};
use sluice_engine_syntax::{Diagnostic, Severity, Sources};

use crate::oracle::{Answer, Project, assert_none};

/// Valid and invalid modules. A bar is a line break, and `R` starts a resource.
const MODULES: &[&str] = &[
    "R {|count = 1|depends_on = []|lifecycle {|create_before_destroy = true|prevent_destroy = \
     \"false\"|ignore_changes = [input[\"a\"].b, \"triggers_replace\"]|}|}",
    "R {|count = 1|for_each = {}|}",
    "R {|count = 1|lifecycle {|enabled = true|}|}",
    "R {|lifecycle {|ignore_changes = all|enabled = false|}|}",
    "R {|lifecycle {|ignore_changes = [\"*\"]|}|}",
    "R {|lifecycle {|ignore_changes = concat([])|}|}",
    "R {|lifecycle {}|lifecycle {}|}",
    "R {|lifecycle {|replace_triggered_by = [var.a]|}|}|variable a {}",
    "R {|count = 1|lifecycle {|replace_triggered_by = [terraform_data.b[count.index].id]|}|}|\
     resource terraform_data b {|count = 1|}",
    "R {|lifecycle {|precondition {|condition = true|error_message = \"x\"|}|}|}",
    "R {|lifecycle {|postcondition {|condition = self.id != \"\"|}|}|}",
    "R {|depends_on = [upper(\"a\")]|}",
    "R {|provider = \"terraform\"|_ {|input = 1|}|}",
    "R {|provider = a.b.c|}",
    "R {|locals {}|}",
    "R {|provisioner local-exec {|when = destroy|on_failure = continue|command = self.id|}|}",
    "R {|provisioner local-exec {|when = later|command = \"x\"|}|}",
    "R {|provisioner local-exec {|when = destroy|command = var.a|}|}|variable a {}",
    "R {}|R {}",
    "resource terraform_data {}",
    "resource terraform_data \"1a\" {}",
    "resouce a b {}",
    "a = 1",
    "data terraform_remote_state a {|backend = \"local\"|lifecycle {|ignore_changes = all|}|}",
    "variable a {|type = list|default = [1, \"a\"]|nullable = false|description = \"d\"|\
     deprecated = \"b\"|}",
    "variable a {|type = \"string\"|}",
    "variable a {|type = strin|}",
    "variable a {|type = list(string, number)|}",
    "variable a {|type = set|}",
    "variable a {|type = optional(string)|}",
    "variable a {|type = object({ \"b\" = string })|}",
    "variable a {|type = object({ b = optional(number, \"x\") })|}",
    "variable a {|type = tuple([string, object({})])|default = [1, { b = 1 }]|}",
    "variable a {|type = number|default = \"x\"|}",
    "variable a {|default = upper(\"a\")|}",
    "variable a {|default = null|nullable = false|}",
    "variable a {|default = true ? 1 : var.b|}",
    "variable a {|default = false ? 1 : var.b|}",
    "variable a {|defualt = 1|}",
    "variable count {}",
    "variable a {|validation {|condition = var.b|error_message = \"x\"|}|}|variable b {}",
    "variable a {|default = 1|validation {|condition = var.a > 1|error_message = \"x\"|}|}",
    "variable a {|default = 2|validation {|condition = var.a > local.b|error_message = \"x\"|}|\
     }|locals {|b = 1|}",
    "output a {|value = 1|sensitive = true|description = \"d\"|}",
    "output a {}",
    "output a {|value = 1|postcondition {|condition = path.root != \"\"|error_message = \"x\"|}|}",
    "locals {|a = 1|}|locals {|a = 2|}",
    "module a {}",
    "terraform {|required_version = \">= 1.0, < 99\"|required_providers {}|}",
    "language {|compatible_with {|opentofu = \"one\"|}|}",
    "terraform {|experiments = [nope]|}",
    "terraform {|provider_meta a {|b = [1]|}|}",
    "terraform {|provider_meta a {|b = var.a|}|}|variable a {}",
    "terraform {|provider_meta a {|b = upper(\"b\")|}|}",
    "terraform {|provider_meta a {|b {}|}|}",
    "terraform {|provider_meta A {}|}",
    "terraform {|backend a {}|cloud {}|}",
    "terraform {|required_providers {|a = { source = \"a/b/c/d\" }|}|}",
    "terraform {|required_providers {|a = { sorce = \"a/b\" }|}|}",
    "terraform {|required_providers {|a_b = { source = \"a/b\" }|}|}",
    "provider terraform {|alias = \"a\"|}|provider terraform {}",
    "provider terraform {}|provider terraform {}",
    "provider terraform {|for_each = {}|}",
    "provider terraform {|count = 1|}",
    "R {}|moved {|from = terraform_data.old[\"k\"]|to = terraform_data.a|}",
    "moved {|from = module.a|to = terraform_data.a|}",
    "moved {|from = a|to = b|}",
    "R {}|import {|to = terraform_data.a|id = \"1\"|}",
    "R {}|import {|to = terraform_data.a|}",
    "removed {|from = terraform_data.a|lifecycle {|destroy = false|}|}",
    "removed {|from = terraform_data.a[0]|}",
    "check a {|assert {|condition = path.root != \"\"|error_message = \"x\"|}|}",
    "check a {}",
    "terraform {|required_providers {}|}|terraform {|required_providers {}|}",
    "terraform {|provider_meta terraform {}|provider_meta terraform {}|}",
    "terraform {|encryption {|nope = 1|}|}",
    "R {}|import {|to = terraform_data.a|id = \"1\"|}|import {|to = terraform_data.a|id = \"2\"|}",
    "R {}|variable a {|default = 1|validation {|condition = var.a != terraform_data.a.output|\
     error_message = \"x\"|}|}",
];

fn expand(text: &str) -> String {
    text.replace("R {", "resource terraform_data a {").replace('|', "\n") + "\n"
}

#[test]
fn a_module_loads_if_and_only_if_opentofu_takes_it() {
    let differences = MODULES.iter().filter_map(|text| {
        let project = Project::of(&[("main.tf", expand(text))]);
        let ours = project.open(&mut Sources::default()).1;
        let theirs = project.tofu("validate", "");
        let is_valid = theirs.status.success()
            && (!text.contains("validation") || project.tofu("plan", "").status.success());
        (ours.iter().any(Diagnostic::is_error) == is_valid)
            .then(|| format!("{text}\n{ours:?}\n{}", String::from_utf8_lossy(&theirs.stderr)))
    });
    assert_none(&differences.collect::<Vec<_>>());
}

#[track_caller]
fn agreed(project: &Project, line: &str) -> Answer {
    let mut ours = project.ours(&[line.to_owned()]);
    let theirs = project.theirs(&[line.to_owned()]);
    assert_eq!(ours, theirs);
    ours.remove(0)
}

fn printed(text: &str) -> Answer {
    Answer::Printed(text.to_owned())
}

#[test]
fn tofu_files_replace_their_twins_and_overrides_apply_in_order() {
    let project = Project::of(&[
        ("a.tf", "not read"),
        (
            "a.tofu",
            "locals {\n a = \"tofu\"\n b = \"base\"\n}\nvariable v {\n type = number\n default \
             = 1\n}",
        ),
        ("a.tf.json", r#"{"locals": {"c": "json"}}"#),
        (".hidden.tf", "not read"),
        ("a.tf~", "not read"),
        ("a_override.tf", "locals { b = \"first\" }\nvariable v { type = string }"),
        ("override.tofu.json", r#"{"locals": {"b": "last"}}"#),
    ]);
    assert_eq!(
        agreed(&project, "join(\" \", [local.a, local.b, local.c, var.v == \"1\"])"),
        printed("\"tofu last json true\"")
    );
    for stray in ["locals { a = 1 }", "variable v {}", "moved {\n from = a.b\n to = a.c\n}"] {
        assert_eq!(
            agreed(&Project::of(&[("main.tf", ""), ("override.tf", stray)]), "1"),
            Answer::Failed
        );
    }
}

#[test]
fn an_override_replaces_arguments_and_blocks_but_merges_lifecycle() {
    let base = "R {|count = 1|a = 1|b = 1|rule {}|dynamic rule {}|other {}|lifecycle {|\
        prevent_destroy = true|ignore_changes = [a]|}|}|terraform {|backend s3 {}|\
        required_providers {|x = { source = \"a/x\" }|y = { source = \"a/y\" }|}|}";
    let overriding = r#"{"resource": {"terraform_data": {"a": {"count": 2, "b": 2, "rule": {}, "lifecycle": {"ignore_changes": "all"}}}},
        "terraform": {"cloud": {}, "required_providers": {"x": {"source": "b/x"}}}}"#;
    let project = Project::of(&[("main.tf", &*expand(base)), ("override.tf.json", overriding)]);
    let (module, found) = Module::load(project.dir.path(), &mut Sources::default());
    assert_eq!(found, []);
    let resource = module.resources.values().next().unwrap();
    let names =
        resource.body.attributes.iter().map(|attribute| {
            format!("{}{}", attribute.name, if attribute.is_json { "!" } else { "" })
        });
    assert_eq!(
        names
            .chain(resource.body.blocks.iter().map(|block| block.kind.to_string()))
            .collect::<Vec<_>>(),
        ["a", "b!", "rule!", "other"]
    );
    assert!(
        matches!(&resource.repetition, Repetition::Count(count) if sluice_engine_eval::constant(count) == Ok(2.into()))
    );
    assert!(
        resource.lifecycle.prevent_destroy.is_some()
            && matches!(resource.lifecycle.ignored, IgnoreChanges::All)
    );
    assert_eq!(
        ["x", "y"].map(|name| module.provider_source(name).namespace.to_string()),
        ["b", "a"]
    );
    assert_eq!(&*module.settings.backend.unwrap().kind, "cloud");
}

#[test]
fn each_source_of_variables_beats_the_ones_before_it() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
    let from = |first: usize, source: &str| {
        names[first..].iter().map(|name| format!("{name} = \"{source}\"\r\n")).collect::<String>()
    };
    let mut project = Project::of(&[
        (
            "main.tf",
            names.map(|name| format!("variable {name} {{ default = \"default\" }}\n")).concat(),
        ),
        ("terraform.tfvars", format!("\u{feff}{}", from(2, "tfvars"))),
        (
            "terraform.tfvars.json",
            format!(
                "{{{}}}",
                names[3..]
                    .iter()
                    .map(|name| format!("\"{name}\": \"${{json}}\""))
                    .collect::<Vec<_>>()
                    .join(",")
            ),
        ),
        ("1.auto.tfvars", from(4, "auto1")),
        ("2.auto.tfvars", from(5, "auto2")),
        ("given.tfvars", from(7, "file")),
    ]);
    project.environment.extend(
        names[1..]
            .iter()
            .chain(&["undeclared"])
            .map(|name| (format!("TF_VAR_{name}"), "env".to_owned())),
    );
    project.flags = ["-var=g=flag", "-var=h=flag", "-var-file=given.tfvars", "-var=i=a=b"]
        .map(String::from)
        .into();
    let all = format!("join(\" \", [var.{}])", names.join(", var."));
    assert_eq!(
        agreed(&project, &all),
        printed("\"default env tfvars ${json} auto1 auto2 flag file a=b\"")
    );
}

#[test]
fn text_for_a_variable_is_an_expression_unless_its_type_is_simple() {
    for (settings, text, works) in [
        ("", "[1]", true),
        ("type = string", "\"a\"", true),
        ("type = number", "1e2", true),
        ("type = any", "{ a = [1] }", true),
        ("type = set(number)", "[2, \"1\"]", true),
        ("type = object({ a = optional(string, \"d\") })", "{}", true),
        ("type = list(string)|default = [\"d\"]|nullable = false", "null", true),
        ("type = list(string)|default = [\"d\"]", "null", true),
        ("type = any", "word", false),
        ("type = list(string)", "[upper(\"a\")]", false),
    ] {
        let mut project =
            Project::of(&[("main.tf", expand(&format!("variable v {{|{settings}|}}")))]);
        project.flags.push(format!("-var=v={text}"));
        assert_eq!(agreed(&project, "var.v") != Answer::Failed, works, "{settings}: {text}");
    }
}

#[test]
fn a_default_takes_its_own_blocks_type_before_an_overrides() {
    let project = |base: &str, overriding: &str| {
        let variable = |body: &str| expand(&format!("variable v {{|{body}|}}"));
        Project::of(&[("main.tf", variable(base)), ("override.tf", variable(overriding))])
    };
    for (base, overriding, works) in [
        ("type = string|default = 1", "type = any", true),
        ("type = set(string)|default = [\"b\", \"a\", \"a\"]", "type = list(string)", true),
        ("type = string", "default = 1", true),
        ("type = number|default = \"x\"", "type = string", false),
    ] {
        assert_eq!(agreed(&project(base, overriding), "var.v") != Answer::Failed, works, "{base}");
    }
    let optional = project("type = object({ a = optional(number, 1) })", "type = any");
    assert_eq!(optional.open(&mut Sources::default()).1[0].severity, Severity::Refusal);
}

#[test]
fn a_file_of_variables_is_evaluated_only_where_it_counts() {
    let with = |name, text| Project::of(&[("main.tf", "variable a {}\n"), (name, text)]);
    let mut project = with("terraform.tfvars", "a = nope\nold = upper(\"x\")\n");
    assert_eq!(agreed(&project, "var.a"), Answer::Failed);
    project.flags.push("-var=a=1".into());
    assert_eq!(agreed(&project, "var.a"), printed("\"1\""));
    let twice = with("terraform.tfvars.json", r#"{"a": {"b": 1, "b": 2}}"#);
    assert_eq!(agreed(&twice, "var.a"), Answer::Failed);
}

#[test]
fn a_dynamic_block_needs_a_label_a_collection_and_content() {
    for (block, error) in [
        ("dynamic a {|for_each = []|iterator = it|content {|b {}|}|}", None),
        ("dynamic a {|content {}|}", Some("Missing required argument")),
        ("dynamic {|for_each = []|content {}|}", Some("Invalid dynamic block")),
        ("a {|dynamic b {|for_each = []|}|}", Some("Invalid dynamic block")),
        ("dynamic a {|for_each = []|iterator = a.b|content {}|}", Some("Invalid dynamic iterator")),
    ] {
        let project = Project::of(&[("main.tf", expand(&format!("R {{|{block}|}}")))]);
        let found = project.open(&mut Sources::default()).1;
        assert_eq!(found.first().map(|first| &*first.summary), error, "{block}");
    }
}
