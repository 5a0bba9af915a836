//! Taking runs back from workers that have vanished.

use std::time::Duration;

use sluice_model::run::LEASE;
use tokio::time::{Instant, sleep};

use crate::app::App;

pub async fn run(app: &App) {
    // While Sluice itself was away, no worker could renew its lease. Each gets time to do so.
    let mut in_touch_since = Instant::now();
    loop {
        let asked_at = Instant::now();
        let mut result = app.store.follow_schema().await;
        if result.is_ok() && in_touch_since.elapsed() > LEASE && asked_at.elapsed() < LEASE / 2 {
            result = app.store.reap().await.map(|lost| app.metrics.runs_lost(lost));
        }
        sleep(Duration::from_secs(1)).await;
        if result.is_err() || asked_at.elapsed() > LEASE / 2 {
            in_touch_since = Instant::now();
        }
    }
}
