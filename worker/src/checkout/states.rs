//! Writes the states that Sluice manages into a checkout, where the engine will find them.

use std::path::PathBuf;

use bytes::Bytes;
use sha2::{Digest, Sha256};
use sluice_model::project::Project;
use sluice_plan::Secrets;
use tokio::task::block_in_place;

use super::Checkout;
use crate::client::RunClient;
use crate::error::Result;

/// The managed states that a run was given.
#[derive(Default)]
pub struct StateCopies {
    pub own: Option<Bytes>,
    /// The outputs of the states that the project reads.
    pub upstream: Vec<Bytes>,
    pub paths: Vec<PathBuf>,
}

impl StateCopies {
    pub fn own_digest(&self) -> Option<String> {
        self.own.as_ref().map(|state| hex::encode(Sha256::digest(state)))
    }

    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for state in self.own.iter().chain(&self.upstream) {
            secrets.extend(block_in_place(|| Secrets::of_state(state)));
        }
        secrets
    }
}

/// Writes the project's managed state and the outputs of the states that it reads, replacing any
/// committed files at those paths.
pub async fn write_all(
    checkout: &Checkout,
    client: &RunClient,
    project: &Project,
) -> Result<StateCopies> {
    let mut copies = write_upstream_outputs(checkout, client, project).await?;
    if let Some(path) = checkout.managed_state_path(project) {
        copies.own = client.read_state().await?;
        copies.paths.push(checkout.replace(path, copies.own.as_deref())?);
    }
    Ok(copies)
}

/// Writes only the outputs of the managed states that the project reads.
pub async fn write_upstream_outputs(
    checkout: &Checkout,
    client: &RunClient,
    project: &Project,
) -> Result<StateCopies> {
    let mut copies = StateCopies::default();
    for read in &project.reads {
        let outputs = client.read_upstream_outputs(&read.state).await?;
        copies.paths.push(checkout.replace(checkout.repo.join(&read.path), outputs.as_deref())?);
        copies.upstream.extend(outputs);
    }
    Ok(copies)
}
