//! The life of an ephemeral resource. The scenarios compare its plans with OpenTofu's.

use crate::workdir::{LAB, Workdir};

crate::trials![it_is_renewed_and_closed_and_never_stored, it_is_closed_when_the_plan_fails];

fn it_is_renewed_and_closed_and_never_stored() {
    let mut workdir = Workdir::with(&format!(
        "{LAB}ephemeral \"lab_token\" \"a\" {{ name = \"short\" }}\nresource \"lab_thing\" \"a\" {{\n\
         token = ephemeral.lab_token.a.value\nfault = \"waits for a renewal\"\n}}"
    ));
    workdir.set(sluice_engine_cli::SECRET_LOG, "secrets");
    workdir.ours("init").ok();
    let planned = workdir.ours("plan -out=saved").ok() + &workdir.ours("show -json saved").ok();
    workdir.write("tokens.log", "");
    let applied = workdir.ours("apply saved").ok();
    assert_eq!(workdir.read("tokens.log"), "open short\nrenew short\nclose renewed\n");
    for sent in ["order.log", "secrets"] {
        assert!(workdir.read(sent).contains("token-of-short"), "{sent}");
    }
    for stored in [planned, applied, workdir.read("saved"), workdir.read("terraform.tfstate")] {
        assert!(!stored.is_empty() && !stored.contains("token-of-"), "{stored}");
    }
}

fn it_is_closed_when_the_plan_fails() {
    let workdir = Workdir::with(&format!(
        "{LAB}ephemeral \"lab_token\" \"a\" {{ name = \"first\" }}\nephemeral \"lab_token\" \"b\" {{\n\
         name = \"denied\"\ndepends_on = [ephemeral.lab_token.a]\n}}"
    ));
    workdir.ours("init").ok();
    workdir.ours("plan").fails(&["The lab gives no token", "ephemeral.lab_token.b"]);
    assert_eq!(workdir.read("tokens.log"), "open first\nclose first\n");
}
