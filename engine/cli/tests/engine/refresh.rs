//! The refresh: early reads, their limit, the quick preview, and the state that a cross-check gets.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::comparison::same_changes;
use crate::lab::cloud::LOG;
use crate::pair::EnginePair;
use crate::workdir::{Engine, LAB, Workdir};

crate::trials!(
    a_chain_is_refreshed_side_by_side_unless_parallelism_forbids_it,
    a_cloud_that_throttles_gets_fewer_reads_at_once_and_fails_no_plan,
    an_early_read_that_fails_is_made_again_in_its_turn,
    a_refresh_waits_for_a_program_that_it_depends_on,
    a_preview_reads_only_what_the_change_reaches_and_nothing_is_read_twice,
    a_change_of_the_provider_or_of_ignore_changes_is_not_skipped,
    a_small_project_and_an_encrypted_plan_get_no_preview,
    opentofu_plans_the_same_on_the_refreshed_state_without_a_read,
);

struct Read {
    name: String,
    in_flight: usize,
    is_throttled: bool,
    is_after_preview: bool,
}

/// The reads since the last call.
fn reads(workdir: &Workdir) -> Vec<Read> {
    let log = workdir.read(LOG);
    workdir.write(LOG, "");
    let read = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        Read {
            name: words[0].to_owned(),
            in_flight: words[1].parse().unwrap(),
            is_throttled: words[2] == "throttled",
            is_after_preview: words[3] == "true",
        }
    };
    log.lines().map(read).collect()
}

fn things(count: usize, note: &str) -> String {
    format!(
        "resource \"lab_thing\" \"t\" {{\n  count = {count}\n  name = \"t${{count.index}}\"\n  \
         note = {note}\n}}\n"
    )
}

fn applied(mut workdir: Workdir, code: &str, read_millis: u32) -> Workdir {
    workdir.write("main.tf", code);
    workdir.write("lab.tf", LAB);
    workdir.ours("init -then apply -auto-approve").ok();
    workdir.take_preview();
    workdir.set("LAB_READ_MS", read_millis);
    workdir.set("SLUICE_ENGINE_CALL_LOG", "calls");
    workdir
}

fn plan(workdir: &Workdir, flags: &str) -> Value {
    EnginePair::plan(workdir, Engine::Ours, flags).unwrap()
}

fn changed(plan: &Value) -> Vec<&str> {
    let changes = plan["resource_changes"].as_array().unwrap().iter();
    let changes = changes.filter(|it| it["change"]["actions"][0] != "no-op");
    changes.map(|it| it["address"].as_str().unwrap()).collect()
}

fn a_chain_is_refreshed_side_by_side_unless_parallelism_forbids_it() {
    let link = |n: usize| {
        let note = if n == 0 { "null".into() } else { format!("lab_thing.c{}.id", n - 1) };
        format!("resource \"lab_thing\" \"c{n}\" {{\n  name = \"c{n}\"\n  note = {note}\n}}\n")
    };
    let workdir = applied(Workdir::new(), &String::from_iter((0..8).map(link)), 300);
    let peak = |flags| {
        plan(&workdir, flags);
        reads(&workdir).iter().map(|read| read.in_flight).max().unwrap()
    };
    assert!(peak("") > 1);
    workdir.write("wide.tf", &things(12, "null"));
    workdir.ours("apply -auto-approve -refresh=false").ok();
    assert!((2..=3).contains(&peak("-parallelism=3 -target=lab_thing.t")));
}

fn a_cloud_that_throttles_gets_fewer_reads_at_once_and_fails_no_plan() {
    let mut workdir = applied(Workdir::new(), &things(80, "null"), 100);
    workdir.set("LAB_CAPACITY", 3);
    assert!(changed(&plan(&workdir, "")).is_empty());
    let (throttled, served): (Vec<_>, Vec<_>) =
        reads(&workdir).into_iter().partition(|read| read.is_throttled);
    assert_eq!(served.len(), 80);
    // It starts with ten reads at once. From then on it only tries whether one more would fit.
    assert!(!throttled.is_empty() && throttled.len() < 40, "{}", throttled.len());

    let failure = EnginePair::plan(&workdir, Engine::Tofu, "").unwrap_err();
    assert!(failure.err.contains("Rate exceeded"), "{}", failure.err);
}

fn an_early_read_that_fails_is_made_again_in_its_turn() {
    let code = "resource \"lab_thing\" \"first\" {\n  name = \"first\"\n}\n\
        resource \"lab_thing\" \"second\" {\n  name = \"second\"\n  note = lab_thing.first.id\n}\n";
    let workdir = applied(Workdir::new(), code, 500);
    workdir.write("drift-second", "fails once");
    assert!(changed(&plan(&workdir, "")).is_empty());
    assert_eq!(reads(&workdir).iter().filter(|read| read.name == "second").count(), 2);
}

fn a_refresh_waits_for_a_program_that_it_depends_on() {
    let code = "data \"external\" \"repair\" {\n  \
        program = [\"sh\", \"-c\", \"sleep 1; rm -f drift-a; echo {}\"]\n}\n\
        resource \"lab_thing\" \"a\" {\n  name = \"a\"\n  depends_on = [data.external.repair]\n}\n";
    let workdir = applied(Workdir::new(), code, 0);
    workdir.write("drift-a", "gone");
    assert!(changed(&plan(&workdir, "")).is_empty());
}

