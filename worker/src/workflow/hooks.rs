//! The operator's scripts before and after a command. They run in the repository's root.

use std::time::Instant;

use sluice_model::workflow::{Hook, Output};
use sluice_plan::Secrets;

use super::script::{self, Ended};
use super::variables::escaped;
use crate::attempt::Attempt;
use crate::checkout::{Checkout, REPO};
use crate::driver::Driver;
use crate::environment::Variables;
use crate::setback::{Result, Setback};
use crate::step::Rights;
use crate::transcript::Stdout;

/// Where and for what hooks are run.
pub struct Occasion<'a> {
    pub attempt: &'a Attempt,
    pub checkout: &'a Checkout,
    /// Which also tell the command.
    pub rights: Rights,
    /// These replace what the server has told of the merge request.
    pub variables: Variables,
    pub secrets: Secrets,
}

impl<'a> Occasion<'a> {
    pub fn new(attempt: &'a Attempt, checkout: &'a Checkout, rights: Rights) -> Self {
        let project = attempt.assignment.task.project().map_or("", |on| on.project.given_name());
        let variables = [("PROJECT_NAME", project), ("COMMENT_ARGS", "")];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Self { attempt, checkout, rights, variables, secrets: Secrets::default() }
    }

    /// Those of `hooks` that are for its command, up to the first that fails.
    pub async fn run(mut self, hooks: &[Hook]) -> Result<()> {
        let Self { attempt, checkout, rights, .. } = self;
        let command = if rights == Rights::Apply { "apply" } else { "plan" };
        let (started, dir) = (Instant::now(), checkout.root.join(REPO));
        let (mut env, secrets) = attempt.environment(&checkout.root, rights);
        self.secrets.extend(secrets);
        env.extend(attempt.assignment.variables.clone().into_iter().chain(self.variables));
        env.extend(attempt.module_access());
        let own = [
            ("PATH", script::search_path(None, &env["PATH"], attempt)),
            ("DIR", dir.display().to_string()),
            ("COMMAND_NAME", command.to_owned()),
            ("OUTPUT_STATUS_FILE", checkout.root.join("hook-status").display().to_string()),
        ];
        env.extend(own.map(|(name, value)| (name.to_owned(), value)));
        for hook in hooks.iter().filter(|hook| hook.is_for(command)) {
            let mut step = attempt.confined_to(&checkout.root, rights, started.elapsed());
            script::fill_in(&mut step, &hook.script, attempt);
            (step.env, step.dir) = (env.clone(), dir.clone());
            // The operator's command may hold a secret, and its description does not.
            let name = hook.description.as_deref().unwrap_or(&hook.script.command);
            let name = self.secrets.masker().mask(name).into_owned();
            attempt.log.line(&format!("sluice: the hook {name}"));
            let ran = attempt.run_step(&step, &attempt.stop, Stdout::Held).await?;
            Ended::of(ran, &Output::default(), &self.secrets)?
                .check("The hook", &name, attempt, rights)?;
        }
        Ok(())
    }
}

/// What is done is done, so a failure here is only logged.
pub async fn run_after(driver: &Driver<'_>, args: &[String], has_errors: bool) {
    let mut occasion = Occasion::new(driver.attempt, driver.checkout, driver.rights);
    occasion.secrets = driver.secrets.clone();
    occasion.variables.insert("COMMENT_ARGS".to_owned(), escaped(args));
    occasion.variables.insert("COMMAND_HAS_ERRORS".to_owned(), has_errors.to_string());
    if let Err(Setback(outcome)) = occasion.run(&driver.project.customs.hooks.after).await {
        let problems = outcome.failure().into_iter().flat_map(|it| &it.problems);
        problems
            .for_each(|problem| driver.attempt.log.line(&format!("sluice: {}", problem.message)));
    }
}
