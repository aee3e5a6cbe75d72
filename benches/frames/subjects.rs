//! The things that are compared, and the rows that compare them.

use serde::{Deserialize, Serialize};

const SCOPES: usize = 1_000;
const SCOPES_PER_TURN: usize = 5 * SCOPES;

/// What times the frame.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Timer {
    Nothing,
    WgpuProfiler,
    Wrapper,
    Tracer,
    Instance,
    /// `tenzr run`.
    Command,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Mode {
    /// The default threshold and budget.
    Sampled,
    TraceAll,
    Unsampled,
    CaptureOff,
    /// The program has no subscriber. `tenzr run` exports every dispatch.
    NoLayer,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Work {
    /// One scope around empty passes.
    EmptyPasses,
    /// The same, with one dispatch in each pass. It binds nothing, and has a name of its own.
    FullPasses,
    /// One pass of dispatches that share a storage buffer.
    Dispatches,
    /// One pass of dispatches that bind nothing, and so could have no effect.
    UnboundDispatches,
    /// One pass of dispatches that take 5 µs each, as a real card's often do.
    ShortKernels,
    /// The same, with sixteen kernels in turn.
    VariedKernels,
    /// Each in a pass of its own.
    ShortPasses,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Subject {
    pub timer: Timer,
    pub mode: Mode,
    pub work: Work,
    /// The scopes in a frame, or its dispatches.
    pub size: usize,
    /// The steps of arithmetic in a short kernel.
    pub kernel_steps: u32,
    /// Tells two processes apart that do the same.
    is_twin: bool,
}

impl Subject {
    pub fn new(timer: Timer, mode: Mode, work: Work) -> Self {
        Self {
            timer,
            mode,
            work,
            size: SCOPES,
            kernel_steps: 0,
            is_twin: false,
        }
    }

    fn tenfold(self) -> Self {
        let size = 10 * self.size;
        Self { size, ..self }
    }

    pub fn frames_per_turn(self) -> usize {
        SCOPES_PER_TURN.div_ceil(self.size)
    }

    pub fn has_short_kernels(self) -> bool {
        matches!(
            self.work,
            Work::ShortKernels | Work::VariedKernels | Work::ShortPasses
        )
    }

    pub fn is_counted_by_summaries(self) -> bool {
        matches!(self.timer, Timer::Command | Timer::Instance)
    }

    /// How many scopes of a frame must reach the collector, as spans or in a count.
    pub fn scopes_to_deliver(self) -> usize {
        match (self.timer, self.mode, self.work) {
            (Timer::Nothing | Timer::WgpuProfiler, _, _) => 0,
            (_, Mode::Unsampled | Mode::CaptureOff, _) => 0,
            (Timer::Instance | Timer::Command, _, Work::EmptyPasses | Work::FullPasses) => {
                self.size - 1
            }
            _ => self.size,
        }
    }
}

/// The cost of `subject` over that of `base`.
pub struct Row {
    pub name: String,
    pub subject: Subject,
    pub base: Subject,
    pub target: Option<f64>,
}

#[rustfmt::skip]
pub fn rows() -> Vec<Row> {
    use Mode::*;
    use Work::*;

    let mut rows = Vec::new();
    let mut add = |who: &str, what: &str, subject, base, target| {
        rows.push(Row { name: format!("{who}, {what}"), subject, base, target });
    };
    // The other side has the layer too, and samples its `frame` span alike. So both pay for the
    // flush that ends a turn, and for the request that it sends, or neither does.
    let unsampled = |work| Subject::new(Timer::Nothing, Unsampled, work);
    let plain = |work| Subject::new(Timer::Nothing, Sampled, work);
    let bare = |work| Subject::new(Timer::WgpuProfiler, Sampled, work);

    for (who, timer, [sampled, untimed], exported) in [
        ("GpuProfilerWrapper", Timer::Wrapper, [1.05, 1.03], Some(1.12)),
        ("GpuTracer", Timer::Tracer, [1.05, 1.03], Some(1.12)),
        ("traced_instance", Timer::Instance, [1.0, 1.05], None),
    ] {
        let (plain, bare) = (plain(EmptyPasses), bare(EmptyPasses));
        let with = |mode| Subject::new(timer, mode, EmptyPasses);
        add(who, "over wgpu-profiler", with(Sampled), bare, Some(sampled));
        add(who, "exporting every scope, over wgpu-profiler", with(TraceAll), bare, exported);
        add(who, "unsampled, over plain wgpu", with(Unsampled), unsampled(EmptyPasses), Some(untimed));
        add(who, "capture off, over plain wgpu", with(CaptureOff), plain, Some(untimed));
        add(who, "per scope, 10,000 a frame over 1,000", with(Sampled).tenfold(), with(Sampled), Some(1.2));
    }

    let who = "traced_instance, a dispatch a pass";
    let with = |mode| Subject::new(Timer::Instance, mode, FullPasses);
    add(who, "over wgpu-profiler", with(Sampled), bare(FullPasses), Some(1.0));
    add(who, "unsampled, over plain wgpu", with(Unsampled), unsampled(FullPasses), Some(1.05));

    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        for (what, mode, work) in [
            ("dispatches in one pass", NoLayer, Dispatches),
            ("the same in a program with the layer", TraceAll, Dispatches),
            ("the same with the default settings", Sampled, Dispatches),
            ("the same, unsampled", Unsampled, Dispatches),
            ("dispatches that bind nothing", NoLayer, UnboundDispatches),
            ("a dispatch a pass", NoLayer, FullPasses),
        ] {
            let with = |timer| Subject::new(timer, mode, work);
            add("tenzr run", what, with(Timer::Command), with(Timer::Nothing), Some(1.3));
        }
    }

    let mut automatic = vec![("traced_instance", Timer::Instance)];
    automatic.extend(cfg!(all(target_os = "linux", target_env = "gnu")).then_some(("tenzr run", Timer::Command)));
    for (who, timer) in automatic {
        for (what, mode, work, target) in [
            ("the process, 5 µs kernels", Sampled, ShortKernels, Some(1.15)),
            ("the process, 5 µs kernels, unsampled", Unsampled, ShortKernels, Some(1.05)),
            ("the process, 16 such kernels in turn", Sampled, VariedKernels, None),
            ("the process, 5 µs kernels in a pass each", Sampled, ShortPasses, None),
            ("the process, the same, unsampled", Unsampled, ShortPasses, None),
        ] {
            // The bare program has no subscriber.
            add(who, what, Subject::new(timer, mode, work), Subject::new(Timer::Nothing, NoLayer, work), target);
        }
    }

    let (plain, bare) = (plain(EmptyPasses), bare(EmptyPasses));
    add("wgpu-profiler", "over plain wgpu", bare, plain, None);
    add("Noise", "plain wgpu over itself", Subject { is_twin: true, ..plain }, plain, None);
    rows
}
