//! What takes the messages of one connection: a Vulkan device, or a process that uses CUDA.

use super::super::wire::Message;
use super::cuda::Process;
use super::device::Device;
use super::losses::Ending;
use super::shared::Shared;
use crate::gpu::Loss;

pub(super) enum Feed<'a> {
    Vulkan(Device<'a>),
    Cuda(Process<'a>),
}

macro_rules! either {
    ($feed:expr, $it:ident => $work:expr) => {
        match $feed {
            Feed::Vulkan($it) => $work,
            Feed::Cuda($it) => $work,
        }
    };
}

impl<'a> Feed<'a> {
    /// `None` unless this is a message that a connection begins with.
    pub fn new(shared: &'a Shared, first: Message) -> Option<Self> {
        match first {
            Message::Cuda {
                program,
                devices,
                link_id,
            } => Some(Self::Cuda(Process::new(shared, program, devices, link_id))),
            other => Device::new(shared, other).map(Self::Vulkan),
        }
    }

    pub fn link_id(&self) -> u128 {
        either!(self, it => it.link_id)
    }

    pub fn receive(&mut self, message: Message) {
        either!(self, it => it.receive(message));
    }

    /// When the oldest work that is still on a device was submitted, on the library's clock.
    pub fn unfinished_since_ns(&self) -> Option<u64> {
        either!(self, it => it.unfinished_since_ns())
    }

    /// Whether [`idle`](Self::idle) may yet have something to do, even if nothing more arrives.
    pub fn awaits_time(&self) -> bool {
        either!(self, it => it.awaits_time())
    }

    /// For when nothing has arrived for a while.
    pub fn idle(&mut self) {
        either!(self, it => it.idle());
    }

    /// Returns how much work has no time, by cause. The replay's window ends at `end_ns`.
    pub fn close_replay(self, end_ns: u64) -> Vec<(Loss, u64)> {
        either!(self, it => it.close_replay(end_ns))
    }

    pub fn close(self, ending: Ending) {
        either!(self, it => it.close(ending));
    }
}
