//! The limits on what a repository holds, through the commands that read it.

use std::fs;
use std::path::Path;

use super::MB;
use crate::cli::outcome;
use crate::harness::*;

/// The kernel ends it by a signal past either cap. They are set for an unoptimised build.
fn capped(dir: &Path, args: &[&str]) -> (Option<i32>, String) {
    let plain = sluice();
    let mut command = in_env_of(&plain, "prlimit");
    command
        .args([format!("--data={}", 2_000 * MB), "--cpu=200".to_owned()])
        .arg(plain.get_program())
        .args(args);
    outcome(command.current_dir(dir).stdin(fs::File::open(dir.join("typed")).unwrap()))
}

/// Files by their path. `typed` is the standard input.
type Files = Vec<(String, String)>;

/// `make` gives the input for a size. Just under, nothing says `refusal`; far over, something does.
fn try_limit(
    args: &[&str],
    [under, over]: [usize; 2],
    refusal: &str,
    make: impl Fn(usize) -> Files,
) {
    for size in [under, over] {
        let dir = temp_dir();
        for (path, text) in one("typed", "").into_iter().chain(make(size)) {
            fs::create_dir_all(dir.path().join(&path).parent().unwrap()).unwrap();
            fs::write(dir.path().join(path), text).unwrap();
        }
        if args.contains(&"plan") {
            capped(dir.path(), &["engine", "init"]);
        }
        let (code, said) = capped(dir.path(), args);
        let shown = &said[said.floor_char_boundary(said.len().saturating_sub(1_500))..];
        assert!(
            if size == under { code == Some(0) } else { matches!(code, Some(0 | 1)) },
            "{size} for {refusal:?}: {code:?} {shown}"
        );
        assert_eq!(said.contains(refusal), size == over, "{size} for {refusal:?}: {shown}");
    }
}

fn one(path: &str, text: impl Into<String>) -> Files {
    vec![(path.to_owned(), text.into())]
}

fn comments(bytes: usize) -> String {
    format!("#{}\n", "x".repeat(1022)).repeat(bytes / 1024)
}

fn nested(levels: usize) -> String {
    format!("{}1{}", "[".repeat(levels), "]".repeat(levels))
}

fn config(yaml: String) -> Files {
    [one("sluice.yaml", yaml), one("a/main.tf", "")].concat()
}

/// Projects in one directory, which all have the one list `item` by an alias.
fn aliased(projects: usize, items: usize, item: &str) -> Files {
    let first =
        format!("projects:\n- {{dir: a, var_files: &v [{}]}}\n", vec![item; items].join(","));
    let others: String =
        (1..projects).map(|n| format!("- {{dir: a, workspace: w{n}, var_files: *v}}\n")).collect();
    [config(first + &others), one(&format!("a/{}", &item[..item.len().min(200)]), "")].concat()
}

#[test]
#[ignore = "takes long: scripts/test --all"]
fn the_limits_of_a_config() {
    let check = &["check"];
    try_limit(check, [MB, 100 * MB], "limit of 1 MB", |size| config(comments(size)));
    try_limit(check, [490, 4_900], "aliases expanded", |count| aliased(count, 1_000, "x"));
    try_limit(check, [400, 4_900], "aliases expanded", |count| {
        aliased(count, 200, &"x".repeat(200))
    });
    try_limit(check, [512, 100_000], "512", |size| {
        config(format!(
            "projects:\n- {{dir: a, autoplan: {{when_modified: [{}]}}}}",
            "x".repeat(size)
        ))
    });
    try_limit(check, [4_096, 900_000], "4096 bytes", |size| {
        config(format!("projects:\n- {{dir: a, name: {}}}", "x".repeat(size)))
    });
    try_limit(&["check", "--repo-config", "repos.yaml"], [MB, 100 * MB], "limit of 1 MB", |size| {
        one("repos.yaml", comments(size - 1024) + "repos: []")
    });
    try_limit(
        &["check", "--repo-config", "repos.yaml"],
        [16 * MB, 200 * MB],
        "over 16 MB",
        |size| {
            [
                one("repos.yaml", "policies:\n  policy_sets: [{name: a, path: rules}]\n"),
                one("rules/a.rego", comments(size)),
            ]
            .concat()
        },
    );
    // Merges nest as deep as one likes in a file that is valid.
    try_limit(check, [28, 100_000], "32 levels", |levels| {
        config(format!("projects:\n- {}{{dir: a}}{}", "{<<: ".repeat(levels), "}".repeat(levels)))
    });
}

