//! The fault test: two servers, three workers and six people, under faults that a seed chooses.
//! Afterwards a checker reads the history, the forge and what the applies really did.

mod backends;
mod checker;
mod cluster;
mod evidence;
mod faults;
mod people;

use std::cell::Cell;
use std::time::Duration;

use self::backends::Kind;
use self::checker::{Promise, check};
use self::cluster::Cluster;
use self::people::People;
use crate::harness::*;

/// For the people to finish, once the faults have ended.
const TIME_TO_RECOVER: Duration = Duration::from_secs(420);

async fn storm(seed: u64, faults: usize) {
    let cluster = Cluster::start(seed).await;
    let (people, is_over) = (People::new(&cluster.rig, seed), Cell::new(false));
    let weather = async {
        let backend = [Some(Kind::S3), None, Some(Kind::Pg)][seed as usize % 3];
        let noticed_after = faults::lose_a_worker_in_an_apply(&cluster, backend).await;
        faults::refuse_the_first_states(&cluster).await;
        faults::rage(&cluster, seed, faults).await;
        is_over.set(true);
        noticed_after
    };
    let recovery = async {
        until_calm(&is_over).await;
        tokio::time::sleep(TIME_TO_RECOVER).await;
    };
    let finish = async {
        people.work_until(&is_over).await;
        // The last merge may be known only to the forge so far.
        let open = "select exists (select from merge_requests where is_open)";
        while !matches!(sqlx::query_scalar(open).fetch_one(&cluster.rig.db).await, Ok(false)) {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        cluster.rig.settle().await;
    };
    let work = async {
        tokio::select! {
            () = finish => {}
            () = recovery => {}
            () = cluster.watch_leases() => {}
        }
    };
    let (noticed_after, ()) = tokio::join!(weather, work);
    let evidence = evidence::gather(&cluster, &people).await;
    let breaches = check(&evidence);
    assert!(
        breaches.is_empty(),
        "seed {seed}:\n{}",
        Vec::from_iter(breaches.iter().map(|it| format!("{it:?}\n"))).concat()
    );
    assert!(evidence.merge_requests.len() >= people::COUNT && !evidence.deeds.is_empty());
    assert!(
        evidence.unsaved_states > 0 && evidence.withdrawals().count() > 0,
        "{}",
        evidence.summary()
    );
    println!(
        "seed {seed}: {faults} faults; {}; first lost worker noticed in {noticed_after:.1?}",
        evidence.summary()
    );
}

async fn until_calm(is_over: &Cell<bool>) {
    while !is_over.get() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::test]
async fn a_short_storm_breaks_no_promise() {
    storm(0, 15).await;
}

macro_rules! long_storms {
    ($($name:ident $seed:literal),+) => {$(
        #[tokio::test]
        #[ignore = "takes long: scripts/test --all"]
        async fn $name() {
            storm($seed, 100).await;
        }
    )+};
}

long_storms!(seed_1 1, seed_2 2, seed_3 3, seed_4 4, seed_5 5, seed_6 6, seed_7 7, seed_8 8, seed_9 9, seed_10 10);

/// The binary is the real one. Its guards are in the database, so triggers can take them out.
/// Only applies of managed states lose their start, so that the others are in the history.
const WITHOUT_GUARDS: &str = "
    create function unguarded() returns trigger language plpgsql
        as $$ begin
            if new.project in ('prod/a', 'dev/a') then new.begun_at = null; end if;
            new.production_queue_id = null;
            return new;
        end $$;
    create trigger unguarded before insert or update on runs for each row execute function unguarded();
    create function dropped() returns trigger language plpgsql as 'begin return null; end';
    create trigger dropped before insert or update on production_queues for each row execute function dropped()";

#[tokio::test]
#[ignore = "takes long: scripts/test --all"]
async fn the_checker_fails_when_guards_are_taken_out() {
    let cluster = Cluster::start(1).await;
    sqlx::raw_sql(WITHOUT_GUARDS).execute(&cluster.rig.db).await.unwrap();
    let (people, is_over) = (People::new(&cluster.rig, 1).unheard(), Cell::new(false));
    let caught = async {
        until("two applies in production", async || {
            cluster.rig.noted(people::LEDGER).matches("start prod/").count() > 1
        })
        .await;
        // A backend of its own would refuse the same plan the second time.
        faults::lose_a_worker_in_an_apply(&cluster, None).await;
        faults::let_applies_end(&cluster);
        eventually("the checker to fail", async || {
            let breaches = check(&evidence::gather(&cluster, &people).await);
            let is_broken = |promise| breaches.iter().any(|breach| breach.0 == promise);
            let promises = [
                Promise::AppliedOnce,
                Promise::CreatedOnce,
                Promise::ProductionAlone,
                Promise::Permitted,
            ];
            let is_caught = promises.into_iter().all(is_broken);
            is_caught.then_some(()).ok_or(format!("{breaches:?}"))
        })
        .await;
    };
    tokio::select! {
        () = people.work_until(&is_over) => unreachable!("nothing tells them to stop"),
        () = caught => {}
    }
}
