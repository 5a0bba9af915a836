//! Measures the release binary. Run `scripts/bench`.
//! `docs/internals/performance.md` has the methods.

mod applies;
mod checkouts;
mod crowd;
mod dashboard;
mod dry_runs;
mod fixture;
mod forge_calls;
mod main_loop;
mod many_projects;
mod queues;
mod slow_cloud;
mod webhooks;

use fixture::Fixture;
use sluice_test_forges::Flavor;

/// An argument picks one measurement by name.
#[tokio::main]
async fn main() {
    let only = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let wants = |name: &str| only.as_deref().is_none_or(|only| only == name);
    let fixture = Fixture::start(Flavor::Gitea).await;
    let mut is_met = true;
    if wants("main_loop") {
        is_met &= main_loop::run(&fixture).await;
    }
    if wants("many_projects") {
        is_met &= many_projects::run(&fixture).await;
    }
    if wants("twelve_applies") {
        is_met &= applies::twelve(&fixture).await;
    }
    if wants("many_applies") {
        is_met &= applies::many(&fixture).await;
    }
    if wants("checkouts") {
        checkouts::run(&fixture).await;
    }
    if wants("dry_runs") {
        is_met &= dry_runs::run(&fixture).await;
    }
    if wants("long_log") {
        is_met &= dashboard::long_log(&fixture).await;
    }
    if wants("large_plan") {
        is_met &= dashboard::large_plan(&fixture).await;
    }
    if wants("search") {
        is_met &= dashboard::search(&fixture).await;
    }
    if wants("lists") {
        is_met &= dashboard::lists(&fixture).await;
    }
    drop(fixture);
    if wants("slow_cloud") {
        is_met &= slow_cloud::run(slow_cloud::SMALL).await;
    }
    if wants("slow_cloud_large") {
        is_met &= slow_cloud::run(slow_cloud::LARGE).await;
    }
    // The remaining benchmarks make more calls than a Gitea on the same machine would leave room
    // for.
    if wants("webhooks") {
        is_met &= queues::webhooks(&mut Fixture::start(Flavor::Gitlab).await).await;
    }
    if wants("claims") {
        is_met &= queues::claims(&Fixture::start(Flavor::Gitlab).await).await;
    }
    if wants("crowd") {
        is_met &= crowd::run(&mut Fixture::start(Flavor::Gitlab).await).await;
    }
    if wants("forge_calls") {
        is_met &= forge_calls::run().await;
    }
    assert!(is_met, "a target is missed");
}
