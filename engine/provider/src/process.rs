//! A provider's process, and the gRPC connection to it.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::uri::{PathAndQuery, Uri};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tonic::body::Body;
use tonic::client::{Grpc, GrpcService};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::tls::TlsIdentity;

const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const MESSAGE_BYTES: usize = 256 << 20;
const WINDOW_BYTES: u32 = 8 << 20;
const LINE_BYTES: u64 = 16 << 10;
const STDERR_TAIL_LINES: usize = 40;
/// A provider up to this size serves no cloud, and its heap is only a few megabytes.
const SMALL_PROGRAM_BYTES: u64 = 32 << 20;
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

type ConnectError = Box<dyn std::error::Error + Send + Sync>;

pub struct PluginProcess {
    pub protocol: u8,
    connection: SendRequest<Body>,
    child: Mutex<Child>,
    /// The last lines of the provider's stderr, which are set once that has closed.
    stderr_tail: watch::Receiver<Option<String>>,
    liveness_timeout: Duration,
    _sockets: tempfile::TempDir,
}

impl PluginProcess {
    /// Starts the provider. `liveness_timeout` is how long it may take to start, and later to
    /// answer a health check.
    pub async fn start(
        program: &Path,
        dir: &Path,
        identity: &TlsIdentity,
        liveness_timeout: Duration,
    ) -> Result<Self, String> {
        let sockets =
            tempfile::Builder::new().prefix("p").tempdir().map_err(|why| why.to_string())?;
        let mut command =
            Command::new(std::path::absolute(program).map_err(|why| why.to_string())?);
        command
            .current_dir(dir)
            .env("TF_PLUGIN_MAGIC_COOKIE", COOKIE)
            .env("PLUGIN_PROTOCOL_VERSIONS", "5,6")
            .env("PLUGIN_UNIX_SOCKET_DIR", sockets.path())
            .env("PLUGIN_CLIENT_CERT", identity.pem());
        if std::env::var_os("TF_LOG").is_none() {
            command.envs(["TF_LOG_SDK", "TF_LOG_PROVIDER"].map(|name| (name, "off")));
        }
        // By default, Go would collect so small a heap every few calls.
        let is_small =
            program.metadata().is_ok_and(|metadata| metadata.len() <= SMALL_PROGRAM_BYTES);
        if is_small && std::env::var_os("GOGC").is_none() {
            command.env("GOGC", "400");
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().map_err(|why| why.to_string())?;
        let (tail_sender, stderr_tail) = watch::channel(None);
        tokio::spawn(read_stderr(child.stderr.take().expect("stderr is piped"), tail_sender));
        let failure = match timeout(liveness_timeout, connect(&mut child, identity)).await {
            Ok(Ok((protocol, connection))) => {
                let child = Mutex::new(child);
                let process = Self {
                    protocol,
                    connection,
                    child,
                    stderr_tail,
                    liveness_timeout,
                    _sockets: sockets,
                };
                tokio::spawn(drain_stdio(process.connection.clone()));
                return Ok(process);
            }
            Ok(Err(why)) => why.to_string(),
            Err(_) => format!("it did not answer within {} s", liveness_timeout.as_secs()),
        };
        _ = child.kill().await;
        Err(failure + &quote(stderr_tail).await)
    }

    /// Calls a method. A call may take hours, so it has no timeout, but the process must keep
    /// answering health checks.
    pub async fn call<A, B>(&self, method: String, request: A) -> Result<B, String>
    where
        A: Message + 'static,
        B: Message + Default + 'static,
    {
        let status = tokio::select! {
            response = unary(self.connection.clone(), method, request) => match response {
                Ok(response) => return Ok(response),
                Err(status) => status,
            },
            () = self.until_unresponsive() => {
                _ = self.child.lock().await.start_kill();
                let seconds = self.liveness_timeout.as_secs();
                return Err(format!("it gave no sign of life for {seconds} s, and was killed"));
            }
        };
        let is_cut_off =
            matches!(status.code(), Code::Unknown | Code::Unavailable | Code::Internal);
        let time =
            if is_cut_off || self.connection.is_closed() { EXIT_TIMEOUT } else { Duration::ZERO };
        Err(match timeout(time, async { self.child.lock().await.wait().await }).await {
            Ok(Ok(exit)) => format!("it crashed ({exit}){}", quote(self.stderr_tail.clone()).await),
            _ => status.message().to_owned(),
        })
    }

    async fn until_unresponsive(&self) {
        loop {
            sleep(self.liveness_timeout / 2).await;
            let method = "/grpc.health.v1.Health/Check".to_owned();
            let check = unary::<(), ()>(self.connection.clone(), method, ());
            if timeout(self.liveness_timeout, check).await.is_err() {
                return;
            }
        }
    }

    pub async fn shut_down(&self) {
        let method = "/plugin.GRPCController/Shutdown".to_owned();
        tokio::spawn(unary::<(), ()>(self.connection.clone(), method, ()));
        let mut child = self.child.lock().await;
        if timeout(EXIT_TIMEOUT, child.wait()).await.is_err() {
            _ = child.kill().await;
        }
    }
}

async fn connect(
    child: &mut Child,
    identity: &TlsIdentity,
) -> Result<(u8, SendRequest<Body>), ConnectError> {
    let mut stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
    let mut line = String::new();
    (&mut stdout).take(LINE_BYTES).read_line(&mut line).await?;
    tokio::spawn(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });
    let ["1", protocol @ ("5" | "6"), "unix", socket, "grpc", certificate, ..] =
        line.trim_end().split('|').collect::<Vec<_>>()[..]
    else {
        return Err(match line.trim() {
            "" => "it ended at once".into(),
            line => format!("it does not offer protocol 5 or 6 over TLS, and says {line:?}").into(),
        });
    };
    let connector = identity.connector(STANDARD_NO_PAD.decode(certificate)?)?;
    let socket = tokio::net::UnixStream::connect(socket).await?;
    let stream = connector.connect("localhost".try_into()?, socket).await?;
    let (sender, connection) = Builder::new(TokioExecutor::new())
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection);
    Ok((protocol.parse()?, sender))
}

