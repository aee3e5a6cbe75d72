//! Which request each of burn's streams is working for.

use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, ThreadId};

use burn::tensor::StreamId;
use tenzr::engine::Parent;

use crate::lock;

/// One call of `in_current_span` in a sampled trace. It is over once its kernels are encoded.
#[derive(Clone, Debug)]
pub(crate) struct Request(Weak<Parent>);

impl Request {
    pub fn parent(&self) -> Option<Parent> {
        self.0.upgrade().as_deref().cloned()
    }

    pub fn is_over(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl PartialEq for Request {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

#[derive(Debug)]
struct Scope {
    stream: StreamId,
    thread: ThreadId,
    parent: Option<Arc<Parent>>,
    /// Another thread has used the stream too, so its launches could be either's.
    is_contested: bool,
}

/// The calls of `in_current_span` that are under way, oldest first.
#[derive(Debug, Default)]
pub(crate) struct Scopes(Mutex<Vec<Scope>>);

impl Scopes {
    /// Gives the stream to `parent` until the guard is dropped.
    pub fn open(&self, stream: StreamId, parent: Option<Arc<Parent>>) -> OpenScope<'_> {
        let thread = thread::current().id();
        let mut scopes = lock(&self.0);
        let mut is_contested = false;
        for other in scopes.iter_mut().filter(|other| other.stream == stream) {
            other.is_contested |= other.thread != thread;
            is_contested |= other.is_contested;
        }
        scopes.push(Scope {
            stream,
            thread,
            parent,
            is_contested,
        });
        OpenScope {
            scopes: self,
            thread,
        }
    }

    pub fn request_on(&self, stream: StreamId) -> Option<Request> {
        let scopes = lock(&self.0);
        let innermost = scopes.iter().rfind(|scope| scope.stream == stream)?;
        let parent = innermost
            .parent
            .as_ref()
            .filter(|_| !innermost.is_contested);
        parent.map(|parent| Request(Arc::downgrade(parent)))
    }
}

pub(crate) struct OpenScope<'a> {
    scopes: &'a Scopes,
    thread: ThreadId,
}

impl Drop for OpenScope<'_> {
    fn drop(&mut self) {
        let mut scopes = lock(&self.scopes.0);
        let innermost = scopes.iter().rposition(|scope| scope.thread == self.thread);
        let closed = innermost.map(|index| scopes.remove(index));
        // The parent may be the last thing that holds its trace, so it goes after the lock.
        drop(scopes);
        drop(closed);
    }
}
