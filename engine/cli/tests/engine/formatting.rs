//! `fmt`, compared with OpenTofu's.

use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::{CommandOutput, Workdir};

crate::trials![
    files_are_rewritten_as_by_opentofu,
    the_flags_of_fmt_work_as_opentofus,
    fmt_writes_no_file_that_it_would_break,
];

const UNTIDY: &str = r#"# A comment
variable   plain /* dropped */ {
type="list"
    default=[ 1,-2 , 3 - -4,(a)- 1 ]   # one
  description = "é😀" // two
	validation {
 type = "string"
   condition=! var.a&&b>=1e-3||c!=1.5 ? x [ 0 ] . y [*].z:f (g ...)
 }
}
variable "b" { type = map }
variable "c" {
  type = "string" /* kept */
}
resource "a\u0041" b /* kept */ {
  whole = "${ var.a }"
  nested="${f("${a}")}"
  two = "${a}${b}"
  lines = "${
    a ?
    b : c
  }"
  ünï = "$${a} %%{b} ${ {a=1}.a } %{ if a ~}\"%{~ endif } $"
  list = [for k,v in [ a ]:{(k)=v,b:-1} if k!="" ]
  map = {for k in(a):k=>-1 ...}
  call = provider :: a :: b( [ {
  a=1
      long_name={ }

  # alone
  }, {
  b = a.0.b
  }])
  text=<<-END
      kept   ${ a+1 }
    %{for x in y}  ENDS %{endfor}
  END
  after_text   = (
  1
  )
  block { }
}
"#;

fn files_are_rewritten_as_by_opentofu() {
    let text = UNTIDY.to_owned();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut files =
        vec![text.replace('\n', "\r\n"), format!("\u{feff}{text}  "), "a=1 # end".into()];
    for _ in 0..20 {
        let respaced = text.split(' ').map(|word| word.to_owned() + &" ".repeat(rng.usize(1..4)));
        files.push(respaced.collect());
    }
    files.extend([text, String::new()]);
    let [ours, theirs] = [Ours, Tofu].map(|engine| {
        let workdir = Workdir::new();
        files.iter().enumerate().for_each(|(at, text)| workdir.write(&format!("{at}.tf"), text));
        let listed = workdir.run(engine, "fmt").ok();
        assert_eq!(listed.lines().count(), files.len() - 1);
        Vec::from_iter((0..files.len()).map(|at| workdir.read(&format!("{at}.tf"))))
    });
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert!(ours == theirs, "{ours}\n--- and OpenTofu's:\n{theirs}");
    }
}

fn the_flags_of_fmt_work_as_opentofus() {
    let names = ["a.tf", "b.tfvars", "c.txt", ".d.tf", "e/f.tofu", "e/g.tftest.hcl", ".h/i.tf"];
    let text = format!("a=1\n{}b=2", "# the same\n".repeat(8));
    for (line, code) in [
        ("fmt", 0),
        ("fmt -recursive -list=false", 0),
        ("fmt -check -diff -recursive", 3),
        ("fmt -check -list=false", 3),
        ("fmt -check tidy.tf", 0),
        ("fmt -write=false -list=false tidy.tf a.tf", 0),
        ("fmt -diff ./e/ .d.tf", 0),
        ("fmt -", 0),
        ("fmt -check -", 3),
        ("fmt c.txt a.tf", 2),
        ("fmt missing.tf", 2),
        ("fmt broken a.tf", 2),
    ] {
        let [ours, theirs] = [Ours, Tofu].map(|engine| {
            let workdir = Workdir::new();
            names.iter().for_each(|name| workdir.write(name, &text));
            workdir.write("tidy.tf", "a = 1\n");
            workdir.write(if line.contains("broken") { "broken/a.tf" } else { ".a.tf" }, "a = {");
            let input = std::fs::File::open(workdir.path("a.tf")).unwrap();
            let done =
                CommandOutput::of(workdir.command(engine, line).stdin(input).output().unwrap());
            (done.code, done.out.trim_end().to_owned(), names.map(|name| workdir.read(name)))
        });
        assert_eq!(ours, theirs, "{line}");
        assert_eq!(ours.0, Some(code), "{line}");
    }
}

/// OpenTofu drops the label of the first file, and writes the second with a syntax error.
fn fmt_writes_no_file_that_it_would_break() {
    let workdir = Workdir::with("a \"b$c\" {\n}\n");
    assert_eq!(workdir.ours("fmt -check").ok(), "");
    let text = "a = \"${(1)\n+ (2)}\"\n";
    workdir.write("main.tf", text);
    let done = workdir.ours("fmt");
    assert!(done.code == Some(2) && done.err.contains("would break this file"), "{done:?}");
    assert_eq!(workdir.read("main.tf"), text);
}
