//! Why scopes were lost.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    NeverSubmitted,
    DeviceLost,
    NoQuerySet,
    QueryLeftOpen,
    NoResults,
    /// A cause that only one API has. It completes "GPU scopes were lost because".
    Other(&'static str),
}

impl Loss {
    /// It completes "GPU scopes were lost because".
    pub fn describe(self) -> &'static str {
        match self {
            Self::NeverSubmitted => "their encoder was never submitted",
            Self::DeviceLost => "the device was lost",
            Self::NoQuerySet => {
                "too many were waiting for results (see GpuTracerConfig::max_query_sets)"
            }
            Self::QueryLeftOpen => "a query was still open at the end of their frame",
            Self::NoResults => "their results did not arrive in time",
            Self::Other(cause) => cause,
        }
    }
}

impl From<&'static str> for Loss {
    fn from(cause: &'static str) -> Self {
        Self::Other(cause)
    }
}
