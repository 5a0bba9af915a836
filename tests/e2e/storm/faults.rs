//! What goes wrong, and for how long. The seed fixes the faults, and the machine what they hit.

use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::join_all;
use rustix::process::Signal;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::cluster::{Cluster, SERVERS, WORKERS};
use super::people::{HOLD, LEDGER};
use crate::harness::*;

#[derive(Clone, Copy, Debug)]
enum Harm {
    Kill,
    Pause,
    Cut,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Server(usize, Harm),
    Worker(usize, Harm),
    Postgres { is_crash: bool },
    ForgeDown,
    Throttle,
    LoseAnswer,
    DropWebhooks,
    RepeatWebhooks,
    ReorderWebhooks,
}

/// Faults on different targets overlap. One whose target is still hurt waits for it.
const TARGETS: usize = SERVERS + WORKERS + 3;

impl Fault {
    fn choose(rng: &mut Rng) -> Self {
        let harm = [Harm::Kill, Harm::Pause, Harm::Cut][rng.usize(..3)];
        match rng.u8(..100) {
            0..24 => Self::Server(rng.usize(..SERVERS), harm),
            24..58 => Self::Worker(rng.usize(..WORKERS), harm),
            58..64 => Self::Postgres { is_crash: rng.bool() },
            64..70 => Self::ForgeDown,
            70..76 => Self::Throttle,
            76..82 => Self::LoseAnswer,
            82..88 => Self::DropWebhooks,
            88..94 => Self::RepeatWebhooks,
            _ => Self::ReorderWebhooks,
        }
    }

    fn target(self) -> usize {
        match self {
            Self::Server(n, _) => n,
            Self::Worker(n, _) => SERVERS + n,
            Self::Postgres { .. } => TARGETS - 3,
            Self::ForgeDown | Self::Throttle | Self::LoseAnswer => TARGETS - 2,
            Self::DropWebhooks | Self::RepeatWebhooks | Self::ReorderWebhooks => TARGETS - 1,
        }
    }

    /// Now and then a process is away for longer than a lease.
    fn length(self, rng: &mut Rng) -> Duration {
        let is_long = rng.u8(..8) == 0 && matches!(self, Self::Server(..) | Self::Worker(..));
        Duration::from_millis(if is_long { rng.u64(17_000..24_000) } else { rng.u64(200..4_000) })
    }

    async fn strike(self, cluster: &Cluster, length: Duration) {
        let fake = cluster.rig.forge.fake();
        let during = async |switch: &dyn Fn(bool)| {
            switch(true);
            sleep(length).await;
            switch(false);
        };
        let hurt = async |node: &super::cluster::Node, harm| match harm {
            Harm::Kill => during(&|_| node.kill()).await,
            Harm::Pause => {
                during(&|is_on| node.signal(if is_on { Signal::STOP } else { Signal::CONT })).await
            }
            Harm::Cut => during(&|is_on| node.link.cut(is_on)).await,
        };
        match self {
            Self::Server(n, harm) => {
                cluster.note_unwell(n);
                hurt(&cluster.servers[n], harm).await;
                cluster.revive_server(n).await;
            }
            Self::Worker(n, harm) => {
                hurt(&cluster.workers[n], harm).await;
                matches!(harm, Harm::Kill).then(|| cluster.revive_worker(n));
            }
            Self::Postgres { is_crash } => cluster.restart_postgres(is_crash, length / 2).await,
            Self::ForgeDown => during(&|is_on| fake.set_down(is_on)).await,
            Self::Throttle => fake.throttle_next(length.as_secs() + 1),
            Self::LoseAnswer => fake.lose_next_comment_response(),
            Self::DropWebhooks => during(&|is_on| fake.drop_webhooks(is_on)).await,
            Self::RepeatWebhooks => fake.redeliver_last(30),
            Self::ReorderWebhooks => during(&|is_on| fake.reverse_webhooks(is_on)).await,
        }
    }
}

/// Returns once all of them have struck, and are mended.
pub async fn rage(cluster: &Cluster, seed: u64, count: usize) {
    let (mut rng, mut at) = (Rng::with_seed(seed), Duration::ZERO);
    let targets: [Mutex<()>; TARGETS] = Default::default();
    let strikes = (0..count).map(|_| {
        at += Duration::from_millis(rng.u64(300..3_000));
        let fault = Fault::choose(&mut rng);
        let (at, length, target) = (at, fault.length(&mut rng), &targets[fault.target()]);
        async move {
            sleep(at).await;
            let _alone = target.lock().await;
            println!("{} {fault:?} for {length:?}", chrono::Utc::now().format("%T%.3f"));
            fault.strike(cluster, length).await;
        }
    });
    join_all(strikes).await;
}

/// Kills the worker of the first apply, which the people hold open. Returns how soon that was noticed.
pub async fn lose_a_worker_in_an_apply(cluster: &Cluster) -> Duration {
    let rig = &cluster.rig;
    until("an apply", async || rig.noted(LEDGER).contains('\n')).await;
    let plan = rig.noted(LEDGER).split_whitespace().nth(3).unwrap().to_owned();
    let find = || {
        sqlx::query_as(
            "select worker, status, workers_lost from runs where task -> 'apply' ->> 'plan' = $1",
        )
    };
    let find =
        async || -> (String, String, i32) { find().bind(&plan).fetch_one(&rig.db).await.unwrap() };
    let worker: usize = find().await.0.trim_start_matches("worker-").parse().unwrap();
    cluster.workers[worker].kill();
    let killed = Instant::now();
    until(
        "the loss to be noticed",
        async || matches!(find().await, (_, status, lost) if status != "running" || lost > 0),
    )
    .await;
    let noticed_after = killed.elapsed();
    cluster.longest_silence.update(|longest| longest.max(noticed_after));
    cluster.revive_worker(worker);
    std::fs::remove_file(rig.scratch.join(HOLD)).unwrap();
    noticed_after
}
