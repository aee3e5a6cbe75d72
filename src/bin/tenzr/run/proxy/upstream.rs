//! A connection to the program, in the version of HTTP that its client speaks.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::body::Upload;
use super::socket::Socket;

/// The most that hyper holds for one direction of a connection, and so the longest head.
pub const MAX_BUFFER_BYTES: usize = 128 << 10;
pub const MAX_HEADERS: usize = 1_024;

type Answer = Pin<Box<dyn Future<Output = hyper::Result<Response<Incoming>>> + Send>>;

enum Sender {
    Http1(http1::SendRequest<Upload>),
    Http2(http2::SendRequest<Upload>),
}

pub struct Upstream {
    sender: Sender,
    pub socket: Socket,
}

impl Upstream {
    /// `closed` is notified when the connection has ended, or has been upgraded.
    pub async fn connect(address: &str, version: Version, closed: Arc<Notify>) -> io::Result<Self> {
        let socket = Socket::to_program(TcpStream::connect(address).await?);
        let io = TokioIo::new(socket.clone());
        let sender = if version == Version::HTTP_2 {
            let handshake = http2::Builder::new(TokioExecutor::new())
                .handshake(io)
                .await;
            let (sender, connection) = handshake.map_err(io::Error::other)?;
            drive(connection, closed);
            Sender::Http2(sender)
        } else {
            let mut builder = http1::Builder::new();
            builder.preserve_header_case(true).title_case_headers(true);
            builder
                .max_headers(MAX_HEADERS)
                .max_buf_size(MAX_BUFFER_BYTES);
            let (sender, connection) = builder.handshake(io).await.map_err(io::Error::other)?;
            drive(connection.with_upgrades(), closed);
            Sender::Http1(sender)
        };
        Ok(Self { sender, socket })
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    /// Waits until it can take a request. False if it never will.
    pub async fn is_ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    /// The answer does not borrow the connection, so HTTP/2 can go on to its next request meanwhile.
    pub fn send(&mut self, request: Request<Upload>) -> Answer {
        match &mut self.sender {
            Sender::Http1(sender) => Box::pin(sender.send_request(request)),
            Sender::Http2(sender) => Box::pin(sender.send_request(request)),
        }
    }
}

/// Its errors reach the request that they concern.
fn drive(
    connection: impl Future<Output = hyper::Result<()>> + Send + 'static,
    closed: Arc<Notify>,
) {
    tokio::spawn(async move {
        let _ = connection.await;
        closed.notify_one();
    });
}
