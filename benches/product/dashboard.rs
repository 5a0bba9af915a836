//! List pages with ten thousand runs and with a million, a run with a log of 50 MB, a plan of 5,000
//! changes, and a search among a million resources.

use std::time::Instant;

use sluice_test_forges::{WRITER, write};

use crate::fixture::{ADMIN_TOKEN, Fixture, Times};

const ROUNDS: usize = 31;
const PAGES: [&str; 14] = [
    "",
    "runs",
    "runs?status=failed",
    "runs?status=interrupted",
    "runs?kind=apply&status=failed",
    "runs?repo=fleet/repo-7",
    "runs?project=project-7",
    "runs?merge_request=7",
    "runs?cursor=00000000-0000-7000-8000-000000001388",
    "locks",
    "projects?repo=fleet/repo-7",
    "production",
    "workers",
    "audit",
];

/// Twenty repositories of fifty projects, with two hundred locks once there are merge requests.
const FLEET: &str = "
    create function numbered(n bigint) returns uuid language sql immutable
        return ('00000000-0000-7000-8000-' || lpad(to_hex(n), 12, '0'))::uuid;
    insert into repos (id, forge, host, forge_id, path, next_poll_at)
        select numbered(n), 'gitlab', 'fleet.test', n, 'fleet/repo-' || n, 'infinity' from generate_series(0, 19) n;
    insert into states (id, key) select numbered(n), 'state ' || n from generate_series(0, 999) n;
    insert into projects (id, repo_id, name, name_digest, dir, workspace, on_default_branch)
        select numbered(n), numbered(n % 20), 'project-' || n / 20, sha256(n::text::bytea), 'dir', 'default', true
        from generate_series(0, 999) n";

/// Runs from `$1` up to `$2`: ten to a merge request, one in 53 failed, and an audit entry for each
/// tenth.
const GROW: &str = "
    with mrs as (
        insert into merge_requests (id, repo_id, number, title, url, author)
        select numbered(n), numbered(n % 20), n / 20 + 1, 'Change ' || n, 'https://fleet.test', 'writer'
        from generate_series($1 / 10, $2 / 10 - 1) n
    ), entries as (
        insert into audit (id, actor, action, repo_id, mr_id, detail)
        select numbered(n), 'writer', 'apply', numbered(n % 20), numbered(n), '' from generate_series($1 / 10, $2 / 10 - 1) n
    ), held as (
        insert into locks select numbered(n), numbered(n), numbered(n), 'project-' || n / 20, false, false
        from generate_series($1, 199) n
    )
    insert into runs (id, repo_id, mr_id, project, kind, status, commit, pool, priority, started_at, finished_at, changes)
    select numbered(n), numbered(n / 10 % 20), numbered(n / 10), 'project-' || n % 49,
        case when n % 3 = 0 then 'apply' else 'plan' end, case when n % 53 = 0 then 'failed' else 'succeeded' end,
        md5(n::text), 'default', 0, now(), now(), '{\"add\": 1, \"change\": 0, \"destroy\": 0}'
    from generate_series($1, $2 - 1) n";

/// Resources from `$1` up to `$2`, spread over the thousand projects, each with six terms.
const GROW_RESOURCES: &str = "
    with indexed as (
        insert into indexed_states select numbered(n), numbered(n), now() from generate_series($1, 999) n
    ), added as (
        insert into resources (state_id, address, object_id, name)
        select numbered(n % 1000), 'module.shop.aws_instance.web[' || n || ']', 'i-' || md5(n::text), 'web-' || n
        from generate_series($1, $2 - 1) n returning *
    )
    insert into resource_terms
    select p.repo_id, unnest(array[address, substr(address, 13), substr(address, 26), 'shop', object_id, a.name]), a.id
    from added a join projects p on p.id = a.state_id";

/// One id, one name, a type that every resource has, and a text that none has.
const SEARCHES: [&str; 4] = ["i-8f14e45fceea", "web[7777]", "aws_instance", "nowhere"];

/// The times, and the size of the answer.
async fn fetch(fixture: &Fixture, path: &str, rounds: usize) -> (Times, usize) {
    let (http, mut times, mut size) = (reqwest::Client::new(), Times::default(), 0);
    for _ in 0..rounds {
        let started = Instant::now();
        let answer =
            http.get(format!("{}/{path}", fixture.url)).bearer_auth(ADMIN_TOKEN).send().await;
        size = answer.unwrap().error_for_status().unwrap().bytes().await.unwrap().len();
        times.add(started.elapsed());
    }
    (times, size)
}

