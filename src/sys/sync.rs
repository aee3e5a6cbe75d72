//! Locks that never poison, since a panic in one thread must not spread through tracing.

use std::sync::{self, PoisonError};
use std::time::Duration;

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// Locks a mutex whether or not a thread panicked while holding it.
pub fn lock<T: ?Sized>(mutex: &sync::Mutex<T>) -> sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock for data that one thread nearly always has to itself, and only for a moment.
///
/// Releasing it is a plain store, where a `Mutex` needs a second atomic exchange. A span takes three
/// locks, so that is a large share of its cost.
#[derive(Debug, Default)]
pub(crate) struct QuickLock<T>(SpinMutex<T>);

pub(crate) type QuickGuard<'a, T> = SpinMutexGuard<'a, T>;

impl<T> QuickLock<T> {
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> QuickGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.wait())
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<QuickGuard<'_, T>> {
        self.0.try_lock()
    }

    #[allow(dead_code, reason = "only features use it")]
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    /// # Safety
    ///
    /// The calling thread must have locked it and forgotten the guard.
    #[cfg(unix)]
    pub unsafe fn force_unlock(&self) {
        // SAFETY: the caller holds the lock, and no guard is left to release it again.
        unsafe { self.0.force_unlock() }
    }

    #[cold]
    fn wait(&self) -> QuickGuard<'_, T> {
        loop {
            if let Some(guard) = self.lock_or_give_up() {
                return guard;
            }
        }
    }

    /// Gives up after some milliseconds, for a caller that may be the holder itself.
    pub fn lock_or_give_up(&self) -> Option<QuickGuard<'_, T>> {
        for attempt in 0..400 {
            if let Some(guard) = self.0.try_lock() {
                return Some(guard);
            }
            back_off(attempt);
        }
        None
    }
}

/// Waits a little before another attempt at a lock, and longer the more have failed.
pub(crate) fn back_off(attempt: u32) {
    match attempt {
        0..200 => std::hint::spin_loop(),
        200..210 => std::thread::yield_now(),
        // Yielding does not let a holder of lower priority run. Sleeping does.
        _ => std::thread::sleep(Duration::from_micros(50)),
    }
}
