//! What the layer sends to the command, on one socket for each Vulkan device or CUDA process, and what the command tells the
//! layer. The layer compiles this file too, and both ends always come from one build.
//!
//! Host times are `CLOCK_MONOTONIC`, in nanoseconds.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::abi::Answer;
use super::naming::{Name, Origin};

/// The most that the layer holds back for a command that does not read, and so the longest message.
pub const MAX_BACKLOG_BYTES: usize = 32 << 20;

/// Calls `open` with a path to the folder's socket. A socket's path can have only 107 bytes, so it
/// leads through a descriptor of the folder.
pub fn with_socket_path<T>(
    folder: &Path,
    open: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(folder)?;
    open(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()))
}

/// The file that holds the run's [`Policy`].
pub fn policy_path(folder: &Path) -> PathBuf {
    folder.join("policy")
}

/// A file of one byte, which the layer maps, and whose bits the command changes while the program runs.
pub fn demand_path(folder: &Path) -> PathBuf {
    folder.join("demand")
}

/// A bit of that byte: a sampled request is in flight, so work with no parent is wanted.
pub const REQUEST_IN_FLIGHT: u8 = 1;
/// A bit of that byte: a capture wants all work, with timestamps of its own.
pub const CAPTURING: u8 = 2;

/// A device's overflow file, which the command reads once the socket has closed.
///
/// It begins with a `u64`. That is zero unless the layer has a backlog, and is then the count of all
/// the work that the device has been given. After it come the bytes that the socket had not taken
/// when the device or the process ended in good order.
pub fn overflow_path(folder: &Path, link_id: u128) -> PathBuf {
    folder.join(format!("overflow-{link_id:x}"))
}

pub const OVERFLOW_HEADER_BYTES: u64 = 8;

/// A value that can be written as bytes and read back.
pub trait Wire: Sized {
    fn put(&self, bytes: &mut Vec<u8>);
    /// Reads from the front of `bytes`, and moves past what it read.
    fn take(bytes: &mut &[u8]) -> Option<Self>;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            fn put(&self, bytes: &mut Vec<u8>) {
                bytes.extend_from_slice(&self.to_le_bytes());
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                let (number, rest) = bytes.split_first_chunk()?;
                *bytes = rest;
                Some(Self::from_le_bytes(*number))
            }
        }
    )*};
}
numbers!(u8, u32, u64, u128, f32);

impl Wire for bool {
    fn put(&self, bytes: &mut Vec<u8>) {
        u8::from(*self).put(bytes);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(u8::take(bytes)? != 0)
    }
}

impl Wire for Arc<str> {
    fn put(&self, bytes: &mut Vec<u8>) {
        (self.len() as u32).put(bytes);
        bytes.extend_from_slice(self.as_bytes());
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let length = u32::take(bytes)? as usize;
        Some(str::from_utf8(bytes.split_off(..length)?).ok()?.into())
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.is_some().put(bytes);
        self.iter().for_each(|value| value.put(bytes));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        if bool::take(bytes)? {
            T::take(bytes).map(Some)
        } else {
            Some(None)
        }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, bytes: &mut Vec<u8>) {
        (self.len() as u32).put(bytes);
        self.iter().for_each(|item| item.put(bytes));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        (0..u32::take(bytes)?).map(|_| T::take(bytes)).collect()
    }
}

impl Wire for [u32; 3] {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.iter().for_each(|number| number.put(bytes));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some([u32::take(bytes)?, u32::take(bytes)?, u32::take(bytes)?])
    }
}

impl Wire for Answer {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.span_id.put(bytes);
        if self.span_id != 0 {
            self.trace_id.iter().for_each(|half| half.put(bytes));
            self.flags.put(bytes);
        }
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(match u64::take(bytes)? {
            0 => Self::default(),
            span_id => Self {
                span_id,
                trace_id: [u64::take(bytes)?, u64::take(bytes)?],
                flags: u8::take(bytes)?,
                makes_own_queries: 0,
            },
        })
    }
}

