//! Forwards a connection of HTTP/2 through hyper. Its heads are compressed and its requests interleaved, so they
//! cannot be read in passing as those of HTTP/1 are.

use std::io::Cursor;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self as client, SendRequest};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http2 as server;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tenzr::__internal::run::Failure;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify};

use super::NOT_LISTENING;
use super::body::{Download, InFlight, Upload};
use super::context::{CLIENT_TIMEOUT, Client, Context};

const MAX_HEAD_BYTES: u32 = 1 << 20;
/// The most that is held for one direction of a request. The connection's window is as large as can be, so that
/// requests which are not being read hold up no other.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
/// A connection that is closing is dropped once it has had no answer to send for this long.
const QUIET_TIME: Duration = Duration::from_secs(1);

type Answer = Response<Either<Download, Full<Bytes>>>;

struct Connection {
    context: Context,
    client_ip: IpAddr,
    program: Mutex<Option<SendRequest<Upload>>>,
    program_closed: Arc<Notify>,
    /// Each request in flight has a clone, and so has each piece of an answer that is yet to be written.
    requests: Arc<()>,
}

pub async fn serve(client: Client, program: Option<TcpStream>, context: Context) {
    let connection = Arc::new(Connection {
        context,
        client_ip: client.ip,
        program: Mutex::default(),
        program_closed: Arc::default(),
        requests: Arc::default(),
    });
    *connection.program.lock().await = connection.greet(program).await;
    let (from_client, to_client) = client.socket.into_split();
    let from_client = Cursor::new(client.first_bytes).chain(from_client);
    let io = TokioIo::new(tokio::io::join(from_client, to_client));
    let service = service_fn(|request| Arc::clone(&connection).forward(request));
    let mut serving = pin!(
        server::Builder::new(TokioExecutor::new())
            .auto_date_header(false)
            .max_concurrent_streams(None)
            .max_header_list_size(MAX_HEAD_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .serve_connection(io, service)
    );
    tokio::select! {
        _ = &mut serving => return,
        () = connection.context.finishing() => {}
        () = connection.has_no_program() => {}
    }
    serving.as_mut().graceful_shutdown();
    tokio::select! {
        _ = serving => {}
        () = connection.has_nothing_under_way() => {}
    }
}

impl Connection {
    async fn greet(&self, program: Option<TcpStream>) -> Option<SendRequest<Upload>> {
        let mut builder = client::Builder::new(TokioExecutor::new());
        builder
            .max_header_list_size(MAX_HEAD_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let (sender, connection) = builder.handshake(TokioIo::new(program?)).await.ok()?;
        let closed = Arc::clone(&self.program_closed);
        tokio::spawn(async move {
            // Its errors reach the requests that they concern.
            let _ = connection.await;
            closed.notify_one();
        });
        Some(sender)
    }

    /// Completes once the program has closed its connection, or has been absent for long.
    async fn has_no_program(&self) {
        loop {
            let _ = tokio::time::timeout(CLIENT_TIMEOUT, self.program_closed.notified()).await;
            // A request that found it closed may have made another meanwhile.
            let program = self.program.lock().await;
            if program.as_ref().is_none_or(SendRequest::is_closed) {
                return;
            }
        }
    }

    /// hyper would wait without end for an idle client to take its leave.
    async fn has_nothing_under_way(&self) {
        let mut quiet_since = Instant::now();
        while quiet_since.elapsed() < QUIET_TIME {
            tokio::time::sleep(QUIET_TIME / 10).await;
            if Arc::strong_count(&self.requests) > 1 {
                quiet_since = Instant::now();
            }
        }
    }

    async fn sender(&self) -> Option<SendRequest<Upload>> {
        let mut program = self.program.lock().await;
        if program.as_ref().is_none_or(SendRequest::is_closed) {
            *program = self.greet(self.context.connect().await).await;
        }
        program.clone()
    }

    /// An error resets the client's stream, for the reason that the program gave.
    async fn forward(self: Arc<Self>, mut request: Request<Incoming>) -> hyper::Result<Answer> {
        let client_upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let exchange = self.context.requests.begin(&head, self.client_ip);
        let mut in_flight = InFlight::new(exchange, Arc::clone(&self.requests));
        let Some(mut sender) = self.sender().await else {
            return Ok(bad_gateway(in_flight));
        };
        let is_connect = head.method == Method::CONNECT;
        let upload = Upload {
            body,
            client_left: Arc::clone(&in_flight.client_left),
        };
        let mut answer = match sender.send_request(Request::from_parts(head, upload)).await {
            Ok(answer) => answer,
            Err(error) => {
                in_flight.fail(Failure::UpstreamFailed);
                return Err(error);
            }
        };
        in_flight.exchange.answer(answer.status(), answer.headers());
        if is_connect && answer.status().is_success() {
            let ends = [client_upgrade, hyper::upgrade::on(&mut answer)];
            tokio::spawn(tunnel(ends, in_flight));
            return Ok(answer.map(|_| Either::Right(Full::default())));
        }
        Ok(answer.map(|body| Either::Left(Download::new(body, in_flight))))
    }
}

fn bad_gateway(mut in_flight: InFlight) -> Answer {
    let mut answer = Response::new(Either::Right(Full::from(NOT_LISTENING)));
    *answer.status_mut() = StatusCode::BAD_GATEWAY;
    (answer.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    in_flight.exchange.answer(answer.status(), answer.headers());
    in_flight.fail(Failure::UpstreamUnreachable);
    answer
}

/// Passes bytes both ways after `CONNECT`. The request lasts for as long as that does.
async fn tunnel([client, program]: [OnUpgrade; 2], in_flight: InFlight) {
    if let Ok((client, program)) = tokio::try_join!(client, program) {
        let (mut client, mut program) = (TokioIo::new(client), TokioIo::new(program));
        let _ = tokio::io::copy_bidirectional(&mut client, &mut program).await;
        in_flight.succeed();
    }
}
