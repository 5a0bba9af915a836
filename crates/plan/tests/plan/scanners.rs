//! Reading SARIF, and telling a change's results from those of its target.

use serde_json::{Value, json};
use sluice_model::scanners::{ScanResult, Severity};
use sluice_plan::scanners::{Placed, introduced, parse_sarif};

fn log(run: Value) -> Vec<u8> {
    json!({"version": "2.1.0", "runs": [run]}).to_string().into()
}

#[test]
fn a_severity_comes_from_the_score_or_else_the_level() {
    let rules = json!([
        {"id": "scored", "properties": {"security-severity": "9.5"}},
        {"id": "noted", "defaultConfiguration": {"level": "note"}},
    ]);
    let results = [
        json!({"ruleId": "scored", "level": "note"}),
        json!({"ruleIndex": 1}),
        json!({"ruleId": "other"}),
        json!({"ruleId": "other", "level": "error"}),
        json!({"ruleId": "other", "level": "unheard of"}),
        json!({"ruleId": "scored", "kind": "pass"}),
    ]
    .map(|mut result| {
        result["message"] = json!({"text": "it is open"});
        result
    });
    let read = parse_sarif(&log(json!({"tool": {"driver": {"rules": rules}}, "results": results})));
    let severities = read.unwrap().into_iter().map(|it| it.result.severity.to_string());
    assert_eq!(Vec::from_iter(severities), ["critical", "low", "medium", "high", "high"]);
}

#[test]
fn a_message_may_be_named_and_a_path_may_have_bases() {
    let rule =
        json!({"id": "H1", "messageStrings": {"bad": {"text": "{{{0}}} is bad in {1}, not {2}"}}});
    let location = json!({"artifactLocation": {"uri": "main.tf", "uriBaseId": "PROJECT"}});
    let run = json!({
        "tool": {"driver": {"rules": [rule]}},
        "originalUriBaseIds": {
            "PROJECT": {"uri": "a/", "uriBaseId": "STAGE"},
            "STAGE": {"uri": "dev/", "uriBaseId": "ROOTPATH"},
            "ROOTPATH": {"uri": "file:///"},
        },
        "results": [{
            "ruleId": "H1",
            "message": {"id": "bad", "arguments": ["{1}", "b"]},
            "locations": [{"physicalLocation": location}],
        }],
    });
    let result = parse_sarif(&log(run)).unwrap().remove(0).result;
    assert_eq!(result.message, "{{1}} is bad in b, not {2}");
    assert_eq!(result.file.unwrap(), "dev/a/main.tf");
}

#[test]
fn only_a_finished_run_with_an_empty_list_is_clean() {
    let tool = json!({"driver": {"name": "it"}});
    assert_eq!(parse_sarif(&log(json!({"tool": tool, "results": []}))), Ok(Vec::new()));
    let unfinished = json!([{"executionSuccessful": false}]);
    for rubbish in [
        Vec::new(),
        b"All good!".to_vec(),
        b"{}".to_vec(),
        b"[".repeat(100_000),
        br#"{"version": "2.1.0", "runs": []}"#.to_vec(),
        log(json!({"tool": tool})),
        log(json!({"tool": tool, "results": [], "invocations": unfinished})),
    ] {
        assert!(parse_sarif(&rubbish).is_err(), "{}", String::from_utf8_lossy(&rubbish));
    }
}

#[test]
fn a_result_that_only_moves_is_not_new_but_a_second_one_is() {
    let placed = |(file, line, block, code): (&str, u32, &str, &str)| Placed {
        result: ScanResult {
            severity: Severity::High,
            file: Some(file.into()),
            line: Some(line),
            rule: "open".into(),
            message: format!("see {file}:{line},3-9"),
        },
        module: String::new(),
        block: block.into(),
        code: code.into(),
    };
    let target = [("a.tf", 3, "rule.ssh", "port = 22")].map(placed);
    let merged = [
        ("b.tf", 8, "rule.ssh", "port = 23"),
        ("b.tf", 9, "rule.ssh", "port   = 22"),
        ("b.tf", 20, "rule.web", "port = 22"),
    ];
    let new = introduced(merged.map(placed).into(), target.into());
    assert_eq!(Vec::from_iter(new.iter().flat_map(|it| it.line)), [8, 20]);
}