impl Wire for Name {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.identity.put(bytes);
        (self.origin as u8).put(bytes);
        self.text.put(bytes);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let (identity, tag) = (u32::take(bytes)?, u8::take(bytes)?);
        let origins = [Origin::Own, Origin::Borrowed, Origin::Invented];
        Some(Self {
            identity,
            origin: origins.into_iter().find(|&origin| origin as u8 == tag)?,
            text: Wire::take(bytes)?,
        })
    }
}

/// Declares a struct or an enum that is [`Wire`]. Each variant is given its tag.
macro_rules! wire {
    ($(#[$meta:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl Wire for $name {
            fn put(&self, bytes: &mut Vec<u8>) {
                $(self.$field.put(bytes);)*
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Wire::take(bytes)?,)* })
            }
        }
    };
    ($(#[$meta:meta])* enum $name:ident {
        $($(#[$doc:meta])* $tag:literal => $variant:ident $({ $($field:ident: $type:ty),* })?,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub enum $name { $($(#[$doc])* $variant $({ $($field: $type),* })?,)* }

        impl Wire for $name {
            fn put(&self, bytes: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        bytes.push($tag);
                        $($($field.put(bytes);)*)?
                    })*
                }
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                match u8::take(bytes)? {
                    $($tag => Some(Self::$variant $({ $($field: Wire::take(bytes)?),* })?),)*
                    _ => None,
                }
            }
        }
    };
}

wire! {
    /// On the socket, each follows its length as a `u32`.
    enum Message {
        /// The first from a Vulkan device. `uuid` is zero if the driver gives none. `valid_bits` is the width of the
        /// narrowest counter among the device's queues.
        0 => Device {
            name: Arc<str>, uuid: u128, program: Arc<str>, period_ns: f32, valid_bits: u32, link_id: u128
        },
        1 => Submitted { batch: Batch },
        /// The batch with this id was seen to be complete. It has ticks for each [`Event::Stamp`].
        2 => Finished { id: u64, seen_ns: u64, ticks: Vec<u64> },
        /// The device's counter, read between two host times.
        3 => Clock { before_ns: u64, ticks: u64, after_ns: u64 },
        4 => Presented { time_ns: u64 },
        /// So much work was not reported, because the backlog was full.
        5 => Dropped { count: u64 },
        6 => DeviceLost,
        /// The first from a process that uses CUDA. Only `Dropped` and the messages below follow it.
        7 => Cuda { program: Arc<str>, devices: Vec<CudaDevice>, link_id: u128 },
        8 => Launched { launches: Vec<Launch> },
        9 => Recorded { records: Records },
        10 => CuptiDropped { count: u64 },
        /// The program's own profiler has had CUPTI for so long.
        11 => GaveWay { duration_ns: u64 },
        12 => NoCupti { why: Arc<str> },
        /// Some records have found no room in the library.
        13 => Discarded,
        /// The process is ending in good order, and CUPTI has given all that it had.
        14 => Flushed,
    }
}

wire! {
    /// The command buffers of one `VkSubmitInfo`.
    struct Batch {
        /// Names the [`Message::Finished`] that follows, unless the batch has no timestamps.
        id: u64,
        /// Why nothing in it is timed, if that is so.
        obstacle: Option<Untimed>,
        queue: u32,
        submitted_ns: u64,
        /// The program has tenzr in it, and so may give its work parents.
        may_have_parents: bool,
        /// In the order of their execution.
        events: Vec<Event>,
    }
}

wire! {
    enum Event {
        /// It ran between the timestamp before it and the one after it.
        0 => Work { work: Work },
        /// A timestamp. It is not exact if the work on its two sides may have overlapped.
        1 => Stamp { is_exact: bool },
        /// The span and the thread of the work that follows.
        2 => Parent { parent: Answer, thread_id: u32 },
        /// Some work of a trace that is not sampled.
        3 => Unsampled,
        /// Some work that was paused, or that belongs to a tenzr front end inside the program.
        4 => LeftOut,
        5 => BeginLabel { name: Arc<str> },
        6 => EndLabel,
        /// A timestamp of a tenzr front end inside the program.
        7 => OwnTimestamp { is_start: bool },
    }
}

