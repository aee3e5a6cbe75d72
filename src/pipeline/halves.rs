//! A buffer in two halves, so that its writers never wait for its reader.

use super::primitives::{QuickGuard, QuickLock, back_off};

/// A writer takes whichever half is free. The worker holds one half at a time, so even if it is
/// descheduled there, the other is left to the program.
#[derive(Debug, Default)]
pub(super) struct Halves<T>([QuickLock<T>; 2]);

impl<T> Halves<T> {
    #[inline(always)]
    pub fn lock_either(&self) -> QuickGuard<'_, T> {
        self.0[0].try_lock().unwrap_or_else(|| self.keep_trying())
    }

    #[cold]
    fn keep_trying(&self) -> QuickGuard<'_, T> {
        let mut attempt = 0;
        loop {
            if let Some(half) = self.0.iter().rev().find_map(QuickLock::try_lock) {
                return half;
            }
            back_off(attempt);
            attempt = attempt.saturating_add(1);
        }
    }

    /// Visits each half under its lock, and waits for a writer that is in it.
    pub fn for_each(&self, mut visit: impl FnMut(&mut T)) {
        for half in &self.0 {
            visit(&mut half.lock());
        }
    }
}