/// Fetches `pages` with 10,000 rows of `grow` and with a million, and prints the times.
async fn at_both_sizes(fixture: &Fixture, grow: &'static str, pages: &[String]) -> bool {
    let has_fleet = sqlx::query_scalar("select to_regproc('numbered') is not null");
    if !has_fleet.fetch_one(&fixture.db).await.unwrap_or(false) {
        sqlx::raw_sql(FLEET).execute(&fixture.db).await.unwrap();
    }
    let mut medians = Vec::new();
    for (from, to) in [(0, 10_000), (10_000, 1_000_000)] {
        sqlx::query(grow).bind::<i64>(from).bind::<i64>(to).execute(&fixture.db).await.unwrap();
        for statement in ["vacuum analyze", "checkpoint"] {
            sqlx::raw_sql(statement).execute(&fixture.db).await.unwrap();
        }
        for page in pages {
            medians.push(fetch(fixture, page, ROUNDS).await.0.median() * 1e3);
        }
    }
    let (few, many) = medians.split_at(pages.len());
    for (page, (few, many)) in pages.iter().zip(few.iter().zip(many)) {
        println!("  /{page:<50} {few:5.1} ms {many:5.1} ms  {:.2}", many / few);
    }
    few.iter().zip(many).all(|(few, many)| many / few <= 2.0)
}

pub async fn lists(fixture: &Fixture) -> bool {
    println!("List pages with 10,000 and with 1,000,000 runs (target: a ratio of at most 2)");
    at_both_sizes(fixture, GROW, &PAGES.map(str::to_owned)).await
}

pub async fn search(fixture: &Fixture) -> bool {
    println!("A search among 10,000 and among 1,000,000 resources (target: a ratio of at most 2)");
    at_both_sizes(fixture, GROW_RESOURCES, &SEARCHES.map(|text| format!("resources?q={text}")))
        .await
}

/// No two changes are alike, so the page can group none.
pub async fn large_plan(fixture: &Fixture) -> bool {
    let code = |count: u32| {
        format!(
            "resource \"terraform_data\" \"a\" {{\n  count = {count}\n  input = \"host-${{count.index}}\"\n}}\n"
        )
    };
    let config = "projects: [{dir: small, engine: embedded}, {dir: large, engine: embedded}]";
    let repo = fixture.forge.create_repo("large-plan", &[("README.md", "")]).await;
    repo.set_webhook(Some(&fixture.webhook_url())).await;
    let files = [
        write("small/main.tf", code(50)),
        write("large/main.tf", code(5_000)),
        write("sluice.yaml", config),
    ];
    let head = repo.push("plan", &files).await;
    repo.open("plan").await;
    fixture.wait_for_plans(&head, 2).await;
    let plans = "select id from runs where commit = $1 and kind = 'plan' order by project desc";
    let runs: Vec<uuid::Uuid> =
        sqlx::query_scalar(plans).bind(&head).fetch_all(&fixture.db).await.unwrap();
    let (small, small_size) = fetch(fixture, &format!("runs/{}", runs[0]), ROUNDS).await;
    let (large, large_size) = fetch(fixture, &format!("runs/{}", runs[1]), ROUNDS).await;
    let ratio = large.median() / small.median();
    println!(
        "A plan's page (target: a ratio of at most 3)\n  50 changes {small}, {small_size} bytes\n  \
         5,000 changes {large}, {large_size} bytes\n  ratio {ratio:.2}"
    );
    ratio <= 3.0
}

pub async fn long_log(fixture: &Fixture) -> bool {
    let code = "resource \"terraform_data\" \"a\" {\n  provisioner \"local-exec\" {\n    command = \
        \"seq -f '%0200g' 225000\"\n  }\n}\n";
    let repo = fixture.forge.create_repo("long-log", &[("README.md", "")]).await;
    repo.set_webhook(Some(&format!("{}/events/gitea", fixture.url))).await;
    let head = repo.push("log", &[write("main.tf", code)]).await;
    let mr = repo.open("log").await;
    fixture.wait_for_plans(&head, 1).await;
    mr.comment(WRITER, "apply").await;
    let ended =
        "select id from runs where commit = $1 and kind = 'apply' and finished_at is not null";
    let run: uuid::Uuid = loop {
        match sqlx::query_scalar(ended).bind(&head).fetch_optional(&fixture.db).await.unwrap() {
            Some(run) => break run,
            None => tokio::time::sleep(std::time::Duration::from_millis(500)).await,
        }
    };
    fixture.forget_peak_memory();
    let before = fixture.server_mb("VmRSS");
    let (page, _) = fetch(fixture, &format!("runs/{run}"), ROUNDS).await;
    let (search, _) = fetch(fixture, &format!("runs/{run}?q=nowhere"), 5).await;
    let (download, size) = fetch(fixture, &format!("runs/{run}/log"), 5).await;
    let growth = fixture.server_mb("VmHWM") - before;
    println!(
        "A log of {:.1} MB\n  its page {page}\n  a search of all of it {search}\n  its download \
         {download}",
        size as f64 / 1e6
    );
    println!("  the server's peak memory grows by {growth:.1} MB");
    size >= 50_000_000 && page.median() < 0.1 && growth < 25.0
}
