//! Choosing the projects of a merge request, for 300 and for 3,000 projects and changed files.

use std::collections::BTreeMap;
use std::io;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use sluice_config::{ChangedFiles, Entry, EntryKind, Tree, Trees, discover};
use sluice_model::discovery::DiscoveryRequest;
use sluice_model::gates::RepoRules;

const TARGET: f64 = 15.0;
const ROUNDS: usize = 9;

struct Files(BTreeMap<String, String>, Vec<Entry>);

impl Tree for Files {
    fn entries(&self) -> &[Entry] {
        &self.1
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        Ok(self.0.get(path).ok_or(io::ErrorKind::NotFound)?.clone().into_bytes())
    }
}

/// Each project is declared with patterns of its own, some of which reach outside its directory.
fn repository(projects: usize, value: &str) -> Files {
    let (mut files, mut config) = (BTreeMap::new(), "version: 3\nprojects:\n".to_owned());
    for n in 0..projects {
        let patterns =
            format!("['**/*.tf*', '../../shared/{n}/**', '../../modules/**/*.tf', '!README.md']");
        config +=
            &format!("- {{name: p{n}, dir: live/p{n}, autoplan: {{when_modified: {patterns}}}}}\n");
        let backend = format!("backend \"s3\" {{\nbucket = \"b\"\nkey = \"p{n}\"\n}}");
        let code = format!(
            "terraform {{\n{backend}\n}}\nresource \"terraform_data\" \"a\" {{\ninput = \"{value}\"\n}}\n"
        );
        files.insert(format!("live/p{n}/main.tf"), code);
    }
    files.insert("atlantis.yaml".to_owned(), config);
    let entry = |(path, text): (&String, &String)| Entry {
        path: path.clone(),
        kind: EntryKind::File,
        size: text.len() as u64,
    };
    let entries = files.iter().map(entry).collect();
    Files(files, entries)
}

fn median_time(projects: usize) -> Duration {
    let (target, merged) = (repository(projects, "old"), repository(projects, "new"));
    let by_merge_request = (0..projects).map(|n| format!("live/p{n}/main.tf")).collect();
    let changed = ChangedFiles { by_merge_request, ..ChangedFiles::default() };
    let request = DiscoveryRequest::new(uuid::Uuid::nil(), RepoRules::default());
    let once = |_| {
        let (trees, started) =
            (Trees { merged: &merged, target: &target, default: &target }, Instant::now());
        let found = discover(&request, &trees, &changed).map(|it| it.found.len());
        assert_eq!(found, Ok(projects));
        started.elapsed()
    };
    let mut times = Vec::from_iter((0..ROUNDS).map(once));
    times.sort();
    times[ROUNDS / 2]
}

fn main() -> ExitCode {
    let (few, many) = (median_time(300), median_time(3_000));
    let ratio = many.as_secs_f64() / few.as_secs_f64();
    println!(
        "selection: {few:.1?} for 300, {many:.1?} for 3,000: {ratio:.1} times (target: at most {TARGET})"
    );
    if ratio <= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
