//! A running `sluice`.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use sluice_local::Service;

/// The binary, with none of this machine's settings. `SLUICE_TEST_BINARY` names another build.
pub fn sluice() -> Command {
    let binary = std::env::var_os("SLUICE_TEST_BINARY")
        .unwrap_or_else(|| env!("CARGO_BIN_EXE_sluice").into());
    let mut command = Command::new(binary);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .current_dir("/")
        .stdin(Stdio::null());
    command.envs([("CHECKPOINT_DISABLE", "1"), ("AWS_EC2_METADATA_DISABLED", "true")]);
    // An engine then spends less of its short life collecting garbage.
    command.env("GOGC", "400");
    command.envs(std::env::vars_os().filter(|it| it.0 == "SLUICE_LOG" || it.0 == "SSL_CERT_FILE"));
    command
}

/// `program`, with the environment of `inner` and no other.
pub fn in_env_of(inner: &Command, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

/// Killed when dropped. If a test fails, its log is printed.
pub struct Process {
    service: Service,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: Command, log: PathBuf) -> Self {
        Self { service: Service::spawn(command, &log).unwrap(), log }
    }

    pub async fn await_ready(&mut self, port: u16) {
        while !reqwest::get(format!("http://127.0.0.1:{port}/readyz"))
            .await
            .is_ok_and(|answer| answer.status().is_success())
        {
            assert!(!self.has_ended(), "sluice did not start");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub fn pid(&self) -> u32 {
        self.service.pid()
    }

    pub fn signal(&mut self, signal: Signal) {
        self.service.signal(signal);
    }

    pub fn has_ended(&mut self) -> bool {
        self.service.has_ended()
    }

    pub async fn await_end(&mut self) {
        let ended = async {
            while !self.has_ended() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(super::PATIENCE, ended).await.expect("sluice did not end");
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        }
    }
}
