//! The processes, threads, devices and streams of a format that gives them only numbers.

use foldhash::HashMap;

use crate::format::{Output, TraceBuilder};

#[derive(Default)]
pub(super) struct Places {
    /// By whether it is a device, and by its number.
    groups: HashMap<(bool, u64), u32>,
    tracks: HashMap<(u32, u64, u64), u32>,
}

impl Places {
    pub fn thread(
        &mut self,
        process: u64,
        thread: u64,
        name: Option<&str>,
        builder: &mut TraceBuilder,
    ) -> u32 {
        let group = self.groups.entry((false, process));
        let group = *group.or_insert_with(|| builder.group(&format!("process {process}"), false));
        *self
            .tracks
            .entry((group, process, thread))
            .or_insert_with(|| {
                let name = format!("{} {thread}", name.unwrap_or("thread"));
                builder.track(group, &name, thread)
            })
    }

    /// Each process numbers its own streams.
    pub fn stream(
        &mut self,
        device: u64,
        model: Option<&str>,
        (process, stream): (u64, u64),
        builder: &mut TraceBuilder,
    ) -> u32 {
        let group = *self.groups.entry((true, device)).or_insert_with(|| {
            let model = model.map(|model| format!(" ({model})")).unwrap_or_default();
            builder.group(&format!("GPU {device}{model}"), true)
        });
        let track = self.tracks.entry((group, process, stream));
        *track.or_insert_with(|| builder.track(group, &format!("stream {stream}"), 0))
    }
}

/// Makes one process's number for a launch unique in the file. Zero stays zero.
pub(super) fn launch_key(process: u64, correlation: u64) -> u64 {
    match correlation {
        0 => 0,
        _ => correlation ^ process << 40 | 1 << 63,
    }
}
