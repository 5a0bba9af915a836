//! `notifications` in `repos.yaml`: further receivers, each for some repositories and stages.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;
use sluice_model::notifications::{NoticeKind, Route};

use super::yaml::{At, ProblemReport};

/// The receivers that the server's own settings make have these names.
const RESERVED: [&str; 2] = ["slack", "webhook"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Receiver")]
pub struct ReceiverEntry {
    /// A name for the receiver. Its notifications wait under that name while it is down.
    name: At<String>,
    /// The server's environment variable that holds the URL.
    url_env: At<String>,
    /// The variable that holds the signing secret. With it, events are signed JSON, and without it
    /// Slack messages.
    secret_env: Option<At<String>>,
    /// host/owner/repo patterns, in which * matches anything and a first ! excludes. Default: all.
    repos: Option<Vec<At<String>>>,
    /// The stages whose events it gets. Default: all.
    stages: Option<Vec<String>>,
    /// The events that it gets. Default: those of SLUICE_NOTIFY_EVENTS.
    events: Option<Vec<At<String>>>,
}

/// URLs and secrets stay out of the file, which only names their variables.
#[derive(Clone, Debug)]
pub struct Receiver {
    pub name: String,
    pub url_env: String,
    pub secret_env: Option<String>,
    pub events: Option<Vec<NoticeKind>>,
    pub route: Route,
}

pub fn receivers(entries: Vec<ReceiverEntry>, report: &mut ProblemReport) -> Vec<Receiver> {
    let mut names = HashSet::from(RESERVED.map(str::to_owned));
    let read = |ReceiverEntry { name, url_env, secret_env, repos, stages, events }| {
        report.check_name("receiver", &name);
        if !names.insert(name.value.clone()) {
            report.add(name.line, format!("the name {:?} is taken", name.value), "Choose another.");
        }
        for variable in secret_env.iter().chain([&url_env]) {
            let is_name = variable.value.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            // The value is not quoted, since it may be the secret itself.
            if !is_name || variable.value.is_empty() {
                let fix = "Put the value in the server's environment, and name that variable here.";
                report.add(variable.line, "this is not the name of a variable", fix);
            }
        }
        let excludes_only =
            repos.as_ref().is_some_and(|all| all.iter().all(|it| it.value.starts_with('!')));
        if excludes_only
            || stages.as_ref().is_some_and(Vec::is_empty)
            || events.as_ref().is_some_and(Vec::is_empty)
        {
            let fix = "Name what it should get, or leave the key out for all.";
            report.add(name.line, format!("the receiver {:?} would get nothing", name.value), fix);
        }
        for pattern in repos.iter().flatten() {
            if pattern.value.contains("://")
                || (!pattern.value.contains('*') && pattern.value.split('/').count() < 3)
            {
                let fix = "Write host/owner/repo with no scheme, or a pattern with *.";
                report.add(
                    pattern.line,
                    format!("{:?} can match no repository", pattern.value),
                    fix,
                );
            }
        }
        let repos = repos.into_iter().flatten().map(|pattern| pattern.value).collect();
        let event = |At { value, line }: At<String>| {
            let refuse = |why| report.add(line, format!("this is no event: {why}"), "Correct it.");
            NoticeKind::parse(&value).map_err(refuse).ok()
        };
        let events = events.map(|names| names.into_iter().filter_map(event).collect());
        Receiver {
            name: name.value,
            url_env: url_env.value,
            secret_env: secret_env.map(|variable| variable.value),
            events,
            route: Route { repos, stages: stages.unwrap_or_default() },
        }
    };
    entries.into_iter().map(read).collect()
}
