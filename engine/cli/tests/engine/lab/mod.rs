//! The test provider `lab`, which speaks protocol 6, has nested attributes, and misbehaves when
//! asked to. OpenTofu runs it too, so it is held to the protocol and not to our client.

pub mod cloud;
mod thing;
pub mod wire;

use std::convert::Infallible;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};

#[tokio::main]
pub async fn serve() {
    let (tls, certificate) = crate::server::acceptor("localhost");
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("socket");
    let listener = tokio::net::UnixListener::bind(&path).unwrap();
    println!(
        "1|6|unix|{}|grpc|{}",
        path.display(),
        BASE64_STANDARD_NO_PAD.encode(certificate.der())
    );
    let stream = tls.accept(listener.accept().await.unwrap().0).await.unwrap();
    drop(dir);
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    _ = server.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer)).await;
    std::process::exit(0);
}

async fn answer(
    request: Request<Incoming>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>, Infallible> {
    let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
    let message =
        request.into_body().collect().await.map_or(Bytes::new(), |body| body.to_bytes().slice(5..));
    let answer =
        tokio::task::spawn_blocking(move || thing::answer(&method, message)).await.unwrap();
    let (status, body) = match answer {
        Some(message) => {
            ("0", [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat())
        }
        None => ("12", Vec::new()),
    };
    let trailers =
        HeaderMap::from_iter([("grpc-status".parse().unwrap(), status.parse().unwrap())]);
    let body = Full::new(Bytes::from(body)).with_trailers(async { Some(Ok(trailers)) });
    Ok(Response::builder().header("content-type", "application/grpc").body(body).unwrap())
}
