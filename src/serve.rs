//! `sluice server`, `sluice worker`, and `sluice run`, which is both.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use secrecy::{ExposeSecret, SecretString};
use sluice_local::{Postgres, kept_secret};
use sluice_store::{KeyRing, MasterKey, Store};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::settings::{DataArgs, RunArgs, ServerArgs, WorkerArgs, WorkerLink};

async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}. Set SLUICE_LISTEN to a free address"))
}

async fn open_store(
    url: &SecretString,
    key: &SecretString,
    fallbacks: Option<SecretString>,
) -> anyhow::Result<Store> {
    let parse = |setting: &str, key: &str| {
        MasterKey::parse(key).with_context(|| {
            format!("{setting} must be 32 bytes in hex or base64, as from `openssl rand -hex 32`")
        })
    };
    let fallbacks = fallbacks.iter().flat_map(|keys| keys.expose_secret().split(','));
    let keys = KeyRing {
        current: parse("SLUICE_MASTER_KEY", key.expose_secret())?,
        fallbacks: fallbacks
            .map(|key| parse("each key of SLUICE_MASTER_KEY_FALLBACKS", key))
            .collect::<anyhow::Result<_>>()?,
    };
    // Its message already holds its cause.
    Store::open(url.expose_secret(), keys).await.map_err(|error| {
        anyhow::anyhow!("cannot use the database that DATABASE_URL names: {error}")
    })
}

pub async fn server(mut args: ServerArgs, drain: CancellationToken) -> anyhow::Result<()> {
    let database = args
        .database_url
        .take()
        .context("DATABASE_URL is not set. For a private Postgres, use `sluice run`")?;
    let key = args.master_key.take().context(
        "SLUICE_MASTER_KEY is not set. Make one with `openssl rand -hex 32`, and keep it safe",
    )?;
    let fallbacks = args.master_key_fallbacks.take();
    let listener = listen(args.listen).await?;
    let address = listener.local_addr()?;
    let settings = args.into_settings(address)?;
    ensure!(
        !settings.pool_tokens.is_empty(),
        "SLUICE_POOL_TOKENS is not set, so no worker could join. Set it to default=TOKEN"
    );
    let store = open_store(&database, &key, fallbacks).await?;
    tracing::info!(%address, "the server is ready");
    Ok(sluice_server::serve(settings, store, sluice_web::routes(), listener, drain).await?)
}

pub async fn worker(
    link: WorkerLink,
    data: &DataArgs,
    args: WorkerArgs,
    drain: CancellationToken,
) -> anyhow::Result<()> {
    args.into_worker(link, &data.dir()?).await?.work(drain).await
}

/// `given`, or the secret in `file`, which is made the first time.
fn given_or_kept(given: Option<SecretString>, file: &Path) -> anyhow::Result<SecretString> {
    given.map_or_else(
        || {
            tracing::info!("using the secret in {}", file.display());
            kept_secret(file).map(Into::into)
        },
        Ok,
    )
}

/// Nothing else watches over a private Postgres.
async fn keep_up(mut postgres: Option<&mut Postgres>) -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if let Some(postgres) = postgres.as_mut()
            && postgres.has_ended()
        {
            tracing::warn!("the private Postgres has ended, and is started again");
            if let Err(error) = tokio::task::block_in_place(|| postgres.resume()) {
                tracing::error!("{error:#}");
            }
        }
    }
}

pub async fn run(args: RunArgs, drain: CancellationToken) -> anyhow::Result<()> {
    let listener = listen(args.server.listen).await?;
    run_on(listener, args, drain).await
}

pub async fn run_on(
    listener: TcpListener,
    args: RunArgs,
    drain: CancellationToken,
) -> anyhow::Result<()> {
    let RunArgs { data, mut server, worker } = args;
    let (database, key) = (server.database_url.take(), server.master_key.take());
    let fallbacks = server.master_key_fallbacks.take();
    let mut address = listener.local_addr()?;
    let mut settings = server.into_settings(address)?;
    let dir = data.dir()?;
    let key = given_or_kept(key, &dir.join("master-key"))?;
    settings.admin_token = Some(given_or_kept(settings.admin_token, &dir.join("admin-token"))?);
    let pool_token = SecretString::from(kept_secret(&dir.join("pool-token"))?);
    settings.pool_tokens.push((worker.pool.clone(), pool_token.clone()));

    let (database, mut postgres) = match database {
        Some(url) => (url, None),
        None => {
            let postgres = tokio::task::block_in_place(|| Postgres::start(&dir.join("postgres")))?;
            (postgres.url("postgres").into(), Some(postgres))
        }
    };
    let store = open_store(&database, &key, fallbacks).await?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let link = WorkerLink { url: format!("http://{address}").parse()?, pool_token };
    let worker = worker.into_worker(link, &dir).await?;
    tracing::info!(%address, "the server is ready");

    // The server outlasts the worker, whose last runs still report to it.
    let drained = CancellationToken::new();
    let serving = tokio::spawn(sluice_server::serve(
        settings,
        store,
        sluice_web::routes(),
        listener,
        drained.clone(),
    ));
    let worked = tokio::select! {
        worked = worker.work(drain) => worked,
        never = keep_up(postgres.as_mut()) => match never {},
    };
    drained.cancel();
    serving.await??;
    worked
}