#[test]
fn the_limits_of_a_repository() {
    let check = &["check"];
    let projects = |count: usize| {
        Files::from_iter((0..count).map(|n| (format!("p{n}/main.tf"), String::new())))
    };
    try_limit(check, [5_000, 25_000], "limit of 5000", projects);
    try_limit(check, [4 * MB, 200 * MB], "limit of 4 MB", |size| one("main.tf", comments(size)));
    try_limit(check, [250, 1_000_000], "cannot be parsed", |levels| {
        one("main.tf", format!("locals {{\n a = {}\n}}\n", nested(levels)))
    });
    try_limit(check, [32, 4_000], "more than 32 module calls", |levels| {
        let dir = |n| if n == 0 { "app".to_owned() } else { format!("m{n}") };
        let call = |n| format!("module \"m\" {{\n source = \"../m{}\"\n}}\n", n + 1);
        let read = "data \"terraform_remote_state\" \"a\" {\n backend = \"local\"\n \
            config = { path = \"../network/terraform.tfstate\" }\n}\n";
        let calls = (0..levels).map(|n| (format!("{}/main.tf", dir(n)), call(n)));
        calls
            .chain(one(&format!("m{levels}/main.tf"), read))
            .chain(one("network/main.tf", ""))
            .collect()
    });
    // Each of the second half depends on all of the first.
    try_limit(check, [499, 2_000], "250000", |half| {
        let files = ["a", "b"]
            .into_iter()
            .flat_map(|side| (0..half).map(move |n| (format!("{side}{n}/main.tf"), String::new())));
        let first = Vec::from_iter((0..half).map(|n| format!("a{n}"))).join(",");
        files
            .chain(one(
                "sluice.yaml",
                format!("projects:\n- {{dir: 'a*'}}\n- {{dir: 'b*', depends_on: [{first}]}}\n"),
            ))
            .collect()
    });
}

#[test]
#[ignore = "takes long: scripts/test --all"]
fn the_limits_of_the_language() {
    let console = &["engine", "console"];
    let typed = |text: String| one("typed", text + "\n");
    try_limit(console, [64 * MB, 300 * MB], "at most 64 MB", |size| one("main.tf", comments(size)));
    try_limit(console, [250, 1_000_000], "256 levels", |levels| {
        typed(format!("length({})", nested(levels)))
    });
    try_limit(console, [9_999, 999_999_999], "10000 digits", |exponent| {
        typed(format!("1e{exponent} > 0"))
    });
    try_limit(console, [10_000, 10_000_000], "10000 digits", |digits| {
        typed(format!("{} > 0", "7".repeat(digits)))
    });
    try_limit(console, [1_990, 200_000], "2000 lines", |lines| {
        typed(format!("length([\n{}])", "1,\n".repeat(lines)))
    });
    try_limit(console, [22, 200], "16000000 elements", |doublings| {
        let chain: String =
            (0..doublings).map(|n| format!("a{} = [local.a{n}, local.a{n}]\n", n + 1)).collect();
        [
            one("main.tf", format!("locals {{\na0 = [1]\n{chain}}}\n")),
            typed(format!("length(local.a{doublings})")),
        ]
        .concat()
    });
    try_limit(console, [1_000, 1_000_000], "1024", |levels| {
        let template =
            "%{ for _ in range(min(n, 1)) }${templatefile(\"t\", { n = n - 1 })}%{ endfor }";
        [one("t", template), typed(format!("templatefile(\"t\", {{ n = {levels} }})"))].concat()
    });
    try_limit(console, [2, 1_000], "pattern is too large", |copies| {
        typed(format!("length(regexall(\"{}\", \"x\"))", r"\\pL{1000}".repeat(copies)))
    });
    try_limit(&["engine", "plan"], [64, 1_000], "64 deep", |levels| {
        let call = |n| {
            (
                format!("m{n}/main.tf"),
                if n < levels {
                    format!("module \"m\" {{\n source = \"../m{}\"\n}}\n", n + 1)
                } else {
                    String::new()
                },
            )
        };
        (1..=levels)
            .map(call)
            .chain(one("main.tf", "module \"m\" {\n source = \"./m1\"\n}\n"))
            .collect()
    });
}

#[test]
#[ignore = "takes long: scripts/test --all"]
fn the_limits_of_counts_and_calls() {
    try_limit(&["engine", "plan"], [19_990, 100_000], "number 20000", |count| {
        let calls: String =
            (0..count).map(|n| format!("module \"m{n}\" {{\n source = \"./m\"\n}}\n")).collect();
        [one("main.tf", calls), one("m/main.tf", "")].concat()
    });
    try_limit(&["engine", "plan"], [100_000, 1_000_000_000], "100000.", |count| {
        one("main.tf", format!("resource \"terraform_data\" \"a\" {{\n count = {count}\n}}\n"))
    });
}
