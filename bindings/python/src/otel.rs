//! OpenTelemetry's context, once the program has imported the SDK.
//!
//! The SDK's current span is the parent of new work, and a range puts a `RangeSpan` there for the
//! SDK's spans to hang under. `_otel.py` has that class, and the steps that are seldom taken.

use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyModule};
use tenzr::__internal;
use tenzr::marker::Parent;

use crate::attributes::Attributes;
use crate::error::instant;
use crate::frame::{Frame, Range};
use crate::pipeline::say;
use crate::variable::Variable;

/// The parts of `_otel.py` that every range needs.
pub struct Otel {
    module: Py<PyModule>,
    variable: Variable,
    span_key: Py<PyAny>,
    context_class: Py<PyAny>,
    span_class: Py<PyAny>,
}

/// The span in a context.
pub enum Span<'py> {
    None,
    /// A `RangeSpan`, with its range.
    Ours(Bound<'py, PyAny>, Arc<Frame>),
    Foreign(Bound<'py, PyAny>),
}

/// A context, and its span, which is not that of a stale range.
pub struct Current<'py> {
    otel: &'static Otel,
    values: Bound<'py, PyDict>,
    pub span: Span<'py>,
}

/// The module `_otel`, or None while the program has not imported the SDK.
#[pyfunction(name = "_opentelemetry")]
pub fn module(py: Python<'_>) -> Option<&Bound<'_, PyModule>> {
    Otel::get(py).map(|otel| otel.module.bind(py))
}

impl Otel {
    pub fn get(py: Python<'_>) -> Option<&'static Self> {
        static OTEL: PyOnceLock<Option<Otel>> = PyOnceLock::new();
        static MODULES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if let Some(otel) = OTEL.get(py) {
            return otel.as_ref();
        }
        let modules = MODULES.import(py, "sys", "modules").ok()?;
        if !modules
            .contains(intern!(py, "opentelemetry.sdk.trace"))
            .ok()?
        {
            return None;
        }
        // Not inside the cell, as a finalizer can open a range in the middle of the import. It then
        // finds the module unfinished, and does without.
        let otel = match py.import("tenzr_profiler._otel") {
            Ok(module) => Some(Self::from_module(module).ok()?),
            Err(error) => {
                say(&format!(
                    "ranges will not join OpenTelemetry's traces, as its context is not a \
                     ContextVar or cannot be imported; unset OTEL_PYTHON_CONTEXT ({error})"
                ));
                None
            }
        };
        let _ = OTEL.set(py, otel);
        OTEL.get(py)?.as_ref()
    }

    fn from_module(module: Bound<'_, PyModule>) -> PyResult<Self> {
        Ok(Self {
            variable: Variable::new(module.getattr("VARIABLE")?)?,
            span_key: module.getattr("SPAN_KEY")?.unbind(),
            context_class: module.getattr("Context")?.unbind(),
            span_class: module.getattr("RangeSpan")?.unbind(),
            module: module.unbind(),
        })
    }

    pub fn current<'py>(&'static self, py: Python<'py>) -> PyResult<Current<'py>> {
        self.read(self.variable.get(py)?)
    }

    pub fn read<'py>(&'static self, values: Bound<'py, PyAny>) -> PyResult<Current<'py>> {
        let (py, values) = (values.py(), values.cast_into::<PyDict>()?);
        let span = match values.get_item(&self.span_key)? {
            Some(span) if span.get_type().is(&self.span_class) => {
                let range = span.getattr(intern!(py, "_range"))?.cast_into::<Range>()?;
                if range.get().0.is_stale() {
                    return self.read(
                        self.module
                            .bind(py)
                            .call_method1("without_stale", (values,))?,
                    );
                }
                Span::Ours(span, range.get().0.clone())
            }
            Some(span) if !span.is_none() => Span::Foreign(span),
            _ => Span::None,
        };
        Ok(Current {
            otel: self,
            values,
            span,
        })
    }
}

impl<'py> Current<'py> {
    /// The span as a parent, unless its ids are not valid.
    pub fn parent(&self) -> Option<Parent> {
        match &self.span {
            Span::None => None,
            Span::Ours(_, frame) => frame.parent.clone(),
            Span::Foreign(span) => {
                let (py, module) = (span.py(), self.otel.module.bind(span.py()));
                let described = module.call_method1(intern!(py, "describe"), (span,)).ok()?;
                let (ids, remote, tracestate, start_ns, is_nested): (_, _, _, Option<i128>, _) =
                    described.extract().ok()?;
                __internal::foreign_parent(
                    ids,
                    remote,
                    tracestate,
                    start_ns.and_then(instant),
                    is_nested,
                )
            }
        }
    }

    /// The resource of the SDK's span, or else of the global provider. Inside a range there is no
    /// need to ask, as the range did.
    pub fn resource(&self) -> Option<Attributes> {
        let span = match &self.span {
            Span::None => None,
            Span::Ours(..) => return None,
            Span::Foreign(span) => Some(span),
        };
        let module = self.otel.module.bind(self.values.py());
        let resource = module.call_method1("resource", (span,)).ok()?;
        Attributes::from_mapping(Some(resource.cast::<PyDict>().ok()?)).ok()
    }

    /// Makes `range` the current span.
    pub fn attach(&self, range: &Bound<'py, Range>) -> PyResult<()> {
        let (py, otel) = (range.py(), self.otel);
        let span = otel.span_class.bind(py).call0()?;
        span.setattr(intern!(py, "_range"), range)?;
        span.setattr(intern!(py, "_before"), &self.values)?;
        match &self.span {
            Span::None => {}
            Span::Foreign(host) => span.setattr(intern!(py, "_host"), host)?,
            Span::Ours(outer, _) => {
                span.setattr(intern!(py, "_host"), outer.getattr(intern!(py, "_host"))?)?;
                // Or ranges that each begin inside the last would keep all that went before.
                if let Some(before) = self.before(outer)? {
                    outer.setattr(intern!(py, "_before"), before.values)?;
                }
            }
        }
        let values = otel.context_class.bind(py).call1((&self.values,))?;
        values.cast::<PyDict>()?.set_item(&otel.span_key, span)?;
        otel.variable.set(&values)
    }

    /// Puts back the span that was current before `frame`. Returns false if a `detach` by the
    /// program could yet bring the range back, or if it is not the current span at all.
    pub fn detach(&self, frame: &Arc<Frame>) -> PyResult<bool> {
        let Span::Ours(span, current) = &self.span else {
            return Ok(false);
        };
        let Some(before) = self.before(span)?.filter(|_| Arc::ptr_eq(current, frame)) else {
            return Ok(false);
        };
        let (py, otel) = (span.py(), self.otel);
        if self.differs_only_in_span(&before)? {
            otel.variable.set(&before.values)?;
            span.setattr(intern!(py, "_before"), py.None())?;
            return Ok(true);
        }
        let module = otel.module.bind(py);
        let values = module.call_method1("with_span_of", (&self.values, before.values))?;
        otel.variable.set(&values)?;
        Ok(false)
    }

    fn before(&self, span: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        let before = span.getattr(intern!(span.py(), "_before"))?;
        (!before.is_none())
            .then(|| self.otel.read(before))
            .transpose()
    }

    fn differs_only_in_span(&self, before: &Self) -> PyResult<bool> {
        let span_count = usize::from(!matches!(before.span, Span::None));
        if self.values.len() + span_count != before.values.len() + 1 {
            return Ok(false);
        }
        for (key, value) in self
            .values
            .iter()
            .filter(|(key, _)| !key.is(&self.otel.span_key))
        {
            if !before
                .values
                .get_item(key)?
                .is_some_and(|earlier| earlier.is(&value))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
