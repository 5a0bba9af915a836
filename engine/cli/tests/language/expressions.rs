//! The expressions in `cases/`, one to a line.

use std::process::Command;

use sluice_engine_eval::functions;
use sluice_engine_syntax::parse_expression;

use crate::oracle::{Answer, Project, assert_none};

pub fn all() -> Vec<String> {
    let mut files: Vec<_> =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/language/cases"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect();
    files.sort();
    let text: String = files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    text.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

pub fn project() -> Project {
    Project::of::<&[u8]>(&[
        ("scope.tf", include_bytes!("scope.tf")),
        ("greeting.tftpl", b"Hello, ${name}!\n%{ for item in items ~}\n  - ${item}\n%{ endfor ~}\n"),
        ("countdown.tftpl", b"${n}%{ for next in slice([n - 1], 0, min(n, 1)) } ${templatefile(\"countdown.tftpl\", { n = next })}%{ endfor }"),
        ("binary.bin", b"\xff\x00\xfe"),
        ("windows.txt", b"\xef\xbb\xbfa\r\nb"),
        ("tree/a.txt", b"a\n"),
        ("tree/b.md", b""),
        ("tree/é.txt", b""),
        ("tree/.hidden", b""),
        ("tree/sub/c.txt", b""),
        ("tree/sub/deep/d.txt", b""),
    ])
}

fn with_keys(project: Project) -> Project {
    let script = "openssl genrsa -out key.p8 2048 && openssl rsa -in key.p8 -traditional -out \
        key.pem && printf hush | openssl pkeyutl -encrypt -inkey key.pem -out secret.bin && cp \
        key.pem key.ssh && chmod 600 key.ssh && ssh-keygen -q -p -N '' -f key.ssh";
    let output =
        Command::new("sh").args(["-c", script]).current_dir(&project.dir).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    project
}

#[test]
fn each_agrees_with_opentofu() {
    let project = with_keys(project());
    let all = all();
    assert!(all.len() > 1_000);
    let (valid, invalid): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|line| parse_expression(Default::default(), line).is_ok());
    let (differences, abstentions) = project.compare(&valid);
    let accepted = invalid
        .into_iter()
        .filter(|line| project.theirs(std::slice::from_ref(line)) != [Answer::Failed]);
    assert_none(&[differences, abstentions, accepted.collect()].concat());
}

#[test]
fn each_of_opentofus_functions_exists_and_has_a_case_that_works_and_one_that_fails() {
    let project = with_keys(project());
    let listed = String::from_utf8(
        Command::new(format!("{}/base/bin/tofu", std::env::var("SLUICE_TOOLS").unwrap()))
            .args(["metadata", "functions", "-json"])
            .env_clear()
            .env("CHECKPOINT_DISABLE", "1")
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    let listed = sluice_engine_value::json_tree::JsonNode::parse(&listed).unwrap();
    let theirs = listed
        .get("function_signatures")
        .unwrap()
        .members()
        .iter()
        .map(|member| &*member.name)
        .filter(|name| !name.starts_with("core::"));
    let ours: Vec<_> = functions::names().filter(|name| !["list", "map"].contains(name)).collect();
    assert_eq!(theirs.collect::<std::collections::BTreeSet<_>>(), ours.iter().copied().collect());
    assert_eq!(ours.len(), 121);

    let all = all();
    let mut lacking = Vec::new();
    let answers = project.ours(&all);
    for name in ours.into_iter().filter(|name| *name != "plantimestamp") {
        let call = format!("{name}(");
        let has = |fails: bool| {
            all.iter().zip(&answers).any(|(line, answer)| {
                (line.starts_with(&call) || (!fails && line.contains(&format!("({call}"))))
                    && (*answer == Answer::Failed) == fails
            })
        };
        lacking.extend((!has(true) || !has(false)).then(|| name.to_owned()));
    }
    assert_none(&lacking);
}

#[test]
fn what_would_differ_is_refused_even_within_try() {
    let lines = [
        "try(urldecode(\"%ff\"), 1)",
        "can(textencodebase64(\"a\", \"Shift_JIS\"))",
        "true ? 1 : urldecode(\"%fe\")",
        "urldecode(\"%ff\")",
        "fileset(\".\", \"*.y{a,}ml\")",
    ];
    assert_eq!(project().ours(&lines.map(String::from)), [const { Answer::Abstained }; 5]);
}

/// The expected values are OpenTofu 1.12.6's. The OpenTofu of these tests is older, and fails.
#[test]
fn yaml_merges_a_sequence_of_mappings() {
    let cases = [
        ("{a: 0, <<: [{a: 1, b: 1}, {a: 2, c: 2}], c: 3}", Some(r#"{"a":2,"b":1,"c":3}"#)),
        ("{b: &b {x: 1}, c: {<<: [*b]}}", Some(r#"{"b":{"x":1},"c":{"x":1}}"#)),
        ("{<<: []}", Some("{}")),
        ("{!!merge any: {a: 1}}", Some(r#"{"a":1}"#)),
        ("{<<: [{a: 1}, 2]}", None),
        ("{<<: [[{a: 1}]]}", None),
        ("{<<: [null]}", None),
    ];
    let lines = cases.map(|(yaml, _)| format!("jsonencode(yamldecode({yaml:?}))"));
    let printed = |json| Answer::Printed(format!("{json:?}"));
    assert_eq!(project().ours(&lines), cases.map(|(_, json)| json.map_or(Answer::Failed, printed)));
}
