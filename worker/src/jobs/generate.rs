//! The trees of a discovery, as the operator's hooks leave them.

use std::path::Path;

use sluice_config::{DirTree, config_files};
use sluice_model::forge::Sha;
use sluice_model::gates::RepoRules;
use sluice_model::run::{Refs, Source};
use tokio::task::block_in_place;

use crate::attempt::Attempt;
use crate::checkout::{Checkout, REPO};
use crate::setback::{Explain, Result};
use crate::step::Rights;
use crate::workflow::hooks::Occasion;

/// Gates come from such a tree, so nothing of the merge request may reach its hooks.
pub async fn of_branch(
    attempt: &Attempt,
    rules: &RepoRules,
    refs: &Refs,
    branch: &str,
    tip: &Sha,
) -> Result<DirTree> {
    attempt.log.line(&format!("sluice: running the hooks on {branch:?}"));
    let refs = Refs { head: tip.clone(), target_branch: branch.to_owned(), ..refs.clone() };
    let root = attempt.dir.path().join(format!("at-{tip}"));
    let checkout = Checkout::plain(root, attempt, &Source { refs, base: tip.clone() }, ".").await?;
    let mut occasion = Occasion::new(attempt, &checkout, Rights::Plan);
    let told = |name: &str| attempt.assignment.variables.get(name).map_or("", String::as_str);
    let own = [
        ("BASE_BRANCH_NAME", branch),
        ("HEAD_BRANCH_NAME", branch),
        ("HEAD_COMMIT", tip.as_str()),
        ("HEAD_REPO_NAME", told("BASE_REPO_NAME")),
        ("HEAD_REPO_OWNER", told("BASE_REPO_OWNER")),
    ];
    occasion.variables.extend(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
    occasion.run(&rules.hooks.before).await.explain(
        format!("A hook fails on `{branch}`, where it runs too, so that no merge request can write its own gates."),
        "Mend the hook, or merge a fix for what it finds there.",
    )?;
    tree_of(&checkout)
}

pub struct Generated {
    pub tree: DirTree,
    /// Whether the hooks have written anything but the config.
    pub leave_files: bool,
    /// What they have written in the repository.
    pub files: Vec<String>,
}

pub async fn of_merge(attempt: &Attempt, rules: &RepoRules, source: &Source) -> Result<Generated> {
    attempt.log.line("sluice: running the hooks on the merge");
    let checkout = Checkout::plain(attempt.dir.work(), attempt, source, ".").await?;
    Occasion::new(attempt, &checkout, Rights::Plan).run(&rules.hooks.before).await?;
    let mut written = block_in_place(|| checkout.new_files(&Path::new(REPO).join(".git")));
    let configs = config_files(rules.config_file.as_deref());
    written.retain(|path| !configs.iter().any(|config| *path == Path::new(REPO).join(config)));
    let files = written
        .iter()
        .filter_map(|path| Some(path.strip_prefix(REPO).ok()?.to_str()?.to_owned()))
        .collect();
    Ok(Generated { tree: tree_of(&checkout)?, leave_files: !written.is_empty(), files })
}

fn tree_of(checkout: &Checkout) -> Result<DirTree> {
    let root = checkout.root.join(REPO);
    // A hook may have put a link to anywhere in its place.
    if root.is_symlink() {
        return Err(std::io::Error::other("a hook has replaced the repository's directory").into());
    }
    Ok(block_in_place(|| DirTree::open(&root))?)
}
