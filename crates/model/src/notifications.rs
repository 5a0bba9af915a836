//! Which notifications a receiver gets.

use crate::text::repo_matches;

/// An empty list takes everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// Patterns of `host/owner/repo`. One that starts with `!` excludes.
    pub repos: Vec<String>,
    pub stages: Vec<String>,
}

impl Route {
    /// `stage` is that of the event's project, or of its freeze. An event that is about the whole
    /// repository concerns every stage.
    pub fn takes(&self, repo: &str, has_project: bool, stage: Option<&str>) -> bool {
        let is_in_stages = match stage {
            Some(stage) => self.stages.iter().any(|wanted| wanted.eq_ignore_ascii_case(stage)),
            None => !has_project,
        };
        (self.repos.is_empty() || repo_matches(&self.repos, repo))
            && (self.stages.is_empty() || is_in_stages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_takes_its_stages_and_what_concerns_the_whole_repository() {
        let repos = vec!["git.test/pay/*".into(), "!git.test/pay/sandbox".into()];
        let route = Route { repos, stages: vec!["prod".into()] };
        assert!(route.takes("git.test/Pay/infra", true, Some("Prod")));
        assert!(route.takes("git.test/pay/infra", false, None));
        assert!(!route.takes("git.test/pay/infra", true, None));
        assert!(!route.takes("git.test/pay/infra", false, Some("dev")));
        assert!(!route.takes("git.test/pay/sandbox", true, Some("prod")));
        assert!(Route::default().takes("git.test/shop/infra", true, None));
    }
}
