//! A server on loopback, for registries, the `http` backend and clouds. It speaks HTTPS and HTTP.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;

use crate::workdir::Workdir;

pub struct Server {
    /// The server's address, with its port.
    pub host: String,
    pub certificate: tempfile::NamedTempFile,
    pub key: tempfile::NamedTempFile,
    _runtime: tokio::runtime::Runtime,
}

/// A TLS acceptor, and its new self-signed certificate.
pub fn acceptor(name: &str) -> (TlsAcceptor, rcgen::Certificate) {
    let identity = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    (acceptor_of(&identity), identity.cert)
}

fn acceptor_of(identity: &rcgen::CertifiedKey<rcgen::KeyPair>) -> TlsAcceptor {
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let mut tls = builder
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(tls).into()
}

/// A call of gRPC that succeeds says so after its body.
fn trailers(response: &Response<Bytes>) -> Option<HeaderMap> {
    let is_grpc = response.headers().get("content-type").is_some_and(|it| it == "application/grpc");
    is_grpc.then(|| HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]))
}

pub fn answer(status: u16, body: impl Into<Bytes>) -> Response<Bytes> {
    Response::builder()
        .status(status)
        .header("content-type", "application/json")
        .body(body.into())
        .unwrap()
}

impl Server {
    pub fn start(
        handle: impl Fn(Request<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        Self::start_as(&[], handle)
    }

    /// A server whose certificate also has the host names `names`.
    pub fn start_as(
        names: &[&str],
        handle: impl Fn(Request<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        const TLS_HANDSHAKE: u8 = 22;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let names = Vec::from_iter(names.iter().chain(&["127.0.0.1"]).map(ToString::to_string));
        let identity = rcgen::generate_simple_self_signed(names).unwrap();
        let tls = acceptor_of(&identity);
        let handle = Arc::new(handle);
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let handle = handle.clone();
            let (head, body) = request.into_parts();
            async move {
                let response =
                    handle(Request::from_parts(head, body.collect().await.unwrap().to_bytes()));
                let trailers = std::future::ready(trailers(&response).map(Ok));
                Ok::<_, Infallible>(response.map(|body| Full::new(body).with_trailers(trailers)))
            }
        });
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mut first = [0];
                if stream.peek(&mut first).await.is_ok() && first != [TLS_HANDSHAKE] {
                    let plain = hyper::server::conn::http1::Builder::new();
                    tokio::spawn(plain.serve_connection(TokioIo::new(stream), service.clone()));
                    continue;
                }
                let (Ok(stream), service) = (tls.accept(stream).await, service.clone()) else {
                    continue;
                };
                match stream.get_ref().1.alpn_protocol() {
                    Some(b"h2") => tokio::spawn(
                        hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                            .serve_connection(TokioIo::new(stream), service),
                    ),
                    _ => tokio::spawn(
                        hyper::server::conn::http1::Builder::new()
                            .serve_connection(TokioIo::new(stream), service),
                    ),
                };
            }
        });
        let [certificate, key] =
            [identity.cert.pem(), identity.signing_key.serialize_pem()].map(|pem| {
                let file = tempfile::NamedTempFile::new().unwrap();
                std::fs::write(&file, pem).unwrap();
                file
            });
        Self { host, certificate, key, _runtime: runtime }
    }

    pub fn trust_in(&self, workdir: &mut Workdir) {
        workdir.set("SSL_CERT_FILE", self.certificate.path().display());
    }
}