fn grpc(
    mut connection: SendRequest<Body>,
) -> Grpc<
    impl GrpcService<Body, Error = hyper::Error, ResponseBody = hyper::body::Incoming, Future: Send>,
> {
    let service = tower::service_fn(move |request| connection.send_request(request));
    Grpc::with_origin(service, Uri::from_static("https://localhost"))
        .max_decoding_message_size(MESSAGE_BYTES)
}

async fn unary<A, B>(connection: SendRequest<Body>, method: String, request: A) -> Result<B, Status>
where
    A: Message + 'static,
    B: Message + Default + 'static,
{
    let path = PathAndQuery::try_from(method).expect("a method's name is a path");
    let request = tonic::Request::new(request);
    Ok(grpc(connection).unary(request, path, ProstCodec::default()).await?.into_inner())
}

/// Reads and discards the stream of the provider's output, which would otherwise block the
/// provider.
async fn drain_stdio(connection: SendRequest<Body>) -> Result<(), Status> {
    let path = PathAndQuery::from_static("/plugin.GRPCStdio/StreamStdio");
    let request = tonic::Request::new(());
    let codec = ProstCodec::<(), ()>::default();
    let mut stream = grpc(connection).server_streaming(request, path, codec).await?.into_inner();
    while stream.message().await?.is_some() {}
    Ok(())
}

/// Reads the provider's stderr, and keeps the start of a panic or else the last lines. Log lines
/// are shown only with `TF_LOG`.
async fn read_stderr(stderr: ChildStderr, tail_sender: watch::Sender<Option<String>>) {
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    let mut kept = VecDeque::new();
    let is_logging = std::env::var_os("TF_LOG").is_some();
    let mut has_panicked = false;
    while (&mut stderr)
        .take(LINE_BYTES)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|length| length > 0)
    {
        let text = String::from_utf8_lossy(&line).into_owned();
        has_panicked |= ["panic:", "fatal error:"].iter().any(|start| text.starts_with(start));
        if is_logging {
            eprint!("{text}");
        }
        let is_log =
            ["{", "[TRACE]", "[DEBUG]", "[INFO]"].iter().any(|start| text.starts_with(start));
        if !(is_log || has_panicked && kept.len() == STDERR_TAIL_LINES) {
            kept.push_back(text);
            kept.drain(..kept.len().saturating_sub(STDERR_TAIL_LINES));
        }
        line.clear();
    }
    _ = tail_sender.send(Some(kept.into_iter().collect()));
}

async fn quote(mut stderr_tail: watch::Receiver<Option<String>>) -> String {
    match timeout(EXIT_TIMEOUT, stderr_tail.wait_for(Option::is_some)).await {
        Ok(Ok(words)) if words.as_deref() != Some("") => {
            format!(". It printed:\n\n{}", words.as_deref().unwrap_or_default().trim_end())
        }
        _ => String::new(),
    }
}
