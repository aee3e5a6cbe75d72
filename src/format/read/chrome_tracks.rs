//! The processes and threads of a Chrome trace. Their names can come anywhere in the file, so
//! what is a GPU is settled only at its end.

use foldhash::HashMap;

use crate::format::{Kind, Output, TraceBuilder, classify};

#[derive(Default)]
pub(super) struct Process {
    pid: String,
    /// Stands for what a tool that merged profiles put before the `pid`, as in `[TP01] 83`.
    profile: u64,
    group: u32,
    threads: HashMap<Box<[u8]>, u32>,
    pub name: Option<String>,
    pub label: Option<String>,
    pub is_device: bool,
}

#[derive(Default)]
pub(super) struct Tracks {
    indices: HashMap<Box<[u8]>, usize>,
    processes: Vec<Process>,
    has_agent: bool,
    /// Tracks that are further lanes of another track.
    pub lanes: HashMap<u32, u32>,
    /// PyTorch's `deviceProperties`: the model of the GPU with each `pid`.
    pub models: HashMap<String, String>,
}

impl Process {
    pub fn group(&self) -> u32 {
        self.group
    }

    /// Each of several merged profiles numbers its launches from the start.
    pub fn launch_key(&self, correlation: u64) -> u64 {
        match correlation {
            0 => 0,
            _ => correlation ^ self.profile,
        }
    }

    pub fn track(&mut self, tid: &[u8], builder: &mut TraceBuilder) -> u32 {
        if let Some(&track) = self.threads.get(tid) {
            return track;
        }
        let text = String::from_utf8_lossy(tid);
        let number = text
            .parse()
            .ok()
            .filter(|number: &u64| number.to_string() == text);
        let track = builder.track(
            self.group,
            &default_name("thread", &text),
            number.unwrap_or(0),
        );
        self.threads.insert(tid.into(), track);
        track
    }

    fn host_name(&self) -> String {
        self.name
            .clone()
            .unwrap_or_else(|| default_name("process", &self.pid))
    }

    /// PyTorch names every GPU after the program, and puts "GPU 0" in a label. ONNX Runtime numbers
    /// every GPU -1.
    fn device_name(&self, model: Option<&String>) -> String {
        let name = self.label.as_ref().or(self.name.as_ref());
        let name = name
            .cloned()
            .unwrap_or_else(|| default_name("GPU", if self.pid == "-1" { "" } else { &self.pid }));
        model.map_or_else(|| name.clone(), |model| format!("{name} ({model})"))
    }
}

fn default_name(what: &str, id: &str) -> String {
    let digits = id.strip_prefix('-').unwrap_or(id);
    if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        format!("{what} {id}").trim_end().into()
    } else {
        id.into()
    }
}

impl Tracks {
    pub fn process(&mut self, pid: &[u8], builder: &mut TraceBuilder) -> &mut Process {
        let index = self.indices.get(pid).copied().unwrap_or_else(|| {
            self.indices.insert(pid.into(), self.processes.len());
            let (pid, group): (String, _) = (
                String::from_utf8_lossy(pid).into(),
                builder.group("", false),
            );
            let prefix = pid.strip_prefix('[').and_then(|rest| rest.split_once(']'));
            self.processes.push(Process {
                profile: prefix.map_or(0, |(prefix, _)| super::key_of(prefix) << 40 | 1 << 63),
                pid,
                group,
                ..Process::default()
            });
            self.processes.len() - 1
        });
        &mut self.processes[index]
    }

    /// A device of rocprofv3's. A copy that names none is on the first that any event names.
    pub fn agent(&mut self, id: Option<&[u8]>, builder: &mut TraceBuilder) -> &mut Process {
        const FIRST: &[u8] = b"GPU";
        let Some(id) = id else {
            return self.process(FIRST, builder);
        };
        let pid = [b"GPU ", id].concat();
        if !std::mem::replace(&mut self.has_agent, true) {
            self.process(FIRST, builder).pid = String::from_utf8_lossy(&pid).into();
            self.indices
                .insert(pid.as_slice().into(), self.indices[FIRST]);
        }
        self.process(&pid, builder)
    }

    pub fn finish(self, builder: &mut TraceBuilder) {
        let mut has_work = vec![false; builder.trace.tracks.len()];
        let main_lane = |track: &mut u32| *track = *self.lanes.get(track).unwrap_or(track);
        builder
            .trace
            .flows
            .iter_mut()
            .for_each(|flow| main_lane(&mut flow.track));
        for event in &mut builder.trace.events {
            main_lane(&mut event.track);
            has_work[event.track as usize] |= event.kind.is_work();
        }
        let mut xla_groups = vec![false; builder.trace.groups.len()];
        for process in &self.processes {
            let name = process.host_name();
            let is_xla = classify::is_xla_device(&name);
            builder.rename_group(process.group, &name);
            builder.trace.groups[process.group as usize].is_device = process.is_device || is_xla;
            xla_groups[process.group as usize] = is_xla;
            // PyTorch can give one `pid` to both a GPU and a Python thread.
            let mut queues = process
                .threads
                .values()
                .filter(|&&track| has_work[track as usize])
                .peekable();
            if !process.is_device && !is_xla && queues.peek().is_some() {
                let device =
                    builder.group(&process.device_name(self.models.get(&process.pid)), true);
                queues.for_each(|&track| builder.trace.tracks[track as usize].group = device);
            }
        }
        if xla_groups.contains(&true) {
            classify_xla_events(builder, &xla_groups);
        }
    }
}

fn classify_xla_events(builder: &mut TraceBuilder, xla_groups: &[bool]) {
    let mut events = std::mem::take(&mut builder.trace.events);
    for event in events.iter_mut().filter(|event| event.kind == Kind::Host) {
        let track = &builder.trace.tracks[event.track as usize];
        if xla_groups.get(track.group as usize) != Some(&true) {
            continue;
        }
        event.kind = if classify::is_xla_stream(
            &builder.trace.groups[track.group as usize].name,
            &track.name,
        ) {
            classify::xla_work(
                builder.name(event.name),
                builder.trace.bytes(event).is_some(),
            )
        } else {
            Kind::Scope
        };
    }
    builder.trace.events = events;
}
