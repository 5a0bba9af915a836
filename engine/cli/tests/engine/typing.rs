//! What people type and see: commands and flags that the engine lacks, and colour.

use sluice_engine_cli::REFUSAL;

use crate::workdir::Engine::Tofu;
use crate::workdir::Workdir;

crate::trials![
    what_only_opentofu_has_is_refused_by_name,
    a_typing_error_is_no_refusal,
    each_command_and_flag_in_opentofus_help_is_known_or_refused,
    a_switch_takes_true_or_false,
    only_a_terminal_gets_colour,
];

fn what_only_opentofu_has_is_refused_by_name() {
    let workdir = Workdir::new();
    for (line, words) in [
        ("test", "the command \"test\""),
        ("-chdir . taint a.b", "the command \"taint\""),
        ("providers -var a=b", "the command \"providers\""),
        ("providers mirror dir", "the command \"providers mirror\""),
        ("metadata functions -json", "the command \"metadata\""),
        ("init -migrate-state", "the flag -migrate-state of \"init\""),
        ("-chdir=. plan -var a=b --state=x", "the flag -state of \"plan\""),
        ("state ls -id x", "the flag -id of \"state list\""),
        ("graph -type=apply", "the flag -type=apply of \"graph\""),
        ("-install-autocomplete", "the flag -install-autocomplete."),
    ] {
        let stderr = workdir.ours(line).fails(&[words, REFUSAL]);
        assert!(!stderr.contains("destroy"), "{stderr}");
    }
}

fn a_typing_error_is_no_refusal() {
    let workdir = Workdir::new();
    for line in
        ["plna", "plan -destory", "plan -migrate-state", "providers lokc", "state", "import"]
    {
        assert!(!workdir.ours(line).fails(&[]).contains(REFUSAL), "{line}");
    }
}

fn each_command_and_flag_in_opentofus_help_is_known_or_refused() {
    let mut workdir = Workdir::new();
    workdir.set("TF_CLI_ARGS", "");
    let (mut open, mut checked) = (vec![String::new()], 0);
    while let Some(command) = open.pop() {
        let help = workdir.run(Tofu, &format!("{command} -help"));
        let (mut heading, help) = ("", help.out + &help.err);
        for line in help.lines() {
            let entry = line
                .strip_prefix("  ")
                .and_then(|it| it.trim_start().split([' ', '=', ',']).next());
            let is_listed = line.len() - line.trim_start().len() <= 4;
            match entry.filter(|entry| is_listed && !entry.is_empty()) {
                Some(flag) if flag.starts_with('-') && heading.starts_with("Options") => {
                    // The parser stops at the first flag that it does not know, so nothing runs.
                    let stderr = workdir.ours(&format!("{command} {flag}=1 -unheard-of")).err;
                    let is_unknown = stderr.contains(&format!("unexpected argument '-{flag}"));
                    assert!(
                        !is_unknown && !stderr.contains("subcommand"),
                        "{command} {flag}: {stderr}"
                    );
                    checked += 1;
                }
                Some(name) if heading.ends_with("commands:") => {
                    let name = format!("{command} {name}");
                    let ours = workdir.ours(&format!("{name} -help"));
                    if !ours.is_ok() {
                        ours.fails(&[REFUSAL]);
                    } else {
                        open.push(name);
                    }
                }
                None if line.ends_with(':') && !line.starts_with(' ') => heading = line,
                _ => {}
            }
        }
    }
    assert!(checked > 100, "{checked}");
}

fn a_switch_takes_true_or_false() {
    let workdir = Workdir::with("resource \"terraform_data\" \"a\" {}");
    workdir.ours("apply -auto-approve=false -input=0").fails(&["No approval"]);
    workdir.ours("apply -auto-approve=true").ok();
    assert_eq!(workdir.ours("state ls").ok(), "terraform_data.a\n");
}

/// Set to have the test binary be the engine, and show each plan as the variable's text.
pub const PLAN_TEXT: &str = "SLUICE_TEST_PLAN_TEXT";

pub fn run_engine() {
    let render = |_: &str| Ok(std::env::var(PLAN_TEXT).unwrap());
    sluice_engine_cli::run(std::env::args_os().skip(1).collect(), render);
}

fn only_a_terminal_gets_colour() {
    let mut workdir = Workdir::with("output \"a\" { value = 1 }");
    workdir.set("TF_CLI_ARGS", "");
    workdir.set("ENGINE", std::env::current_exe().unwrap().display());
    workdir.set(PLAN_TEXT, "+ new\n  kept\n-/+ replaced");
    let on_terminal =
        |line: &str| workdir.shell(&format!("script -qc '{line}' /dev/null || true")).ok();
    assert!(on_terminal("$ENGINE validate").starts_with("\x1b[32mSuccess!"));
    assert!(on_terminal("$ENGINE output a").contains("\x1b[31mError: Output not found\x1b[0m"));
    let coloured = "\x1b[32m+ new\x1b[0m\r\n  kept\r\n\x1b[31m-/+ replaced\x1b[0m";
    assert_eq!(on_terminal("$ENGINE plan").trim(), coloured);
    assert_eq!(on_terminal("$ENGINE plan | cat").trim(), "+ new\r\n  kept\r\n-/+ replaced");
    for line in [
        "$ENGINE output -no-color a",
        "NO_COLOR=1 $ENGINE output a",
        "$ENGINE output a 2>&1 | cat",
        "$ENGINE test -no-color",
    ] {
        let shown = on_terminal(line);
        assert!(shown.contains("Error: ") && !shown.contains('\x1b'), "{line}: {shown}");
    }
}
