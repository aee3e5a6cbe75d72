//! Trace and span ids, and the context that a span hands to its children.

use std::cell::Cell;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

/// The id of a trace. It prints as 32 lower-case hex digits, as backends show it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TraceId(pub(crate) u128);

/// The id of a span. It prints as 16 lower-case hex digits, as backends show it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpanId(pub(crate) u64);

impl TraceId {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn random() -> Self {
        Self(u128::from(draw(1)) << 64 | u128::from(draw(0)))
    }

    /// Evenly spread even where the ids are not. Services agree on `TENZR_KEEP_RATIO` through it, so
    /// it must be the same in every release.
    #[inline]
    pub(crate) fn hashed(self) -> u64 {
        // The finalizer of SplitMix64.
        let mix = |bits: u64| {
            let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            bits ^ bits >> 31
        };
        mix(mix((self.0 >> 64) as u64) ^ self.0 as u64)
    }

    /// The id in the byte order of OTLP.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }
}

impl SpanId {
    /// Stands for "no parent".
    pub(crate) const NONE: Self = Self(0);

    #[inline]
    pub(crate) fn random() -> Self {
        Self(draw(0))
    }

    /// The id in the byte order of OTLP.
    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Display for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

thread_local! {
    // Two generators, because one has only 64 bits of state: too few for trace ids across a fleet.
    // They are not fastrand's own thread-local one, whose sequence the program may have seeded.
    static GENERATORS: [Cell<u64>; 2] = const { [Cell::new(0), Cell::new(0)] };
}

/// A random number that is never zero.
#[inline(always)]
fn draw(generator: usize) -> u64 {
    let drawn = GENERATORS.try_with(|states| {
        let state = &states[generator];
        let mut rng = fastrand::Rng::with_seed(match state.get() {
            0 => fresh_seed(),
            seed => seed,
        });
        let number = rng.u64(..);
        state.set(rng.get_seed());
        number.max(1)
    });
    // They have no destructor, so they are always there.
    drawn.unwrap_or(1)
}

#[cold]
fn fresh_seed() -> u64 {
    // A forked child inherits `RandomState`'s keys, so the process id has to be part of the seed.
    let time = (!cfg!(browser)).then(SystemTime::now);
    RandomState::new().hash_one((crate::sys::process::id(), time))
}

/// Makes this thread draw new seeds, so that a forked child does not repeat its parent's ids.
#[cfg(unix)]
pub(crate) fn reseed() {
    GENERATORS.with(|states| states.iter().for_each(|state| state.set(0)));
}
