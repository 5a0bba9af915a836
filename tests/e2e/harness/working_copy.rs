//! A repository on someone's laptop, with the real engines at hand.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use super::{Edit, Moto, sluice, temp_dir, tools, write};

pub struct WorkingCopy {
    dir: TempDir,
    env: Vec<(String, String)>,
}

impl WorkingCopy {
    pub fn new() -> Self {
        Self { dir: temp_dir(), env: Vec::new() }
    }

    pub fn with(moto: &Moto) -> Self {
        Self {
            env: moto.env().map(|(name, value)| (name.into(), value.into())).into(),
            ..Self::new()
        }
    }

    fn root(&self) -> PathBuf {
        self.dir.path().join("repo")
    }

    pub fn path(&self) -> std::path::PathBuf {
        self.dir.path().join("repo")
    }

    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    /// Initialises a project and runs `args` there, which must succeed. `program` is under `tools()`.
    pub fn run(&self, program: &str, project: &str, args: &[&str]) {
        let data = temp_dir();
        let mirror = format!("-plugin-dir={}", tools().join("mirror").display());
        for args in [&["init", &mirror], args] {
            let mut engine = Command::new(tools().join(program));
            engine.args(args).current_dir(self.root().join(project)).envs(self.env.clone());
            engine.env("TF_DATA_DIR", data.path()).env("TF_CLI_CONFIG_FILE", "/dev/null");
            succeeded(
                engine
                    .env("CHECKPOINT_DISABLE", "1")
                    .env("AWS_EC2_METADATA_DISABLED", "true")
                    .output()
                    .unwrap(),
            );
        }
    }

    pub fn apply(&self, project: &str) {
        self.run("terraform/bin/terraform", project, &["apply", "-auto-approve"]);
    }

    pub fn files(&self) -> BTreeMap<String, String> {
        let files = walkdir::WalkDir::new(self.root()).into_iter().map(Result::unwrap);
        let read = |file: walkdir::DirEntry| {
            let path = file.path().strip_prefix(self.root()).unwrap().display().to_string();
            (path, std::fs::read_to_string(file.path()).unwrap())
        };
        files.filter(|file| file.file_type().is_file()).map(read).collect()
    }

    pub fn sluice(&self, args: &[&str]) -> Output {
        let mut command = sluice();
        command.env("SLUICE_PROVIDER_MIRROR", tools().join("mirror")).envs(self.env.clone());
        command.args(args).current_dir(self.root()).output().unwrap()
    }

    /// Runs `sluice switch`, and returns what it has changed.
    pub fn switch(&self, args: &[&str]) -> Vec<Edit> {
        let before = self.files();
        succeeded(self.sluice(&[&["switch"], args].concat()));
        let after = self.files();
        let deleted = before.keys().filter(|path| !after.contains_key(*path)).map(super::delete);
        let changed = after.iter().filter(|(path, text)| before.get(*path) != Some(text));
        changed.map(|(path, text)| write(path, text)).chain(deleted).collect()
    }
}

#[track_caller]
fn succeeded(output: Output) {
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{stdout}{stderr}");
}

/// The ids of a state's objects, sorted, in either state format.
pub fn ids(state: &Value) -> Vec<String> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut ids = Vec::new();
    for resource in items(&state["resources"]).iter().filter(|it| it["mode"] == "managed") {
        ids.extend(
            items(&resource["instances"]).iter().map(|it| it["attributes"]["id"].to_string()),
        );
    }
    for module in items(&state["modules"]) {
        let managed =
            module["resources"].as_object().unwrap().iter().filter(|it| !it.0.starts_with("data."));
        ids.extend(managed.map(|(_, resource)| resource["primary"]["id"].to_string()));
    }
    ids.sort();
    ids
}
