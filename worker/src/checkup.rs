//! A worker's part of `sluice doctor`.

use std::path::Path;
use std::time::Duration;

use sluice_model::checkup::Check;
use sluice_model::engine::Engine;
use sluice_model::limits::MB;
use sluice_sandbox::{Exit, Limits, Step};
use tokio_util::sync::CancellationToken;

use crate::Worker;
use crate::disk::{RESERVE_BYTES, free_bytes};

/// The AWS provider alone unpacks to most of a gigabyte.
const ROOMY_MB: u64 = 5_000;

impl Worker {
    pub async fn check_server(&self) -> Check {
        let (url, pool) = (&self.settings.server_url, &self.settings.pool);
        match self.client.try_pool_token(&self.settings).await {
            Ok(Ok(())) => Check::passed(format!("{url} takes this worker into the pool {pool}")),
            Ok(Err(refusal)) => Check::failed(format!("{url} refuses this worker"), refusal.0),
            Err(why) => Check::failed(
                format!("{url} does not answer: {why}"),
                "start a server, or correct SLUICE_URL",
            ),
        }
    }

    pub fn check_engines(&self) -> Vec<Check> {
        let installed = self.toolchain.installed();
        let names = Vec::from_iter(installed.iter().map(ToString::to_string));
        let mut checks =
            vec![Check::passed(format!("these run in the sandbox: {}", names.join(", ")))];
        if !installed.iter().any(|it| it.engine == Engine::Opentofu) {
            let fix = "put `tofu` on PATH or in SLUICE_ENGINE_PATH";
            checks.push(match self.toolchain.may_download() {
                true => Check::warning("OpenTofu is missing, so the first run that needs it must download it", fix),
                false => Check::failed("OpenTofu is missing and downloads are off, so no production plan can be cross-checked", fix),
            });
        }
        checks
    }

    pub fn check_disk(&self) -> Check {
        let free = free_bytes(&self.home);
        let what = format!("{} has {} MB free", self.home.display(), free / MB as u64);
        let fix = "give SLUICE_DATA_DIR more room, or lower SLUICE_KEEP_CACHES";
        match free {
            ..RESERVE_BYTES => Check::failed(what, fix),
            _ if free < ROOMY_MB * MB as u64 => Check::warning(what, fix),
            _ => Check::passed(what),
        }
    }

    pub async fn check_sandbox(&self) -> Vec<Check> {
        let landlock = "use a kernel with `landlock` in its `lsm=` list, and a seccomp profile that allows its three calls";
        let mut checks =
            vec![match (self.may_list(Path::new("/usr")).await, self.may_list(&self.home).await) {
                (Ok(true), Ok(false)) => {
                    Check::passed("a trial step ran, and could not read the worker's files")
                }
                (Ok(true), Ok(true)) => {
                    Check::failed("a trial step could read the worker's files", landlock)
                }
                (Ok(false), _) => Check::failed(
                    "a trial step could not list /usr",
                    "see docs/sandbox.md for what a step needs",
                ),
                (Err(why), _) | (_, Err(why)) => {
                    Check::failed(format!("a trial step cannot start: {why}"), landlock)
                }
            }];
        let fix = "use a newer kernel, or give teams that must not meet separate pools on separate machines";
        checks.extend(sluice_sandbox::unenforced().iter().map(|gap| Check::warning(gap, fix)));
        if rustix::process::geteuid().is_root() {
            checks.push(Check::warning(
                "as root, a run can change the mode of most files",
                "run the worker as a user of its own",
            ));
        }
        checks
    }

    async fn may_list(&self, dir: &Path) -> std::io::Result<bool> {
        let step = Step {
            program: "ls".into(),
            args: vec![dir.display().to_string()],
            env: self.environment.for_plan(),
            dir: "/".into(),
            read: self.settings.run_read.clone(),
            write: Vec::new(),
            limits: Limits {
                time: Duration::from_secs(30),
                memory_bytes: self.settings.memory_bytes,
                grace: Duration::ZERO,
            },
        };
        Ok(self.sandbox.run(&step, &CancellationToken::new(), &mut |_, _| {}).await?
            == Exit::Code(0))
    }
}
