//! Telling states apart, and backing one up before it is written.

use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use sluice_model::discovery::Problem;
use sluice_plan::Snapshot;
use tokio::task::block_in_place;

use super::bench::Bench;
use crate::setback::{Explain, Result};

/// Tells one engine's states apart, whatever their serials. The engines print some other fields in
/// a new order each time.
pub fn content_digest(state: &Snapshot) -> String {
    #[derive(Default, Deserialize)]
    #[serde(bound(deserialize = "'de: 'a"))]
    struct Content<'a> {
        outputs: Option<&'a RawValue>,
        resources: Option<&'a RawValue>,
        modules: Option<&'a RawValue>,
    }
    block_in_place(|| {
        let Content { outputs, resources, modules } =
            serde_json::from_slice(state.bytes()).unwrap_or_default();
        let parts = [outputs, resources, modules].map(|part| part.map_or("-", RawValue::get));
        let hasher = Sha256::new_with_prefix(state.lineage());
        hex::encode(parts.iter().fold(hasher, Sha256::chain_update).finalize())
    })
}

/// Stores `state` with the run, and proves what the server gives back.
pub async fn back_up(bench: &mut Bench<'_>, state: &Snapshot) -> Result<()> {
    let attempt = bench.driver.attempt;
    attempt.client.write_backup(state.bytes().to_vec().into()).await?;
    prove_backup(bench, attempt.client.read_backup().await.map_err(Into::into), state).await?;
    attempt.log.line("sluice: the state is backed up, and the backup restores");
    Ok(())
}

/// Has the engine restore `backup` into its copy, and compares the result with `state`.
pub async fn prove_backup(
    bench: &mut Bench<'_>,
    backup: Result<Vec<u8>>,
    state: &Snapshot,
) -> Result<()> {
    let restored = async {
        let backup = bench.learn(backup?)?;
        if !block_in_place(|| backup.has_same_content(state)) {
            return Err(Problem::new("It is not the state that was read.", "Try again.").into());
        }
        bench.load(&backup).await?;
        let restored = bench.pull().await?;
        bench.compare(state, &restored, "Once restored")
    };
    restored.await.explain(
        "The backup does not restore, so a change to the state could not be undone.",
        "Plan again. If this fails again, have the operator look at the log.",
    )
}
