//! Builds the trees for a discovery, with the files that hooks and Terragrunt's stacks generate.

use sluice_config::{DirTree, Tree, config_files, remote_stacks};
use sluice_model::forge::Sha;
use sluice_model::rules::RepoRules;
use sluice_model::run::{CredentialScope, Refs, Source};
use tokio::task::block_in_place;

use crate::attempt::Attempt;
use crate::checkout::{Checkout, REPO, code};
use crate::error::{Explain, Result};
use crate::workflow::hooks::HookContext;
use crate::workflow::stacks::{self, Credentials};

/// Lists the stacks to generate. A stack file can run programs, so there are none if plans have to
/// wait for a review.
fn stacks_to_generate(rules: &RepoRules, tree: &dyn Tree) -> Vec<String> {
    if !rules.plan_requirements.is_empty() {
        return Vec::new();
    }
    block_in_place(|| remote_stacks(tree)).into_iter().collect()
}

/// Whether files must be generated before the projects in `tree` can be found.
pub fn is_needed(rules: &RepoRules, tree: &dyn Tree) -> bool {
    rules.hooks.run_before_plans() || !stacks_to_generate(rules, tree).is_empty()
}

/// Generates the files of a branch. The rules are read from this tree, so nothing of the merge
/// request may reach its hooks.
pub async fn of_branch(
    attempt: &Attempt,
    rules: &RepoRules,
    refs: &Refs,
    branch: &str,
    tip: &Sha,
) -> Result<DirTree> {
    attempt.log.line(&format!("sluice: generating the files of {branch:?}"));
    let refs = Refs { head: tip.clone(), target_branch: branch.to_owned(), ..refs.clone() };
    let root = attempt.dir.path().join(format!("at-{tip}"));
    let checkout =
        code::check_out(root, attempt, &Source { refs, base: tip.clone() }, None).await?;
    let mut context = HookContext::new(attempt, &checkout, CredentialScope::Plan);
    let variable = |name: &str| attempt.assignment.variables.get(name).map_or("", String::as_str);
    let own = [
        ("BASE_BRANCH_NAME", branch),
        ("HEAD_BRANCH_NAME", branch),
        ("HEAD_COMMIT", tip.as_str()),
        ("HEAD_REPO_NAME", variable("BASE_REPO_NAME")),
        ("HEAD_REPO_OWNER", variable("BASE_REPO_OWNER")),
    ];
    context.variables.extend(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
    context.run(&rules.hooks.before).await.explain(
        format!("A hook fails on `{branch}`, where it runs too, so that no merge request can write its own rules."),
        "Fix the hook, or merge a fix for what it finds there.",
    )?;
    tree_of(attempt, rules, &checkout).await
}

pub struct Generated {
    pub tree: DirTree,
    /// Whether the hooks have written anything but the config.
    pub rerun_per_project: bool,
    /// The files that the hooks have written in the repository.
    pub files: Vec<String>,
}

pub async fn of_merge(attempt: &Attempt, rules: &RepoRules, source: &Source) -> Result<Generated> {
    attempt.log.line("sluice: generating the files of the merge");
    let checkout = code::check_out(attempt.dir.work(), attempt, source, None).await?;
    HookContext::new(attempt, &checkout, CredentialScope::Plan).run(&rules.hooks.before).await?;
    let mut written = block_in_place(|| checkout.new_files(&checkout.repo.join(".git")));
    let configs = config_files(rules.config_file.as_deref());
    written.retain(|path| !configs.iter().any(|config| *path == checkout.repo.join(config)));
    let files = written
        .iter()
        .filter_map(|path| Some(path.strip_prefix(&checkout.repo).ok()?.to_str()?.to_owned()))
        .collect();
    Ok(Generated {
        tree: tree_of(attempt, rules, &checkout).await?,
        rerun_per_project: !written.is_empty(),
        files,
    })
}

async fn tree_of(attempt: &Attempt, rules: &RepoRules, checkout: &Checkout) -> Result<DirTree> {
    let tree = read(checkout)?;
    let dirs = stacks_to_generate(rules, &tree);
    for dir in &dirs {
        // A failure is only logged. Discovery then plans each unit that it cannot see, and refuses
        // a stack that it cannot see.
        if let Err(error) = stacks::generate(attempt, checkout, dir, Credentials::None).await {
            for problem in error.into_failure()?.problems {
                attempt.log.line(&format!("sluice: {}", problem.message));
            }
        }
    }
    if dirs.is_empty() { Ok(tree) } else { read(checkout) }
}

fn read(checkout: &Checkout) -> Result<DirTree> {
    let root = checkout.repo_path();
    // A script may have replaced the directory with a link to anywhere.
    if root.is_symlink() || checkout.root.join(REPO).is_symlink() {
        return Err(
            std::io::Error::other("a script has replaced the repository's directory").into()
        );
    }
    Ok(block_in_place(|| DirTree::open(&root))?)
}
