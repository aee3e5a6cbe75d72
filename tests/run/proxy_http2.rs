//! The proxy between a client and a server of HTTP/2.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self as client, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::obedient::obedient;
use crate::server::Server;
use crate::support::Val;

fn trailers() -> HeaderMap {
    HeaderMap::from_iter([(http::header::ETAG, 7.into())])
}

/// The server answers `/N` with so many bytes, and `/echo` with the request's body and trailers. The client has
/// HTTP/2's default window for each request.
async fn connect(server: &mut Server) -> SendRequest<Full<Bytes>> {
    let upstream = server.upstream.take().unwrap();
    upstream.set_nonblocking(true).unwrap();
    let answer = async |request: Request<Incoming>| {
        hyper::Result::Ok(Response::new(match request.uri().path()[1..].parse() {
            Ok(size) => Full::from(vec![0; size])
                .map_err(|never| match never {})
                .boxed(),
            Err(_) => request
                .with_trailers(async { Some(Ok(trailers())) })
                .boxed(),
        }))
    };
    tokio::spawn(async move {
        let listener = tokio::net::TcpListener::from_std(upstream).unwrap();
        let io = TokioIo::new(listener.accept().await.unwrap().0);
        hyper::server::conn::http2::Builder::new(TokioExecutor::new())
            .serve_connection(io, hyper::service::service_fn(answer))
            .await
    });
    let io = TokioIo::new(
        tokio::net::TcpStream::connect(&server.address)
            .await
            .unwrap(),
    );
    let mut builder = client::Builder::new(TokioExecutor::new());
    let (sender, connection) = builder
        .initial_stream_window_size(65_535)
        .handshake(io)
        .await
        .unwrap();
    tokio::spawn(connection);
    sender
}

fn post(path: &str, body: &'static str) -> Request<Full<Bytes>> {
    Request::post(format!("http://model/{path}"))
        .body(body.into())
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn bodies_and_trailers_pass_beside_answers_that_are_not_being_read() {
    let mut server = Server::start(obedient());
    let mut sender = connect(&mut server).await;
    let mut stalled = Vec::new();
    for _ in 0..8 {
        stalled.push(sender.send_request(post("4000000", "")).await.unwrap());
    }
    tokio::time::sleep(Duration::from_millis(500)).await;
    for (text, answer) in ["one", "two"].map(|text| (text, sender.send_request(post("echo", text))))
    {
        let body = tokio::time::timeout(Duration::from_secs(60), answer.await.unwrap().collect());
        let body = body.await.unwrap().unwrap();
        assert_eq!(body.trailers(), Some(&trailers()));
        assert_eq!(body.to_bytes(), text);
    }
    for answer in stalled {
        assert_eq!(answer.collect().await.unwrap().to_bytes().len(), 4_000_000);
    }
    let spans = server.finish().spans;
    assert_eq!(spans.named("POST").len(), 10);
    for span in spans.named("POST") {
        assert_eq!(span.get("network.protocol.version"), "2");
        assert_eq!(span.get("error.type"), Val::Absent);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_piece_of_an_answer_waits_for_a_slow_client_after_the_program_has_ended() {
    let mut server = Server::start(obedient());
    let mut sender = connect(&mut server).await;
    let answer = sender.send_request(post("70000", "")).await.unwrap();
    server.end_program();
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(answer.collect().await.unwrap().to_bytes().len(), 70_000);
    assert_eq!(server.finish().spans.tree(), "POST");
}
