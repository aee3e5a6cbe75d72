//! Serves each connection to a socket on a thread of its own.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::pipeline::Handle;
use crate::sys::thread;

const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Listener {
    socket: UnixListener,
    accepting: JoinHandle<()>,
}

impl Listener {
    /// `failure` begins the message for a connection that cannot be served.
    pub fn start(
        socket: UnixListener,
        handle: Handle,
        failure: &'static str,
        serve: impl Fn(&UnixStream) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let clone = socket.try_clone()?;
        let warn = move |error| handle.warn(failure, || format!("{failure}: {error}"));
        let accepting = thread::spawn("tenzr-accept", move || accept(&clone, serve, warn))?;
        Ok(Self { socket, accepting })
    }

    /// Takes no more input, and waits until all that has come is served.
    pub fn finish(self) {
        // Connections that are waiting are still accepted, and then `accept` fails.
        let _ = socket2::SockRef::from(&self.socket).shutdown(Shutdown::Read);
        let _ = self.accepting.join();
    }
}

fn accept(
    socket: &UnixListener,
    serve: impl Fn(&UnixStream) + Clone + Send + 'static,
    warn: impl Fn(io::Error),
) {
    let mut readers = Vec::<(Arc<UnixStream>, JoinHandle<()>)>::new();
    loop {
        readers.retain(|(_, reader)| !reader.is_finished());
        let started = socket.accept().and_then(|(stream, _)| {
            let stream = Arc::new(stream);
            let (own, serve) = (Arc::clone(&stream), serve.clone());
            let serve = move || {
                serve(&own);
                let _ = own.shutdown(Shutdown::Both);
            };
            Ok((stream, thread::spawn("tenzr-vulkan", serve)?))
        });
        match started {
            Ok(reader) => readers.push(reader),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => break,
            Err(error) => {
                warn(error);
                std::thread::sleep(RETRY_AFTER);
            }
        }
    }
    // A process that outlives the program finds its socket closed, and goes on untraced.
    for (stream, _) in &readers {
        let _ = stream.shutdown(Shutdown::Read);
    }
    for (_, reader) in readers {
        let _ = reader.join();
    }
}
