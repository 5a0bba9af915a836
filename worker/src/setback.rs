//! Whatever ends a job early, as the outcome that it leads to.

use sluice_model::discovery::Problem;
use sluice_model::run::{Failure, Outcome};

use crate::client::Refusal;

pub struct Setback(pub Box<Outcome>);

pub type Result<T> = std::result::Result<T, Setback>;

impl Setback {
    /// Any other end stays a setback.
    pub fn into_failure(self) -> Result<Failure> {
        match *self.0 {
            Outcome::Failed(failure) => Ok(failure),
            other => Err(other.into()),
        }
    }
}

impl From<Outcome> for Setback {
    fn from(outcome: Outcome) -> Self {
        Self(Box::new(outcome))
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Outcome::Failed(failure).into()
    }
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Failure::from(problem).into()
    }
}

impl From<std::io::Error> for Setback {
    fn from(error: std::io::Error) -> Self {
        let fix =
            "Try again. If it fails again, have the operator look at the worker's disk and log.";
        Problem::new(format!("The worker could not do its part: {error}"), fix).into()
    }
}

impl From<Refusal> for Setback {
    fn from(Refusal(why): Refusal) -> Self {
        Problem::new(format!("The server refused the worker: {why}"), "Plan again.").into()
    }
}

impl From<sluice_toolchain::Error> for Setback {
    fn from(error: sluice_toolchain::Error) -> Self {
        match error {
            sluice_toolchain::Error::Problem(problem) => problem.into(),
            sluice_toolchain::Error::Unavailable(why) => {
                Problem::new(why, "Try again, or have the operator install it on the workers.")
                    .into()
            }
        }
    }
}

impl From<sluice_plan::Error> for Setback {
    fn from(error: sluice_plan::Error) -> Self {
        Problem::new(format!("The plan cannot be shown: {error}"), "Plan again once that is done.")
            .into()
    }
}

pub trait Explain {
    /// Says what a failure means, ahead of its details.
    fn explain(self, message: impl Into<String>, fix: impl Into<String>) -> Self;
}

impl<T> Explain for Result<T> {
    fn explain(mut self, message: impl Into<String>, fix: impl Into<String>) -> Self {
        if let Err(Setback(outcome)) = &mut self
            && let Outcome::Failed(failure) = &mut **outcome
        {
            failure.problems.insert(0, Problem::new(message, fix));
        }
        self
    }
}

/// Runs file work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
}
