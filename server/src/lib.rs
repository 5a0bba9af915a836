//! The server: webhooks, the reconciler, the outbox, and the HTTP APIs for people and for workers.
//!
//! It keeps nothing of value outside Postgres, so any number may run and any may be killed.

mod access;
pub mod actions;
mod api;
mod app;
mod atlantis;
mod default_branch;
mod dispatch;
pub mod doctor;
mod forge;
mod http;
mod inbox;
mod maintenance;
mod metrics;
mod notifier;
mod outbox;
mod reconciler;
mod summary_comment;
mod workers;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use sluice_store::Store;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use self::access::tokens::{bearer, is_same};
pub use self::access::viewer::Viewer;
pub use self::app::{App, Connection, Settings};
pub use self::http::error::{HttpError, HttpResult};
pub use self::http::input;
pub use self::http::listener::{Listeners, Tls};
pub use self::http::routes::Routes;
pub use self::notifier::{Format, SigningKey, Subscriber};

/// The limit on a body that is read before its sender is known: a claim, or the sign-in form.
pub const UNAUTHENTICATED_BODY_BYTES: usize = 16 * 1024;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'";

/// Every route except the dashboard's pages.
pub fn routes() -> Routes {
    Routes::default()
        .get("/healthz", async || "ok\n")
        .get("/readyz", ready)
        .merge(inbox::webhooks::routes())
        .merge(api::routes())
        .merge(atlantis::routes())
        .merge(workers::routes())
}

/// Serves until `shutdown`, and then until the requests and jobs under way have ended.
///
/// The future is boxed so that it is compiled in this crate, and not in the less optimised binary.
pub fn serve(
    settings: Settings,
    store: Store,
    pages: Routes,
    listener: Listeners,
    metrics: Option<TcpListener>,
    shutdown: CancellationToken,
) -> futures::future::BoxFuture<'static, ()> {
    Box::pin(serve_until_shutdown(settings, store, pages, listener, metrics, shutdown))
}

async fn serve_until_shutdown(
    settings: Settings,
    store: Store,
    pages: Routes,
    listener: Listeners,
    metrics: Option<TcpListener>,
    shutdown: CancellationToken,
) {
    let app = Arc::new(App::new(settings, store, shutdown.clone()));
    let router = routes()
        .merge(pages)
        .into_router()
        .layer(axum::middleware::map_response(harden))
        .layer(axum::Extension(app.clone()));
    let requests =
        http::listener::serve(listener, router.with_state(app.clone()), shutdown.clone());
    let background_jobs = async {
        tokio::join!(
            app.wakeups.relay(&app.store),
            workers::reaper::run(&app),
            inbox::poller::run(&app),
            inbox::timers::run(&app),
            default_branch::pushes::run(&app),
            default_branch::drift::run(&app),
            maintenance::rotation::run(&app),
            maintenance::retention::run(&app),
            metrics::serve(&app, metrics),
        )
    };
    tokio::join!(
        requests,
        reconciler::run(&app),
        outbox::run(&app),
        notifier::run(&app),
        shutdown.run_until_cancelled(background_jobs),
    );
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn ready(State(app): State<Arc<App>>) -> (StatusCode, &'static str) {
    match app.store.now().await {
        Ok(_) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}
