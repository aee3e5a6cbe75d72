//! One client's connection, and the way of each of its requests.

use std::error::Error;
use std::net::{IpAddr, Shutdown};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tenzr::__internal::vulkan::{Failure, Requests};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify, oneshot, watch};

use super::body::{Download, InFlight, Upload};
use super::socket::Socket;
use super::upstream::{MAX_BUFFER_BYTES, MAX_HEADERS, Upstream};

/// The program's own timeouts begin only with the first request, which connects to it.
const FIRST_REQUEST_TIME: Duration = Duration::from_secs(60);
/// A connection that is closing is dropped once it has had no answer to send for this long.
const QUIET_TIME: Duration = Duration::from_secs(1);

type Answer = Response<Either<Download, Full<Bytes>>>;

pub struct Shared {
    pub upstream: String,
    pub requests: Requests,
}

struct Connection {
    shared: Arc<Shared>,
    client: Socket,
    client_ip: IpAddr,
    /// A request of HTTP/1 holds the lock until the head of its answer is there.
    upstream: Mutex<Option<Upstream>>,
    upstream_closed: Arc<Notify>,
    has_had_request: AtomicBool,
    /// Each request in flight has a clone.
    requests: Arc<()>,
    is_upgraded: AtomicBool,
    /// The proxy does not end while a clone of this exists.
    finishing: watch::Receiver<bool>,
}

pub async fn serve(
    client: TcpStream,
    client_ip: IpAddr,
    shared: Arc<Shared>,
    finishing: watch::Receiver<bool>,
) {
    let connection = Arc::new(Connection {
        shared,
        client: Socket::to_client(client),
        client_ip,
        upstream: Mutex::default(),
        upstream_closed: Arc::default(),
        has_had_request: AtomicBool::new(false),
        requests: Arc::default(),
        is_upgraded: AtomicBool::new(false),
        finishing,
    });
    let served = connection.serve_requests().await;
    let error = served
        .err()
        .and_then(|error| error.downcast::<hyper::Error>().ok());
    if let Some(error) = error.filter(|error| error.is_parse()) {
        let message =
            || format!("the proxy has refused a request that is not valid, plain HTTP: {error}");
        connection.shared.requests.warn("proxy parse", message);
    }
    if !connection.is_upgraded.load(Relaxed) {
        connection.client.close(Shutdown::Write);
        if let Some(upstream) = connection.upstream.lock().await.take() {
            upstream.socket.close(Shutdown::Both);
        }
        tokio::spawn(connection.client.clone().linger());
    }
}

impl Connection {
    /// Any request that is still in flight has been dropped when this returns.
    async fn serve_requests(self: &Arc<Self>) -> Result<(), Box<dyn Error + Send + Sync>> {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        (builder.http1())
            .preserve_header_case(true)
            .title_case_headers(true)
            .auto_date_header(false)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_BUFFER_BYTES)
            .half_close(true);
        builder
            .http2()
            .auto_date_header(false)
            .max_concurrent_streams(None);
        let service = service_fn(|request| Arc::clone(self).forward(request));
        let io = TokioIo::new(self.client.clone());
        let mut serving = pin!(builder.serve_connection_with_upgrades(io, service));
        let first_request = async {
            tokio::time::sleep(FIRST_REQUEST_TIME).await;
            if self.has_had_request.load(Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            served = serving.as_mut() => served,
            () = first_request => Ok(()),
            () = self.should_close() => {
                serving.as_mut().graceful_shutdown();
                tokio::select! {
                    served = serving => served,
                    () = self.has_nothing_under_way() => Ok(()),
                }
            }
        }
    }

    /// Completes once the client's connection is to take no further request.
    async fn should_close(&self) {
        let mut finishing = self.finishing.clone();
        let upstream_closed = async {
            loop {
                self.upstream_closed.notified().await;
                // A request that found it closed may have made another meanwhile.
                let upstream = self.upstream.lock().await;
                if upstream.as_ref().is_none_or(Upstream::is_closed) {
                    break;
                }
            }
        };
        tokio::select! {
            _ = finishing.wait_for(|&is_finishing| is_finishing) => {}
            () = upstream_closed => {}
        }
        // Closing would put `Connection: close` in the place of `Connection: upgrade`.
        if self.is_upgraded.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    }

    /// hyper would wait without end for the rest of a head, or for an idle client of HTTP/2 to take its leave.
    async fn has_nothing_under_way(&self) {
        let mut quiet_since = Instant::now();
        while quiet_since.elapsed() < QUIET_TIME {
            tokio::time::sleep(QUIET_TIME / 10).await;
            if Arc::strong_count(&self.requests) > 1 || self.client.has_unwritten() {
                quiet_since = Instant::now();
            }
        }
    }

