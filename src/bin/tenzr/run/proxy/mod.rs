//! `--proxy`: forwards HTTP to the program, and tells the receiver of each request.
//!
//! Each client's `connection` has an `upstream` one of its own to the program, so either end sees the other open, keep
//! and close it as it would without the proxy. Heads pass unchanged, and each piece of a `body` is passed on
//! as it comes. All of it runs on one thread.

mod address;
mod body;
mod connection;
mod socket;
mod upstream;

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub use address::{Listeners, Route};
use connection::Shared;
use tenzr::__internal::vulkan::Requests;
use tokio::net::TcpListener;
use tokio::sync::watch;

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
        let shared = Arc::new(Shared {
            upstream: listeners.upstream,
            requests,
        });
        for listener in listeners.sockets {
            let _context = runtime.enter();
            let listener = TcpListener::from_std(listener)?;
            runtime.spawn(accept(listener, Arc::clone(&shared), finishing.clone()));
        }
        drop(finishing);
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

async fn accept(listener: TcpListener, shared: Arc<Shared>, mut finishing: watch::Receiver<bool>) {
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = finishing.changed() => return,
        };
        match accepted {
            Ok((client, address)) => {
                let (shared, finishing) = (Arc::clone(&shared), finishing.clone());
                tokio::spawn(connection::serve(client, address.ip(), shared, finishing));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                let message = || format!("the proxy cannot take a connection: {error}");
                shared.requests.warn("proxy accept", message);
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}
