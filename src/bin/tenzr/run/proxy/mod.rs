//! `--proxy`: forwards HTTP to the program, and tells the receiver of each request.
//!
//! Each client's `connection` has one of its own to the program, so either end sees the other open, keep and close
//! it as it would without the proxy. For HTTP/1, a `relay` passes the bytes on unchanged, while a `conversation`
//! reads them with `framing` and `heads`. hyper forwards `http2`, with each piece of a `body` as it comes. All of it
//! runs on one thread.

mod address;
mod body;
mod connection;
mod context;
mod conversation;
mod framing;
mod heads;
mod http2;
mod relay;

use std::io;
use std::thread::JoinHandle;
use std::time::Duration;

pub use address::{Listeners, Route};
use context::Context;
use tenzr::__internal::run::Requests;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// The body of a 502.
const NOT_LISTENING: &str = "tenzr: the program is not listening\n";
/// As when the command has run out of descriptors.
const RETRY_AFTER: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Serving,
    /// It takes no new request, and ends once those under way are answered.
    Finishing,
    Abandoned,
}

pub struct Proxy {
    stage: watch::Sender<Stage>,
    thread: JoinHandle<()>,
}

impl Proxy {
    pub fn start(listeners: Listeners, requests: Requests) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (stage, mut stages) = watch::channel(Stage::Serving);
        // Each connection holds a receiver of this, and so does each listener.
        let (is_finishing, finishing) = watch::channel(false);
        let context = Context {
            upstream: listeners.upstream,
            requests,
            finishing,
        };
        for listener in listeners.sockets {
            let _entered = runtime.enter();
            let listener = TcpListener::from_std(listener)?;
            runtime.spawn(accept(listener, context.clone()));
        }
        drop(context);
        let run = move || {
            runtime.block_on(async {
                let _ = stages.wait_for(|&stage| stage >= Stage::Finishing).await;
                is_finishing.send_replace(true);
                tokio::select! {
                    () = is_finishing.closed() => {}
                    _ = stages.wait_for(|&stage| stage == Stage::Abandoned) => {}
                }
            });
            // Its tasks are dropped here, which ends their requests. Only a name's lookup can be left.
            runtime.shutdown_timeout(Duration::from_millis(100));
        };
        let thread = std::thread::Builder::new()
            .name("tenzr-proxy".into())
            .spawn(run)?;
        Ok(Self { stage, thread })
    }

    /// Stops listening, and lets the answers that are under way finish for as long as `keep_waiting`
    /// allows, which is to take a moment each time. Returns whether they all did.
    pub fn finish(self, mut keep_waiting: impl FnMut() -> bool) -> bool {
        self.stage.send_replace(Stage::Finishing);
        while !self.thread.is_finished() && keep_waiting() {}
        let has_finished = self.thread.is_finished();
        self.stage.send_replace(Stage::Abandoned);
        let _ = self.thread.join();
        has_finished
    }
}

async fn accept(listener: TcpListener, context: Context) {
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = context.finishing() => return,
        };
        match accepted {
            Ok((client, address)) => {
                tokio::spawn(connection::serve(client, address.ip(), context.clone()));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                let message = || format!("the proxy cannot take a connection: {error}");
                context.requests.warn("proxy accept", message);
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}
