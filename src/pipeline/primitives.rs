//! What the lock-free code is built from. The loom tests mount that same code over loom's versions.

pub(super) use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};

pub(super) use atomic_waker::AtomicWaker;

pub(super) use crate::sys::clock::now_ns;
pub(super) use crate::sys::sync::{QuickGuard, QuickLock, back_off};
pub(super) use crate::sys::thread::id as thread_id;
