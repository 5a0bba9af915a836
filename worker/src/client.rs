//! The worker's side of the worker API.
//!
//! Every call may be repeated safely, so each is retried until a server answers it.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sluice_model::identity::IdentityToken;
use sluice_model::policy::{PolicyBundle, PolicyContext};
use sluice_model::quick_preview::QuickPreview;
use sluice_model::resources::IndexedResource;
use sluice_model::review::Fingerprints;
use sluice_model::run::{Assignment, Claim, HeartbeatReply, LEASE, Outcome};
use sluice_model::state::StateKey;
use sluice_model::switchover::{Intent, SwitchoverStep};
use sluice_model::unsaved::UnsavedState;
use sluice_model::workspaces::WorkspaceListing;
use uuid::Uuid;

use crate::network::is_local_name;
use crate::settings::Settings;

/// The server's reason for rejecting a request. A rejected request is not retried.
#[derive(Debug)]
pub struct Refusal(pub String);

type Result<T> = std::result::Result<T, Refusal>;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: String,
}

/// The credentials of one attempt at a run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub run: Uuid,
    pub token: String,
}

#[derive(Clone)]
pub struct RunClient {
    client: Client,
    pub ticket: Ticket,
}

impl Client {
    pub fn new(server_url: &str) -> reqwest::Result<Self> {
        let http = reqwest::Client::builder();
        let http = if is_local_name(server_url) { http.no_proxy() } else { http };
        let http = http
            .connect_timeout(Duration::from_secs(5))
            .read_timeout(Duration::from_secs(120))
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        Ok(Self { http, base: format!("{server_url}/worker/v1") })
    }

    pub fn for_run(&self, ticket: Ticket) -> RunClient {
        RunClient { client: self.clone(), ticket }
    }

    /// Asks the server once whether it accepts the pool's token. The outer error means that no
    /// server answered.
    pub async fn try_pool_token(
        &self,
        settings: &Settings,
    ) -> std::result::Result<Result<()>, String> {
        let mut url = url::Url::parse(&self.base).map_err(|why| why.to_string())?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(["pools", &settings.pool]);
        }
        let request = self.http.get(url).bearer_auth(settings.pool_token.expose_secret());
        Ok(send_once(request.timeout(LEASE)).await?.map(drop))
    }

    /// Claims a run. Returns `None` if none turns up within the server's wait.
    pub async fn claim(&self, settings: &Settings, claim: &Claim) -> Result<Option<Assignment>> {
        let request = || {
            let request = self.http.post(format!("{}/claim", self.base));
            request.bearer_auth(settings.pool_token.expose_secret()).json(claim)
        };
        send_with_retries(request).await?.map(|body| decode(&body)).transpose()
    }
}

/// Sends a request until a server answers. Returns `Ok(None)` for an answer without content.
async fn send_with_retries(request: impl Fn() -> RequestBuilder) -> Result<Option<Bytes>> {
    let waits = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_millis(1600))
        .without_max_times();
    let mut failures = 0u64;
    let warn_sometimes = |why: &String, _| {
        if failures.is_multiple_of(20) {
            tracing::warn!(why, "cannot reach the server; trying again");
        }
        failures += 1;
    };
    let answer = (|| send_once(request())).retry(waits).notify(warn_sometimes).await;
    answer.map_err(Refusal)?
}

/// Sends a request once. The outer error is transient, and worth a retry.
async fn send_once(request: RequestBuilder) -> std::result::Result<Result<Option<Bytes>>, String> {
    read_answer(request.send().await.map_err(describe)?).await
}

fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::new(error))
}

async fn read_answer(
    response: reqwest::Response,
) -> std::result::Result<Result<Option<Bytes>>, String> {
    let status = response.status();
    let body = response.bytes().await.map_err(describe)?;
    if status.is_success() {
        return Ok(Ok((status != StatusCode::NO_CONTENT).then_some(body)));
    }
    #[derive(Deserialize)]
    struct ErrorBody {
        error: String,
    }
    // Only an error in Sluice's own format is final. A load balancer answers 404 while it has no
    // server.
    match serde_json::from_slice::<ErrorBody>(&body) {
        Ok(body) if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT => {
            Ok(Err(Refusal(body.error)))
        }
        _ if status == StatusCode::PAYLOAD_TOO_LARGE => {
            Ok(Err(Refusal(format!("{status}, from a proxy in front of it"))))
        }
        _ => Err(status.to_string()),
    }
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| {
        Refusal(format!("its answer makes no sense to this version of the worker: {error}"))
    })
}