wire! {
    struct Work {
        name: Name,
        /// For work whose name is invented: its command buffer's debug name, or its queue's label.
        outer_label: Option<Arc<str>>,
        kind: Kind,
        /// It is the last of a step, which is all the work that may overlap.
        ends_step: bool,
        /// For the last of a step, how long that step usually takes. Zero if that is not known.
        expected_ns: u32,
        /// How many later steps of its group were the same dispatch, and are counted in it.
        repeats: u32,
    }
}

wire! {
    #[derive(Copy)]
    enum Kind {
        /// `workgroups` is `None` if any dispatch took its size from a buffer.
        0 => Dispatches { count: u32, workgroups: Option<u64> },
        1 => RenderPass,
        /// Also a fill or a clear.
        2 => Copy { from_host: bool, to_host: bool, size: Option<u64> },
        /// Ray tracing, generated commands and the like.
        3 => Other,
    }
}

impl Kind {
    /// How many of the program's commands it stands for.
    pub fn count(self) -> u32 {
        match self {
            Self::Dispatches { count, .. } => count,
            Self::RenderPass | Self::Copy { .. } | Self::Other => 1,
        }
    }
}

wire! {
    /// Why a batch ran without timestamps.
    #[derive(Copy)]
    enum Untimed {
        0 => Queue,
        1 => Protected,
        2 => DeviceGroup,
        3 => Resources,
        4 => NoHostReset,
    }
}

wire! {
    /// How finely the layer times work.
    #[derive(Copy)]
    struct Policy {
        granularity: Granularity,
        /// Kernels that are known to take less than the threshold share timestamps.
        shares_stamps: bool,
        threshold_ns: u64,
        /// Work that the program gives no parent may end up in a sampled trace.
        samples_parentless_work: bool,
        /// Even the work of a trace that is not sampled is wanted.
        wants_all_work: bool,
    }
}

wire! {
    /// Where timestamps may go.
    #[derive(Copy)]
    enum Granularity {
        /// Between all dispatches, with barriers that keep them from overlapping.
        0 => Dispatch,
        /// At the program's barriers, and at the edges of passes and command buffers.
        1 => Barrier,
        /// The same, but not within a run of dispatches.
        2 => Pass,
        /// Only around whole batches.
        3 => Submit,
    }
}

wire! {
    struct CudaDevice {
        name: Arc<str>,
        uuid: u128,
    }
}

wire! {
    /// A call that gives a CUDA device work.
    #[derive(Copy)]
    struct Launch {
        /// CUPTI's records of that work have the same.
        correlation: u32,
        outlook: Outlook,
        time_ns: u64,
        thread_id: u32,
        parent: Answer,
    }
}

wire! {
    /// What is to be expected of a launch.
    #[derive(Copy)]
    enum Outlook {
        0 => WillHaveRecord,
        /// While a graph is being captured, a launch may only add to that.
        1 => MayHaveRecord,
        /// Its records are to be left out.
        2 => Paused,
        /// Its records go to the program's own profiler.
        3 => GaveWay,
        /// It withdraws the launch with this id.
        4 => Failed,
        /// The command has made it up, for a record that came without one.
        5 => Unseen,
        /// It has a record unless it is empty.
        6 => Copy,
    }
}

wire! {
    /// One of CUPTI's buffers. It has its own names, since the history may lose any earlier message.
    struct Records {
        seen_ns: u64,
        /// The buffer was full.
        may_continue: bool,
        names: Vec<Arc<str>>,
        records: Vec<Record>,
    }
}

wire! {
    /// Its times are zero if CUPTI has none.
    #[derive(Copy)]
    struct Record {
        activity: Activity,
        correlation: u32,
        start_ns: u64,
        end_ns: u64,
        device: u32,
        stream: u32,
        is_graph_node: bool,
    }
}

wire! {
    #[derive(Copy)]
    enum Activity {
        /// `name` is an index into the names, which are mangled.
        0 => Kernel { name: u32, grid: [u32; 3], block: [u32; 3] },
        /// `kind` is a `CUpti_ActivityMemcpyKind`.
        1 => Copy { kind: u8, size: u64 },
        2 => Memset,
        /// A graph that was timed as a whole.
        3 => Graph,
    }
}