fn a_preview_reads_only_what_the_change_reaches_and_nothing_is_read_twice() {
    let code = |seventh: &str| {
        things(60, &format!("count.index == 7 ? \"{seventh}\" : \"same\""))
            + "resource \"lab_thing\" \"after\" {\n  name = \"after\"\n  note = lab_thing.t[7].note\n}\n\
               data \"lab_fact\" \"fact\" {}\n"
    };
    let workdir = applied(Workdir::new().with_previews(), &code("old"), 0);
    workdir.write("main.tf", &code("new"));
    workdir.write("drift-t9", "changed outside");
    let memory = std::fs::read(workdir.path("memory")).unwrap();
    // With `-parallelism` nothing is read early, so the log shows what the preview itself needs.
    for (memory, flags) in
        [(&memory[..], "-parallelism=10"), (b"", "-parallelism=10"), (&memory, "")]
    {
        std::fs::write(workdir.path("memory"), memory).unwrap();
        workdir.write("calls", "");
        let full = plan(&workdir, flags);
        let preview = workdir.take_preview().unwrap();
        assert_eq!(changed(&preview), ["lab_thing.after", "lab_thing.t[7]"]);
        assert_eq!(changed(&full), ["lab_thing.after", "lab_thing.t[7]", "lab_thing.t[9]"]);
        let reads = reads(&workdir);
        assert_eq!(BTreeSet::from_iter(reads.iter().map(|read| &read.name)).len(), 61);
        assert_eq!(reads.len(), 61);
        let for_preview = reads.iter().filter(|read| !read.is_after_preview);
        assert!(flags.is_empty() || for_preview.map(|read| &read.name).eq(["t7", "after"]));
        let calls = workdir.read("calls");
        assert_eq!(calls.matches("ReadDataSource").count(), 1);
        // The memory saves the provider's work on the 59 that the change does not reach.
        let plans = calls.matches("PlanResourceChange").count();
        assert_eq!(plans, 61 + 2 * 2 + if memory.is_empty() { 59 } else { 0 });
    }
}

fn a_change_of_the_provider_or_of_ignore_changes_is_not_skipped() {
    let code = |label: &str, ignored: &str, note: &str| {
        format!(
            "provider \"lab\" {{\n  label = \"{label}\"\n}}\nresource \"lab_thing\" \"a\" {{\n  \
             note = \"{note}\"\n  lifecycle {{\n    ignore_changes = [{ignored}]\n  }}\n}}\n"
        )
    };
    let workdir = applied(Workdir::new().with_previews(), &code("one", "note", "old"), 0);
    let preview_of = |code: String| {
        workdir.write("main.tf", &code);
        workdir.write("calls", "");
        plan(&workdir, "");
        let plans = workdir.read("calls").matches("PlanResourceChange").count();
        (changed(&workdir.take_preview().unwrap()).len(), plans)
    };
    assert_eq!(preview_of(code("one", "note", "new")), (0, 2));
    assert_eq!(preview_of(code("one", "note", "new")), (0, 1));
    assert_eq!(preview_of(code("two", "note", "new")), (0, 2));
    assert_eq!(preview_of(code("two", "", "new")), (1, 3));
}

fn a_small_project_and_an_encrypted_plan_get_no_preview() {
    let mut workdir = applied(Workdir::new(), &things(49, "null"), 0);
    workdir.set("SLUICE_ENGINE_PREVIEW", "preview");
    let has_preview = |workdir: &Workdir| {
        workdir.ours("plan -parallelism=10").ok();
        workdir.take_preview().is_some()
    };
    assert!(!has_preview(&workdir));
    workdir.write("main.tf", &things(50, "null"));
    workdir.ours("apply -auto-approve").ok();
    assert!(has_preview(&workdir));
    let encryption = "key_provider \"pbkdf2\" \"k\" {\n  passphrase = \"correct horse battery\"\n  \
        iterations = 200000\n}\nmethod \"aes_gcm\" \"m\" {\n  keys = key_provider.pbkdf2.k\n}\n\
        plan {\n  method = method.aes_gcm.m\n}\n";
    workdir.set("TF_ENCRYPTION", encryption);
    assert!(!has_preview(&workdir));
}

fn opentofu_plans_the_same_on_the_refreshed_state_without_a_read() {
    let block = |name: &str, id: &str| {
        format!("resource \"lab_thing\" \"{name}\" {{\n  name = \"{id}\"\n}}\n")
    };
    let output = |value: &str| format!("output \"o\" {{\n  value = {value}\n}}\n");
    let before = [things(4, "\"note\""), block("old", "m"), block("lost", "l"), output("1")];
    let workdir = applied(Workdir::new(), &before.concat(), 0);
    let moved =
        |from, to| format!("moved {{\n  from = lab_thing.{from}\n  to = lab_thing.{to}\n}}\n");
    let blocks = [things(3, "\"note\""), block("new", "m"), block("found", "l"), output("2")];
    workdir.write("main.tf", &(blocks.concat() + &moved("old", "new") + &moved("lost", "found")));
    for (name, drift) in [("t0", "other"), ("t1", "gone"), ("m", "other")] {
        workdir.write(&format!("drift-{name}"), drift);
    }
    let ours = plan(&workdir, "");
    assert_eq!(changed(&ours).len(), 4);
    workdir.write("terraform.tfstate", &workdir.ours("refreshed-state saved").ok());
    reads(&workdir);
    same_changes(&ours, &EnginePair::plan(&workdir, Engine::Tofu, "-refresh=false").unwrap())
        .unwrap();
    assert!(reads(&workdir).is_empty());

    workdir.write("drift-l", "gone");
    plan(&workdir, "");
    workdir.ours("refreshed-state saved").fails(&["lab_thing.lost is gone"]);
}
