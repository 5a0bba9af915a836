//! The engine's commands, against real providers and in turn with OpenTofu.

mod aws;
mod backends;
mod clouds;
mod commands;
mod comparison;
mod ephemeral;
mod faults;
mod formatting;
mod generator;
mod inspecting;
mod installing;
mod lab;
mod machine_output;
mod outages;
mod pair;
mod provider_commands;
mod provider_instances;
mod refresh;
mod scenarios;
mod schema_generator;
mod server;
mod services;
#[path = "../../../install/tests/support/signer.rs"]
#[expect(dead_code, reason = "the installer's own tests use the rest")]
mod signer;
mod typing;
mod workdir;

use libtest_mimic::{Arguments, Trial};

/// Registers the given functions of a module as tests.
#[macro_export]
macro_rules! trials {
    ($($test:ident),+ $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("engine::");
            vec![$($crate::trial(format!("{module}::{}", stringify!($test)), $test)),+]
        }
    };
}

fn trial(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

fn main() {
    if std::env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_some() {
        return lab::serve();
    }
    if std::env::var_os(typing::PLAN_TEXT).is_some() {
        return typing::run_engine();
    }
    let mut arguments = Arguments::from_args();
    arguments.test_threads = arguments
        .test_threads
        .or(std::env::var("RUST_TEST_THREADS").ok().and_then(|threads| threads.parse().ok()));
    let all = [
        aws::trials(),
        backends::trials(),
        clouds::trials(),
        faults::trials(),
        machine_output::trials(),
        outages::trials(),
        installing::trials(),
        commands::trials(),
        ephemeral::trials(),
        formatting::trials(),
        inspecting::trials(),
        provider_commands::trials(),
        provider_instances::trials(),
        typing::trials(),
        generator::trials(),
        schema_generator::trials(),
        refresh::trials(),
        scenarios::trials(),
    ];
    libtest_mimic::run(&arguments, all.into_iter().flatten().collect()).exit();
}
