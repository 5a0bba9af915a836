//! The resources of a state, as the search for resources knows them. None holds a sensitive value.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::address::{Address, steps};

/// A longer term is cut, and so is a longer search.
const TERM_BYTES: usize = 600;
/// How many endings of an address, or of a name, can be searched for.
const MAX_ENDINGS: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexedResource {
    pub address: String,
    pub id: Option<String>,
    /// The value of `name`, or of the attribute that the type has in its place.
    pub name: Option<String>,
    pub arn: Option<String>,
}

/// `text` as the index compares it.
pub fn term(text: &str) -> String {
    let mut term = text.trim().to_lowercase();
    term.truncate(term.floor_char_boundary(TERM_BYTES));
    term
}

impl IndexedResource {
    pub fn kind(&self) -> &str {
        Address::of(&self.address).kind
    }

    /// A search finds the resource if one of these starts with what was typed.
    pub fn terms(&self) -> BTreeSet<String> {
        let Address { whole, local, kind, .. } = Address::of(&self.address);
        let own_name = local.get(kind.len() + 1..);
        let modules = steps(whole).map(|step| step.name).skip(1).step_by(2).take(MAX_ENDINGS);
        let mut terms = vec![whole, local];
        terms.extend(own_name.into_iter().chain(modules));
        terms.extend(kind.split_once('_').map(|(_, without_provider)| without_provider));
        for id in [&self.id, &self.arn].into_iter().flatten() {
            terms.push(id);
            terms.extend(id.rsplit(['/', ':']).next());
        }
        if let Some(name) = &self.name {
            let later_words = name.match_indices(['-', '_', '/', '.', ' ']).map(|it| it.0 + 1);
            terms
                .extend([0].into_iter().chain(later_words).take(MAX_ENDINGS).map(|at| &name[at..]));
        }
        terms.into_iter().map(term).filter(|term| !term.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_found_by_the_start_of_each_name_that_it_has() {
        let resource = IndexedResource {
            address: "module.shop[\"eu.west\"].aws_s3_bucket.logs[0]".into(),
            id: Some("acme-Audit-logs".into()),
            name: Some("acme-Audit-logs".into()),
            arn: Some("arn:aws:s3:::acme-Audit-logs".into()),
        };
        let terms = resource.terms();
        let finds = |typed: &str| terms.iter().any(|known| known.starts_with(&term(typed)));
        for typed in [
            "module.shop",
            "shop",
            "aws_s3",
            "s3_bucket",
            "logs[0]",
            " AUDIT ",
            "arn:aws:s3:::acme",
        ] {
            assert!(finds(typed), "{typed}: {terms:?}");
        }
        assert!(!finds("udit") && !finds("west"));
    }
}
