//! A piece of advice, and the wording that several kinds share.

use serde::Serialize;

use crate::analysis::WorkKind;

/// A cause beside the primary one gets advice if it takes this much of the run.
pub(super) const NOTABLE_PCT: f64 = 10.0;

#[derive(Serialize)]
pub(in crate::analysis) struct Advice {
    pub text: String,
    pub place: Option<Place>,
}

/// Where on the timeline a piece of advice can be seen.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::analysis) enum Place {
    /// The runs of the device work with this name, and of this kind if that is known.
    Work(String, Option<&'static str>),
    /// The host spans with this name.
    Host(String),
    /// A time without work: its start, from that of the trace, its length and what causes it.
    Idle(f64, f64, Option<String>),
    /// The request at this position in their list.
    Request(usize),
    Step(usize),
}

impl Place {
    pub(super) fn work(name: &str, kind: WorkKind) -> Self {
        Self::Work(name.into(), Some(kind.name()))
    }
}

pub(super) fn at(place: Place, text: String) -> Advice {
    let place = Some(place);
    Advice { text, place }
}

pub(super) fn plain(text: String) -> Advice {
    Advice { text, place: None }
}
