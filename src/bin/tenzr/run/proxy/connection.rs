//! The start of one client's connection: its way to the program, and its version of HTTP.

use std::net::IpAddr;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::context::{CLIENT_TIMEOUT, Client, Context, without_delay};
use super::{http2, relay};

/// How a client that knows its server to speak HTTP/2 begins.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";

pub async fn serve(socket: TcpStream, ip: IpAddr, context: Context) {
    let mut client = Client {
        socket: without_delay(socket),
        ip,
        first_bytes: Vec::new(),
    };
    let mut program = context.connect().await;
    let program_speaks_first = async {
        let mut first = [1];
        match &program {
            Some(program) => _ = program.peek(&mut first).await,
            None => tokio::time::sleep(CLIENT_TIMEOUT).await,
        }
        first[0]
    };
    let is_http2 = tokio::select! {
        biased;
        () = client.read_first_bytes() => client.first_bytes.starts_with(HTTP2_PREFACE),
        // A server of HTTP/2 may greet at once, with a short frame, whose length begins with a zero.
        first = program_speaks_first => first == 0,
        () = context.finishing() => return,
    };
    if is_http2 {
        // Boxed, so that a connection of HTTP/1 does not have its size.
        return Box::pin(http2::serve(client, program, context)).await;
    }
    if program.is_none() && !client.first_bytes.is_empty() {
        // It may have begun to listen meanwhile.
        program = context.connect().await;
    }
    match program {
        Some(program) => relay::pass(client, program, &context).await,
        None => relay::refuse(client, &context).await,
    }
}

impl Client {
    /// Reads until the version is known, or the connection has ended.
    async fn read_first_bytes(&mut self) {
        let bytes = &mut self.first_bytes;
        bytes.reserve(2 << 10);
        while bytes.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(bytes) {
            let Ok(1..) = self.socket.read_buf(bytes).await else {
                return;
            };
        }
    }
}
