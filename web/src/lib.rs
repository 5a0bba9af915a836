//! The dashboard. Each page works without JavaScript; `assets/app.js` only keeps it current.

mod assets;
mod cookies;
mod display;
mod graph;
mod layout;
mod links;
mod listing;
mod log;
mod markdown;
mod pages;
mod prose;
mod visit;

use sluice_server::{HttpError, Routes};

pub fn routes() -> Routes {
    let pages = pages::routes().fallback(async |_: visit::Visit| HttpError::not_found());
    pages
        .wrapped(|router| router.layer(axum::middleware::from_fn(layout::wrap_in_layout)))
        .merge(assets::routes())
}
