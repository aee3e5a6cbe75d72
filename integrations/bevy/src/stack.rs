//! The spans that this thread is in, and what kind of thread it is.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::ThreadId;

use tracing_core::span::Id;

use crate::frames::{Exit, Frame};

/// Whose work a span is, if it begins directly inside an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inside {
    /// The entry's own.
    Own,
    /// A task's, of either frame: the thread runs the pool's tasks while it waits.
    AnyTask,
    /// Nobody knows, or it is not wanted.
    Hidden,
}

pub(crate) struct Entry {
    pub id: Id,
    pub inside: Inside,
    /// The thread that drives this part of a frame: the main thread or the render thread. It is
    /// `None` outside frames.
    pub driver: Option<ThreadId>,
    /// Set on the outermost entry of each part of a frame.
    pub frame: Option<Arc<Frame>>,
    pub exit: Exit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pool {
    /// It runs systems, and the tasks that they wait for.
    Compute,
    /// It runs tasks that outlast frames, and never a scheduled system.
    Background,
}

thread_local! {
    static ENTRIES: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
    static POOL: Option<Pool> = match std::thread::current().name() {
        Some(name) if name.starts_with("Compute Task Pool") => Some(Pool::Compute),
        Some(name) if name.contains("Task Pool") => Some(Pool::Background),
        _ => None,
    };
}

/// Gives `None` while the thread's locals are being destroyed. `visit` must not use `tracing`.
fn with_entries<T>(visit: impl FnOnce(&mut Vec<Entry>) -> Option<T>) -> Option<T> {
    let visited = ENTRIES.try_with(|entries| visit(&mut *entries.try_borrow_mut().ok()?));
    visited.ok()?
}

/// Which of Bevy's pools this thread is in.
pub(crate) fn pool() -> Option<Pool> {
    POOL.try_with(|pool| *pool).ok()?
}

pub(crate) fn push(entry: Entry) {
    with_entries(|entries| {
        entries.push(entry);
        Some(())
    });
}

pub(crate) fn remove(id: &Id) -> Option<Entry> {
    with_entries(|entries| {
        let index = entries.iter().rposition(|entry| entry.id == *id)?;
        Some(entries.remove(index))
    })
}

pub(crate) fn inside() -> Option<Inside> {
    with_entries(|entries| Some(entries.last()?.inside))
}

pub(crate) fn driver() -> Option<ThreadId> {
    with_entries(|entries| entries.last()?.driver)
}

/// The frame that this thread drives.
pub(crate) fn frame() -> Option<Arc<Frame>> {
    with_entries(|entries| entries.iter().rev().find_map(|entry| entry.frame.clone()))
}
