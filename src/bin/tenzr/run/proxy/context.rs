//! What the code for each version of HTTP is given.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tenzr::__internal::run::Requests;
use tokio::net::TcpStream;
use tokio::sync::watch;

/// How long a client is waited for, when there is no program whose own timeout would apply.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Context {
    /// The program's address.
    pub upstream: String,
    pub requests: Requests,
    /// The proxy does not end while a clone of this exists.
    pub finishing: watch::Receiver<bool>,
}

pub struct Client {
    pub socket: TcpStream,
    pub ip: IpAddr,
    /// What has been read from the socket already.
    pub first_bytes: Vec<u8>,
}

impl Context {
    pub async fn connect(&self) -> Option<TcpStream> {
        match TcpStream::connect(&self.upstream).await {
            Ok(socket) => Some(without_delay(socket)),
            // A refusal is usual while the program starts, and each one has its span.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => None,
            Err(error) => {
                let message = || format!("the proxy cannot reach {}: {error}", self.upstream);
                self.requests.warn("proxy connect", message);
                None
            }
        }
    }

    /// Completes once the proxy is to take no further request.
    pub async fn finishing(&self) {
        let mut finishing = self.finishing.clone();
        let _ = finishing.wait_for(|&is_finishing| is_finishing).await;
    }
}

/// A token of a streamed answer must not wait for the next one.
pub fn without_delay(socket: TcpStream) -> TcpStream {
    let _ = socket.set_nodelay(true);
    socket
}
