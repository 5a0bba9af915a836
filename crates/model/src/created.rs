//! The resources that an apply has created, for when its state never arrives.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::progress::{ProgressNote, Step};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Created {
    pub address: String,
    /// False if the engine had only started to create it.
    pub is_complete: bool,
    /// The resource's id, masked with the secrets that were known before the apply.
    pub id: Option<String>,
    /// Whether the apply also creates secrets. The id could then hold one, so only admins may see
    /// it.
    pub is_id_private: bool,
}

impl Created {
    /// What the last of an apply's notes says about the creation of each address.
    pub fn latest(notes: Vec<ProgressNote>) -> Vec<Self> {
        let creations = notes.into_iter().filter(|note| note.step() == Step::Create);
        let created =
            creations.map(|ProgressNote { address, is_complete, id, is_id_private, .. }| {
                (address.clone(), Self { address, is_complete, id, is_id_private })
            });
        BTreeMap::from_iter(created).into_values().collect()
    }

    pub fn public_id(&self) -> Option<&str> {
        self.id.as_deref().filter(|_| !self.is_id_private)
    }
}
