//! A directory in which either engine can be run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

pub const LAB: &str = "terraform {\n  required_providers {\n    lab = { source = \
    \"example.test/sluice/lab\" }\n  }\n}\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Ours,
    Tofu,
}

pub fn tools() -> PathBuf {
    std::env::var_os("SLUICE_TOOLS").expect("run scripts/test").into()
}

/// OpenTofu 1.12, if one is given. It then takes the place of the release that the tests install.
pub fn opentofu_1_12() -> Option<PathBuf> {
    std::env::var_os("SLUICE_OPENTOFU_1_12").map(Into::into)
}

/// A directory with the cache, and a CLI configuration with the real providers and the test one.
static SHARED: LazyLock<PathBuf> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap().keep();
    let home = dir.join(format!(
        "mirror/example.test/sluice/lab/1.0.0/{}",
        sluice_engine_install::platform()
    ));
    write_program(&home.join("terraform-provider-lab"), &lab_program());
    let mirrors = [dir.join("mirror"), tools().join("mirror")]
        .map(|mirror| format!("filesystem_mirror {{\npath = {mirror:?}\n}}\n"));
    fs::write(dir.join("tofurc"), format!("provider_installation {{\n{}}}\n", mirrors.concat()))
        .unwrap();
    dir
});

/// The test provider's program. It is a script, since either engine would take long to hash the
/// test binary.
pub fn lab_program() -> String {
    format!("#!/bin/sh\nexec {:?}\n", std::env::current_exe().unwrap())
}

pub fn write_program(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

pub struct Workdir {
    pub dir: tempfile::TempDir,
    pub environment: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct CommandOutput {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl CommandOutput {
    pub fn of(output: std::process::Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!err.contains("Internal error"), "{err}");
        Self { code: output.status.code(), out, err }
    }

    pub fn is_ok(&self) -> bool {
        self.code == Some(0)
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.is_ok(), "{}\n{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts that the command failed with these texts. Space is collapsed, since OpenTofu wraps
    /// its lines.
    #[track_caller]
    pub fn fails(self, with: &[&str]) -> String {
        let stderr = Vec::from_iter(self.err.split_whitespace()).join(" ");
        assert!(
            self.code == Some(1) && with.iter().all(|text| stderr.contains(text)),
            "no {with:?} in {:?}\n{}\n{}",
            self.code,
            self.out,
            self.err
        );
        self.err
    }
}

impl Workdir {
    pub fn new() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), environment: Vec::new() }
    }

    pub fn with(main: &str) -> Self {
        let workdir = Self::new();
        workdir.write("main.tf", main);
        workdir
    }

    /// Has each plan put its quick preview in the file `preview`, and keep a memory in `memory`.
    pub fn with_previews(mut self) -> Self {
        self.set("SLUICE_ENGINE_ALWAYS_PREVIEW", 1);
        self.set("SLUICE_ENGINE_PREVIEW", "preview");
        self.set("SLUICE_ENGINE_MEMORY", "memory");
        self
    }

    /// The JSON of the last plan's preview, which is then deleted.
    pub fn take_preview(&self) -> Option<Value> {
        let preview = serde_json::from_str(&self.read("preview")).ok()?;
        fs::remove_file(self.path("preview")).unwrap();
        Some(preview)
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.environment.push((name.to_owned(), value.to_string()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.dir).env_clear().stdin(Stdio::null());
        command.envs(
            ["PATH", "TMPDIR", "SSL_CERT_DIR", "SSL_CERT_FILE"]
                .into_iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.envs([
            ("CHECKPOINT_DISABLE", "1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("TF_INPUT", "0"),
            ("TF_CLI_ARGS", "-no-color"),
        ]);
        command
            .env("TF_CLI_CONFIG_FILE", SHARED.join("tofurc"))
            .env("SLUICE_ENGINE_CACHE", SHARED.join("cache"));
        // OpenTofu then spends less of its short life collecting garbage.
        command.env("GOGC", "400");
        command.env("HOME", self.dir.path()).envs(self.environment.iter().cloned());
        command
    }

    pub fn command(&self, engine: Engine, line: &str) -> Command {
        let mut command = self.program(match engine {
            Engine::Ours => env!("CARGO_BIN_EXE_sluice-engine").into(),
            Engine::Tofu => opentofu_1_12().unwrap_or_else(|| tools().join("base/bin/tofu")),
        });
        command.args(shlex::split(line).unwrap());
        command
    }

    pub fn run(&self, engine: Engine, line: &str) -> CommandOutput {
        CommandOutput::of(self.command(engine, line).output().unwrap())
    }

    pub fn ours(&self, line: &str) -> CommandOutput {
        self.run(Engine::Ours, line)
    }

    /// Waits until `holds` does, and fails if `child` ends first.
    pub fn wait_for(&self, child: &mut Child, holds: impl Fn() -> bool) {
        while !holds() {
            assert_eq!(
                child.try_wait().unwrap(),
                None,
                "{:?}",
                child.stderr.take().map(std::io::read_to_string)
            );
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    pub fn shell(&self, script: &str) -> CommandOutput {
        CommandOutput::of(self.program("sh").args(["-ec", script]).output().unwrap())
    }
}
