//! The language, with real OpenTofu as the judge. Run these with `scripts/test --workspace --test
//! language`.

mod configuration;
mod console;
mod diagnostics;
mod expressions;
mod files;
mod fuzz;
mod generator;
mod gzip;
mod limits;
mod oracle;

/// The rounds and the generator of a random test. `SLUICE_ROUNDS` makes the test longer, and
/// `SLUICE_SEED` picks other inputs.
fn seeded(rounds: usize) -> (usize, fastrand::Rng) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<usize>().unwrap());
    (
        setting("SLUICE_ROUNDS").unwrap_or(rounds),
        fastrand::Rng::with_seed(setting("SLUICE_SEED").unwrap_or(1) as u64),
    )
}
