//! Encodes events as Chrome trace JSON, one a line. It does no I/O.
//!
//! An arrow leads from each launch to its kernel. The events of a `gpu_batch:` span, or of a converted
//! `gpu_summary`, are the list `gpu.kernels` in its `args`. The key `tenzr` holds what only the analysis needs:
//!
//! | On | Key | Says |
//! |---|---|---|
//! | The file | `format` | Its version |
//! | | `run` | Which run of a program wrote it |
//! | An event | `kind` | `host`, `sync`, `kernel`, `memset`, `transfer`, `collective`, `scope`, `summary` or `instant` |
//! | | `span`, `parent` | Its place in the tree |
//! | | `bytes` | Its size |
//! | | `launch` | What a launch and its work share, where the input had several processes |
//! | | `anchor` | It is only the start of an arrow. |
//! | A process | `device` | It is a GPU. |
//! | A thread | `lane_of` | It is a further [lane](super::lanes) of that `tid`. |
//!
//! A converted trace keeps its times, unless they are negative or too large for a float to hold their
//! nanoseconds. Then whole seconds move into `baseTimeNanoseconds`.

use std::io::Write;

use super::lanes::Lanes;
use crate::format::json::{put, put_member};
use crate::format::{FORMAT_VERSION, FlowPhase, Kind, LAUNCH, Output, Slice};

pub(super) const TRAILER: &[u8] = b"\n]}\n";

/// Queues and extra lanes get thread ids from here up, clear of those of real threads.
const FIRST_MADE_UP_TID: u32 = 1 << 30;

/// Comes before the stamp of a streamed file's run, in the header's `tenzr` object.
const RUN_KEY: &str = ",\"run\":\"";

/// A [`ChromeWriter`]'s header, with the stamp of the run that writes the file.
pub(super) fn with_run_stamp(header: &str, stamp: &str) -> String {
    header.replacen('}', &format!("{RUN_KEY}{stamp}\"}}"), 1)
}

/// The stamp that [`with_run_stamp`] put at the start of a file.
pub(super) fn run_stamp_in(start: &str) -> Option<&str> {
    let (_, rest) = start.split_once(RUN_KEY)?;
    Some(rest.split_once('"')?.0)
}

/// The event that counts lost records, by cause. `is_first` if no event comes before it.
pub(super) fn loss_event(counts: &[(String, u64)], is_first: bool) -> Vec<u8> {
    let mut writer = ChromeWriter::new(0, 0);
    writer.text.clear();
    writer.is_empty = is_first;
    writer.lost(counts);
    writer.text
}

struct GroupState {
    name: String,
    is_device: bool,
    is_announced: bool,
}

struct TrackState {
    group: u32,
    name: String,
    thread_id: u64,
    lanes: Lanes,
    /// The `tid` of each lane that has been announced.
    tids: Vec<u32>,
    /// The lane and the end of the last event, to which an arrow may point.
    latest: (usize, i64),
}

pub(super) struct ChromeWriter {
    /// What has been encoded. The caller takes it, and ends the file with [`TRAILER`].
    pub text: Vec<u8>,
    origin_ns: i64,
    groups: Vec<GroupState>,
    tracks: Vec<TrackState>,
    next_tid: u32,
    lost: Vec<(String, u64)>,
    is_empty: bool,
}

impl ChromeWriter {
    /// Times are written less `origin_ns`, and declared to count from `base_ns`.
    pub fn new(base_ns: i64, origin_ns: i64) -> Self {
        let version = env!("CARGO_PKG_VERSION");
        let header = format!(
            "{{\"tenzr\":{{\"format\":{FORMAT_VERSION},\"version\":\"{version}\"}},\
             \"displayTimeUnit\":\"ns\",\"baseTimeNanoseconds\":{base_ns},\"traceEvents\":["
        );
        Self {
            text: header.into_bytes(),
            origin_ns,
            groups: Vec::new(),
            tracks: Vec::new(),
            next_tid: FIRST_MADE_UP_TID,
            lost: Vec::new(),
            is_empty: true,
        }
    }

