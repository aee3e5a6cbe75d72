//! Which range or span the caller is in. The range is kept in a `ContextVar`, so each thread and each
//! asyncio task has its own answer, and a task starts in the range that created it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::IntoPyDict;
use tenzr::__internal;
use tenzr::__internal::lock;
use tenzr::marker::{self, Parent};

use crate::attributes::Attributes;
use crate::frame::{Frame, Pushed, Range, Standing, first_live};
use crate::otel::{Current, Otel, Span};
use crate::pipeline::Pipeline;
use crate::variable::Variable;

/// The variable that holds the innermost [`Range`].
pub fn variable(py: Python<'_>) -> PyResult<&'static Variable> {
    static VARIABLE: PyOnceLock<Variable> = PyOnceLock::new();
    VARIABLE.get_or_try_init(py, || {
        let class = py.import("contextvars")?.getattr("ContextVar")?;
        let default = [("default", py.None())].into_py_dict(py)?;
        Variable::new(class.call(("tenzr_range",), Some(&default))?)
    })
}

/// Chooses between the innermost range and OpenTelemetry's current span.
pub fn innermost_of(frame: Option<&Frame>, span: Option<Parent>) -> Option<Parent> {
    let Some(frame) = frame else {
        return span;
    };
    match (span, &frame.parent) {
        (Some(span), Some(range))
            if frame.standing != Standing::Hidden(Some(__internal::ids(&span).1)) =>
        {
            Some(__internal::inside(span, range))
        }
        (span, range) => range.clone().or(span),
    }
}

/// Where the caller is.
pub struct Context<'py> {
    py: Python<'py>,
    variable: &'static Variable,
    innermost: Option<Arc<Frame>>,
    otel: Option<Current<'py>>,
}

impl<'py> Context<'py> {
    pub fn get(py: Python<'py>) -> PyResult<Self> {
        let variable = variable(py)?;
        let value = variable.get(py)?;
        let innermost = value.cast::<Range>().ok().map(|range| &range.get().0);
        Ok(Self {
            py,
            variable,
            innermost: first_live(innermost.cloned()),
            // What a program has put in OpenTelemetry's context must not make a range raise.
            otel: Otel::get(py).and_then(|otel| otel.current(py).ok()),
        })
    }

    fn set(&self, range: Option<&Bound<'py, Range>>) -> PyResult<()> {
        self.variable.set(&range.into_pyobject(self.py)?)
    }

    /// The ranges around the caller, innermost first.
    pub fn frames(&self) -> impl Iterator<Item = Arc<Frame>> {
        std::iter::successors(self.innermost.clone(), |frame| frame.live_outer())
    }

    /// The innermost range. A thread that was handed OpenTelemetry's context alone finds it there.
    pub fn range(&self) -> Option<&Arc<Frame>> {
        self.innermost.as_ref().or(match &self.otel {
            Some(Current {
                span: Span::Ours(_, frame),
                ..
            }) => Some(frame),
            _ => None,
        })
    }

    /// The innermost open range that this thread pushed.
    pub fn last_pushed(&self) -> Option<(Arc<Frame>, Pushed)> {
        let thread = marker::thread_id();
        let open = self.frames().filter(|frame| frame.is_open.load(Relaxed));
        open.filter_map(|frame| frame.pushed.map(|pushed| (frame, pushed)))
            .find(|(_, pushed)| pushed.thread == thread)
    }

    /// What new work hangs under: the innermost range or SDK span.
    pub fn parent(&self) -> Option<Parent> {
        innermost_of(
            self.innermost.as_deref(),
            self.otel.as_ref().and_then(Current::parent),
        )
    }

    pub fn pipeline(&self) -> PyResult<&'static Pipeline> {
        let pipeline = Pipeline::get(self.py)?;
        if let Some(otel) = &self.otel {
            pipeline.take_resource(|| otel.resource());
        }
        Ok(pipeline)
    }

    /// Runs calls into tenzr under the caller's range or span.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> PyResult<T> {
        let parent = self.parent();
        Ok(self.pipeline()?.run(|| match parent {
            Some(parent) => parent.in_scope(work),
            None => work(),
        }))
    }

    /// Starts a range under `remote` or else the caller's range or span, and makes it the caller's.
    /// With `batch`, it serves those requests.
    pub fn enter(
        &self,
        name: &str,
        attributes: &Attributes,
        remote: Option<&Parent>,
        batch: Option<&[Parent]>,
        pushed: Option<Pushed>,
    ) -> PyResult<Arc<Frame>> {
        let pipeline = self.pipeline()?;
        let span = self.otel.as_ref().and_then(Current::parent);
        let span_id = span.as_ref().map(|span| __internal::ids(span).1);
        let outer = remote
            .cloned()
            .or_else(|| innermost_of(self.innermost.as_deref(), span));
        let (id, own) = pipeline.run(|| {
            let id = match &outer {
                Some(outer) => outer.range_start(name),
                None => marker::range_start(name),
            };
            if batch.is_some() || attributes.declare_batch() {
                __internal::make_batch(id, name);
                __internal::follow(id, batch.unwrap_or_default());
            }
            attributes.set_on(id);
            (id, Parent::of(id))
        });
        // The SDK's spans must not name a parent that never reaches their backend. So a range stays
        // out of the SDK's sight if it goes only to a file or a capture, if it may be dropped for
        // being fast, or if it began in a pause and has its parent's ids.
        let has_own_ids = own.as_ref().is_some_and(|own| {
            outer
                .as_ref()
                .is_none_or(|outer| __internal::ids(outer).1 != __internal::ids(own).1)
        });
        let is_visible = pipeline.exports_every_range && has_own_ids;
        let otel = self.otel.as_ref().filter(|_| is_visible);
        let frame = Arc::new(Frame {
            pipeline,
            id,
            parent: match &outer {
                Some(outer) => own.map(|own| __internal::inside(own, outer)),
                None => own,
            },
            outer: Mutex::new(self.innermost.clone()),
            pushed,
            standing: otel.map_or(Standing::Hidden(span_id), |_| Standing::Attached),
            is_open: AtomicBool::new(true),
            is_stale: AtomicBool::new(false),
        });
        let range = Bound::new(self.py, Range(frame.clone()))?;
        self.set(Some(&range))?;
        if let Some(otel) = otel {
            otel.attach(&range)?;
        }
        Ok(frame)
    }

    /// Ends a range, which need not be the innermost, nor even one of this context.
    pub fn exit(&self, frame: &Arc<Frame>) -> PyResult<()> {
        frame.end();
        let is_detached = match &self.otel {
            Some(otel) if frame.standing == Standing::Attached => otel.detach(frame)?,
            _ => true,
        };
        let is_innermost = self
            .innermost
            .as_ref()
            .is_some_and(|own| Arc::ptr_eq(own, frame));
        if !(is_detached && is_innermost) {
            frame.abandon();
            return Ok(());
        }
        let outer = lock(&frame.outer).take();
        let outer = outer.map(|outer| Bound::new(self.py, Range(outer)));
        self.set(outer.transpose()?.as_ref())
    }
}
