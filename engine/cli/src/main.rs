//! The engine on its own, for its tests. Users run `sluice engine`.

fn main() -> std::process::ExitCode {
    sluice_engine::run(std::env::args_os().skip(1).collect())
}
