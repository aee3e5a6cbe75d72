//! Chrome trace JSON, as tenzr, PyTorch (Kineto), JAX and browsers write it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::Value;

use super::chrome_event::{self, ChromeEvent};
use super::chrome_pairs::{End, OPEN, Pairs};
use super::chrome_tracks::Tracks;
use super::{Flaws, invalid, key_of};
use crate::format::json::{self, Cursor, Halt, MAX_NS, Object, Scan, Stop, Stream, object};
use crate::format::{FORMAT_VERSION, FlowPhase, Kind, Output, Slice, TraceBuilder, classify};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Chrome {
    pub is_present: bool,
    tracks: Tracks,
    pairs: Pairs,
    recognised: u64,
    /// wgpu-profiler's file says nothing of a GPU, and is told by the keys of all its events.
    like_wgpu_profilers: u64,
    without_phase: Flaws,
    without_time: Flaws,
    damaged: Flaws,
    first_damage: Option<Error>,
    unknown_work: Flaws,
    unsupported: BTreeMap<u8, Flaws>,
}

impl Chrome {
    /// Reads the value of a top-level key, if it is one of this format's.
    pub fn member(
        &mut self,
        key: &[u8],
        stream: &mut Stream,
        builder: &mut TraceBuilder,
    ) -> Result<bool, Halt> {
        match key {
            b"traceEvents" => {
                self.is_present = true;
                let mut attributes = Vec::new();
                stream.array(|stream| self.event(stream, &mut attributes, builder))?;
            }
            b"baseTimeNanoseconds" => {
                let base_ns =
                    stream.value(|cursor| cursor.fixed_point("baseTimeNanoseconds", 0))?;
                builder.trace.base_ns = base_ns.unwrap_or(0);
            }
            b"deviceProperties" => {
                stream.value(|cursor| cursor.array(|cursor| self.device(cursor)))?
            }
            b"distributedInfo" => stream.value(|cursor| {
                cursor.object(|cursor, key| {
                    let text = cursor.text()?;
                    builder.trace.rank = text
                        .parse()
                        .ok()
                        .filter(|_| key == b"rank")
                        .or(builder.trace.rank);
                    Ok(())
                })
            })?,
            b"tenzr" => stream.value(|cursor| cursor.object(check_version))?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn device(&mut self, cursor: &mut Cursor) -> Scan<()> {
        let (mut id, mut model) = (String::new(), None);
        cursor.object(|cursor, key| match key {
            b"id" => {
                chrome_event::id(cursor).map(|text| id = String::from_utf8_lossy(&text).into())
            }
            b"name" => cursor.text().map(|text| model = Some(text.into_owned())),
            _ => cursor.skip(),
        })?;
        self.tracks.models.extend(model.map(|model| (id, model)));
        Ok(())
    }

    /// Reads one event. `attributes` is scratch space.
    pub fn event(
        &mut self,
        stream: &mut Stream,
        attributes: &mut Vec<u8>,
        builder: &mut TraceBuilder,
    ) -> Result<(), Halt> {
        let offset = stream.offset();
        let read = stream.value(|cursor| {
            let found = cursor.peek()?;
            if found != b'{' && found != b'n' {
                return Err(Stop::expected("a trace event, which is an object", found));
            }
            let event = ChromeEvent::scan(cursor, attributes, builder.keeps_attributes())?;
            self.add(&event, attributes, offset, builder);
            Ok(())
        });
        match read {
            Err(Halt::Failed(error)) if stream.skip_damaged_object(offset) => {
                self.first_damage.get_or_insert(error);
                self.damaged.note(offset);
                Ok(())
            }
            read => read,
        }
    }

    fn add(
        &mut self,
        event: &ChromeEvent,
        attributes: &[u8],
        offset: u64,
        builder: &mut TraceBuilder,
    ) {
        match event.phase {
            // xprof ends its array with `{}`.
            0 if event.is_empty => return,
            0 => return self.without_phase.note(offset),
            _ => self.recognised += 1,
        }
        self.like_wgpu_profilers += u64::from(event.is_like_wgpu_profilers);
        if event.phase == b'M' {
            return self.metadata(event, &object(attributes), builder);
        }
        let Some(time_ns) = event.time_ns else {
            return self.without_time.note(offset);
        };
        let is_on_agent = !event.agent.is_empty() && classify::category(&event.category).is_work();
        let process = if is_on_agent {
            self.tracks.agent(Some(&event.agent), builder)
        } else if event.category.as_ref() == "memory_copy" {
            self.tracks.agent(None, builder)
        } else {
            self.tracks.process(&event.pid, builder)
        };
        if event.phase == b'C' {
            return counter(
                event,
                &object(attributes),
                process.group(),
                time_ns,
                builder,
            );
        }
        let is_async = b"benSF".contains(&event.phase);
        let track = process.track(if is_async { b"async" } else { &event.tid }, builder);
        let stack = || {
            if is_async {
                let process = event.id_is_local.then_some(&event.pid);
                // `b` and `e` nest under one id, but `S` and `F` pair up by name.
                let name = b"SF".contains(&event.phase).then_some(&event.name);
                key_of((&event.category, &event.id, process, name))
            } else {
                u64::from(track)
            }
        };
        let own = &event.own;
        let mut kind = own
            .kind
            .unwrap_or_else(|| classify::category(&event.category));
        let is_on_stream = event.has_stream && event.correlation != 0 && event.phase == b'X';
        if is_on_stream
            && own.kind.is_none()
            && kind == Kind::Host
            && !classify::is_host_category(&event.category)
        {
            kind = Kind::Kernel;
            self.unknown_work.note(offset);
        }
        let mut slice = Slice {
            track,
            name: &event.name,
            category: &event.category,
            kind,
            start_ns: time_ns,
            end_ns: time_ns,
            ids: own.ids,
            bytes: own.bytes,
            correlation: own
                .launch
                .unwrap_or_else(|| process.launch_key(event.correlation)),
            facts: event.facts,
            file: &event.file,
            signature: &event.signature,
            attributes,
        };
        let position = builder.trace.events.len() as u32;
        match event.phase {
            b'X' if own.is_anchor => return,
            b'X' => match event
                .duration_ns
                .filter(|&ns| ns >= 0 && time_ns + ns < MAX_NS)
            {
                Some(duration_ns) => slice.end_ns += duration_ns,
                None => return self.without_time.note(offset),
            },
            b'i' | b'I' | b'n' | b'R' => slice.kind = Kind::Instant,
            b'B' | b'b' | b'S' => {
                slice.end_ns = OPEN;
                self.pairs.begin(position, is_async.then(stack));
            }
            b'E' | b'e' | b'F' => {
                let is_named = is_async && !event.name.is_empty();
                let end = End {
                    time_ns,
                    stack: stack(),
                    name: is_named.then(|| builder.kernel_name(&event.name, "")),
                    position,
                };
                return self.pairs.end(end, attributes);
            }
            b's' | b't' | b'f' => {
                let phase = match event.phase {
                    b's' => FlowPhase::Start,
                    b't' => FlowPhase::Step,
                    _ if event.binds_to_enclosing => FlowPhase::End,
                    _ => FlowPhase::EndAtNext,
                };
                let id =
                    chrome_event::parse_count(&event.id).unwrap_or_else(|| key_of(&event.id) >> 12);
                return builder.flow(&slice, id, phase);
            }
            phase => return self.unsupported.entry(phase).or_default().note(offset),
        }
        builder.event(&slice);
    }

    fn metadata(&mut self, event: &ChromeEvent, arguments: &Object, builder: &mut TraceBuilder) {
        let argument = |key: &str| {
            arguments
                .get(key)
                .map(|value| text(value).trim().to_owned())
        };
        let process = self.tracks.process(&event.pid, builder);
        match &*event.name {
            "process_name" => {
                process.name = argument("name");
                process.is_device |= event.own.is_device;
            }
            "process_labels" => process.label = argument("labels"),
            "thread_name" => {
                let track = process.track(&event.tid, builder);
                builder.rename_track(track, &argument("name").unwrap_or_default());
                if let Some(tid) = &event.own.lane_of {
                    let main = process.track(tid, builder);
                    self.tracks.lanes.insert(track, main);
                }
            }
            "tenzr_lost" => {
                let count = |value| chrome_event::parse_count(text(value).as_bytes()).unwrap_or(0);
                let counts = arguments
                    .iter()
                    .map(|(cause, value)| (cause.clone(), count(value)));
                builder.lost(&counts.collect::<Vec<_>>());
            }
            _ => {}
        }
    }

    pub fn finish(mut self, builder: &mut TraceBuilder) -> Result<()> {
        // With no whole event at all, it is no trace, or damaged throughout.
        if let Some(error) = self.first_damage.take_if(|_| self.recognised == 0) {
            return Err(error);
        }
        if self.recognised == 0 && self.without_phase.count > 0 {
            return Err(invalid(format!(
                "not a trace: the object at byte {} has no \"ph\", nor has any other in its array",
                self.without_phase.first_offset
            )));
        }
        self.without_phase
            .report("events left out because they have no \"ph\"", builder);
        self.without_time.report(
            "events left out because \"ts\" or \"dur\" is missing or negative",
            builder,
        );
        self.damaged.report("damaged events left out", builder);
        self.unknown_work.report(
            "events on a device's stream whose category tenzr does not know, counted as kernels",
            builder,
        );
        for (phase, flaws) in &self.unsupported {
            let what = format!(
                "events left out because phase '{}' is not read",
                phase.escape_ascii()
            );
            flaws.report(&what, builder);
        }
        self.pairs.finish(builder);
        if self.recognised != 0 && self.like_wgpu_profilers == self.recognised {
            mark_as_gpu_scopes(builder);
        }
        self.tracks.finish(builder);
        Ok(())
    }
}

/// The scopes that enclose no other are the work.
fn mark_as_gpu_scopes(builder: &mut TraceBuilder) {
    let mut events = Vec::from_iter(&mut builder.trace.events);
    events.sort_by_key(|event| (event.track, event.start_ns, Reverse(event.end_ns)));
    let mut next = None;
    for event in events.into_iter().rev() {
        let is_inside = |(track, start_ns, end_ns)| {
            track == event.track && start_ns < event.end_ns && end_ns <= event.end_ns
        };
        let encloses = next.is_some_and(is_inside);
        event.kind = if encloses { Kind::Scope } else { Kind::Kernel };
        next = Some((event.track, event.start_ns, event.end_ns));
    }
}

fn check_version(cursor: &mut Cursor, key: &[u8]) -> Scan<()> {
    if key != b"format" {
        return cursor.skip();
    }
    match cursor.fixed_point("format", 0)? {
        Some(version) if version > FORMAT_VERSION => Err(Stop::bad(format!(
            "this tenzr reads format versions up to {FORMAT_VERSION}: upgrade it to read the \
             version {version} that the file declares"
        ))),
        _ => Ok(()),
    }
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// Each argument of a counter event is a series of its own.
fn counter(
    event: &ChromeEvent,
    series: &Object,
    group: u32,
    time_ns: i64,
    builder: &mut TraceBuilder,
) {
    for (key, value) in series {
        let Some(value) = json::float(text(value).as_bytes()) else {
            continue;
        };
        let id = String::from_utf8_lossy(&event.id);
        let parts = [&*event.name, &id, if key == "value" { "" } else { key }];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        builder.sample(group, &parts.join(" "), time_ns, value);
    }
}
