//! HTTP with retries, for callers that block.

mod proxy;

use std::error::Error;
use std::ops::RangeInclusive;
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
pub use proxy::loopback_exemption;
use tokio::runtime::Handle;

pub type Failure = Box<dyn Error + Send + Sync>;

const TIME_TO_CONNECT: Duration = Duration::from_secs(20);
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const QUOTED_CHARS: usize = 400;

pub fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().connect_timeout(TIME_TO_CONNECT).read_timeout(LONGEST_SILENCE)
}

#[derive(Clone, Debug)]
pub struct Web {
    pub runtime: Handle,
    pub client: reqwest::Client,
    pub retries: u32,
    waits: RangeInclusive<Duration>,
    pub is_worth_repeating: fn(&Response<Bytes>) -> bool,
}

impl Web {
    /// `waits` are the shortest and the longest wait before a retry.
    pub fn new(
        runtime: &Handle,
        client: reqwest::Client,
        retries: u32,
        waits: RangeInclusive<Duration>,
    ) -> Self {
        let is_worth_repeating = |answer: &Response<Bytes>| is_passing(answer.status());
        Self { runtime: runtime.clone(), client, retries, waits, is_worth_repeating }
    }

    pub fn back_off(&self) -> ExponentialBuilder {
        ExponentialBuilder::new()
            .with_min_delay(*self.waits.start())
            .with_max_delay(*self.waits.end())
            .with_max_times(self.retries as usize)
    }

    pub async fn once(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Failure> {
        // An address may hold a password.
        let answer = self.client.execute(request.try_into()?).await;
        let answer = answer.map_err(reqwest::Error::without_url)?;
        let mut response = Response::new(Bytes::new());
        (*response.status_mut(), *response.headers_mut()) =
            (answer.status(), answer.headers().clone());
        *response.body_mut() = answer.bytes().await.map_err(reqwest::Error::without_url)?;
        Ok(response)
    }

    pub fn send(&self, request: &Request<Bytes>) -> Result<Response<Bytes>, Failure> {
        // The error is the outcome of an attempt that is worth repeating.
        let attempt = || match self.runtime.block_on(self.once(request.clone())) {
            Ok(answer) if !(self.is_worth_repeating)(&answer) => Ok(answer),
            outcome => Err(Box::new(outcome)),
        };
        attempt.retry(self.back_off()).call().or_else(|last| *last)
    }

    /// Sends a request once if there is a timeout, and otherwise with retries.
    pub fn send_within(
        &self,
        timeout: Option<Duration>,
        request: Request<Bytes>,
    ) -> Result<Response<Bytes>, Failure> {
        match timeout {
            Some(timeout) => self.runtime.block_on(within(timeout, self.once(request))),
            None => self.send(&request),
        }
    }
}

pub async fn within<T>(
    timeout: Duration,
    call: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let timed_out = |_| format!("the server has not answered in {} s", timeout.as_secs());
    tokio::time::timeout(timeout, call).await.map_err(timed_out)?
}

/// The body of an answer that reports success.
pub fn succeeded(answer: Response<Bytes>) -> Result<Bytes, Failure> {
    if answer.status().is_success() { Ok(answer.into_body()) } else { Err(unexpected(&answer)) }
}

pub fn is_passing(status: StatusCode) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS
        || status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED
}

pub fn unexpected(answer: &Response<Bytes>) -> Failure {
    let body: String = String::from_utf8_lossy(answer.body()).chars().take(QUOTED_CHARS).collect();
    format!("the server answered {} {}", answer.status(), body.trim()).trim_end().into()
}

/// With its causes.
pub fn explain(why: &(dyn Error + 'static)) -> String {
    let mut texts = Vec::from_iter(
        std::iter::successors(Some(why), |&it| it.source()).map(ToString::to_string),
    );
    texts.dedup_by(|cause, outer| outer.contains(&**cause));
    texts.join(": ")
}
