//! Follows the requests and answers on a connection of HTTP/1. It only reads, so what it cannot follow costs
//! spans and nothing else.

use std::collections::VecDeque;
use std::net::IpAddr;

use http::{HeaderMap, Method, StatusCode};
use tenzr::__internal::run::{Exchange, Failure, Requests};

use super::framing::{Body, Part, Reader, Unreadable};
use super::{NOT_LISTENING, heads};

/// Of the requests that a client sends without waiting for their answers.
const MAX_UNANSWERED: usize = 1_024;

pub struct Conversation {
    requests: Requests,
    client_ip: IpAddr,
    from_client: Reader,
    from_program: Reader,
    /// The oldest first.
    unanswered: VecDeque<(Method, Exchange)>,
    has_client_closed: bool,
    has_program_closed: bool,
}

impl Conversation {
    pub fn new(requests: Requests, client_ip: IpAddr) -> Self {
        Self {
            requests,
            client_ip,
            from_client: Reader::default(),
            from_program: Reader::default(),
            unanswered: VecDeque::new(),
            has_client_closed: false,
            has_program_closed: false,
        }
    }

    /// On a connection that is no longer followed, an answer may always be under way.
    pub fn awaits_answer(&self) -> bool {
        !self.unanswered.is_empty() || self.from_client.has_stopped()
    }

    pub fn client_sent(&mut self, bytes: &[u8]) {
        if let Err(cause) = self.read_requests(bytes) {
            self.from_client.stop();
            self.warn(&cause);
        }
        if self.has_program_closed {
            self.fail(Failure::UpstreamFailed);
        }
    }

    pub fn program_sent(&mut self, bytes: &[u8]) {
        if let Err(cause) = self.read_answers(bytes) {
            self.fail(Failure::UpstreamFailed);
            self.from_client.stop();
            self.from_program.stop();
            self.warn(&cause);
        }
    }

    pub fn client_closed(&mut self) {
        self.has_client_closed = true;
    }

    pub fn program_closed(&mut self) {
        self.has_program_closed = true;
        if self.from_program.ends_by_closing() {
            self.unanswered.pop_front();
        }
        self.fail(Failure::UpstreamFailed);
    }

    /// Ends the requests that are in flight. A program that gives up on a client which has left has not failed.
    pub fn fail(&mut self, failure: Failure) {
        for (_, exchange) in self.unanswered.drain(..) {
            if self.has_client_closed {
                exchange.fail(Failure::ClientLeft);
            } else {
                exchange.fail(failure);
            }
        }
    }

    /// Ends the conversation, and returns the answer that says that the program is absent.
    pub fn refuse(mut self) -> String {
        let mut text = NOT_LISTENING;
        if let Some((method, exchange)) = self.unanswered.front_mut() {
            exchange.answer(StatusCode::BAD_GATEWAY, &HeaderMap::new());
            if *method == Method::HEAD {
                text = "";
            }
        }
        self.fail(Failure::UpstreamUnreachable);
        format!(
            "HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\nContent-Type: text/plain\r\n\
             Content-Length: {}\r\n\r\n{text}",
            NOT_LISTENING.len()
        )
    }

    fn read_requests(&mut self, mut bytes: &[u8]) -> Result<(), Unreadable> {
        while let Some(part) = self.from_client.read(&mut bytes)? {
            let Part::Head(head) = part else {
                continue;
            };
            if self.unanswered.len() == MAX_UNANSWERED {
                return Err("too many requests without an answer".into());
            }
            let head = heads::request(&head)?;
            let exchange = self.requests.begin(&head, self.client_ip);
            self.unanswered.push_back((head.method, exchange));
            let body = Body::declared_by(&head.headers)?;
            self.from_client.expect(body.unwrap_or(Body::Sized(0)));
        }
        Ok(())
    }

    fn read_answers(&mut self, mut bytes: &[u8]) -> Result<(), Unreadable> {
        while let Some(part) = self.from_program.read(&mut bytes)? {
            match part {
                Part::Head(head) => self.begin_answer(&head)?,
                Part::Content => {
                    if let Some((_, exchange)) = self.unanswered.front_mut() {
                        exchange.add_piece();
                    }
                }
                Part::End => _ = self.unanswered.pop_front(),
            }
        }
        Ok(())
    }

    fn begin_answer(&mut self, head: &[u8]) -> Result<(), Unreadable> {
        let (status, headers) = heads::answer(head)?;
        let is_switch = status == StatusCode::SWITCHING_PROTOCOLS;
        if status.is_informational() && !is_switch {
            return Ok(());
        }
        // A server may say why it closes a connection that has no whole request.
        let Some((method, exchange)) = self.unanswered.front_mut() else {
            self.from_program.stop();
            return Ok(());
        };
        exchange.answer(status, &headers);
        let has_no_body = [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&status);
        if is_switch || (*method == Method::CONNECT && status.is_success()) {
            // Another protocol follows, and the request lasts until the program closes.
            self.from_client.stop();
            self.from_program.stop();
        } else if has_no_body || *method == Method::HEAD {
            self.from_program.expect(Body::Sized(0));
        } else {
            let body = Body::declared_by(&headers)?;
            self.from_program.expect(body.unwrap_or(Body::UntilClosed));
        }
        Ok(())
    }

    fn warn(&self, Unreadable(cause): &Unreadable) {
        self.requests.warn("proxy parse", || {
            format!(
                "the proxy passes a connection on without spans, since it is not plain HTTP: {cause}"
            )
        });
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.fail(Failure::ClientLeft);
    }
}