    /// An error closes the client's connection with no answer.
    async fn forward(self: Arc<Self>, mut request: Request<Incoming>) -> hyper::Result<Answer> {
        self.has_had_request.store(true, Relaxed);
        let client_upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let exchange = self.shared.requests.begin(&head, self.client_ip);
        let mut in_flight = InFlight::new(exchange, Arc::clone(&self.requests));
        let (version, is_connect) = (head.version, head.method == Method::CONNECT);

        let mut slot = self.upstream.lock().await;
        let kept = match slot.take() {
            Some(mut kept) => kept.is_ready().await.then_some(kept),
            None => None,
        };
        let is_reused = kept.is_some();
        let upstream = match kept {
            Some(kept) => slot.insert(kept),
            None => match self.connect(version).await {
                Some(new) => slot.insert(new),
                None => return Ok(bad_gateway(in_flight, Failure::UpstreamUnreachable)),
            },
        };
        let (_is_taken, taken) = oneshot::channel();
        let upload = Upload {
            body,
            client_left: Arc::clone(&in_flight.client_left),
            _is_taken,
        };
        let answer = upstream.send(Request::from_parts(head, upload));
        if version == Version::HTTP_2 {
            drop(slot);
        } else {
            self.pass_on_hang_up(&mut in_flight, taken, upstream.socket.clone());
        }

        let mut answer = match answer.await {
            Ok(answer) => answer,
            // The program may have closed an idle connection just as this request set out. Clients know
            // that by its closing with no answer, and try again where that is safe.
            Err(error)
                if (is_reused && !error.is_parse()) || in_flight.client_left.load(Relaxed) =>
            {
                in_flight.fail(Failure::UpstreamFailed);
                return Err(error);
            }
            Err(_) => return Ok(bad_gateway(in_flight, Failure::UpstreamFailed)),
        };
        let status = answer.status();
        in_flight.exchange.answer(status, answer.headers());
        let mut in_flight = Some(in_flight);
        let is_upgrade =
            status == StatusCode::SWITCHING_PROTOCOLS || (is_connect && status.is_success());
        if let Some(mut in_flight) = in_flight.take_if(|_| is_upgrade) {
            self.is_upgraded.store(version != Version::HTTP_2, Relaxed);
            in_flight.stop_watching();
            let ends = [client_upgrade, hyper::upgrade::on(&mut answer)];
            tokio::spawn(tunnel(ends, in_flight, self.finishing.clone()));
        }
        Ok(answer.map(|body| Either::Left(Download::new(body, in_flight))))
    }

    async fn connect(&self, version: Version) -> Option<Upstream> {
        let (address, closed) = (&self.shared.upstream, Arc::clone(&self.upstream_closed));
        let connected = Upstream::connect(address, version, closed).await;
        // A refusal is usual while the program starts, and each one has its span.
        let is_notable =
            |error: &&std::io::Error| error.kind() != std::io::ErrorKind::ConnectionRefused;
        if let Some(error) = connected.as_ref().err().filter(is_notable) {
            let message = || format!("the proxy cannot reach {address}: {error}");
            self.shared.requests.warn("proxy connect", message);
        }
        connected.ok()
    }

    /// A client that closes its sending side may have left, or may still be waiting for its answer. The
    /// proxy closes its own, and so leaves that question to the program.
    fn pass_on_hang_up(
        &self,
        in_flight: &mut InFlight,
        taken: oneshot::Receiver<()>,
        upstream: Socket,
    ) {
        let (client, client_left) = (self.client.clone(), Arc::clone(&in_flight.client_left));
        let watch = async move {
            let _ = taken.await;
            let closed = client.closed_by_peer().await;
            client_left.store(true, Relaxed);
            match closed {
                Ok(()) => upstream.close_after_writing().await,
                Err(_) => upstream.close(Shutdown::Both),
            }
        };
        in_flight.watcher = Some(tokio::spawn(watch).abort_handle());
    }
}

fn bad_gateway(mut in_flight: InFlight, failure: Failure) -> Answer {
    let text = match failure {
        Failure::UpstreamUnreachable => "tenzr: the program is not listening\n",
        _ => "tenzr: the program gave no answer that could be read\n",
    };
    let mut answer = Response::new(Either::Right(Full::from(text)));
    *answer.status_mut() = StatusCode::BAD_GATEWAY;
    (answer.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    in_flight.exchange.answer(answer.status(), answer.headers());
    in_flight.fail(failure);
    answer
}

/// Passes bytes both ways after an upgrade. The request lasts for as long as that does.
async fn tunnel(ends: [OnUpgrade; 2], in_flight: InFlight, mut finishing: watch::Receiver<bool>) {
    let [client, program] = ends;
    let Ok((client, program)) = tokio::try_join!(client, program) else {
        return;
    };
    let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
    let (mut from_program, mut to_program) = tokio::io::split(TokioIo::new(program));
    let mut up = pin!(pass(&mut from_client, &mut to_program));
    let mut down = pin!(pass(&mut from_program, &mut to_client));
    tokio::select! {
        () = up.as_mut() => {
            down.await;
            in_flight.succeed();
        }
        () = down.as_mut() => {
            // The program has said all that it will, though the client may keep its end open.
            in_flight.succeed();
            tokio::select! {
                () = up => {}
                _ = finishing.wait_for(|&is_finishing| is_finishing) => {}
            }
        }
    }
}

async fn pass(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) {
    let _ = tokio::io::copy(from, to).await;
    let _ = to.shutdown().await;
}
