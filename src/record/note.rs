//! Tracks, and the records that are not spans. Only captures and trace files take notes.

use std::borrow::Cow;

use super::Attributes;

/// Where work ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Track {
    /// On the thread that the record names.
    Host,
    /// On one queue or stream of a device. Users and CUDA number their devices from zero; an API
    /// with no ordinals numbers them from [`Track::FIRST_UNNUMBERED_DEVICE`].
    Device { device: u32, stream: u64 },
}

impl Track {
    pub const FIRST_UNNUMBERED_DEVICE: u32 = 1 << 16;
}

/// Something that can be given a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Named {
    Process,
    Thread(u64),
    Device(u32),
    Stream { device: u32, stream: u64 },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Note {
    /// A moment on a thread.
    #[cfg_attr(not(feature = "hardware"), allow(dead_code))]
    Instant {
        name: String,
        time_ns: u64,
        thread_id: u64,
    },
    #[cfg_attr(not(feature = "hardware"), allow(dead_code))]
    Sample(Sample),
    /// The pipeline remembers names, and repeats them to a sink that is attached later.
    Name(Named, String),
    /// So many more records never reached the pipeline, for this cause.
    #[cfg_attr(not(run_receiver), allow(dead_code))]
    Lost(&'static str, u64),
}

/// One reading of a counter.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sample {
    /// What was read, such as `hw.power`.
    pub name: Cow<'static, str>,
    /// A UCUM unit, such as `W`.
    pub unit: &'static str,
    /// The device that it was read from, as people would name it.
    pub source: String,
    pub attributes: Attributes,
    pub time_ns: u64,
    pub value: f64,
}

impl Note {
    pub(super) fn time_ns_mut(&mut self) -> Option<&mut u64> {
        match self {
            Self::Instant { time_ns, .. } | Self::Sample(Sample { time_ns, .. }) => Some(time_ns),
            Self::Name(..) | Self::Lost(..) => None,
        }
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Instant { name, .. } | Self::Name(_, name) => name.capacity(),
                Self::Sample(it) => it.name.len() + it.source.capacity() + it.attributes.capacity(),
                Self::Lost(..) => 0,
            }
    }
}
