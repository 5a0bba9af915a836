//! The toolchain against real engines, a loopback release server and a loopback registry.
//!
//! This binary is also the sandbox's shim.

mod engines;
mod harness;
mod providers;
#[path = "../../../../engine/install/tests/support/signer.rs"]
mod signer;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use sluice_model::engine::Engine;

macro_rules! for_each_engine {
    ($($test:path),* $(,)?) => {
        Engine::PUBLISHED.into_iter().flat_map(|engine| [$(
            Trial::test(format!("{}::{}", stringify!($test), engine.as_str()), move || {
                let runtime = tokio::runtime::Runtime::new()?;
                // Spawned, which also proves that the toolchain's futures are `Send`.
                Ok(runtime.block_on(runtime.spawn($test(engine)))?)
            })
        ),*]).collect()
    };
}

fn main() -> ExitCode {
    if std::env::args().nth(1).as_deref() == Some("as-shim") {
        return sluice_sandbox::supervise();
    }
    let trials = for_each_engine![
        engines::installed_engines_are_found_by_any_usual_name,
        engines::the_inspector_is_an_installed_engine_that_fits,
        engines::workers_that_share_a_cache_download_once,
        engines::a_download_that_fails_a_check_installs_nothing,
        engines::a_missing_release_is_the_users_problem,
        providers::parallel_runs_share_one_download_and_then_need_no_network,
        providers::a_lock_file_from_another_platform_uses_the_cache,
        providers::hashes_that_do_not_vouch_for_the_cache_are_left_to_the_engine,
        providers::another_worker_applies_from_links,
        providers::a_badly_signed_provider_is_not_cached,
        providers::a_mirror_is_the_only_source_packed_or_not,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
