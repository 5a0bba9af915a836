//! Stores the webhooks that arrive together in one statement, and so with one wait for the disk.

use std::time::Duration;

use sluice_store::{Result, Store, Webhook};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

const AT_ONCE: usize = 64;
/// One connection that has gone silent must not hold up every webhook.
const PATIENCE: Duration = Duration::from_secs(5);

/// Told whether it was stored.
type Waiting = (Webhook, oneshot::Sender<bool>);

pub struct Intake {
    store: Store,
    waiting: mpsc::Sender<Waiting>,
}

impl Intake {
    pub fn start(store: Store) -> Self {
        let (waiting, arrivals) = mpsc::channel(AT_ONCE);
        tokio::spawn(store_together(store.clone(), arrivals));
        Self { store, waiting }
    }

    /// Returns once it is on disk.
    pub async fn store(&self, webhook: Webhook) -> Result<()> {
        let (tell, is_stored) = oneshot::channel();
        _ = self.waiting.send((webhook.clone(), tell)).await;
        // Its merge request is new, or one of the others has failed the statement.
        if is_stored.await != Ok(true) {
            self.store.receive_first_webhook(webhook).await?;
        }
        Ok(())
    }
}

async fn store_together(store: Store, mut arrivals: mpsc::Receiver<Waiting>) {
    let mut batch = Vec::new();
    while arrivals.recv_many(&mut batch, AT_ONCE).await > 0 {
        let (webhooks, waiting): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let stored = timeout(PATIENCE, store.receive_webhooks(&webhooks)).await;
        let stored = stored.ok().and_then(Result::ok).unwrap_or_default();
        waiting.into_iter().zip(stored).for_each(|(tell, is_stored)| _ = tell.send(is_stored));
    }
}
