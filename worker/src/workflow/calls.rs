//! The stand-in for the engine, and the calls that it has noted.

use std::fs;
use std::io;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use sluice_model::engine::{Engine, Version};

use crate::checkout::Checkout;
use crate::environment::Variables;

pub const CALLS_DIR: &str = "calls";

/// Returns a directory in which every name of an engine leads to the stand-in.
pub fn install_stand_in(checkout: &Checkout, version: &Version) -> io::Result<PathBuf> {
    let dir = checkout.root.with_extension("bin");
    _ = fs::remove_dir_all(&dir);
    fs::create_dir(&dir)?;
    let mut script = fs::OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o500)
        .open(dir.join("stand-in"))?;
    io::Write::write_all(&mut script, include_bytes!("stand_in.sh"))?;
    for name in Engine::PUBLISHED.map(Engine::program) {
        symlink("stand-in", dir.join(name))?;
        symlink("stand-in", dir.join(format!("{name}{version}")))?;
    }
    Ok(dir)
}

pub struct Call {
    pub verb: String,
    pub dir: PathBuf,
    args: Vec<String>,
    pub env: Variables,
}

impl Call {
    /// Those since the last time, oldest first.
    pub fn take_all(checkout: &Checkout) -> io::Result<Vec<Self>> {
        let mut notes = checkout.list(Path::new(CALLS_DIR))?;
        notes.sort_by_key(|note| checkout.stamp(note));
        let mut calls = Vec::new();
        for note in notes {
            calls.extend(Self::parse(&String::from_utf8_lossy(
                &checkout.read(&note)?.unwrap_or_default(),
            )));
            checkout.replace(note, None)?;
        }
        Ok(calls)
    }

    fn parse(note: &str) -> Option<Self> {
        let mut fields = note.split_terminator('\0');
        let (verb, dir, count) =
            (fields.next()?.to_owned(), fields.next()?.into(), fields.next()?.parse().ok()?);
        let args = fields.by_ref().take(count).map(str::to_owned).collect();
        let is_passing = |name: &str| {
            ["PWD", "TMPDIR"].contains(&name)
                || name.starts_with("SLUICE_")
                || name.starts_with("GIT_CONFIG_")
        };
        let env = fields.filter_map(|it| it.split_once('=')).filter(|(name, _)| !is_passing(name));
        Some(Self {
            verb,
            dir,
            args,
            env: env.map(|(name, value)| (name.into(), value.into())).collect(),
        })
    }

    /// Each use of one of `flags`, as `-flag=value`.
    pub fn settings(&self, flags: &[&str]) -> Vec<String> {
        let (mut args, mut found) = (self.args.iter(), Vec::new());
        while let Some(arg) = args.next() {
            let (flag, value) =
                arg.split_once('=').map_or((&**arg, None), |(flag, it)| (flag, Some(it)));
            if let Some(flag) = flag
                .strip_prefix('-')
                .map(|it| it.trim_start_matches('-'))
                .filter(|it| flags.contains(it))
            {
                found.extend(
                    value
                        .or_else(|| args.next().map(String::as_str))
                        .map(|it| format!("-{flag}={it}")),
                );
            }
        }
        found
    }

    /// Where a plan is saved.
    pub fn out(&self) -> Option<PathBuf> {
        Some(self.dir.join(self.settings(&["out"]).pop()?.strip_prefix("-out=")?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stand_in_lets_a_plan_look_at_a_state_but_not_change_it() {
        let passes = |line: &str| {
            let mut stand_in = std::process::Command::new("sh");
            stand_in.args(["-c", include_str!("stand_in.sh"), "tofu"]).args(line.split(' '));
            stand_in.envs([("SLUICE_STAGE", "plan"), ("SLUICE_ENGINE", "true")]);
            stand_in.output().unwrap().status.success()
        };
        for line in ["state list", "workspace select delete", "workspace new a", "output apply"] {
            assert!(passes(line), "{line}");
        }
        for line in [
            "-chdir=/ apply plan",
            "state rm a.b",
            "state replace-provider -auto-approve a b",
            "workspace delete -force a",
            "force-unlock -force 1",
        ] {
            assert!(!passes(line), "{line}");
        }
    }

    #[test]
    fn a_flag_is_read_in_each_spelling_that_the_engines_take() {
        let note =
            "plan\0/w\x006\0plan\0-var\0a=b c\0--var-file=x\0-out\0p\0A=1=2\0SLUICE_STAGE=plan\0";
        let call = Call::parse(note).unwrap();
        assert_eq!(call.settings(&["var", "var-file"]), ["-var=a=b c", "-var-file=x"]);
        assert_eq!(call.out(), Some("/w/p".into()));
        assert_eq!(call.env, Variables::from([("A".into(), "1=2".into())]));
    }
}
