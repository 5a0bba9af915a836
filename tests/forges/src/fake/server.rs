//! A fake's HTTP server. It has a thread of its own, so a test may block without stopping it.

use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, request::Parts};
use axum::response::Response;
use axum::serve::Listener;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::{TlsAcceptor, rustls, server::TlsStream};

use super::call::{Call, gateway_error};
use super::{FakeControl, Interception, github, gitlab, oauth, smart_http};

/// Serves until the returned sender is dropped.
pub fn spawn(
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    control: FakeControl,
    deliveries: impl Future<Output = ()> + Send + 'static,
) -> oneshot::Sender<()> {
    let (stop, stopped) = oneshot::channel();
    listener.set_nonblocking(true).unwrap();
    let serve = async move {
        let app = axum::Router::new().fallback(handle).layer(DefaultBodyLimit::disable());
        let (app, tcp) = (app.with_state(control), TcpListener::from_std(listener).unwrap());
        match tls {
            Some(acceptor) => tokio::spawn(axum::serve(Tls { tcp, acceptor }, app).into_future()),
            None => tokio::spawn(axum::serve(tcp, app).into_future()),
        };
        tokio::spawn(deliveries);
        _ = stopped.await;
    };
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve);
    });
    stop
}

async fn handle(State(control): State<FakeControl>, parts: Parts, body: Bytes) -> Response {
    let call = format!("{} {}", parts.method, parts.uri.path());
    let intercept = || control.forge().faults.rule.as_mut().and_then(|rule| rule(&call));
    while let Some(interception) = intercept() {
        match interception {
            Interception::Answer(status) => {
                return gateway_error(StatusCode::from_u16(status).unwrap());
            }
            Interception::Stall => tokio::time::sleep(std::time::Duration::from_millis(200)).await,
        }
    }
    let answer = move || {
        let call = Call::new(parts, body);
        let response = route(&control, &call);
        let (path, body) = (call.parts.uri.to_string(), response.extensions().get::<Value>());
        let status = response.status().as_u16();
        record(
            json!({ "method": call.method(), "path": path, "request": call.json(), "status": status, "answer": body }),
        );
        response
    };
    tokio::task::spawn_blocking(answer).await.unwrap()
}

/// Appends a call or a webhook to the file that `SLUICE_FAKE_TRAFFIC` names, so that a fake can be
/// compared with a description of the real API.
pub fn record(exchange: Value) {
    if let Some(path) = std::env::var_os("SLUICE_FAKE_TRAFFIC") {
        let mut file = File::options().append(true).create(true).open(path).unwrap();
        file.write_all(format!("{exchange}\n").as_bytes()).unwrap();
    }
}

fn route(control: &FakeControl, call: &Call) -> Response {
    let mut forge = control.forge();
    let prefix = if forge.is_gitlab() { gitlab::PREFIX } else { "" };
    let Some(path) = call.parts.uri.path().strip_prefix(prefix) else {
        return gateway_error(StatusCode::NOT_FOUND);
    };
    let api_path = path.strip_prefix("/api/");
    forge.api_calls += usize::from(api_path.is_some());
    forge.git_calls += usize::from(path.contains(".git/"));
    if forge.faults.is_down {
        return gateway_error(StatusCode::SERVICE_UNAVAILABLE);
    }
    if let Some(response) = oauth::serve(&mut forge, call, path) {
        return response;
    }
    let Some(api_path) = api_path else {
        return smart_http::serve(forge, call, path);
    };
    let segments = super::call::segments(api_path);
    let segments: Vec<_> = segments.iter().map(String::as_str).collect();
    let response = if forge.is_gitlab() {
        gitlab::serve(&mut forge, call, &segments)
    } else {
        github::serve(&mut forge, call, &segments)
    };
    (0..forge.repos.len()).for_each(|repo| forge.follow_statuses(repo));
    response
}

/// A new CA's certificate, and an acceptor with one that it issued for 127.0.0.1.
pub fn private_ca() -> (String, TlsAcceptor) {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "Sluice test CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ca);
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![leaf.unwrap().der().clone()], key.into());
    (ca.pem(), Arc::new(config.unwrap()).into())
}

struct Tls {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
}

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.tcp).await;
            if let Ok(stream) = self.acceptor.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