    pub fn track_count(&self) -> usize {
        self.tracks.len()
    }

    /// Makes every track's number void.
    pub fn forget_tracks(&mut self) {
        self.tracks.clear();
    }

    fn raw(&mut self, text: &str) {
        self.text.extend_from_slice(text.as_bytes());
    }

    /// Opens an event. The caller adds members and closes it.
    fn begin(&mut self, phase: &str, name: &str, group: u32, tid: u32) {
        self.raw(if self.is_empty { "\n{" } else { ",\n{" });
        self.is_empty = false;
        put_member(&mut self.text, "ph", phase);
        put_member(&mut self.text, "name", name);
        put_member(&mut self.text, "pid", &(group + 1));
        put_member(&mut self.text, "tid", &tid);
    }

    fn begin_at(&mut self, phase: &str, at: &Slice, lane: usize) {
        let (group, tid) = (
            self.tracks[at.track as usize].group,
            self.tid(at.track, lane),
        );
        self.begin(phase, at.name, group, tid);
        if !at.category.is_empty() {
            put_member(&mut self.text, "cat", at.category);
        }
        self.microseconds(",\"ts\":", at.start_ns - self.origin_ns);
    }

    fn microseconds(&mut self, key: &str, ns: i64) {
        self.raw(key);
        self.raw(if ns < 0 { "-" } else { "" });
        let (whole, part) = (ns.unsigned_abs() / 1000, ns.unsigned_abs() % 1000);
        put(&mut self.text, &whole);
        if part != 0 {
            self.text.push(b'.');
            self.text
                .extend([part / 100, part / 10 % 10, part % 10].map(|digit| b'0' + digit as u8));
        }
    }

    fn argument<T: serde::Serialize + ?Sized>(&mut self, key: &str, value: &T) {
        self.raw(",\"args\":{");
        put_member(&mut self.text, key, value);
        self.raw("}}");
    }

    /// Groups and tracks are announced on first use, so that empty ones do not clutter a viewer.
    fn announce_group(&mut self, group: u32) {
        let state = &mut self.groups[group as usize];
        if std::mem::replace(&mut state.is_announced, true) {
            return;
        }
        let (name, is_device) = (state.name.clone(), state.is_device);
        self.begin("M", "process_name", group, 0);
        self.raw(if is_device {
            ",\"tenzr\":{\"device\":true}"
        } else {
            ""
        });
        self.argument("name", &name);
    }

    fn announce_lane(&mut self, track: u32, lane: usize) {
        let state = &self.tracks[track as usize];
        let (group, tid, main_tid, mut name) = (
            state.group,
            state.tids[lane],
            state.tids[0],
            state.name.clone(),
        );
        self.begin("M", "thread_name", group, tid);
        if lane > 0 {
            name = format!("{name} (lane {})", lane + 1);
            let _ = write!(self.text, ",\"tenzr\":{{\"lane_of\":{main_tid}}}");
        }
        self.argument("name", &name);
        self.begin("M", "thread_sort_index", group, tid);
        self.argument(
            "sort_index",
            &(u64::from(track) * 1000 + lane.min(999) as u64),
        );
    }

    fn tid(&mut self, track: u32, lane: usize) -> u32 {
        loop {
            let state = &mut self.tracks[track as usize];
            if let Some(&tid) = state.tids.get(lane) {
                return tid;
            }
            let real = u32::try_from(state.thread_id)
                .ok()
                .filter(|_| state.tids.is_empty());
            state.tids.push(
                real.filter(|tid| (1..FIRST_MADE_UP_TID).contains(tid))
                    .unwrap_or_else(|| {
                        self.next_tid += 1;
                        self.next_tid
                    }),
            );
            let (group, new_lane) = (state.group, state.tids.len() - 1);
            self.announce_group(group);
            self.announce_lane(track, new_lane);
        }
    }