impl RunClient {
    pub fn url(&self, path: &str) -> String {
        format!("{}/runs/{}/{path}", self.client.base, self.ticket.run)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.http.request(method, self.url(path)).bearer_auth(&self.ticket.token)
    }

    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        send_with_retries(|| self.request(Method::GET, path)).await
    }

    async fn send(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        Ok(send_with_retries(|| self.request(method.clone(), path).body(body.clone()))
            .await?
            .unwrap_or_default())
    }

    /// Renews the lease with no retry, since the next heartbeat follows soon. Returns `Ok(None)` if
    /// no server answered.
    pub async fn heartbeat(&self) -> Result<Option<HeartbeatReply>> {
        match send_once(self.request(Method::POST, "heartbeat").timeout(LEASE / 3)).await {
            Ok(answer) => answer?.map(|body| decode(&body)).transpose(),
            Err(_) => Ok(None),
        }
    }

    /// Returns how much of the log the server has.
    pub async fn append_log(&self, start: u64, text: Bytes) -> Result<u64> {
        decode(&self.send(Method::PUT, &format!("log/{start}"), text).await?)
    }

    /// Uploads the unredacted output, replacing what was sent before.
    pub async fn write_unredacted(&self, text: Bytes) -> Result<()> {
        self.send(Method::PUT, "unredacted", text).await.map(drop)
    }

    pub async fn revoke_module_token(&self) -> Result<()> {
        self.send(Method::DELETE, "module-token", Bytes::new()).await.map(drop)
    }

    pub async fn write_plan_piece(&self, piece: usize, bytes: Bytes) -> Result<()> {
        self.send(Method::PUT, &format!("plan/{piece}"), bytes).await.map(drop)
    }

    pub async fn read_plan_piece(&self, piece: usize) -> Result<Option<Bytes>> {
        self.get(&format!("plan/{piece}")).await
    }

    pub async fn write_quick_preview(&self, preview: &QuickPreview) -> Result<()> {
        self.put_json("quick-preview", preview).await
    }

    pub async fn write_refreshed(&self, refreshed: u32) -> Result<()> {
        self.put_json("refreshed", &refreshed).await
    }

    pub async fn read_plan_memory(&self) -> Result<Option<Bytes>> {
        self.get("plan-memory").await
    }

    pub async fn write_plan_memory(&self, memory: Bytes) -> Result<()> {
        self.send(Method::PUT, "plan-memory", memory).await.map(drop)
    }

    /// A pack of git objects. `None` once the plan of the working tree has ended.
    pub async fn working_tree(&self) -> Result<Option<Bytes>> {
        self.get("working-tree").await
    }

    pub async fn read_state(&self) -> Result<Option<Bytes>> {
        self.get("state").await
    }

    /// Uploads a managed state, and returns whether it became the current version.
    pub async fn write_state(&self, state: Bytes) -> Result<bool> {
        decode(&self.send(Method::PUT, "state", state).await?)
    }

    pub async fn read_upstream_outputs(&self, state: &StateKey) -> Result<Option<Bytes>> {
        self.get(&format!("reads/{}", state.id())).await
    }

    pub async fn policies(&self) -> Result<Vec<PolicyBundle>> {
        decode(&self.get("policies").await?.unwrap_or_default())
    }

    /// The inner error says why the server cannot tell yet.
    pub async fn policy_context(&self) -> Result<std::result::Result<PolicyContext, String>> {
        decode(&self.get("policy-context").await?.unwrap_or_default())
    }

    pub async fn previous_plan(&self) -> Result<Option<Fingerprints>> {
        decode(&self.get("previous-plan").await?.unwrap_or_default())
    }

    pub async fn write_backup(&self, state: Bytes) -> Result<()> {
        self.send(Method::PUT, "backup", state).await.map(drop)
    }

    pub async fn read_backup(&self) -> Result<Vec<u8>> {
        Ok(self.get("backup").await?.unwrap_or_default().into())
    }

    pub async fn write_unsaved_state(&self, state: &UnsavedState) -> Result<()> {
        self.put_json("unsaved-state", state).await
    }

    pub async fn read_unsaved_state(&self) -> Result<UnsavedState> {
        decode(&self.get("unsaved-state").await?.unwrap_or_default())
    }

    pub async fn append_progress(&self, start: u64, notes: Bytes) -> Result<()> {
        self.send(Method::PUT, &format!("progress/{start}"), notes).await.map(drop)
    }

    pub async fn write_resources(&self, resources: &[IndexedResource]) -> Result<()> {
        self.put_json("resources", &resources).await
    }

    pub async fn write_listing(&self, listing: &WorkspaceListing) -> Result<()> {
        self.put_json("workspaces", listing).await
    }

    /// Requests an LFS object once, and returns `Ok(None)` on a transient failure. `repo` names the
    /// repository of a submodule's file.
    pub async fn lfs_object(
        &self,
        oid: &str,
        size: u64,
        repo: Option<&str>,
    ) -> Result<Option<reqwest::Response>> {
        let request = self
            .request(Method::GET, &format!("lfs/{oid}"))
            .query(&[("size", size)])
            .query(&[("repo", repo)]);
        match request.send().await {
            Ok(answer) if answer.status() == StatusCode::OK => Ok(Some(answer)),
            Ok(answer) => read_answer(answer).await.unwrap_or(Ok(None)).map(|_| None),
            Err(_) => Ok(None),
        }
    }

    pub async fn intents(&self) -> Result<Vec<Intent>> {
        decode(&self.get("intents").await?.unwrap_or_default())
    }

    /// Announces a write of the state. The server refuses once another run has become the writer.
    pub async fn announce(&self, intent: &Intent) -> Result<()> {
        self.put_json("intents", intent).await
    }

    pub async fn reach(&self, step: SwitchoverStep) -> Result<()> {
        self.put_json("step", &step).await
    }

    /// Tells the server that the run is about to change real things, and returns whether it may.
    pub async fn begin(&self) -> Result<bool> {
        decode(&self.send(Method::POST, "begin", Bytes::new()).await?)
    }

    pub async fn report(&self, outcome: &Outcome) -> Result<()> {
        let trace = sluice_telemetry::current();
        let request = || {
            let request = self.request(Method::PUT, "outcome").json(outcome);
            match &trace {
                Some(trace) => request.header(sluice_telemetry::HEADER, trace),
                None => request,
            }
        };
        send_with_retries(request).await.map(drop)
    }

    pub async fn identity(&self, pool_token: &SecretString) -> Result<Vec<IdentityToken>> {
        let proof = pool_token.expose_secret().to_owned();
        decode(&self.send(Method::POST, "identity", proof.into()).await?)
    }

    async fn put_json(&self, path: &str, value: &impl Serialize) -> Result<()> {
        send_with_retries(|| self.request(Method::PUT, path).json(value)).await.map(drop)
    }
}
