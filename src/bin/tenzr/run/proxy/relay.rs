//! Passes a connection of HTTP/1 on, byte for byte. The [`Conversation`] sees each piece just before the other
//! end does, so a request is in flight for all the time that the program can work on it.

use std::io;
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use socket2::SockRef;
use tenzr::__internal::lock;
use tenzr::__internal::run::Failure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::context::{CLIENT_TIMEOUT, Client, Context};
use super::conversation::Conversation;

/// The most that is held for one direction of a connection.
const PIECE_BYTES: usize = 64 << 10;
/// A server may answer and close before it has read the whole request. The rest is read for this long, since to close
/// with that unread resets the connection, and the answer may not have reached the client yet.
const LINGER_TIME: Duration = Duration::from_secs(1);

struct Relay<'a> {
    context: &'a Context,
    conversation: Mutex<Conversation>,
    /// A write has met the program's reset, which a read then no longer reports.
    has_program_reset: AtomicBool,
    /// Whether the program took the client's latest piece.
    was_taken: watch::Sender<bool>,
}

/// One end has reset the connection.
struct Reset;

pub async fn pass(mut client: Client, mut program: TcpStream, context: &Context) {
    let relay = Relay {
        context,
        conversation: Mutex::new(Conversation::new(context.requests.clone(), client.ip)),
        has_program_reset: AtomicBool::new(false),
        was_taken: watch::Sender::new(true),
    };
    let passed = async {
        let (from_client, to_client) = client.socket.split();
        let (from_program, to_program) = program.split();
        let mut up = pin!(relay.pass_up(client.first_bytes, from_client, to_program));
        let mut down = pin!(relay.pass_down(from_program, to_client));
        tokio::select! {
            biased;
            ended = &mut up => {
                ended?;
                down.await
            }
            ended = &mut down => {
                ended?;
                tokio::select! {
                    ended = up => ended,
                    () = relay.client_has_lingered() => Ok(()),
                }
            }
        }
    };
    if let Err(Reset) = passed.await {
        for socket in [&client.socket, &program] {
            let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
        }
    }
}

impl Relay<'_> {
    /// A client that closes its sending side may have left, or may still be waiting for its answer. The
    /// proxy closes its own, and so leaves that question to the program.
    async fn pass_up(
        &self,
        mut piece: Vec<u8>,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> Result<(), Reset> {
        loop {
            lock(&self.conversation).client_sent(&piece);
            if let Err(error) = to.write_all(&piece).await {
                let is_reset = error.kind() == io::ErrorKind::ConnectionReset;
                self.has_program_reset.fetch_or(is_reset, Relaxed);
                self.was_taken.send_replace(false);
            } else if !piece.is_empty() {
                self.was_taken.send_replace(true);
            }
            drop(piece);
            piece = match next_piece(&mut from).await {
                Ok(Some(piece)) => piece,
                ended => {
                    lock(&self.conversation).client_closed();
                    ended.map_err(|_| Reset)?;
                    let _ = to.shutdown().await;
                    return Ok(());
                }
            };
        }
    }

    async fn pass_down(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> Result<(), Reset> {
        let mut finishing = pin!(self.context.finishing());
        let mut is_finishing = false;
        while !is_finishing || lock(&self.conversation).awaits_answer() {
            let read = tokio::select! {
                biased;
                read = next_piece(&mut from) => read,
                () = &mut finishing, if !is_finishing => {
                    is_finishing = true;
                    continue;
                }
            };
            match read {
                Ok(Some(piece)) => {
                    lock(&self.conversation).program_sent(&piece);
                    to.write_all(&piece).await.map_err(|_| Reset)?;
                }
                Ok(None) if !self.has_program_reset.load(Relaxed) => {
                    lock(&self.conversation).program_closed();
                    break;
                }
                // A reset would discard the end of a whole answer that is still on its way to the client.
                _ if !lock(&self.conversation).awaits_answer() => break,
                _ => {
                    lock(&self.conversation).fail(Failure::UpstreamFailed);
                    return Err(Reset);
                }
            }
        }
        let _ = to.shutdown().await;
        Ok(())
    }

    /// Completes when a client that has had all its answers has been waited for long enough.
    async fn client_has_lingered(&self) {
        let timed_out = async {
            let mut was_taken = self.was_taken.subscribe();
            while *was_taken.borrow_and_update() {
                if timeout(CLIENT_TIMEOUT, was_taken.changed()).await.is_err() {
                    return;
                }
            }
            sleep(LINGER_TIME).await;
        };
        tokio::select! {
            () = timed_out => {}
            () = self.context.finishing() => {}
        }
    }
}

/// Answers the first request with 502, since the program is not listening.
pub async fn refuse(mut client: Client, context: &Context) {
    let refusal = async {
        let (mut from, mut to) = client.socket.split();
        let mut conversation = Conversation::new(context.requests.clone(), client.ip);
        conversation.client_sent(&client.first_bytes);
        while !conversation.awaits_answer() {
            conversation.client_sent(&next_piece(&mut from).await.ok()??);
        }
        let answer = conversation.refuse();
        to.write_all(answer.as_bytes()).await.ok()?;
        to.shutdown().await.ok()?;
        tokio::io::copy(&mut from, &mut tokio::io::sink())
            .await
            .ok()
    };
    tokio::select! {
        biased;
        _ = timeout(CLIENT_TIMEOUT, refusal) => {}
        () = context.finishing() => {}
    }
}

/// `None` at the end. A connection that is silent holds no buffer.
async fn next_piece(from: &mut ReadHalf<'_>) -> io::Result<Option<Vec<u8>>> {
    from.readable().await?;
    let mut piece = Vec::with_capacity(PIECE_BYTES);
    from.read_buf(&mut piece).await?;
    Ok(Some(piece).filter(|piece| !piece.is_empty()))
}