    /// What the analysis needs, apart from `args`, where a user's field could take its place.
    fn own_fields(&mut self, slice: &Slice) {
        self.raw(",\"tenzr\":{");
        put_member(&mut self.text, "kind", slice.kind.name());
        let ids = slice
            .ids
            .iter()
            .flat_map(|ids| [("span", ids.span), ("parent", ids.parent)]);
        for (key, id) in ids.filter(|&(key, id)| id != 0 || key == "span") {
            let _ = write!(self.text, ",\"{key}\":\"{id:x}\"");
        }
        if let Some(bytes) = slice.bytes {
            put_member(&mut self.text, "bytes", &bytes);
        }
        if slice.correlation >> 63 != 0 {
            let _ = write!(self.text, ",\"launch\":\"{:x}\"", slice.correlation);
        }
        self.raw("}");
    }
}

impl Output for ChromeWriter {
    fn group(&mut self, name: &str, is_device: bool) -> u32 {
        self.groups.push(GroupState {
            name: name.into(),
            is_device,
            is_announced: false,
        });
        self.groups.len() as u32 - 1
    }

    fn track(&mut self, group: u32, name: &str, thread_id: u64) -> u32 {
        let (name, lanes, tids, latest) = (name.into(), Lanes::default(), Vec::new(), (0, 0));
        self.tracks.push(TrackState {
            group,
            name,
            thread_id,
            lanes,
            tids,
            latest,
        });
        self.tracks.len() as u32 - 1
    }

    fn rename_group(&mut self, group: u32, name: &str) {
        let state = &mut self.groups[group as usize];
        state.name = name.into();
        if std::mem::take(&mut state.is_announced) {
            self.announce_group(group);
        }
    }

    fn rename_track(&mut self, track: u32, name: &str) {
        self.tracks[track as usize].name = name.into();
        for lane in 0..self.tracks[track as usize].tids.len() {
            self.announce_lane(track, lane);
        }
    }

    fn event(&mut self, slice: &Slice) {
        if slice.kind == Kind::Instant {
            self.begin_at("i", slice, 0);
            self.raw(",\"s\":\"t\"");
        } else {
            let state = &mut self.tracks[slice.track as usize];
            let lane = state.lanes.place(slice);
            state.latest = (lane, slice.end_ns);
            self.begin_at("X", slice, lane);
            self.microseconds(",\"dur\":", slice.end_ns - slice.start_ns);
        }
        self.own_fields(slice);
        self.raw(",\"args\":{");
        self.text.extend_from_slice(slice.attributes);
        self.raw("}}");
    }

    fn flow(&mut self, at: &Slice, id: u64, phase: FlowPhase) {
        let (lane, end_ns) = self.tracks[at.track as usize].latest;
        let mut lane = if at.start_ns <= end_ns { lane } else { 0 };
        // An arrow has to start on a slice, and the span that launched the work may be open still,
        // or on another lane.
        if phase == FlowPhase::Start && at.category == LAUNCH {
            lane = 0;
            self.begin_at("X", at, lane);
            self.raw(",\"dur\":0,\"tenzr\":{\"anchor\":true}}");
        }
        let letter = match phase {
            FlowPhase::Start => "s",
            FlowPhase::Step => "t",
            FlowPhase::End | FlowPhase::EndAtNext => "f",
        };
        self.begin_at(letter, at, lane);
        put_member(&mut self.text, "id", &id);
        self.raw(if phase == FlowPhase::End {
            ",\"bp\":\"e\"}"
        } else {
            "}"
        });
    }

    fn sample(&mut self, group: u32, name: &str, time_ns: i64, value: f64) {
        self.announce_group(group);
        self.begin("C", name, group, 0);
        self.microseconds(",\"ts\":", time_ns - self.origin_ns);
        self.argument("value", &value);
    }

    fn lost(&mut self, counts: &[(String, u64)]) {
        if self.lost != counts {
            self.lost = counts.to_vec();
            self.begin("M", "tenzr_lost", 0, 0);
            self.raw(",\"args\":{");
            counts
                .iter()
                .for_each(|(cause, count)| put_member(&mut self.text, cause, count));
            self.raw("}}");
        }
    }
}
