//! Collects finished work from front ends that are never dropped, as with `process::exit`.
//!
//! Exit handlers run in reverse order. The pipeline's was usually registered before the driver was
//! loaded, and so runs when the driver is gone. This one is registered after both.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Once, Weak, mpsc};
use std::time::{Duration, Instant};

use super::{Backend, Collector};
use crate::sys::sync::QuickLock;

const EXIT_TIME: Duration = Duration::from_millis(200);

static COLLECTORS: QuickLock<Vec<Weak<dyn Exiting>>> = QuickLock::new(Vec::new());

/// A collector of any backend.
trait Exiting: Send + Sync {
    fn is_inherited(&self) -> bool;
    fn close_now(&self);
}

impl<B: Backend> Exiting for Collector<B> {
    fn is_inherited(&self) -> bool {
        Collector::is_inherited(self)
    }

    fn close_now(&self) {
        self.close(Instant::now());
    }
}

impl<B: Backend> Collector<B> {
    /// Has the process's exit collect from it. Call it once there is a pipeline.
    #[inline]
    pub fn enlist(self: &Arc<Self>) {
        static INSTALL: Once = Once::new();
        if self.enlisted.load(Ordering::Relaxed) || self.enlisted.swap(true, Ordering::Relaxed) {
            return;
        }
        // SAFETY: `at_exit` is an `extern "C"` function of no arguments that does not unwind.
        INSTALL.call_once(|| unsafe {
            libc::atexit(at_exit);
        });
        let mut collectors = COLLECTORS.lock();
        collectors.retain(|other| other.strong_count() > 0);
        collectors.push(Arc::<Self>::downgrade(self));
    }
}

extern "C" fn at_exit() {
    let _ = std::panic::catch_unwind(|| {
        let Some(all) = COLLECTORS.lock_patiently().map(|it| it.clone()) else {
            return;
        };
        let alive = all.iter().filter_map(Weak::upgrade);
        let collectors: Vec<_> = alive.filter(|it| !it.is_inherited()).collect();
        if collectors.is_empty() {
            return;
        }
        // On another thread, because wgpu needs thread-locals and this one's are gone. It takes what
        // is finished and waits for nothing: work in flight is racing the driver's own teardown.
        let (done, finished) = mpsc::channel();
        let spawned = std::thread::Builder::new().spawn(move || {
            for collector in collectors {
                collector.close_now();
            }
            let _ = done.send(());
        });
        if spawned.is_ok() {
            let _ = finished.recv_timeout(EXIT_TIME);
        }
    });
}
