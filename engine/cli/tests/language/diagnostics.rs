//! What errors say.

use sluice_engine_syntax::Sources;

use crate::console::answer;
use crate::oracle::Project;

fn shown(project: &Project, line: &str) -> String {
    let mut sources = Sources::default();
    let (console, mut found) = project.open(&mut sources);
    found.extend(answer(line, &console.scope(), &mut sources).err().unwrap_or_default());
    found
        .iter()
        .map(|diagnostic| diagnostic.show(&sources))
        .collect::<String>()
        .replace(&format!("{}/", project.dir.path().display()), "")
}

#[test]
fn an_error_has_its_line_a_caret_and_a_suggestion() {
    let project = Project::of(&[(
        "main.tf",
        "variable \"region\" {}\r\nlocals {\r\n\té = \"é${var.regoin}\"\r\n}\r\n",
    )]);
    let expected = r#"Error: Reference to undeclared input variable

  on main.tf line 3:
   3:   é = "é${var.regoin}"
                ^^^^^^^^^^

This module declares no input variable "regoin". Did you mean "region"?
"#;
    assert_eq!(shown(&project, "local.é"), expected);
    for (line, suggestion) in
        [("lenght([])", "length"), ("{ name = 1 }.nmae", "name"), ("locals.x", "local")]
    {
        assert!(
            shown(&project, line).contains(&format!("Did you mean {suggestion:?}?")),
            "{}",
            shown(&project, line)
        );
    }
}

#[test]
fn one_pass_reports_each_broken_item_and_nothing_else() {
    let text = "locals {\n  a = [1, 2\n  b = 1 +\n  c = \"open\n  d = {\n    e = ?\n    f = \
        1\n  }\n  g = 1\n}\n\nvariable 'x' {\n  default = 1\n}\n\noutput \"y\" {\n  value = \
        max(1 2)\n}\n";
    let shown = shown(&Project::of(&[("main.tf", text)]), "1");
    let lines: Vec<_> =
        shown.lines().filter_map(|line| line.strip_prefix("  on main.tf line ")).collect();
    assert_eq!(lines, ["3:", "3:", "4:", "6:", "12:", "17:"], "{shown}");
}

#[test]
fn no_error_shows_a_sensitive_value() {
    let mut project = Project::of(&[
        ("main.tf", "variable s {\n sensitive = true\n}\n"),
        ("terraform.tfvars", "s = \"hunter2\""),
    ]);
    let lines = [
        "cidrhost(var.s, 1)",
        "{ a = 1 }[var.s]",
        "{ for x in [1, 2] : var.s => x }",
        "lookup({}, var.s)",
        "file(var.s)",
        "var.s + 1",
        "{ (var.s) = 1 }.hunter",
        "tomap({ (var.s) = [], a = 1 }) + 1",
    ];
    for line in lines {
        let shown = shown(&project, line);
        assert!(shown.starts_with("Error") && !shown.contains("hunter2"), "{shown}");
    }
    std::fs::write(
        project.dir.path().join("main.tf"),
        "variable s {\n sensitive = true\n type = list(number)\n}\n",
    )
    .unwrap();
    for flags in [vec![], vec!["-var=s=hunter2".to_owned()]] {
        project.flags = flags;
        assert!(
            shown(&project, "1").starts_with("Error") && !shown(&project, "1").contains("hunter2")
        );
    }
}
